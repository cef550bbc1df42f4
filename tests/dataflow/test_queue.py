"""Rounds of trajectories."""

import signal

import numpy as np
import pytest

from raylearn.learning.from_queue import QueueLearner
from raylearn.rollout.task import Task
from raylearn.runtime.local import LocalRuntime
from tests.dataflow.calls import RecordedCalls
from tests.helpers import latest, make_plan, toy, weights_of, work

ASYNC = ["rollout.vector=shared_memory", "rollout.ready_envs=2", "rollout.ready_timeout_seconds=1e-4"]
NEXT_STEP = np.array([0, 0, 1])
SMALL = ["rollout.envs_per_worker=2", "ppo.rollout_steps=8", "ppo.epochs=1", "evaluation.episodes=0"]


@pytest.mark.parametrize("max_lag", [0, 1, 3])
@pytest.mark.parametrize("slow", ["QueueLearner", "AddingWorker"])
def test_the_lag_is_bounded_and_no_step_is_dropped_whichever_role_is_slow(train, monkeypatch, max_lag, slow):
    """The slow role's results are taken only when nothing else has finished."""
    roles, lags = RecordedCalls(monkeypatch).roles, []
    learn_from = QueueLearner.learn_from

    def recording_learn(learner, blocks, clock):
        lags.append(learner.engine.version - min(block.version for block in blocks))
        return learn_from(learner, blocks, clock)

    def unfair_wait(runtime, calls, timeout_seconds):
        return min(calls, key=lambda each: roles.get(each) == slow, default=None)

    monkeypatch.setattr(LocalRuntime, "wait", unfair_wait)
    monkeypatch.setattr(QueueLearner, "learn_from", recording_learn)
    sizes = [*SMALL, "rollout.workers=3", "learner.batch_size=48", "stop.steps=960", f"ppo.max_lag={max_lag}"]
    summary = train(toy("Bandit"), *sizes, algorithm="ppo").summary
    assert (summary["steps"], summary["samples"], summary["updates"]) == (960, 960, 20)  # one update a round
    assert max(lags) == max_lag if slow == "QueueLearner" else max(lags) <= max_lag


def test_slow_envs_that_need_several_calls_for_a_block_teach_the_same(train, monkeypatch):
    settings = [*SMALL, "rollout.workers=1", "ppo.max_lag=0", "stop.steps=640", "model.lstm=4"]
    whole = train("CartPole-v1", *settings, algorithm="ppo")
    monkeypatch.setattr(Task, "call_seconds", 0.0)
    piecemeal = train("CartPole-v1", *settings, algorithm="ppo")
    np.testing.assert_allclose(
        *(latest(run.path)["learners"][0]["weights"]["parameters"] for run in (whole, piecemeal)), atol=1e-4
    )


@pytest.mark.parametrize("algorithm", ["ppo", "impala"])
@pytest.mark.parametrize(
    "overrides",
    [["stop.steps=1"], ["stop.steps=3001", "model.lstm=4"], ["learner.batch_size=1"], ["learner.batch_size=5000"]],
)
def test_odd_sizes_end_on_time_and_learn_from_every_step(train, algorithm, overrides):
    settings = ["stop.steps=700", "rollout.workers=2", "rollout.envs_per_worker=3", "evaluation.episodes=0", *overrides]
    result = train("CartPole-v1", *settings, algorithm=algorithm)
    steps, limit = result.summary["steps"], latest(result.path)["config"]["stop"]["steps"]
    assert limit <= steps < limit + 6
    assert result.summary["samples"] == steps * (10 if algorithm == "ppo" else 1)


@pytest.mark.parametrize("overrides", [[], ASYNC], ids=["synchronous", "asynchronous"])
def test_a_trajectory_is_one_envs_consecutive_steps_and_knows_where_it_was_cut(overrides):
    plan = make_plan(toy("Counter"), "rollout.envs_per_worker=3", "ppo.rollout_steps=5", *overrides, algorithm="ppo")
    weights, worker = weights_of(plan.make_learner(0)), plan.make_worker(0, 0)
    try:
        steps_left = 60
        while steps_left:
            worked = work(worker, weights, steps_left)
            steps_left -= worked.report.steps
    finally:
        worker.close()
    block = worked.block.content
    sequences = block.sequences
    played = sequences.trajectories
    seen = sequences.observations["observation"]  # tag, episode and step
    assert seen.shape == (5, 12, 3)
    assert len(np.unique(seen.reshape(-1, 3), axis=0)) == 60
    following = np.where(played.ended[..., None], seen * [1, 1, 0] + [0, 1, 0], seen + NEXT_STEP)
    assert (seen[1:] == following[:-1]).all()
    assert (played.rewards == seen[..., 0]).all()
    assert (sequences.terminated == played.ended & (seen[..., 1] % 2 == 0)).all()
    assert sequences.is_cut[:-1].any()
    assert (block.cut_observations["observation"] == seen[sequences.is_cut] + NEXT_STEP).all()


@pytest.mark.parametrize(("algorithm", "batch_size"), [("ppo", 128), ("impala", 160), ("dqn", 64), ("a3c", 128)])
def test_a_run_that_is_stopped_counts_what_its_learner_had_in_hand(train, monkeypatch, capsys, algorithm, batch_size):
    call, signals = LocalRuntime.call, [signal.SIGTERM]

    def interrupted_at_learning(runtime, actor, method, *arguments):
        if method.__name__ == "learn" and signals:
            signal.raise_signal(signals.pop())
        return call(runtime, actor, method, *arguments)

    monkeypatch.setattr(LocalRuntime, "call", interrupted_at_learning)
    monkeypatch.setattr("raylearn.process.heartbeat.WATCH_SECONDS", 1e9)  # no call counts as long
    with pytest.raises(KeyboardInterrupt):
        train("CartPole-v1", "rollout.workers=2", "evaluation.episodes=0", algorithm=algorithm)
    assert "If that is cut short, the run has no checkpoint" in capsys.readouterr().err
    saved = latest(train.folder / "run-0")
    assert saved["flow"]["samples"] == batch_size * saved["learners"][0]["weights"]["version"] > 0
