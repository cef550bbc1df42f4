"""Paired envs cancel the luck that all policies share."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from raylearn.learning.batches import Trajectories
from raylearn.learning.equations import vtrace
from raylearn.records.experience import Experience
from raylearn.rollout.pairing import Pairing
from tests.helpers import fresh_mean, rows, tried

HERE = "tests.learning.test_pairing"


class Weather(gymnasium.Env):
    """Naming the side of a reading pays 1, beside a windfall with a deviation of 30. The best mean is 50."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def __init__(self, is_seeded=True, windfall=30):
        self.is_seeded, self.windfall = is_seeded, windfall

    def look(self):
        self.reading = self.random.uniform(-1, 1)
        return np.float32([self.reading])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.random = 0, self.np_random if self.is_seeded else np.random
        return self.look(), {}

    def step(self, action):
        reward = (action == (self.reading > 0)) + self.windfall * self.random.normal()
        self.steps += 1
        return self.look(), reward, False, self.steps == 50, {}


def weather(**kwargs):
    return {"id": f"{HERE}:Weather", "kwargs": kwargs}


@pytest.mark.parametrize("algorithm", ["ppo", "a3c", "impala"])
def test_pairing_finds_what_the_noise_would_drown(train, algorithm):
    settings = ("stop.steps=6e4", "evaluation.episodes=0", "rollout.workers=1", "rollout.envs_per_worker=8")
    paired, alone = (
        train(weather(), *settings, *further, algorithm=algorithm, deterministic=True)
        for further in (["rollout.paired_envs=4"], ["rollout.paired_envs=1"])
    )
    right = [fresh_mean(run.path, 20, sample=True, overrides=["env.kwargs.windfall=0"]) for run in (paired, alone)]
    assert right[0] > right[1] + 3
    assert [row["cancelled_noise"] for row in rows(paired.path) if "cancelled_noise" in row][-1] > 0.9


def test_it_stops_where_the_seeds_decide_nothing(train):
    settings = ("stop.steps=1e5", "evaluation.episodes=0", "rollout.workers=1")
    result = train(weather(is_seeded=False), *settings, algorithm="ppo")
    shares = [row["cancelled_noise"] for row in rows(result.path) if "cancelled_noise" in row]
    assert max(shares) < 0.1 and shares[-1] == 0


def test_shared_luck_chooses_the_algorithm():
    assert tried(weather()).config.algorithm == "ppo"
    assert (
        tried(weather(is_seeded=False)).config.algorithm == tried(weather(), "stop.steps=2e4").config.algorithm == "dqn"
    )


def test_a_steps_luck_is_from_the_others_in_its_episode_at_its_age():
    random, pairing = np.random.default_rng(0), Pairing(slots=6, group_size=3, seed=0)
    seeds, ages, keys, ended = [-1 - slot for slot in range(6)], [0] * 6, [], random.random((40, 6)) < 0.2
    for flags in ended:
        for slot, has_ended in enumerate(flags):
            keys.append((seeds[slot], ages[slot]))
            ages[slot] += 1
            if has_ended:
                seeds[slot], ages[slot] = pairing.next_seed(slot), 0
    common = {key: random.uniform(-1, 1) for key in keys}
    errors = np.array([common[key] for key in keys]) + random.uniform(-0.1, 0.1, 240)
    steps = Experience.unplayed({}, None, None, np.zeros((240, 1)))
    steps.env_ids, steps.ended = np.tile(np.arange(6), 40), ended.ravel()
    luck = pairing.with_luck(steps, errors).luck
    others = [[errors[j] for j in range(240) if keys[j] == keys[i] and j != i] for i in range(240)]
    expected = np.array([np.mean(own) if own else 0.0 for own in others])
    assert np.count_nonzero(expected) > 60
    np.testing.assert_allclose(luck, expected * (luck @ expected) / (expected @ expected), atol=1e-5)
    assert 0.9 < (luck @ expected) / (expected @ expected) <= 1.001


def test_luck_leaves_the_advantages_like_a_reward_and_stays_in_the_returns():
    random = np.random.default_rng(0)
    rewards, values, next_values, luck, rho = random.random((5, 9, 3), np.float32)
    discounts, ended = np.full((9, 3), 0.9, np.float32), random.random((9, 3)) < 0.2
    plain = Trajectories(None, rewards, discounts, ended, values, next_values, None, None, None)
    estimates = vtrace(plain._replace(luck=luck), 0.8, rho, rho)
    expected = vtrace(plain._replace(rewards=rewards - luck), 0.8, rho, rho).advantages
    np.testing.assert_allclose(estimates.advantages, expected, atol=1e-5)
    np.testing.assert_array_equal(estimates.returns, vtrace(plain, 0.8, rho, rho).returns)
