import numpy as np
import pytest

from raylearn.core import moments
from raylearn.core.returns import advantages_and_targets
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


@pytest.mark.parametrize("seed", range(10))
def test_vtrace_is_the_papers_sum(seed):
    random = np.random.default_rng(seed)
    steps, envs, gae_lambda = 7, 3, random.choice([0, 0.9, 1])
    v, r, v_next = random.normal(size=(3, steps, envs)).astype(np.float32)
    ended = random.random((steps, envs)) < 0.3
    discount = np.float32(0.9) * ~(ended & (random.random((steps, envs)) < 0.5))
    rho = np.float32(random.uniform(0, 2, (steps, envs)) if seed % 2 else np.ones((steps, envs)))
    delta = r + discount * v_next - v

    def correction(start, env):
        total, weight = 0.0, 1.0
        for t in range(start, steps):
            total += weight * rho[t, env] * delta[t, env]
            if ended[t, env]:
                break
            weight *= discount[t, env] * gae_lambda * min(1, rho[t, env])
        return total

    corrections = np.array([[correction(t, env) for env in range(envs)] for t in range(steps + 1)])
    arrays = [array.ravel() for array in (v, r, discount, v_next, ended, rho)]
    advantages, targets = advantages_and_targets(*arrays, envs, gae_lambda)
    expected = rho * (delta + ~ended * discount * gae_lambda * corrections[1:])
    np.testing.assert_allclose(targets, (v + corrections[:-1]).ravel(), atol=1e-5)
    np.testing.assert_allclose(advantages, expected.ravel(), atol=1e-5)


def test_lambda_one_gives_n_step_returns():
    ones, values = np.ones(3, np.float32), np.float32([5, 6, 7, 8])
    _, targets = advantages_and_targets(values[:3], ones, ones / 2, values[1:], ones < 0, ones, 1, 1.0)
    assert targets.tolist() == [1 + 0.5 + 0.25 + 1, 1 + 0.5 + 2, 1 + 4]
