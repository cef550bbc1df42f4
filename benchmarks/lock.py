"""A sparse task for a curriculum."""

import gymnasium
import numpy as np

DIGITS = 15
CODE = np.random.default_rng(0).integers(4, size=DIGITS)


class Lock(gymnasium.Env):
    """Pays 1 for the whole code, and a wrong digit ends the episode. By chance that is one episode in 4¹⁵.
    An episode begins with up to `head_start` digits entered already."""

    observation_space = gymnasium.spaces.Discrete(DIGITS + 1)
    action_space = gymnasium.spaces.Discrete(4)
    head_start = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.entered = int(self.np_random.integers(self.head_start + 1))
        return self.entered, {}

    def step(self, action):
        is_right = action == CODE[self.entered]
        self.entered += 1
        is_open = is_right and self.entered == DIGITS
        return self.entered, float(is_open), bool(is_open or not is_right), False, {}
