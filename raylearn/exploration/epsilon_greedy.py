"""The best action, except for a random one now and then."""

from typing import Any

from raylearn.core import nest
from raylearn.exploration.base import Exploration
from raylearn.exploration.distributions import Distribution
from raylearn.exploration.frameworks import Tensor
from raylearn.settings.schedules import Schedule, ScheduledFraction


class EpsilonGreedy(Exploration):
    """With probability ε the whole action is drawn uniformly from the legal ones."""

    class Settings(Exploration.Settings):
        epsilon: ScheduledFraction = Schedule((0, 50_000), (1.0, 0.05))
        """The probability of a random action."""

    def setup(self) -> None:
        self.require(self.is_discrete, "discrete actions")

    def explore(self, distribution: Distribution, timestep: Any) -> tuple[nest.Nest, Tensor]:
        actions, log_probs, _ = self._flip(distribution, self.value(self.settings.epsilon, timestep))
        return actions, log_probs

    def _flip(self, distribution: Distribution, epsilon: Any) -> tuple[nest.Nest, Tensor, Tensor]:
        """Actions, their log-probabilities, and which of them were drawn at random."""
        greedy = distribution.mode()
        random_actions, log_uniform = distribution.uniform(self.action_space, self.random)
        at_random = self.random.uniform(log_uniform) < epsilon
        actions = distribution.select(at_random, random_actions, greedy)
        # μ(a) = ε·uniform + (1 − ε)·[a is greedy], arranged so that a tiny uniform cannot underflow.
        is_greedy = distribution.same(actions, greedy)
        factor = self.ops.where(is_greedy, (1 - epsilon) + epsilon * self.ops.exp(log_uniform), epsilon)
        return actions, self.ops.log(factor) + self.ops.where(is_greedy, 0.0, log_uniform), at_random

    def covers_policy(self, timestep: float) -> bool:
        return self.settings.epsilon(timestep) > 0

    def metrics(self, timestep: int) -> dict[str, float]:
        return {"epsilon": self.settings.epsilon(timestep)}
