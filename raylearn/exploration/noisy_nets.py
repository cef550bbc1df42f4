"""Noise on the last layers' weights, whose size is learned (Fortunato et al. 2018)."""

from typing import Any

import numpy as np

from raylearn.core import nest
from raylearn.exploration.base import Exploration
from raylearn.exploration.distributions import Distribution
from raylearn.exploration.frameworks import Tensor
from raylearn.exploration.layer_noise import LayerNoise
from raylearn.records.messages import DenseLayer, State
from raylearn.settings.base import Positive


class NoisyNets(Exploration):
    """Plays the best action of a model whose fully connected layers, or those after an LSTM, have noisy weights. The
    noise is drawn again for each rollout and each update, and the loss trains its size for every weight."""

    class Settings(Exploration.Settings):
        initial_std: Positive = 0.5
        """A weight's noise starts at this over the root of its layer's inputs."""

    def setup(self) -> None:
        self._generator = np.random.default_rng(self.seed)
        self._noise: LayerNoise | None = None

    def explore(self, distribution: Distribution, timestep: Any) -> tuple[nest.Nest, Tensor]:
        return distribution.mode(), distribution.zeros()

    def covers_policy(self, timestep: float) -> bool:
        return False

    def _layer_noise(self, layers: list[DenseLayer]) -> LayerNoise:
        self._noise = LayerNoise(layers, self.settings.initial_std, self._generator)
        return self._noise

    def perturb(self, parameters: np.ndarray) -> np.ndarray | None:
        if self._noise is None:
            return None
        return self._noise.added_to(parameters)

    def metrics(self, timestep: int) -> dict[str, float]:
        if self._noise is None:
            return {}
        return {"parameter_noise_std": float(np.abs(self._noise.deviations).mean())}

    def shared_state(self) -> State:
        if self._noise is None:
            return {}
        return {"deviations": self._noise.deviations.copy()}

    def load_shared_state(self, state: State) -> None:
        if self._noise is not None:
            self._noise.deviations[:] = state["deviations"]

    def state_dict(self) -> State:
        state = {**super().state_dict(), "generator": self._generator.bit_generator.state}
        if self._noise is not None and self._noise.statistics.any():  # only the learner's instance has any
            state |= {**self.shared_state(), "statistics": self._noise.statistics.copy()}
        return state

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._generator.bit_generator.state = state["generator"]
        if self._noise is not None and "statistics" in state:
            self.load_shared_state(state)
            self._noise.statistics[:] = state["statistics"]
