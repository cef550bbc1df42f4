import numpy as np
import pytest

from raylearn.settings.schedules import Schedule
from raylearn.units import moments, returns, scales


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


def read(rows, row):
    seen = scales.no_observations(rows.shape[1])
    for part in np.array_split(rows, 3):
        seen = scales.merge_observations(seen, scales.measure_observations(part))
    standardizer = scales.standardizer(seen, rows.dtype)
    return ((np.array(row, rows.dtype) - standardizer["shift"]) * standardizer["scale"]).tolist()


def test_a_feature_that_has_not_varied_reads_as_zero():
    rows = np.float32([[0, 293.15, 1e-6], [0, 293.15, 3e-6]] * 50)
    assert read(rows, [7, 300, 3e-6]) == pytest.approx([0, 0, 1])


def test_a_rare_flag_reads_as_two_and_a_bell_curve_by_its_deviation():
    rows = np.zeros((100_000, 2))
    rows[7, 0], rows[:, 1] = 5e6, np.random.default_rng(0).normal(1e9, 3, len(rows))
    assert read(rows, [5e6, 1e9 + 9]) == pytest.approx([2, 3], rel=0.01)


@pytest.mark.parametrize("is_centred", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_scale_of_returns_matches_a_plain_loop(seed, is_centred):
    random, steps, gamma = np.random.default_rng(seed), 300, 0.9
    env_ids, rewards = random.integers(3, size=steps), random.normal(5, 2, steps).astype(np.float32)
    terminated = random.random(steps) < 0.05
    ended = terminated | (random.random(steps) < 0.05)
    meter, sizes = returns.ReturnMeter(3, gamma), returns.no_returns()
    for rows in np.array_split(np.arange(steps), 4):
        sizes = returns.merge_returns(sizes, meter.measure(env_ids[rows], rewards[rows], terminated[rows], ended[rows]))
    scale = returns.value_scale(sizes, is_centred)

    scaled = returns.scaled_rewards(rewards, gamma * ~terminated, scale)
    sums, squares = np.zeros(3), []
    for env, reward, is_last in zip(env_ids, scaled, ended):
        sums[env] = gamma * sums[env] + reward
        squares.append(sums[env] ** 2)
        sums[env] *= not is_last
    assert np.mean(squares) == pytest.approx(1, rel=1e-4)
    assert (abs(scaled.mean()) < 1e-6) == is_centred


def test_a_late_first_reward_is_not_huge_on_the_scale():
    meter, rewards = returns.ReturnMeter(1, gamma=0.99), np.zeros(10**6, np.float32)

    def scale():
        return returns.value_scale(meter.measure(np.zeros(10**6, np.int64), rewards, rewards > 0, rewards > 0), False)

    assert scale() is None
    rewards[-1] = 500
    assert scale() == {"unit": 50, "shift": 0}


def test_a_loop_compiles_where_nothing_can_be_cached(monkeypatch):
    from numba.core.caching import CacheImpl

    from raylearn.core.jit import compile_loop

    def double(x):
        return 2 * x

    monkeypatch.setattr(CacheImpl, "_locator_classes", [])  # as when none of its folders can be written to
    assert compile_loop(double)(2) == 4
