"""A task that needs memory: a cue is shown only at the start, and must be named at the end.

python -m raylearn.train configs/cue_a3c_lstm.yaml
"""

import gymnasium
import numpy as np


class RememberTheCue(gymnasium.Env):
    """The observation is [cue, whether this is the last step]. Naming the cue then pays 1; chance is 0.5."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, delay=6):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.integers(2), 0
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action):
        self.steps += 1
        is_over = self.steps > self.delay
        observation = np.array([0, self.steps == self.delay], np.float32)
        return observation, float(is_over and action == self.cue), is_over, False, {}
