import numpy as np
import pytest

from raylearn.core import moments, scales
from raylearn.core.schedules import Schedule


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (0.3, [0.3, 0.3, 0.3, 0.3]),
        ({"type": "constant", "value": 2}, [2, 2, 2, 2]),
        ({"type": "linear", "start": 1, "end": 0, "steps": 100}, [1, 0.5, 0, 0]),
        ({"type": "exponential", "start": 1, "end": 0.01, "steps": 100}, [1, 0.1, 0.01, 0.01]),
        ({"type": "piecewise", "points": [[25, 1], [75, 3], [125, 1]]}, [1, 2, 2, 1]),
    ],
)
def test_schedules(source, expected):
    schedule = Schedule.parse(source)
    assert [schedule(step) for step in (0, 50, 100, 1e9)] == pytest.approx(expected)
    assert Schedule.parse(schedule.to_config()) == schedule


@pytest.mark.parametrize(
    "source",
    [
        True,
        "fast",
        float("nan"),
        {"type": "cosine"},
        {"start": 1, "end": 0},
        {"start": 1, "end": 0, "steps": 0},
        {"type": "exponential", "start": 1, "end": 0, "steps": 5},
        {"points": []},
        {"points": [[5, 1], [2, 1]]},
    ],
)
def test_bad_schedules(source):
    with pytest.raises(ValueError, match="schedule"):
        Schedule.parse(source)


def test_merged_moments_are_those_of_all_rows():
    rows = np.random.default_rng(0).normal(1e4, 3, (100, 4))
    merged = moments.no_moments(4)
    for part in np.split(rows, [1, 30, 31]):
        merged = moments.merge(merged, moments.measure(part))
    np.testing.assert_allclose(merged["mean"], rows.mean(0))
    np.testing.assert_allclose(merged["variance"], rows.var(0))


def test_a_feature_that_has_not_varied_reads_as_zero():
    rows = np.float32([[0, 293.15, 1e-6], [0, 293.15, 3e-6]] * 50)
    standardizer = scales.standardizer(moments.measure(rows))
    read = (np.float32([7, 300, 3e-6]) - standardizer["shift"]) * standardizer["scale"]
    assert read.tolist() == pytest.approx([0, 0, 1])


def test_the_scale_of_returns_is_their_root_mean_square_within_each_env_and_episode():
    meter = scales.ReturnMeter(2, gamma=0.5)
    first = meter.measure(np.array([0, 1, 0]), np.float32([2, 4, 2]), np.array([False, False, True]))
    second = meter.measure(np.array([1, 0]), np.float32([0, 1]), np.array([False, False]))
    expected = np.sqrt(np.mean(np.square([2, 4, 3, 2, 1])))
    assert scales.return_scale(scales.merge_returns(first, second)) == pytest.approx(expected)


def test_a_late_first_reward_is_not_huge_on_the_scale():
    meter, rewards = scales.ReturnMeter(1, gamma=0.99), np.zeros(10**6, np.float32)
    assert scales.return_scale(meter.measure(np.zeros(10**6, np.int64), rewards, rewards > 0)) is None
    rewards[-1] = 500
    assert scales.return_scale(meter.measure(np.zeros(10**6, np.int64), rewards, rewards > 0)) == 50


def test_a_loop_compiles_where_nothing_can_be_cached(monkeypatch):
    from numba.core.caching import CacheImpl

    from raylearn.core.jit import compile_loop

    def double(x):
        return 2 * x

    monkeypatch.setattr(CacheImpl, "_locator_classes", [])  # as when none of its folders can be written to
    assert compile_loop(double)(2) == 4
