"""Environments written for the real `gym` package."""

import gym
import numpy as np


class Modern(gym.Env):
    observation_space = gym.spaces.Dict(cue=gym.spaces.Discrete(2), rest=gym.spaces.Box(0, 1, (1,)))
    action_space = gym.spaces.MultiDiscrete([2])

    def observe(self):
        return {"cue": self.cue, "rest": np.zeros(1, np.float32)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.observe(), {}

    def step(self, action):
        return self.observe(), float(action[0] == self.cue), True, False, {}


class Ancient(Modern):
    def __init__(self, timeouts=False):
        self.timeouts, self.random = timeouts, np.random.RandomState()

    def seed(self, seed):
        self.random = np.random.RandomState(seed)

    def reset(self):
        self.cue = self.random.randint(2)
        return self.observe()

    def step(self, action):
        return self.observe(), float(action[0] == self.cue), True, {"TimeLimit.truncated": self.timeouts}


def made_by_gym():
    return gym.make("CartPole-v1")


gym.register("Ancient-v0", entry_point=Ancient)
