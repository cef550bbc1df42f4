"""Boltzmann exploration."""

from typing import Any

from raylearn.core import nest
from raylearn.exploration.base import Exploration
from raylearn.exploration.distributions import Distribution
from raylearn.exploration.frameworks import Tensor
from raylearn.settings.schedules import ScheduledPositive, constant


class SoftQ(Exploration):
    """Samples softmax(Q / temperature)."""

    class Settings(Exploration.Settings):
        temperature: ScheduledPositive = constant(1)
        """In units of Q. Near 0 is greedy."""

    def setup(self) -> None:
        self.require(self.is_discrete, "discrete actions")

    def explore(self, distribution: Distribution, timestep: Any) -> tuple[nest.Nest, Tensor]:
        softened = distribution.reshaped(self.value(self.settings.temperature, timestep))
        actions = softened.sample(self.random)
        return actions, softened.log_prob(actions)

    def metrics(self, timestep: int) -> dict[str, float]:
        return {"temperature": self.settings.temperature(timestep)}
