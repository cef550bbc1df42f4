"""Exploring in parameter space (Plappert et al. 2018)."""

from typing import Any

import numpy as np

from raylearn.core import nest
from raylearn.exploration.distributions import from_outputs
from raylearn.exploration.wrapper import Wrapper
from raylearn.records.experience import Experience
from raylearn.records.messages import State
from raylearn.settings.base import Positive
from raylearn.settings.schedules import ScheduledPositive, constant


class ParameterNoise(Wrapper):
    """Acts with noise on every weight of the model. The noise is drawn again after the first env starts
    an episode, and after each rollout its scale moves to keep the change in actions at a target."""

    class Settings(Wrapper.Settings):
        initial_std: Positive = 0.05
        """The noise's standard deviation at the start."""
        target_distance: ScheduledPositive = constant(0.1)
        """The share of deterministic actions that the noise should change; for continuous actions, the
        root mean square of the change."""
        adaptation: ScheduledPositive = constant(0.02)
        """The scale grows or shrinks by 1 + this after each rollout."""

    def setup(self) -> None:
        super().setup()
        self.std = self.settings.initial_std
        self._generator = np.random.default_rng(self.seed)
        self._direction: np.ndarray | None = None

    def on_episode_start(self, env_ids: Any = None) -> None:
        super().on_episode_start(env_ids)
        if env_ids is None or 0 in np.asarray(env_ids):
            self._direction = None

    def perturb(self, parameters: np.ndarray) -> np.ndarray:
        if self._direction is None:
            self._direction = self._generator.standard_normal(len(parameters), np.float32)
        from_inner = super().perturb(parameters)
        if from_inner is not None:
            parameters = from_inner
        return parameters + np.float32(self.std) * self._direction

    def process_rollout(self, rollout: Experience, timestep: int) -> Experience:
        plain = self._deterministic_actions(rollout.outputs, rollout.mask)
        noisy = self._deterministic_actions(rollout.behaviour_outputs, rollout.mask)
        distance = max(map(_distance, plain, noisy))
        factor = 1 + self.settings.adaptation(timestep)
        if distance < self.settings.target_distance(timestep):
            self.std *= factor
        else:
            self.std *= 1 / factor
        return super().process_rollout(rollout, timestep)

    def _deterministic_actions(self, outputs: np.ndarray | None, mask: np.ndarray | None) -> list[np.ndarray]:
        """An array for each part of the action."""
        actions = from_outputs(self.action_space, outputs, mask).mode()
        return [leaf for _, leaf in nest.leaves(actions)]

    def metrics(self, timestep: int) -> dict[str, float]:
        return {**super().metrics(timestep), "parameter_noise_std": self.std}

    def state_dict(self) -> State:
        return {**super().state_dict(), "std": self.std, "generator": self._generator.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.std = state["std"]
        self._generator.bit_generator.state = state["generator"]


def _distance(plain: np.ndarray, noisy: np.ndarray) -> float:
    if plain.dtype.kind == "f":
        return np.sqrt(np.mean((plain - noisy) ** 2))
    return np.mean(plain != noisy)
