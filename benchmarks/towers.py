"""A NumPy simulator that steps 1,024 water towers at once: pump when power is cheap, and never run dry.

It was written for this project. `score` gives the mean dollars over the 1,024 towers of one seed.
"""

import gymnasium as gym
import numpy as np

HOURS, VOLUME = 72, 500.0
PUMPED, KWH = np.array([0.0, 40, 75, 105]), np.array([0.0, 12, 27, 46])


class Towers:
    """All towers start together and end together, after three days."""

    def __init__(self, count=1024, seed=None):
        self.count, self.rng = count, np.random.default_rng(seed)

    def restart(self):
        self.hour, self.level = 0, self.rng.uniform(100, 400, self.count)
        self.town, self.spike = self.rng.uniform(25, 50, self.count), np.zeros(self.count)
        return self.state()

    def state(self):
        angle = 2 * np.pi * self.hour / 24
        self.price = (0.2 - 0.12 * np.cos(angle - 0.8)) * np.exp(self.spike)
        clock = np.broadcast_to([np.sin(angle), np.cos(angle), HOURS - self.hour], (self.count, 3))
        return np.column_stack([self.level, self.town, self.price, clock]).astype(np.float32)

    def advance(self, pumps):
        demand = (
            self.town * (1 - 0.6 * np.cos(2 * np.pi * (self.hour - 2) / 24)) * self.rng.uniform(0.7, 1.3, self.count)
        )
        level = self.level + PUMPED[pumps] - demand
        cost = KWH[pumps] * self.price + 1.0 * np.maximum(0, -level)
        self.level, self.hour = np.clip(level, 0, VOLUME), self.hour + 1
        self.spike = 0.8 * self.spike + 0.2 * self.rng.standard_normal(self.count)
        return self.state(), -cost, self.hour == HOURS


def rule(states, info=None):
    """Fill up while power is cheap, and keep a reserve otherwise. Takes one state or a batch."""
    level, price = states[..., 0], states[..., 2]
    return np.select([level < 40, level > 440, price < 0.12, (price < 0.2) | (level < 100)], [2, 0, 2, 1], 0)


OBSERVATION, ACTION = gym.spaces.Box(-np.inf, np.inf, (6,), np.float32), gym.spaces.Discrete(4)


class TowersVector(gym.vector.VectorEnv):
    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}  # noqa: RUF012
    single_observation_space, single_action_space = OBSERVATION, ACTION

    def __init__(self, num_envs=1024, **kwargs):
        self.num_envs, self.towers = num_envs, Towers(num_envs)
        self.observation_space = gym.vector.utils.batch_space(OBSERVATION, num_envs)
        self.action_space = gym.vector.utils.batch_space(ACTION, num_envs)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.towers = Towers(self.num_envs, seed)
        return self.towers.restart(), {}

    def step(self, actions):
        states, rewards, over = self.towers.advance(actions)
        ended = np.full(self.num_envs, over)
        info = {"final_obs": states, "_final_obs": ended} if over else {}
        return self.towers.restart() if over else states, rewards, ended, np.zeros(self.num_envs, bool), info


def score(act_batch, seed=1000):
    towers, total = Towers(1024, seed), 0.0
    states, over = towers.restart(), False
    while not over:
        states, rewards, over = towers.advance(act_batch(states))
        total += rewards.mean()
    return float(total)
