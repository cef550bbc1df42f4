import math

import numpy as np
import pytest

from raylearn.replay import SumTree


def naive_find(priorities, mass):
    filled = np.flatnonzero(priorities)
    return next((index for index in filled if priorities[: index + 1].sum() >= mass), filled[-1])


@pytest.mark.parametrize("capacity", [1, 2, 7, 8, 9, 64, 65, 600])
def test_matches_a_linear_search_on_and_between_boundaries(capacity):
    random = np.random.default_rng(capacity)
    tree, priorities = SumTree(capacity), np.zeros(capacity)
    assert tree.total == 0
    for _ in range(10):
        indices = random.integers(capacity, size=1 + capacity // 4)
        values = random.integers(4, size=len(indices)).astype(float)
        values[-1] = 1
        tree.set(indices, values)
        priorities[indices] = values
        masses = [-1, 0, np.inf, *random.integers(2 * priorities.sum() + 4, size=40) / 2]
        assert tree.total == priorities.sum()
        assert tree.find(masses).tolist() == [naive_find(priorities, mass) for mass in masses]


def test_the_search_never_runs_past_the_stored_data():
    tree = SumTree(500)
    tree.set(np.arange(100), np.random.default_rng(0).random(100))
    assert tree.find([tree.total, tree.total * 1.0001, 1e300]).tolist() == [99, 99, 99]


def test_a_million_updates_leave_no_drift():
    random = np.random.default_rng(0)
    tree = SumTree(1000)
    for _ in range(1000):
        tree.set(random.integers(1000, size=1000), 10 ** random.uniform(-8, 6, 1000))
    assert tree.total == pytest.approx(math.fsum(tree.get(np.arange(1000))), rel=1e-14)
    tree.set(np.arange(1000), np.arange(1000) == 3)
    assert tree.total == 1
    assert set(tree.find(random.random(100)).tolist()) == {3}


@pytest.mark.parametrize(
    ("indices", "priorities"),
    [([0, 1], [1, np.nan]), ([0], [np.inf]), ([0], [-1]), ([4], [1]), ([-1], [1]), ([0.5], [1]), ([0, 1], [1])],
)
def test_bad_input_changes_nothing(indices, priorities):
    tree = SumTree(4)
    tree.set([0], [2])
    with pytest.raises((ValueError, IndexError)):
        tree.set(indices, priorities)
    assert tree.total == 2


def test_an_empty_tree_finds_nothing():
    with pytest.raises(ValueError, match="all zero"):
        SumTree(4).find([0])
