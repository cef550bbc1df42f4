"""Learning without the env's units."""

import pytest

from raylearn.records.messages import Clock
from tests.helpers import make_plan, toy, weights_of, work


@pytest.mark.parametrize("algorithm", ["dqn", "a3c", "ppo"])
def test_values_keep_their_meaning_when_the_scale_moves(algorithm):
    plan = make_plan(toy("Limited"), "learner.lr=0", "a3c.rollout_steps=1", algorithm=algorithm)
    learner, worker = plan.make_learner(0), plan.make_worker(0, 0)
    scales, values = [], []
    for factor in (1, 10):
        worker.task.env.settings = worker.task.env.settings.model_copy(update={"reward_scale": factor})
        worked = work(worker, weights_of(learner), 160)
        learner.learn([] if algorithm == "dqn" else [worked.block], [worked.stats], Clock(0))
        worker.explorers[0].load(weights_of(learner))
        scales.append(weights_of(learner)["value_scale"]["unit"])
        values.append(plan.task.model.read(worker.collect(1, 0)[0].outputs).value[0])
        values[-1] *= scales[-1]
    assert scales[1] > 1.3 * scales[0]
    assert values[1] == pytest.approx(values[0], rel=0.02)
