"""Envs with goals get hindsight replay."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import InputError
from raylearn.store.checkpoints import Checkpoints
from tests.helpers import fresh_mean, resume, tried

HERE = "tests.learning.test_hindsight"
BITS = 12


class Bits(gymnasium.Env):
    """Flip bits until they are the goal's, at a cost of 1 a step and 0.01 a flip. The best mean is about −5."""

    observation_space = spaces.Dict(achieved_goal=spaces.MultiBinary(BITS), desired_goal=spaces.MultiBinary(BITS))
    action_space = spaces.Discrete(BITS)

    def compute_reward(self, achieved, desired, info):
        return 0.0 if (achieved == desired).all() else -1.0  # for one goal only

    def look(self):
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, BITS), dtype=np.int8)
        self.steps = 0
        return self.look(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.steps += 1
        reward = self.compute_reward(self.bits, self.goal, {})
        return self.look(), reward - 0.01, reward == 0, self.steps == BITS, {}


class Reach(gymnasium.Env):
    """Move a point to within 0.1 of a goal in three dimensions, and stay. The best mean is about −4."""

    observation_space = spaces.Dict({key: spaces.Box(-9, 9, (3,)) for key in ("achieved_goal", "desired_goal")})
    action_space = spaces.Box(-1, 1, (3,))

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.linalg.norm(achieved - desired, axis=-1) > 0.1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point, self.goal, self.steps = np.zeros(3, np.float32), np.float32(self.np_random.uniform(-1, 1, 3)), 0
        return {"achieved_goal": self.point, "desired_goal": self.goal}, {}

    def step(self, action):
        self.point, self.steps = self.point + 0.2 * np.float32(action), self.steps + 1
        reward = float(self.compute_reward(self.point, self.goal, {}))
        return {"achieved_goal": self.point, "desired_goal": self.goal}, reward, False, self.steps == 20, {}


@pytest.mark.parametrize(
    ("env", "steps", "least", "most_without"), [("Bits", 40_000, -8, -11), ("Reach", 8000, -8, -17)]
)
def test_goals_that_random_play_never_meets_are_learned(train, env, steps, least, most_without):
    settings = (f"stop.steps={steps}", "evaluation.episodes=0")
    assert fresh_mean(train(f"{HERE}:{env}", *settings, deterministic=True).path) > least
    without = train(f"{HERE}:{env}", *settings, "replay.hindsight_goals=0", deterministic=True)
    assert fresh_mean(without.path) < most_without


@pytest.mark.parametrize("vector", ["inline", "subprocess"])
def test_each_stored_step_has_the_reward_of_its_own_goal(train, vector):
    result = train(f"{HERE}:Bits", "stop.steps=1200", "evaluation.episodes=0", f"rollout.vector={vector}")
    _, *pieces = Checkpoints(result.path).snapshots.load(0)
    items = nest.concatenate([piece["items"] for piece in pieces])
    now, later = items["observations"], items["next_observations"]
    is_reached = (later["achieved_goal"] == later["desired_goal"]).all(1)
    assert 4.2 * 1200 < len(is_reached) <= 5 * 1200 and is_reached.mean() > 0.15
    np.testing.assert_allclose(items["returns"], is_reached - 1.01, atol=1e-6)
    np.testing.assert_array_equal(now["desired_goal"], later["desired_goal"])
    assert resume(result, "stop.steps=1600").summary["replay_size"] > 4.2 * 1600


def test_it_is_refused_without_goals():
    with pytest.raises(InputError, match=r"replay\.hindsight_goals: needs"):
        tried("CartPole-v1", "replay.hindsight_goals=4")
