"""EpisodeStats boundaries, as they reach replay."""

import numpy as np
import pytest

from raylearn.core import nest
from raylearn.envs import EnvError
from tests.helpers import make_plan, toy, weights_of, work

ASYNC = ["rollout.vector=shared_memory", "rollout.ready_envs=2", "rollout.ready_timeout_seconds=1e-4"]


def collect(plan, blocks, steps, index=0):
    weights, worker = weights_of(plan.make_learner(0)), plan.make_worker(index, 0)
    try:
        results = [work(worker, weights, steps) for _ in range(blocks)]
    finally:
        worker.close()
    return [report for report, _, _ in results], nest.concatenate([sent.content.items for _, sent, _ in results])


@pytest.mark.parametrize("overrides", [[], ASYNC], ids=["synchronous", "asynchronous"])
def test_transitions_stay_within_their_env_and_episode(overrides):
    plan = make_plan(toy("Counter"), "rollout.envs_per_worker=3", "learner.gamma=0.5", *overrides)
    reports, items = collect(plan, blocks=40, steps=12)
    before, after = (items[name]["observation"] for name in ("observations", "next_observations"))
    tags, steps = before[:, 0], after[:, 2] - before[:, 2]
    assert len(set(tags)) == 3
    assert (before[:, :2] == after[:, :2]).all()
    assert set(steps) == {1, 2, 3}
    np.testing.assert_allclose(items["returns"], tags * (2 - 2 * 0.5**steps), rtol=1e-6)
    # Even episodes terminate and odd ones hit a time limit, which still bootstraps.
    bootstraps = items["discounts"] > 0
    assert (items["discounts"] == 0.5**steps)[bootstraps].all()
    assert bootstraps[before[:, 1] % 2 == 1].all()
    assert not bootstraps[(before[:, 1] % 2 == 0) & (steps < 3)].any()
    assert len(np.unique(before, axis=0)) == len(before) >= sum(report.steps for report in reports) - 2 * 3
    for tag in set(tags):
        assert before[tags == tag].tolist() == sorted(before[tags == tag].tolist())
    assert all(score / length in tags for report in reports for score, length, _ in report.episodes)


def test_workers_differ_and_a_seed_repeats():
    def actions(seed, index):
        return collect(make_plan("CartPole-v1", "rollout.workers=2", seed=seed), 1, 80, index)[1]["observations"][
            "observation"
        ][:3]

    assert np.array_equal(actions(1, 0), actions(1, 0))
    assert not np.array_equal(actions(1, 0), actions(1, 1))
    assert not np.array_equal(actions(1, 0), actions(2, 0))


def test_each_env_has_its_rung_of_the_ladder():
    plan = make_plan("CartPole-v1", "rollout.workers=2", "rollout.envs_per_worker=4", "exploration.epsilon=0.4")
    reported = [collect(plan, 1, 4, index)[0][0].metrics["epsilon"] for index in (0, 1)]
    assert reported == pytest.approx((0.4 ** np.arange(1, 9)).reshape(2, 4).mean(1))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan", r"env 0 \(.*Faulty\), step 3 of its episode: observation leaf 'observation' holds NaN"),
        ("reward", "env 0 .* reward nan"),
    ],
)
def test_a_nan_is_reported_with_its_place(fault, message):
    with pytest.raises(EnvError, match=message):
        collect(make_plan({"id": toy("Faulty"), "kwargs": {"fault": fault}}), 1, 100)
