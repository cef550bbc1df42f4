"""Tiny environments with risks, odd units and odd shapes."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.toy_envs import Toy


class Gamble(Toy):
    """One step. Action 0 pays `sure`. Action 1 pays `usual`, or `rare` one time in twenty."""

    def __init__(self, sure=1.0, usual=3.0, rare=-100.0):
        self.sure, self.usual, self.rare = sure, usual, rare

    def outcome(self, action):
        risky = self.rare if self.np_random.random() < 0.05 else self.usual
        return risky if action else self.sure, True, False


class Stake(Gamble):
    """The share that is put on the gamble is a real number."""

    action_space = spaces.Box(0, 1, (1,))

    def __init__(self, unit):
        super().__init__(unit, 3 * unit, -100 * unit)

    def outcome(self, action):
        return float((1 - action[0]) * self.sure + action[0] * super().outcome(1)[0]), True, False


class TwoPeaks(Toy):
    """Two steps, of which the second pays about 0, or three times in ten about 10."""

    observation_space = spaces.Discrete(3)

    def observe(self):
        return self.t

    def outcome(self, action):
        prize = 10 * (self.np_random.random() < 0.3) + self.np_random.uniform(-1, 1)
        return prize * (self.t == 2), self.t == 2, False


class AlwaysRisky(gymnasium.ActionWrapper):
    def action(self, action):
        return 1


class Sign(Toy):
    """Ten steps, each paying `prize` for naming the sign of the last entry. The clock is not observed. The other
    entries are constant, and nothing is paid during an env's first `unpaid_steps`."""

    def __init__(self, offset=0.0, size=1.0, prize=1.0, shape=(2,), unpaid_steps=0):
        self.offset, self.size, self.prize, self.unpaid_steps = offset, size, prize, unpaid_steps
        self.observation_space = spaces.Box(-np.inf, np.inf, tuple(shape), np.float64)

    def observe(self):
        self.side = int(self.np_random.integers(2))
        values = np.full(self.observation_space.shape, self.offset, np.float64)
        values.flat[-1] += self.size * (2 * self.side - 1)
        return values

    def outcome(self, action):
        self.unpaid_steps -= 1
        return self.prize * (action == self.side and self.unpaid_steps < 0), self.t == 10, False


class SlowSign(Sign):
    def outcome(self, action):
        time.sleep(0.006)
        return super().outcome(action)


class Trap(Sign):
    """Action 1 pays well during an env's first steps, and never again."""

    steps = 0

    def outcome(self, action):
        self.steps += 1
        reward, terminated, truncated = super().outcome(action)
        return 1.0 * action if self.steps < 300 else reward, terminated, truncated


class Showing(Toy):
    def __init__(self, space):
        self.observation_space = space

    def observe(self):
        return self.observation_space.sample()
