from dataclasses import fields

import numpy as np
import pytest

from raylearn.records.experience import Experience
from raylearn.replay.n_step import whole_windows


def transitions(n, gamma, env_ids, rewards, terminated, ended, block):
    """By the row of each window's first step: its return, its discount and the row of its last step."""
    columns = dict.fromkeys(field.name for field in fields(Experience))
    steps = Experience(**columns | {"env_ids": env_ids, "rewards": rewards, "terminated": terminated, "ended": ended})
    waiting, result = np.zeros(0, np.int64), {}
    for start in range(0, len(steps), block):
        rows = np.append(waiting, np.arange(start, min(start + block, len(steps))))
        windows, waiting_rows = whole_windows(steps.take(rows), gamma, n)
        waiting = rows[waiting_rows]
        for first, last, total, discount in zip(*windows[:4]):
            assert rows[first] not in result
            result[rows[first]] = (total, discount, rows[last])
    return result


def test_table_with_a_termination_and_a_time_limit():
    terminated = np.arange(8) == 4
    ended = terminated | (np.arange(8) == 7)
    assert transitions(3, 0.5, np.zeros(8), np.ones(8), terminated, ended, block=4) == {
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
    assert transitions(n, 0.9, env_ids, rewards, discounts == 0, ended, int(random.integers(1, 12))) == expected
