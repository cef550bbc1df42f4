"""Frame stacks, the previous action and the previous reward, against Gymnasium's own stack and a slow reference."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from raylearn.envs.history import History, WithHistory

ACTION_SPACES = [
    spaces.Discrete(3, start=1),
    spaces.MultiDiscrete([2, 3]),
    spaces.Box(-1, 1, (2,)),
    spaces.Dict(b=spaces.MultiBinary(2), a=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))])),
]


class Noise(gymnasium.Env):
    observation_space = spaces.Dict(x=spaces.Box(-1, 1, (2,)), n=spaces.Discrete(4))

    def __init__(self, action_space):
        self.action_space = action_space

    def look(self):
        return {"x": self.np_random.uniform(-1, 1, 2).astype(np.float32), "n": self.np_random.integers(4)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def step(self, action):
        return self.look(), self.np_random.normal(), False, False, {}


@pytest.mark.parametrize("action_space", ACTION_SPACES)
@pytest.mark.parametrize("padding", ["reset", "zero"])
def test_it_gives_what_gymnasium_would(action_space, padding):
    ours = WithHistory(Noise(action_space), History(3, padding == "zero", previous_action=True, previous_reward=True))
    reference = gymnasium.wrappers.FrameStackObservation(Noise(action_space), 3, padding_type=padding)
    assert ours.observation_space["observation"] == reference.observation_space
    action_space.seed(0)
    for seed in range(2):
        seen, expected = ours.reset(seed=seed)[0], reference.reset(seed=seed)[0]
        flat_action, reward = np.zeros(spaces.flatdim(action_space)), 0.0
        for _ in range(5):
            np.testing.assert_equal(seen["observation"], expected)
            np.testing.assert_array_equal(seen["previous_action"], np.float32(flat_action))
            np.testing.assert_array_equal(seen["previous_reward"], np.float32([reward]))
            seen["observation"]["x"][:] = 9  # which must not reach the next stack
            action = action_space.sample()
            flat_action = spaces.flatten(action_space, action)
            seen, (expected, reward, *_) = ours.step(action)[0], reference.step(action)
