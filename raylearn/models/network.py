"""A model as acting sees it: arrays in, arrays out, on whichever path fits."""

from typing import Protocol

import numpy as np

from raylearn.models.spec import ModelSpec
from raylearn.records.messages import DenseLayer, Weights
from raylearn.spaces.observations import Observations


class ActingNetwork(Protocol):
    last_layers: list[DenseLayer]
    """The layers that lead from the features, or from the LSTM, to the actions."""

    def load(self, weights: Weights) -> None: ...

    def forward(self, observations: Observations, state: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the outputs and the next recurrent state."""


def make_network(spec: ModelSpec, device: str = "cpu") -> ActingNetwork:
    # Imported here, so that each path starts without the other's libraries.
    if spec.is_compiled and device == "cpu":
        from raylearn.models.compiled.network import CompiledNetwork

        network = CompiledNetwork(spec)
        network.forward(spec.observations.blank(1), initial_state(spec, 1))  # compile now
        return network
    from raylearn.models.model import TorchNetwork

    return TorchNetwork(spec, device)


def initial_state(spec: ModelSpec, envs: int) -> np.ndarray | None:
    """The LSTM's state at an episode's start, or None for a model without one."""
    if not spec.settings.lstm:
        return None
    return np.zeros((envs, 2, spec.settings.lstm), np.float32)
