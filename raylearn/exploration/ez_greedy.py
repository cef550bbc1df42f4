"""Temporally extended ε-greedy (Dabney, Ostrovski and Barreto 2020)."""

from itertools import count
from typing import Any

import numpy as np
from pydantic import field_validator

from raylearn.core import nest
from raylearn.exploration.base import Exploration
from raylearn.exploration.distributions import ILLEGAL, Distribution
from raylearn.exploration.epsilon_greedy import EpsilonGreedy
from raylearn.exploration.frameworks import Tensor
from raylearn.settings.schedules import Schedule, Scheduled, ScheduledFraction, ScheduledPositive, constant


class EzGreedy(EpsilonGreedy):
    """A random action is held for n steps, where P(n ≥ k) = k^(1 − mu). The episode's end stops that,
    and so does the action becoming illegal. A held action has log-probability 0."""

    class Settings(Exploration.Settings):
        epsilon: ScheduledFraction = constant(0.05)
        """The probability of starting a random action."""
        mu: Scheduled = constant(2)
        """The exponent of the durations' power law, above 1. Lower gives longer holds."""
        max_duration: ScheduledPositive = constant(10_000)
        """The longest hold, in steps."""

        @field_validator("mu")
        @classmethod
        def _above_one(cls, mu: Schedule) -> Schedule:
            if min(mu.values) <= 1:
                raise ValueError("should be above 1")
            return mu

    def explore(self, distribution: Distribution, timestep: Any) -> tuple[nest.Nest, Tensor]:
        ops = self.ops
        rows = distribution.env_ids
        fresh, log_probs, at_random = self._flip(distribution, self.value(self.settings.epsilon, timestep))
        numbers = count()
        memory = nest.map_leaves(
            lambda leaf: self.variable(f"held_{next(numbers)}", distribution, leaf.shape[1:], np.int64), fresh
        )
        held = nest.map_leaves(lambda variable: variable.read(rows, log_probs), memory)
        countdown = self.variable("steps_left", distribution)
        steps_left = countdown.read(rows, log_probs)
        holding = (steps_left >= 1) & (distribution.log_prob(held) > ILLEGAL / 2)

        log_duration = -ops.log(1 - self.random.uniform(log_probs)) / (self.value(self.settings.mu, timestep) - 1)
        duration = ops.exp(ops.clip(log_duration, 0.0, 30.0))
        duration = ops.clip(duration, 0.0, self.value(self.settings.max_duration, timestep))
        countdown.write(rows, ops.where(holding, steps_left, ops.where(at_random, duration, 1.0)) - 1)
        actions = distribution.select(holding, held, fresh)
        nest.map_leaves(lambda variable, leaf: variable.write(rows, leaf), memory, actions)
        return actions, ops.where(holding, 0.0, log_probs)

    def covers_policy(self, timestep: float) -> bool:
        return False  # while an action is held, no other can be chosen
