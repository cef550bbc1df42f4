"""Every way of ending saves first, to the place that the user named."""

import errno
import os
import shutil
import signal
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import raylearn
from raylearn.__main__ import main
from raylearn.learning.settings import LearnerSettings
from raylearn.store import tensor_file
from raylearn.store.checkpoints import Checkpoints
from raylearn.store.curves import _Curves
from raylearn.store.metrics_log import MetricsLog
from tests.case_envs import Side, Sign
from tests.helpers import BRIEFEST, case, latest, make_config, resume, rows, toy, untidy

ENDLESS = ["stop.steps=1e9", "evaluation.episodes=0", "rollout.block_steps=64"]


@pytest.mark.parametrize(
    "error",
    [ConnectionRefusedError(errno.ECONNREFUSED, "no tracker"), raylearn.TrainingError("mine"), KeyboardInterrupt()],
)
def test_whatever_a_callback_raises_the_run_is_saved(train, error):
    class Failing(raylearn.Callback):
        def on_metrics(self, row):
            if row["updates"]:
                self.steps = row["steps"]
                raise error

    with pytest.raises(type(error)) as raised:
        train(toy("Bandit"), *ENDLESS, callbacks=[failing := Failing()])
    assert raised.value is error
    assert latest(train.folder / "run-0")["steps"] == failing.steps


def test_an_env_that_changes_directory_does_not_move_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert raylearn.run(make_config(case("Chdir"), *BRIEFEST, output="mine")).path == tmp_path / "mine"
    assert Path.cwd() == tmp_path
    assert main(["evaluate", "mine"]) == 0
    assert Path.cwd() == tmp_path


def test_a_helper_that_an_env_forks_can_be_terminated(train):
    assert train(case("Restarter"), *BRIEFEST, "faults.timeout_seconds=60").summary["restarts"] == 0


def test_a_local_env_that_hangs_is_replaced(train, tmp_path, capsys):
    env = {"id": toy("Faulty"), "kwargs": {"fault": "hang", "marker": str(tmp_path / "hung"), "after": 2}}
    settings = ["faults.timeout_seconds=3", "evaluation.episodes=0", "stop.steps=512"]
    settings += ["algorithm=dqn", "learner.gamma=0.99"]  # so that the trial plays no further episodes
    assert train(env, *BRIEFEST, *settings).summary["restarts"] == 1
    assert "no answer for 3 s" in capsys.readouterr().err


class Stuck(Sign):
    """Hangs, after a signal to its own process."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 500:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(10**6)
        return super().step(action)


def test_a_signal_saves_a_local_run_whose_env_hangs(train):
    with pytest.raises(KeyboardInterrupt):
        train(Stuck, *ENDLESS)
    assert latest(train.folder / "run-0")["learners"][0]["weights"]["version"] > 0


def test_a_run_without_an_update_is_no_success(train, tmp_path, capsys):
    with pytest.raises(raylearn.InputError, match=r"stop.steps: is 16, and nothing would be learned"):
        train(toy("Bandit"), "stop.steps=16")
    assert not list(tmp_path.iterdir())
    words = ["--env", toy("Bandit"), "runtime=local", "stop.seconds=0.001", "replay.warmup=99999"]
    assert main(["train", *words, f"output={tmp_path}/run"]) == 1
    assert "nothing was learned" in capsys.readouterr().err
    assert latest(tmp_path / "run")["steps"] > 0
    imitating = ["demonstrations=tests.applied_envs:sign_rule", "demonstrations.steps=50", "demonstrations.updates=9"]
    assert train("tests.applied_envs:Sign", "stop.steps=16", *imitating).summary["stopped_by"] == "steps"


def test_seconds_count_over_resumes_and_the_decay_goes_on(train, monkeypatch):
    class Stopper(raylearn.Callback):
        def on_metrics(self, row):
            self.first_updates = getattr(self, "first_updates", row["updates"])
            return row["updates"] > self.first_updates

    result = train(toy("Bandit"), "stop.seconds=1000", *ENDLESS[1:], algorithm="ppo", callbacks=[Stopper()])
    checkpoints = Checkpoints(result.path)
    saved = checkpoints.latest()
    saved["totals"]["train_seconds"] = 900.0
    checkpoints.save(saved, keep=3)
    clocks, rule = [], LearnerSettings.rule
    monkeypatch.setattr(LearnerSettings, "rule", lambda own, clock: clocks.append(clock) or rule(own, clock))
    resume(result, callbacks=[Stopper()])
    assert clocks[-1].progress > 0.9
    spent = latest(result.path)["steps"]
    summary = resume(result, "stop.seconds=800").summary
    assert (summary["stopped_by"], summary["steps"]) == ("seconds", spent)


class Pictures(Side):
    observation_space = spaces.Box(0, 255, (64, 64, 3), np.uint8)

    def look(self):
        return np.full((64, 64, 3), 100 + 50 * (super().look()[0] > 0), np.uint8)


def test_a_replay_of_pictures_comes_back(train):
    settings = ["replay.samples_per_insert=0.1", "replay.capacity=50000", "model.conv=[[16,8,8]]", "stop.steps=1600"]
    result = train(Pictures, *settings, "replay.warmup=100", "evaluation.episodes=0")
    assert sum(path.stat().st_size for path in result.path.glob("checkpoints/replay-*/*")) < 1600 * 64 * 64 * 3 / 10
    before = list(Checkpoints(result.path).snapshots.load(0))
    summary = raylearn.run({"output": result.path, "env": Pictures}, resume=True).summary
    assert summary["replay_size"] == result.summary["replay_size"] > 1500
    np.testing.assert_equal(list(Checkpoints(result.path).snapshots.load(0)), before)


def fill_disk_for(monkeypatch, part):
    sync = os.fsync

    def full(descriptor):
        if part in os.readlink(f"/proc/self/fd/{descriptor}"):
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", full)


@pytest.mark.parametrize("is_foreseen", [False, True])
def test_a_snapshot_that_does_not_fit_costs_only_a_warning(train, monkeypatch, capsys, is_foreseen):
    if is_foreseen:
        almost_full = shutil.disk_usage(train.folder)._replace(free=1e6)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: almost_full)
    else:
        fill_disk_for(monkeypatch, "/replay-")
    run = train(toy("Bandit"), "stop.steps=3000", "checkpoint.every_seconds=1e-6").path
    assert capsys.readouterr().err.count("Replay snapshots are left out") == 1
    assert latest(run)["steps"] >= 3000
    assert not list(run.glob("checkpoints/replay-*"))


@pytest.mark.parametrize("part", ["config.yaml", "metrics.jsonl", "step-"])
def test_a_new_run_on_a_full_disk_says_so(train, monkeypatch, part):
    fill_disk_for(monkeypatch, part)
    with pytest.raises(raylearn.TrainingError, match=f"cannot write .*{part}.*No space left.*No checkpoint was saved"):
        train(toy("Bandit"), *BRIEFEST)


def test_an_interim_checkpoint_pushes_out_none_that_are_kept(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.folder.mkdir()

    def steps_after(save, steps, **options):
        save({"steps": steps, "flow": {}}, **options)
        return sorted(tensor_file.load(path)["steps"] for path in checkpoints.folder.iterdir())

    assert [steps_after(checkpoints.save, steps, keep=2) for steps in (1, 2)] == [[1], [1, 2]]
    assert [steps_after(checkpoints.save_interim, steps) for steps in (2, 3, 4)] == [[1, 2], [1, 2, 3], [1, 2, 4]]
    assert steps_after(checkpoints.save, 5, keep=2) == [2, 5]


def test_an_env_that_cannot_be_pickled_is_refused_before_ray_starts(train, monkeypatch):
    class Locked(Sign):
        lock = threading.Lock()

    monkeypatch.setattr("raylearn.training.run._start_runtime", None)
    with pytest.raises(raylearn.InputError, match=r"env.id: cannot be sent to other processes .*lock"):
        train(Locked, "runtime=ray")


def test_memory_does_not_grow_with_the_metrics(train):
    run = train(toy("Bandit"), *BRIEFEST).path
    line = (
        '{"format_version": 1, "steps": %d, "train_seconds": 1.0, "train_score": %d, "padding": "' + "x" * 200 + '"}\n'
    )
    peaks = []
    for count in (12_000, 48_000):
        (run / "metrics.jsonl").write_text("".join(line % (step, step) for step in range(count)))
        tracemalloc.start()
        MetricsLog(run, count).close()
        curve = _Curves(run, ["train_score"]).curve("train_score", "steps")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert curve[:, [0, -1]].tolist() == [[0, count - 1]] * 2
    assert peaks[1] < 1.5 * peaks[0]
    assert len(rows(run)) == 48_000


def test_a_local_env_that_makes_progress_is_alive(train):
    """The one rollout takes longer than the timeout."""
    env, settings = (
        untidy("Sluggish", step_seconds=0.1, reset_seconds=0, spared=0),
        ["a3c.rollout_steps=5", "faults.timeout_seconds=2"],
    )
    settings += ["rollout.workers=1", "rollout.envs_per_worker=8", "stop.steps=40", "evaluation.episodes=0"]
    summary = train(env, *settings, algorithm="a3c", deterministic=True).summary
    assert (summary["restarts"], summary["updates"]) == (0, 1)
