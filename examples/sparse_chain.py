"""A task that dithering cannot solve: the only real reward lies at the far end of a corridor.

python -m raylearn.train configs/chain_dqn.yaml exploration.type=rnd
"""

import gymnasium


class SparseChain(gymnasium.Env):
    """Action 1 moves right and 0 left. Moving right costs a trifle, and reaching the right end pays 1."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=40):
        self.length = length
        self.observation_space = gymnasium.spaces.Discrete(length)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.steps = 0
        return self.position, {}

    def step(self, action):
        self.position = max(0, self.position + (1 if action else -1))
        self.steps += 1
        at_goal = self.position == self.length - 1
        return self.position, 1.0 if at_goal else -0.005 * action, at_goal, self.steps >= self.length + 10, {}
