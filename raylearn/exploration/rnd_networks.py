"""The two PyTorch networks of random network distillation."""

import numpy as np
import torch
from torch import nn

from raylearn.core.seeding import seeded_globally
from raylearn.records.messages import State


def _network(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width))


class Distillation:
    def __init__(self, inputs: int, width: int, seed: int) -> None:
        with seeded_globally(seed):
            self._target = _network(inputs, width)
            self._predictor = _network(inputs, width)
            self._both = nn.ModuleList([self._target, self._predictor])
            for parameter in self._target.requires_grad_(False).parameters():
                if parameter.ndim == 2:  # a target with strong weights tells observations further apart
                    nn.init.orthogonal_(parameter, 2**0.5)
        self._optimizer = torch.optim.Adam(self._predictor.parameters())

    def _errors(self, features: np.ndarray) -> torch.Tensor:
        inputs = torch.from_numpy(features)
        return (self._predictor(inputs) - self._target(inputs)).square().mean(1)

    @torch.no_grad()
    def errors(self, features: np.ndarray) -> np.ndarray:
        return self._errors(features).numpy()

    def update(self, features: np.ndarray, lr: float) -> np.ndarray:
        """One step of the predictor. Returns the errors from before it."""
        errors = self._errors(features)
        self._optimizer.param_groups[0]["lr"] = lr
        self._optimizer.zero_grad()
        errors.mean().backward()
        self._optimizer.step()
        return errors.detach().numpy()

    def weights(self) -> np.ndarray:
        return nn.utils.parameters_to_vector(self._both.parameters()).detach().numpy()

    def load_weights(self, weights: np.ndarray) -> None:
        nn.utils.vector_to_parameters(torch.tensor(weights), self._both.parameters())

    def optimizer_state(self) -> list[State]:
        states = self._optimizer.state_dict()["state"].values()
        return [{name: value.numpy().copy() for name, value in state.items()} for state in states]

    def load_optimizer_state(self, states: list[State]) -> None:
        tensors = [{name: torch.tensor(value) for name, value in state.items()} for state in states]
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": dict(enumerate(tensors))})
