"""Sampling from the policy itself."""

from typing import Any

from raylearn.core import nest
from raylearn.exploration.base import Exploration
from raylearn.exploration.distributions import Distribution
from raylearn.exploration.frameworks import Tensor
from raylearn.settings.base import Count
from raylearn.settings.schedules import ScheduledPositive, constant


class StochasticSampling(Exploration):
    """Samples the distribution, after an optional warm-up of uniformly random actions."""

    class Settings(Exploration.Settings):
        temperature: ScheduledPositive = constant(1)
        """Divides the logits and multiplies the standard deviations."""
        std: ScheduledPositive | None = None
        """Replaces the model's standard deviations, for continuous actions."""
        random_steps: Count = 0
        """Until this global step, actions are uniformly random."""

    def setup(self) -> None:
        self.require(self.is_bounded or not self.settings.random_steps, "bounded actions for random_steps")
        self.require(self.settings.std is None or not self.is_discrete, "continuous actions for std")
        self._reshapes = self.settings.std is not None or self.settings.temperature.values != (1,)

    def explore(self, distribution: Distribution, timestep: Any) -> tuple[nest.Nest, Tensor]:
        if not self.settings.random_steps:
            return self._sample(distribution, timestep)
        return self.ops.cond(
            timestep < self.settings.random_steps,
            lambda: distribution.uniform(self.action_space, self.random),
            lambda: self._sample(distribution, timestep),
        )

    def _sample(self, distribution: Distribution, timestep: Any) -> tuple[nest.Nest, Tensor]:
        if self._reshapes:
            std = None
            if self.settings.std is not None:
                std = self.value(self.settings.std, timestep)
            distribution = distribution.reshaped(self.value(self.settings.temperature, timestep), std)
        actions = distribution.sample(self.random)
        return actions, distribution.log_prob(actions)

    def covers_policy(self, timestep: float) -> bool:
        return self.is_discrete or timestep >= self.settings.random_steps  # a Gaussian has no bounds

    def metrics(self, timestep: int) -> dict[str, float]:
        if not self._reshapes:
            return {}
        return {"temperature": self.settings.temperature(timestep)}
