"""Actors that are out of order, lost or frozen, on a virtual clock. tests/runtime does each once on real Ray."""

import sys

import numpy as np
import pytest

import raylearn
from raylearn.evaluation.evaluator import Evaluator
from tests.helpers import Killer, applied, fresh_mean, latest, rows, toy
from tests.simulated import SimulatedRuntime

QUICK = ["rollout.block_steps=256", "evaluation.episodes=0"]
DEMONSTRATED = ["demonstrations=tests.applied_envs:sign_rule", "demonstrations.steps=200", "demonstrations.updates=20"]


@pytest.mark.parametrize(
    ("algorithm", "overrides"),
    [
        ("dqn", ["replay.shards=2"]),
        ("a3c", ["model.compiled=false"]),
        ("ppo", ["ppo.rollout_steps=32"]),
        ("impala", ["model.lstm=8"]),
        ("dqn", ["model.lstm=16", "replay.shards=2", "exploration=noisy_nets", "replay.samples_per_insert=2"]),
        ("sac", ["env.id=Pendulum-v1", "replay.samples_per_insert=2"]),
    ],
)
def test_a_deterministic_run_does_not_depend_on_the_order_of_answers(train, monkeypatch, algorithm, overrides):
    common = [*QUICK, *overrides, "stop.steps=4000", "rollout.workers=2", "model.normalize_observations=true"]
    common += ["evaluation.every_steps=2000", "evaluation.episodes=2", "evaluation.confirm_steps=0"]
    in_order = train("CartPole-v1", *common, algorithm=algorithm, deterministic=True)
    SimulatedRuntime(monkeypatch)
    shuffled = train("CartPole-v1", *common, algorithm=algorithm, deterministic=True)
    assert in_order.summary["updates"] > 20
    np.testing.assert_equal(latest(shuffled.path)["learners"][0], latest(in_order.path)["learners"][0])
    assert shuffled.summary["best_score"] == in_order.summary["best_score"]


@pytest.mark.parametrize("algorithm", ["dqn", "a3c", "ppo"])
def test_a_learner_that_is_lost_before_any_checkpoint_comes_back_trained(train, monkeypatch, capsys, algorithm):
    """By then the learning rate is 0, so it cannot learn the task again."""

    class LateKiller(raylearn.Callback):
        killed = None

        def on_metrics(self, row):
            if self.killed is None and row["steps"] > 10_000:
                self.killed = row
                runtime.lose("learner")
            return row["restarts"] and row["steps"] > self.killed["steps"] + 2000

    runtime, lr = SimulatedRuntime(monkeypatch), {"lr": {"type": "linear", "start": 1e-2, "end": 0, "steps": 8_000}}
    settings = [*QUICK, "stop.steps=1e9", "rollout.workers=1", "checkpoint.every_seconds=1e6"]
    result = train(toy("Bandit"), *settings, algorithm=algorithm, learner=lr, callbacks=[LateKiller()])
    assert "goes back" not in capsys.readouterr().err
    assert fresh_mean(result.path, checkpoint="latest") == 1


@pytest.mark.parametrize(
    ("overrides", "victims"),
    [
        (["algorithm=a3c", "a3c.rollout_steps=5"], ["learner"]),
        (["algorithm=ppo", "ppo.rollout_steps=16"], ["worker-0", "learner"]),
        (["model.lstm=4", "dqn.sequence_steps=2", *DEMONSTRATED], ["replay", "learner"]),
    ],
)
def test_every_role_is_replaced_and_training_goes_on(train, monkeypatch, overrides, victims):
    killer = Killer(SimulatedRuntime(monkeypatch).lose, *victims, at_least_steps=4000)
    result = train(
        toy("Bandit"), *QUICK, "checkpoint.every_seconds=0.3", "stop.steps=1e9", *overrides, callbacks=[killer]
    )
    assert result.summary["restarts"] == rows(result.path)[-1]["restarts"] >= len(victims)
    assert fresh_mean(result.path, checkpoint="latest") == 1


def test_a_replaced_worker_catches_up_with_the_curriculum(train, monkeypatch):
    class Promoter(raylearn.Callback):
        def on_training_start(self, control):
            control.set_env_attr("level", 3)
            control.call_env_method("note", 5)

    callbacks = [Promoter(), Killer(SimulatedRuntime(monkeypatch).lose, "worker-0")]
    often = ["checkpoint.every_seconds=0.3", "stop.steps=1e9", "env.schedules.size=4", "rollout.workers=1"]
    run = train(applied("Staged"), *QUICK, *often, callbacks=callbacks).path
    names = ("restarts", "train_info/first_level", "train_info/notes", "train_info/size")
    assert [rows(run)[-1][name] for name in names] == [1, 3, 5, 4]


@pytest.mark.parametrize("overrides", [["algorithm=dqn"], ["algorithm=ppo", "ppo.rollout_steps=32"]], ids=str)
def test_the_others_finish_the_steps_of_a_frozen_worker(train, monkeypatch, capsys, overrides):
    class Freezer(raylearn.Callback):
        def on_training_start(self, control):
            runtime.freeze("worker-1")

    runtime = SimulatedRuntime(monkeypatch)
    summary = train(
        toy("Bandit"), *QUICK, "rollout.workers=2", "stop.steps=1280", *overrides, callbacks=[Freezer()]
    ).summary
    assert (summary["stopped_by"], summary["restarts"]) == ("steps", 0)
    assert "worker-1 makes no progress, so the other workers finish" in capsys.readouterr().err


def test_an_evaluator_that_dies_of_the_last_episodes_does_not_fail_the_run(train, monkeypatch, capsys):
    class Poison(raylearn.Callback):
        def on_checkpoint(self, path):
            monkeypatch.setattr(Evaluator, "advance", lambda _: sys.exit("the simulator crashed"))

    SimulatedRuntime(monkeypatch)
    settings = ["stop.steps=3000", "evaluation.every_steps=1024", "evaluation.confirm_steps=0"]
    result = train(toy("Bandit"), *settings, callbacks=[Poison()])
    assert result.summary["best_score"] is None and fresh_mean(result.path) == 1
    assert "The last weights could not be evaluated" in capsys.readouterr().err
