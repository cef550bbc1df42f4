"""An env in other units."""

import gymnasium
import numpy as np
from gymnasium import spaces


class OtherUnits(gymnasium.Wrapper):
    """Each entry of the observation gets a factor of its own between 1 and `factor`, and an offset of up to ±10⁴."""

    def __init__(self, env, factor):
        super().__init__(env)
        (width,) = env.observation_space.shape
        self.reward_factor = factor
        self.factors = np.geomspace(factor, 1, width)
        self.offsets = np.geomspace(1e4, 10, width) * (-1) ** np.arange(width)
        # With the small factors, float32 could not hold the signal beside the offset.
        self.observation_space = spaces.Box(-np.inf, np.inf, (width,), np.float32 if factor > 1 else np.float64)

    def converted(self, observation):
        return (observation * self.factors + self.offsets).astype(self.observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        observation, info = self.env.reset(seed=seed, options=options)
        return self.converted(observation), info

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self.converted(observation), float(reward) * self.reward_factor, terminated, truncated, info
