"""The ε ladder of Ape-X (Horgan et al. 2018)."""

from typing import Any

import numpy as np

from raylearn.core import nest
from raylearn.exploration.base import Exploration
from raylearn.exploration.distributions import Distribution
from raylearn.exploration.epsilon_greedy import EpsilonGreedy
from raylearn.exploration.frameworks import Tensor
from raylearn.records.experience import Experience
from raylearn.records.messages import State
from raylearn.settings.schedules import Scheduled, ScheduledFraction, constant


class PerWorkerEpsilonGreedy(EpsilonGreedy):
    """Env i of the run's N is ε-greedy with epsilon^(1 + alpha·i/(N − 1))."""

    class Settings(Exploration.Settings):
        epsilon: ScheduledFraction = constant(0.4)
        """The ε of the first env."""
        alpha: Scheduled = constant(7)
        """How steeply ε falls from env to env."""
        from_first_reward: bool = False
        """The schedules stand still until any worker has seen a reward, and count from there."""

    def setup(self) -> None:
        super().setup()
        self._known_rungs: np.ndarray = np.zeros(0, np.float32)
        self._first_reward_step: int | None = None
        self._unsent_reward_step: int | None = None

    def explore(self, distribution: Distribution, timestep: Any) -> tuple[nest.Nest, Tensor]:
        timestep = self._schedule_step(timestep)
        rungs = self._rungs(self.env_count(distribution))
        if distribution.env_ids is not None:
            rungs = rungs[distribution.env_ids]
        exponents = 1 + self.value(self.settings.alpha, timestep) * self.ops.constant(rungs, distribution.zeros())
        actions, log_probs, _ = self._flip(distribution, self.value(self.settings.epsilon, timestep) ** exponents)
        return actions, log_probs

    def _schedule_step(self, timestep: Any) -> Any:
        if not self.settings.from_first_reward:
            return timestep
        if self._first_reward_step is None:
            return 0
        return timestep - self._first_reward_step

    def _rungs(self, count: int) -> np.ndarray:
        """Each env's place on the ladder, i/(N − 1)."""
        if len(self._known_rungs) != count:
            last = max(1, (self.total_envs or count) - 1)
            self._known_rungs = np.arange(self.first_env, self.first_env + count, dtype=np.float32) / last
        return self._known_rungs

    def _calmest_envs(self) -> np.ndarray:
        rungs = self._rungs(self.num_envs or 1)
        return (rungs >= 0.5) | ((self.total_envs or len(rungs)) == 1)

    def metrics(self, timestep: int) -> dict[str, float]:
        timestep = self._schedule_step(timestep)
        exponents = 1 + self.settings.alpha(timestep) * self._rungs(self.num_envs or 1)
        return {"epsilon": float(np.mean(self.settings.epsilon(timestep) ** exponents))}

    def process_rollout(self, rollout: Experience, timestep: int) -> Experience:
        if self.settings.from_first_reward and self._first_reward_step is None and rollout.rewards.any():
            self._unsent_reward_step = timestep
        return rollout

    def contribution(self) -> State | None:
        step = self._unsent_reward_step
        if step is None:
            return None
        self._unsent_reward_step = None
        return {"reward_step": step}

    def merge(self, contribution: State, timestep: int) -> None:
        if self._first_reward_step is None:
            self._first_reward_step = contribution["reward_step"]

    def shared_state(self) -> State:
        return {"first_reward_step": self._first_reward_step}

    def load_shared_state(self, state: State) -> None:
        self._first_reward_step = state.get("first_reward_step")

    def state_dict(self) -> State:
        return {**super().state_dict(), **self.shared_state()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.load_shared_state(state)
