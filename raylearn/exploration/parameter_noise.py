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
        return (parameters if from_inner is None else from_inner) + np.float32(self.std) * self._direction

    def process_rollout(self, rollout: Experience, timestep: int) -> Experience:
        plain, noisy = (
            [leaf for _, leaf in nest.leaves(from_outputs(self.action_space, outputs, rollout.mask).mode())]
            for outputs in (rollout.outputs, rollout.behaviour_outputs)
        )
        distance = max(
            np.sqrt(np.mean((first - second) ** 2)) if first.dtype.kind == "f" else np.mean(first != second)
            for first, second in zip(plain, noisy)
        )
        factor = 1 + self.settings.adaptation(timestep)
        self.std *= factor if distance < self.settings.target_distance(timestep) else 1 / factor
        return super().process_rollout(rollout, timestep)

    def metrics(self, timestep: int) -> dict[str, float]:
        return {**super().metrics(timestep), "parameter_noise_std": self.std}

    def state_dict(self) -> State:
        return {**super().state_dict(), "std": self.std, "generator": self._generator.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.std, self._generator.bit_generator.state = state["std"], state["generator"]
