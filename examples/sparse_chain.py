"""A task that dithering cannot solve: the only real reward lies at the far end of a corridor.

    python -m raylearn.train configs/chain_dqn.yaml exploration.type=rnd
"""

import gymnasium


class SparseChain(gymnasium.Env):
    """Action 1 moves right and 0 left. Pushing against the left wall pays a trifle, the right end pays 1."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=40):
        self.length = length
        self.observation_space = gymnasium.spaces.Discrete(length)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.steps = 0
        return self.position, {}

    def step(self, action):
        reward = 0.001 if (self.position, action) == (0, 0) else 0.0
        self.position = max(0, self.position + (1 if action else -1))
        self.steps += 1
        at_goal = self.position == self.length - 1
        return self.position, 1.0 if at_goal else reward, at_goal, self.steps >= self.length + 10, {}
