"""Acting at random."""

from typing import Any

from raylearn.core import nest
from raylearn.exploration.base import Exploration
from raylearn.exploration.distributions import Distribution
from raylearn.exploration.frameworks import Tensor


class Random(Exploration):
    """Draws uniformly from the legal actions."""

    def setup(self) -> None:
        self.require(self.is_bounded, "bounded actions")

    def explore(self, distribution: Distribution, timestep: Any) -> tuple[nest.Nest, Tensor]:
        return distribution.uniform(self.action_space, self.random)

    def covers_policy(self, timestep: float) -> bool:
        return self.is_discrete  # a Gaussian policy also samples beyond the bounds
