"""Noise on continuous actions that is correlated in time."""

from itertools import count
from typing import Any

from raylearn.core import nest
from raylearn.exploration.distributions import Distribution
from raylearn.exploration.frameworks import Tensor
from raylearn.exploration.gaussian_noise import GaussianNoise
from raylearn.settings.schedules import ScheduledFraction, constant


class OrnsteinUhlenbeck(GaussianNoise):
    """The deterministic action plus x, where x ← (1 − theta)·x + std·N(0, 1), from 0 in each episode.
    The log-probability is that of the fresh noise, given the previous x."""

    class Settings(GaussianNoise.Settings):
        theta: ScheduledFraction = constant(0.15)
        """The share of the noise that decays each step."""

    def explore(self, distribution: Distribution, timestep: Any) -> tuple[nest.Nest, Tensor]:
        kicked, log_probs = super().explore(distribution, timestep)
        kept = 1 - self.value(self.settings.theta, timestep)
        numbers = count()

        def drift(mean: Tensor, with_fresh_noise: Tensor) -> Tensor:
            noise = self.variable(f"noise_{next(numbers)}", distribution, mean.shape[1:])
            action = with_fresh_noise + kept * noise.read(distribution.env_ids, mean)
            noise.write(distribution.env_ids, action - mean)
            return action

        return nest.map_leaves(drift, distribution.mode(), kicked), log_probs
