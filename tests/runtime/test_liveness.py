"""Actors that are slow, frozen or lost, on real Ray."""

import os
import signal
import time
from contextlib import suppress

import psutil
import pytest
from ray._private.worker import global_worker

import raylearn
from raylearn.algorithms import DQN
from tests.helpers import (
    actor_processes,
    fresh_mean,
    latest,
    most_blocks_behind_a_stalled_replay,
    toy,
    untidy,
    until,
)

pytestmark = pytest.mark.usefixtures("private_ray")
QUICK = ["runtime=ray", "rollout.block_steps=256", "evaluation.episodes=0", "rollout.workers=1"]


class SlowDQN(DQN):
    class Settings(DQN.Settings):
        seconds: float = 0.0
        tally: str = ""
        """A file that grows by a byte for each update."""

    class Loss(DQN.Loss):
        def __call__(self, online, target, batch, step):
            time.sleep(self.settings.seconds * (step > 0))
            if self.settings.tally and step > 0:
                with open(self.settings.tally, "a") as tally:
                    tally.write(".")
            return super().__call__(online, target, batch, step)


class Freezer(raylearn.Callback):
    """Freezes an actor at the first row that `when` accepts, and calls `then` with the rows since."""

    def __init__(self, name, when, then=lambda rows: False):
        self.name, self.when, self.then, self.process, self.rows = name, when, then, None, []

    def on_metrics(self, row):
        if self.process is None and self.when(row):
            self.process = psutil.Process(actor_processes()[self.name])
            self.process.suspend()
            until(lambda: self.process.status() == psutil.STATUS_STOPPED)
        if self.process is not None:
            self.rows.append(row)
            return self.then(self.rows)
        return False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(psutil.Error, AttributeError):
            self.process.kill()


def test_an_actor_that_makes_progress_is_alive(train):
    """Both the reset and the one rollout take longer than the timeout."""
    env = untidy("Sluggish", step_seconds=0.25, reset_seconds=0.3, spared=os.getpid())
    settings = ["rollout.envs_per_worker=16", "a3c.rollout_steps=1", "faults.timeout_seconds=3", "ray.wait_seconds=60"]
    summary = train(
        env, *QUICK, *settings, "rollout.vector=subprocess", "rollout.processes=1", "stop.steps=16", algorithm="a3c"
    ).summary
    assert (summary["restarts"], summary["updates"]) == (0, 1)


def test_stopping_does_not_wait_for_a_slow_learner(train, tmp_path):
    """Its first call would take an hour. It is stopped once that has lasted longer than the timeout."""

    class Impatient(raylearn.Callback):
        def on_metrics(self, row):
            return len(tally.read_text()) > 30

    (tally := tmp_path / "tally").touch()
    settings = ["algorithm_settings.seconds=0.2", "replay.warmup=0", "replay.samples_per_insert=5000"]
    settings += ["learner.updates_per_call=18000", f"algorithm_settings.tally={tally}", "faults.timeout_seconds=5"]
    result = train(toy("Bandit"), *QUICK, *settings, algorithm=SlowDQN, callbacks=[Impatient()])
    assert result.summary["restarts"] == 0
    assert result.summary["updates"] == latest(result.path)["learners"][0]["weights"]["version"] > 30


def test_behind_a_stalled_replay_nothing_piles_up(train):
    """The replay stays frozen until the run has stood still for so many rows."""
    still_rows = 10
    held = []  # how many of Ray's objects the driver holds, at each row since the run last moved

    def watch(since):
        if len(held) == still_rows:
            return since[-1]["steps"] > since[0]["steps"] + 20_000
        assert since[-1]["steps"] - since[0]["steps"] <= 256 * most_blocks_behind_a_stalled_replay(workers=1)
        if len({(row["steps"], row["updates"]) for row in since[-2:]}) > 1:
            held.clear()
        held.append(len(global_worker.core_worker.get_all_reference_counts()))
        if len(held) == still_rows:
            freezer.process.resume()
        return False

    settings = ["replay.samples_per_insert=null", "stop.steps=1e9"]
    with Freezer("replay", lambda row: row["updates"], watch) as freezer:
        result = train(toy("Bandit"), *QUICK, *settings, callbacks=[freezer])
    assert 0 < held[-1] <= max(held[:5]) + 8  # a checkpoint's calls come and go
    assert result.summary["restarts"] == 0


def test_with_a_frozen_learner_the_run_says_so_and_a_signal_keeps_its_newest_weights(train, capsys, monkeypatch):
    monkeypatch.setattr("raylearn.training.saving._PATIENCE_SECONDS", 2)
    monkeypatch.setattr("raylearn.training.progress._LINE_SECONDS", 0)
    monkeypatch.setattr("raylearn.training.progress._RECENT_SECONDS", 1)
    said = []

    def signal_once_told(since):
        said.append(capsys.readouterr().err)
        if len(said) > 1 and " 0 steps/s" in said[-1] and "waiting for learner (no progress for" in said[-1]:
            os.kill(os.getpid(), signal.SIGTERM)
            freezer.then = lambda rows: False

    with (
        Freezer("learner", lambda row: row["steps"] > 8000, signal_once_told) as freezer,
        pytest.raises(KeyboardInterrupt),
    ):
        train(toy("Bandit"), *QUICK, "stop.steps=1e9", callbacks=[freezer])
    assert "The learner did not answer" in capsys.readouterr().err
    assert latest(train.folder / "run-0")["learners"][0]["weights"]["version"] == freezer.rows[-1]["updates"]
    assert fresh_mean(train.folder / "run-0", checkpoint="latest") == 1
