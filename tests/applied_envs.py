"""Tiny environments with risks, odd units and odd shapes."""

import threading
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


class LongGamble(Gamble):
    """Only the last of 20 steps is the gamble."""

    def outcome(self, action):
        return super().outcome(action) if self.t == 20 else (0.0, False, False)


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


class Reporting(Sign):
    """Its last info has numbers of every kind, under awkward names too."""

    def __init__(self, tag=1.0, names=0):
        super().__init__()
        self.tag, self.names = tag, names

    def info(self):
        numbers = {
            "tag": np.float32([self.tag]),
            "t": self.t,
            "is_success": np.bool_(self.episode % 2),
            "cost": {"a": 2},
        }
        others = {"text": "x", "array": np.ones(3), "nan": np.nan, "huge": 10**400, "lock": threading.Lock()}
        return {**numbers, **others, "\x1b[2J$x^$[red]": 3, **{f"n{self.episode}-{n}": n for n in range(self.names)}}


class Staged(Toy):
    """Pays its level. It reports what each episode began with."""

    def __init__(self, level=0.0):
        self.level, self.size, self.stats, self.name = level, 1, [], "staged"

    def begin(self):
        self.first_level = self.level

    def note(self, entry, times=1):
        self.stats += [entry] * times
        return threading.Lock()

    def outcome(self, action):
        return self.level, self.t == 2, False

    def info(self):
        return {"first_level": self.first_level, "size": len(range(self.size)), "notes": sum(self.stats)}


def sign_rule(observation, info):
    return int(observation[-1] > 0)


def wrong_sign_rule(observation, info):
    return 1 - sign_rule(observation, info)


def dial_rule(observation, info):
    return [13, -0.8] if observation[0] > 0 else [11, -0.2]


class CueRule:
    """For MaskedCue."""

    def __call__(self, observation, info):
        if observation["x"][0]:
            self.answer = int(observation["x"][0] > 0)
        return self.answer


cue_rule = CueRule()


def last_action(observation, info):
    return 2


def failing_rule(observation, info):
    return info["missing"]
