"""Learning without the env's units."""

import numpy as np
import pytest

import raylearn
from raylearn.core.interfaces import Clock
from tests.helpers import fresh_mean, latest, make_plan, rows, toy, weights_of, work

SCALED = ["learner.normalize_returns=true", "model.normalize_observations=true"]


@pytest.mark.parametrize("algorithm", ["ppo", "impala"])
def test_other_units_give_the_same_weights_and_values_in_those_units(train, algorithm):
    """Powers of two round alike, so the runs agree exactly."""
    runs = {}
    for unit in (2.0**-20, 2.0**20):
        env = {"id": toy("InUnits"), "kwargs": {"unit": unit}}
        runs[unit] = train(
            env, "stop.steps=12000", "evaluation.episodes=0", algorithm=algorithm, deterministic=True
        ).path
    np.testing.assert_allclose(*(latest(run)["learner"]["weights"]["parameters"] for run in runs.values()), atol=1e-6)
    values = [raylearn.load_policy(run, "latest").value([unit]) / unit for unit, run in runs.items()]
    assert values[0] == pytest.approx(values[1])
    assert 1.5 < values[0] < 3.5


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("overrides", [["algorithm=dqn"], ["algorithm=a3c"], ["algorithm=a3c", "a3c.sharing=memory"]])
def test_the_other_algorithms_learn_in_any_units_on_request(train, overrides, unit):
    env = {"id": toy("InUnits"), "kwargs": {"unit": unit}}
    run = train(env, *overrides, *SCALED, "stop.steps=20000", "learner.gamma=0.5", "evaluation.episodes=0").path
    assert fresh_mean(run, checkpoint="latest") > 4.5 * unit
    assert 1.2 * unit < raylearn.load_policy(run, "latest").value([unit]) < 2 * unit
    assert all(0.5 * unit < row["q"] < 2 * unit for row in rows(run)[-1:] if "q" in row)


@pytest.mark.parametrize("algorithm", ["dqn", "a3c", "ppo"])
def test_values_keep_their_meaning_when_the_scale_moves(algorithm):
    plan = make_plan(
        toy("Limited"), "learner.normalize_returns=true", "learner.lr=0", "a3c.rollout_steps=1", algorithm=algorithm
    )
    learner, worker = plan.make_learner(0), plan.make_worker(0, 0)
    scales, values = [], []
    for steps in (16, 160):
        worked = work(worker, weights_of(learner), steps)
        learner.learn([] if algorithm == "dqn" else [worked.block], [worked.notes], Clock(0))
        worker.load(weights_of(learner))
        scales.append(weights_of(learner)["return_scale"])
        values.append(plan.task.model.read(worker.play(1, 0).outputs).value[0])
    assert scales[1] > 1.3 * scales[0]
    assert values[1] == pytest.approx(values[0], rel=1e-5)
