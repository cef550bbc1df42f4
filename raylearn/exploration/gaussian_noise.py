"""Independent noise on continuous actions."""

from typing import Any

from gymnasium import spaces

from raylearn.core import nest
from raylearn.exploration.base import Exploration
from raylearn.exploration.distributions import Distribution
from raylearn.exploration.frameworks import Tensor
from raylearn.settings.schedules import ScheduledPositive, constant


class GaussianNoise(Exploration):
    """The deterministic action plus normal noise. The result is not clipped."""

    class Settings(Exploration.Settings):
        std: ScheduledPositive = constant(0.5)
        """The noise's standard deviation. In training a bounded action's range is [-1, 1]."""

    def setup(self) -> None:
        self.require(all(isinstance(part, spaces.Box) for part in self._parts), "continuous actions")

    def explore(self, distribution: Distribution, timestep: Any) -> tuple[nest.Nest, Tensor]:
        noisy = distribution.reshaped(1.0, self.value(self.settings.std, timestep))
        actions = noisy.sample(self.random)
        return actions, noisy.log_prob(actions)

    def metrics(self, timestep: int) -> dict[str, float]:
        return {"noise_std": self.settings.std(timestep)}
