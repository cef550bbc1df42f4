"""The ε ladder of Ape-X (Horgan et al. 2018)."""

from typing import Any

import numpy as np

from raylearn.core import nest
from raylearn.core.schedules import Scheduled, ScheduledFraction, constant
from raylearn.exploration.base import Exploration
from raylearn.exploration.distributions import Distribution
from raylearn.exploration.epsilon_greedy import EpsilonGreedy
from raylearn.exploration.frameworks import Tensor


class PerWorkerEpsilonGreedy(EpsilonGreedy):
    """Env i of the run's N is ε-greedy with epsilon^(1 + alpha·i/(N − 1))."""

    class Settings(Exploration.Settings):
        epsilon: ScheduledFraction = constant(0.4)
        """The ε of the first env."""
        alpha: Scheduled = constant(7)
        """How steeply ε falls from env to env."""

    def explore(self, distribution: Distribution, timestep: Any) -> tuple[nest.Nest, Tensor]:
        rungs = self._rungs(self.env_count(distribution))
        if distribution.env_ids is not None:
            rungs = rungs[distribution.env_ids]
        exponents = 1 + self.value(self.settings.alpha, timestep) * self.ops.constant(rungs, distribution.zeros())
        actions, log_probs, _ = self._flip(distribution, self.value(self.settings.epsilon, timestep) ** exponents)
        return actions, log_probs

    def _rungs(self, count: int) -> np.ndarray:
        last = max(1, (self.total_envs or count) - 1)
        return np.arange(self.first_env, self.first_env + count, dtype=np.float32) / last

    def metrics(self, timestep: int) -> dict[str, float]:
        exponents = 1 + self.settings.alpha(timestep) * self._rungs(self.num_envs or 1)
        return {"epsilon": float(np.mean(self.settings.epsilon(timestep) ** exponents))}
