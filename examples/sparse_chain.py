"""A task that dithering cannot solve: the only real reward lies at the far end of a corridor.

python -m raylearn.train configs/chain_dqn.yaml exploration.type=rnd
"""

import gymnasium


class SparseChain(gymnasium.Env):
    """Action 1 leads on in the first half and action 0 in the second, so no constant policy gets through.
    The other action falls back two cells. Staying at the start pays a trifle, and the far end pays 10."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=30):
        self.length = length
        self.observation_space = gymnasium.spaces.Discrete(length)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.steps = 0
        return self.position, {}

    def step(self, action):
        leads_on = action == (self.position < self.length // 2)
        reward = 0.001 if self.position == 0 and not leads_on else 0.0
        self.position = self.position + 1 if leads_on else max(0, self.position - 2)
        self.steps += 1
        at_goal = self.position == self.length - 1
        return self.position, 10.0 if at_goal else reward, at_goal, self.steps >= 2 * self.length, {}
