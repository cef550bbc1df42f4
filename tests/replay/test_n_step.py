import numpy as np
import pytest

from raylearn.replay.n_step import NStep


def transitions(n, env_ids, rewards, discounts, ended, block):
    n_step, result = NStep(n), {}
    for start in range(0, len(rewards), block):
        rows = np.arange(start, min(start + block, len(rewards)))
        for first, *rest in zip(*n_step.push(env_ids[rows], rewards[rows], discounts[rows], ended[rows], rows, rows)):
            assert first not in result
            result[first] = tuple(rest)
    return result


def test_table_with_a_termination_and_a_time_limit():
    ended, discounts = np.arange(8) % 5 == 4, np.full(8, 0.5)
    ended[7], discounts[4] = True, 0
    assert transitions(3, np.zeros(8), np.ones(8), discounts, ended, block=4) == {
        0: (1.75, 0.125, 2),
        1: (1.75, 0.125, 3),
        2: (1.75, 0, 4),
        3: (1.5, 0, 4),
        4: (1, 0, 4),
        5: (1.75, 0.125, 7),
        6: (1.5, 0.25, 7),
        7: (1, 0.5, 7),
    }


@pytest.mark.parametrize("seed", range(20))
def test_interleaved_envs_match_a_slow_reference(seed):
    random = np.random.default_rng(seed)
    n, env_ids, ended = int(random.integers(1, 6)), random.integers(3, size=80), random.random(80) < 0.2
    rewards, discounts = 100.0**env_ids * random.random(80), 0.9 * (random.random(80) < 0.9)
    expected = {}
    for first in range(80):
        total, product = 0, 1
        for length, row in enumerate(np.flatnonzero(env_ids[first:] == env_ids[first]) + first, 1):
            total, product = total + product * rewards[row], product * discounts[row]
            if ended[row] or length == n:
                expected[first] = pytest.approx((total, product, row), rel=1e-6)
                break
    assert transitions(n, env_ids, rewards, discounts, ended, int(random.integers(1, 12))) == expected
