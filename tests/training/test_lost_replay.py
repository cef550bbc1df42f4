"""A stop that takes the replay along says so, and the resume fills it again before it learns."""

import re
import shutil
import signal

import pytest

import raylearn
from raylearn.runtime.local import LocalRuntime
from tests.helpers import latest, toy

WORDS = ["replay.warmup=100", "rollout.block_steps=64", "evaluation.episodes=0", "replay.samples_per_insert=8"]


def further(run, steps, **changes):
    before = latest(run)
    summary = raylearn.run({"output": run, "stop.steps": before["steps"] + steps, **changes}, resume=True).summary
    return (summary["samples"] - before["flow"]["samples"]) / 8


@pytest.mark.parametrize(("steps", "learned_from"), [(5000, 3000), (2000, 1000)])
def test_learning_waits_for_what_was_lost_but_keeps_half_of_the_budget(train, capsys, steps, learned_from):
    run = train(toy("Bandit"), *WORDS, "stop.steps=2000").path
    shutil.rmtree(run / "checkpoints/replay-000001")
    assert further(run, steps) == pytest.approx(learned_from, abs=150)
    said = "The replay of steps 0 to 2,000 was not saved when the run stopped. Learning waits for 2,000 new"
    assert said in capsys.readouterr().err


def test_a_stop_during_the_wait_does_not_end_it(train, capsys):
    class Impatient(raylearn.Callback):
        def on_training_start(self, control):
            return True

    run = train(toy("Bandit"), *WORDS, "stop.steps=2000").path
    shutil.rmtree(run / "checkpoints/replay-000001")
    raylearn.run({"output": run, "stop.steps": 1e6}, callbacks=[Impatient()], resume=True)
    assert further(run, 5000) == pytest.approx(3000, abs=150)
    assert "Replay is not as full as it was. Learning waits for 2,000 new" in capsys.readouterr().err


@pytest.mark.parametrize("changes", [{}, {"env.reward_scale": 2}, {"checkpoint.replay": False}])
def test_replay_that_was_saved_or_dropped_on_purpose_is_not_waited_for(train, capsys, changes):
    run = train(toy("Bandit"), *WORDS, "stop.steps=2000").path
    assert further(run, 2000, **changes) == pytest.approx(2000, abs=150)
    assert not re.search("The replay of steps|Learning waits", capsys.readouterr().err)


def test_the_stop_and_the_resume_name_the_steps_since_the_last_snapshot(train, monkeypatch, capsys):
    class Scheduler(raylearn.Callback):
        has_signalled = False

        def on_metrics(self, row):
            if row["steps"] > 2500 and not self.has_signalled:  # a second signal would give the saving up
                self.has_signalled = True
                signal.raise_signal(signal.SIGTERM)

    run = train(toy("Bandit"), *WORDS, "stop.steps=2000", "replay.capacity=1000").path
    monkeypatch.setattr(LocalRuntime, "is_shutting_down", lambda _: True)
    with pytest.raises(KeyboardInterrupt):
        raylearn.run({"output": run, "stop.steps": 1e9}, callbacks=[Scheduler()], resume=True)
    lost = f"The replay of steps 2,000 to {latest(run)['steps']:,}"
    assert f"{lost} is lost, because Ray's processes were stopped too" in capsys.readouterr().err
    assert further(run, 500) > 350  # the snapshot is full, so nothing is waited for, and the stop may have left a debt
    assert f"{lost} was not saved when the run stopped\n" in capsys.readouterr().err
