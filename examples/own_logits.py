"""An encoder that supplies the logits itself, for an action that picks a pair: which courier fetches which parcel.

python -m raylearn.train --algo ppo --env examples/own_logits.py:Fetching stop.steps=1e4 \\
    model.encoder=examples/own_logits.py:PairScores
"""

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import nn

COURIERS, PARCELS = 4, 6


class Fetching(gymnasium.Env):
    """The reward is minus the distance to the parcel. The nearest pair scores -0.11 on average, and any pair -0.52."""

    observation_space = spaces.Dict(couriers=spaces.Box(0, 1, (COURIERS, 2)), parcels=spaces.Box(0, 1, (PARCELS, 2)))
    action_space = spaces.Discrete(COURIERS * PARCELS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.places = {
            name: self.np_random.random(box.shape, np.float32) for name, box in self.observation_space.items()
        }
        return self.places, {}

    def step(self, action):
        courier, parcel = divmod(action, PARCELS)
        distance = np.linalg.norm(self.places["couriers"][courier] - self.places["parcels"][parcel])
        return self.places, -distance, True, False, {}


class PairScores(nn.Module):
    """Returns features for the value, and a logit for each action. Under DQN the same numbers are Q-values."""

    def __init__(self, observation_space, width=32):
        super().__init__()
        self.of_pair = nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.logit = nn.Linear(width, 1)

    def forward(self, observations):
        ways = observations["parcels"][:, None] - observations["couriers"][:, :, None]
        pairs = self.of_pair(ways).flatten(1, 2)
        return pairs.mean(1), self.logit(pairs).squeeze(2)
