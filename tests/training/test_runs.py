"""Run folders, checkpoints, resuming and callbacks."""

import errno
import gc
import json
import os
import shutil
import threading
import weakref

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import raylearn
from raylearn import InputError, TrainingError
from raylearn.store import tensor_file
from raylearn.store.checkpoints import Checkpoints
from tests.helpers import latest, make_config, resume, rows, toy
from tests.simulated import SimulatedRuntime
from tests.toy_envs import Bandit

BRIEF = ["stop.steps=4096", "evaluation.every_steps=2000", "evaluation.episodes=2", "evaluation.confirm_steps=200"]


def test_a_run_folder_holds_what_it_promises(train):
    result = train("CartPole-v1", *BRIEF)
    assert json.loads((result.path / "summary.json").read_text()) == result.summary
    assert {"steps", "updates", "samples", "train_seconds", "best_score", "restarts"} <= result.summary.keys()
    assert (result.summary["steps"], result.summary["stopped_by"]) == (4096, "steps")
    names = {"train_score", "evaluation_score", "loss", "q", "epsilon", "replay_size", "samples_per_insert"}
    names |= {"policy_lag", "busy_worker", "busy_learner", "busy_replay", "busy_evaluator"}
    assert names <= set().union(*rows(result.path))
    tags = EventAccumulator(str(result.path / "tensorboard")).Reload().Tags()["scalars"]
    assert names <= {tag.partition("/")[2] for tag in tags}
    with pytest.raises(InputError, match="already holds a run"):
        raylearn.run(result.path / "config.yaml")
    assert latest(result.path)["steps"] == 4096


def test_saving_does_not_change_a_deterministic_run(train):
    first, second, other = (
        latest(train("CartPole-v1", *BRIEF, override, "replay.shards=2", deterministic=True).path)["learners"][0]
        for override in ("seed=0", "checkpoint.every_seconds=1e-6", "seed=1")
    )
    np.testing.assert_equal(first, second)
    assert not np.array_equal(first["weights"]["parameters"], other["weights"]["parameters"])


@pytest.mark.parametrize("algorithm", ["dqn", "a3c", "ppo", "impala"])
def test_resuming_restores_everything(train, algorithm):
    noisy = {"type": "parameter_noise", "inner": {"type": "rnd", "inner": {"type": "epsilon_greedy"}}}
    result = train("CartPole-v1", *BRIEF, "model.normalize_observations=true", algorithm=algorithm, exploration=noisy)
    before, snapshot = (latest(result.path), list(Checkpoints(result.path).snapshots.load(0)))
    resume(result)  # nothing is left to do, so what it saves is what it loaded
    after = latest(result.path)
    for part in ("learners", "workers", "flow"):
        np.testing.assert_equal(after[part], before[part])
    np.testing.assert_equal(list(Checkpoints(result.path).snapshots.load(0)), snapshot)
    assert bool(snapshot) == (algorithm == "dqn")

    summary = resume(result, "stop.steps=8192", "rollout.workers=3").summary
    assert summary["updates"] > 1.8 * result.summary["updates"]
    assert summary["episodes"] > result.summary["episodes"]
    later = [row for row in rows(result.path) if row["steps"] > before["steps"]]
    assert max(row["epsilon"] for row in later if "epsilon" in row) <= 1 - 0.95 * 4096 / 50_000
    if algorithm == "dqn":
        assert later[-1]["replay_size"] > 8000
        assert summary["samples_per_insert"] == pytest.approx(after["config"]["replay"]["samples_per_insert"], rel=0.01)


def test_without_a_snapshot_replay_warms_up_again(train):
    result = train(toy("Bandit"), *BRIEF, "checkpoint.replay=false", "replay.warmup=1000")
    assert resume(result, "stop.steps=5000").summary["updates"] == result.summary["updates"]


def test_a_truncated_newest_checkpoint_gives_way_and_curves_have_no_duplicates(train, capsys):
    result = resume(train("CartPole-v1", *BRIEF), "stop.steps=8192")
    newest = result.path / "checkpoints/step-000000008192.safetensors"
    os.truncate(newest, newest.stat().st_size - 5)
    resume(result, "stop.steps=6144")
    assert "truncated or damaged, or is no raylearn checkpoint; using step-000000004096" in capsys.readouterr().err
    steps = [row["steps"] for row in rows(result.path)]
    assert steps == sorted(set(steps))
    plotted = [
        event.step for event in EventAccumulator(str(result.path / "tensorboard")).Reload().Scalars("5_counts/updates")
    ]
    assert plotted == steps
    assert steps[-1] == latest(result.path)["steps"] == 6144


def test_a_damaged_snapshot_means_refilling(train, capsys):
    result = train("CartPole-v1", *BRIEF)
    next(result.path.glob("checkpoints/replay-*/0-0.safetensors")).write_bytes(b"")
    assert resume(result, "stop.steps=6144").summary["replay_size"] <= 2048
    assert "refills instead" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.hidden=[5]", r"model.hidden: cannot change from \[64, 64\] to \[5\]"),
        ("learner.normalize_returns=false", "learner.normalize_returns: cannot change"),
        ("dqn.dueling=false", "dqn.dueling: cannot change"),
        ("algorithm=a3c", "algorithm: cannot change"),
        ("env.id=Acrobot-v1", "observation space is Box"),
        ("replay.shards=2", "replay.shards: cannot change"),
    ],
)
def test_a_change_that_cannot_work_is_refused(train, override, message):
    result = train("CartPole-v1", "stop.steps=200")
    before = (result.path / "config.yaml").read_text()
    with pytest.raises(InputError, match=message):
        resume(result, override)
    assert (result.path / "config.yaml").read_text() == before


def test_resume_if_exists(tmp_path):
    for steps in (160, 320):
        config = make_config(toy("Bandit"), f"stop.steps={steps}", output=tmp_path / "run")
        assert raylearn.run(config, resume="if_exists").summary["episodes"] == steps
    with pytest.raises(InputError, match="not a run folder"):
        raylearn.run({"output": tmp_path / "other"}, resume=True)


def test_a_full_disk_leaves_the_previous_checkpoint_whole(train, monkeypatch):
    result = train("CartPole-v1", *BRIEF)
    before, files = latest(result.path), set(result.path.rglob("*.safetensors*"))
    sync = os.fsync

    def full(descriptor):
        if "step-" in os.readlink(f"/proc/self/fd/{descriptor}"):
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(TrainingError, match="No space left"):
        resume(result, "stop.steps=6000")
    np.testing.assert_equal(latest(result.path), before)
    assert set(result.path.rglob("*.safetensors*")) == files


def test_callbacks_see_the_run_and_may_stop_it(train):
    class Watcher(raylearn.Callback):
        def __init__(self):
            self.seen = {}

        def on_metrics(self, metrics):
            self.seen["metrics"] = metrics

        def on_checkpoint(self, path):
            self.seen["checkpoint"] = path
            run = path.parent.parent
            raylearn.load_policy(run, "latest")
            with pytest.raises(InputError, match="another process is writing"):
                raylearn.run({"output": run}, resume=True)

        def on_evaluation(self, evaluation):
            self.seen["evaluation"] = evaluation
            return True

    watcher = Watcher()
    result = train("CartPole-v1", "checkpoint.every_seconds=0.1", "checkpoint.keep=1", *BRIEF[1:], callbacks=[watcher])
    assert result.summary["stopped_by"] == "callback"
    assert watcher.seen["evaluation"]["steps"] == result.summary["best_steps"] and result.summary["best_score"] > 0
    assert watcher.seen["metrics"]["steps"] == result.summary["steps"]
    assert list(result.path.glob("checkpoints/step-*")) == [watcher.seen["checkpoint"]]


def test_stopping_by_seconds(train, monkeypatch):
    SimulatedRuntime(monkeypatch)
    summary = train("CartPole-v1", "stop.seconds=1").summary
    assert (summary["stopped_by"], summary["train_seconds"]) == ("seconds", pytest.approx(1.05, abs=0.05))


def test_an_env_that_keeps_failing_ends_the_run_but_rare_failures_do_not(train, capsys):
    with pytest.raises(TrainingError, match=r"keeps failing.*the simulator broke"):
        train({"id": toy("Faulty"), "kwargs": {"fault": "raise"}}, "evaluation.episodes=0")
    assert capsys.readouterr().err.count('raise RuntimeError("the simulator broke")') == 1

    class Rare(Bandit):
        def step(self, action):
            assert self.episode < 30
            return super().step(action)

    summary = train(Rare, "rollout.block_steps=16", "stop.steps=6000", "evaluation.episodes=0").summary
    assert summary["restarts"] > 10
    assert summary["stopped_by"] == "steps"


def test_unreadable_checkpoints_say_why(train, tmp_path, monkeypatch):
    run = train(toy("Bandit"), "stop.steps=200").path
    best = run / "checkpoints/best.safetensors"
    content = best.read_bytes()
    for damaged in (content[:100], content[:-1] + bytes([content[-1] ^ 1]), b"\x80\x04N."):
        best.write_bytes(damaged)
        with pytest.raises(InputError, match="truncated or damaged"):
            raylearn.load_policy(run)
    with monkeypatch.context() as future:
        future.setattr(tensor_file, "FORMAT_VERSION", 99)
        tensor_file.save(best, {})
    with pytest.raises(InputError, match="format version 99, newer"):
        raylearn.load_policy(run)
    with pytest.raises(InputError, match="'step-5' is missing"):
        raylearn.load_policy(run, "step-5")
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(InputError, match="no checkpoint yet"):
        raylearn.load_policy(run)
    with pytest.raises(InputError, match="not a run folder"):
        raylearn.load_policy(tmp_path)


def test_a_policy_stacks_raw_observations_itself(train):
    policy = raylearn.load_policy(train("CartPole-v1", "env.frame_stack=3", "stop.steps=2048").path)
    stacker = raylearn.load_policy(policy._folder.path)
    env = policy.make_env()
    for seed in range(2):
        stack, _ = env.reset(seed=seed)
        stacker.reset()
        for _ in range(5):
            assert stacker.value(stack[-1]) == policy.value(stack)
            stack, *_ = env.step(stacker.act(stack[-1]))
    with pytest.raises(InputError, match="has shape"):
        policy.act([1, 2])


def test_training_goes_on_while_a_snapshot_is_written(train, monkeypatch):
    """The disk takes each piece only once the run has made further steps."""
    moved_on, steps, save = threading.Event(), [], tensor_file.save

    class Watcher(raylearn.Callback):
        def on_metrics(self, row):
            steps.append(row["steps"])
            if len(steps) > 1 and steps[-1] > steps[-2]:
                moved_on.set()
            self.is_done = bool(list(train.folder.glob("*/checkpoints/replay-*/manifest*")))
            return self.is_done

    def slow_save(path, state, **options):
        moved_on.clear()
        assert watcher.is_done or moved_on.wait(60)
        save(path, state, **options)

    watcher = Watcher()
    watcher.is_done = False
    monkeypatch.setattr(tensor_file, "save", slow_save)
    train(toy("Bandit"), "stop.steps=1e9", "checkpoint.every_seconds=0.5", "evaluation.episodes=0", callbacks=[watcher])
    assert watcher.is_done


def test_saving_keeps_no_array_alive(tmp_path):
    array = np.zeros(3)
    reference = weakref.ref(array)
    gc.disable()
    try:
        tensor_file.save(tmp_path / "file", {"array": array})
        del array
        assert reference() is None
    finally:
        gc.enable()


def test_a_local_run_stops_within_a_call_and_says_only_true_things(train, capsys):
    """Its one rollout would take a day."""
    env = {"id": toy("Slow"), "kwargs": {"seconds": 0.1}}
    settings = ["a3c.rollout_steps=1e5", "stop.seconds=0.5", "evaluation.episodes=0"]
    with pytest.raises(TrainingError, match=r"nothing was learned.*a3c.rollout_steps"):
        train(env, *settings, algorithm="a3c")
    assert "calls between roles" not in capsys.readouterr().err


def test_a_slow_last_evaluation_is_announced(train, capsys, monkeypatch):
    monkeypatch.setattr("raylearn.training.progress._LONG_WAIT_SECONDS", -1)
    train(toy("Bandit"), "stop.steps=200")
    assert capsys.readouterr().err.count("Waiting for the last evaluation") == 1
