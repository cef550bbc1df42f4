"""Runs inside a Ray that the caller started and keeps."""

import os
import re

import numpy as np
import psutil
import pytest
import ray
from gymnasium.spaces import Box
from ray._private.internal_api import memory_summary

import raylearn
from raylearn.store.checkpoints import Checkpoints
from tests.helpers import ROOT, Killer, actor_processes, fresh_mean, is_alive, kill_actor, latest, rows, toy, until
from tests.toy_envs import Bandit

pytestmark = pytest.mark.usefixtures("private_ray")
QUICK = ["runtime=ray", "rollout.block_steps=256"]


@pytest.mark.parametrize(
    ("algorithm", "overrides"),
    [
        ("dqn", ["replay.shards=2", "exploration.type=examples.own_strategy:SampleSometimes"]),
        ("a3c", []),
        (f"{ROOT}/examples/own_loss.py:PenalizedPPO", ["ppo.epochs=1", "algorithm_settings.kl_weight=2"]),
    ],
)
def test_deterministic_runs_agree_on_ray_and_locally(train, algorithm, overrides):
    common = [*QUICK, *overrides, "stop.steps=6000", "rollout.workers=2", "model.normalize_observations=true"]
    common += ["evaluation.every_steps=2000", "evaluation.episodes=2", "deterministic=true"]
    runtimes = ["ray", "local"]
    results = [train("CartPole-v1", *common, f"runtime={runtime}", algorithm=algorithm) for runtime in runtimes]
    assert results[0].summary["updates"] > 30
    np.testing.assert_equal(*(latest(result.path)["learners"][0] for result in results))
    assert results[0].summary["best_score"] == results[1].summary["best_score"]
    assert ray.is_initialized()
    until(lambda: not actor_processes())


def test_replicas_update_like_one_learner(train):
    common = [*QUICK, "stop.steps=1536", "learner.batch_size=7", "replay.samples_per_insert=1", "model.compiled=false"]
    common += ["evaluation.episodes=0", "deterministic=true", "replay.alpha=0.01"]
    one, three = (train("CartPole-v1", *common, change) for change in ("runtime=local", "learner.replicas=3"))
    assert one.summary["updates"] == three.summary["updates"] > 50
    states = [latest(result.path)["learners"][0]["weights"]["parameters"] for result in (one, three)]
    np.testing.assert_allclose(*states, atol=1e-5)
    snapshots = [list(Checkpoints(result.path).snapshots.load(0)) for result in (one, three)]
    np.testing.assert_allclose(*(snapshot[1]["priorities"] for snapshot in snapshots), rtol=1e-3)


def test_replicas_split_whole_trajectories_and_stop_together(train):
    common = [*QUICK, "stop.steps=1024", "model.lstm=8", "ppo.rollout_steps=8", "learner.batch_size=24", "ppo.epochs=2"]
    common += ["evaluation.episodes=0", "deterministic=true", "rollout.workers=1", "ppo.max_kl=1e-5", "algorithm=ppo"]
    one, two = (train("CartPole-v1", *common, change) for change in ("runtime=local", "learner.replicas=2"))
    assert 4 < one.summary["updates"] == two.summary["updates"] < 4 * 2 * 11
    states = [latest(result.path)["learners"][0]["weights"]["parameters"] for result in (one, two)]
    np.testing.assert_allclose(*states, atol=1e-5)


def test_hogwild_learns_on_one_thread_each_and_without_pytorch(train, tmp_path):
    env = {"id": toy("Witness"), "kwargs": {"folder": str(tmp_path)}}
    settings = ["a3c.sharing=memory", "learner.gamma=0.5", "learner.lr=0.01", "stop.steps=30000", "rollout.workers=2"]
    result = train(env, *QUICK, *settings, "evaluation.episodes=0", algorithm="a3c")
    assert raylearn.load_policy(result.path).value([1]) == pytest.approx(2, abs=0.3)
    (tmp_path / f"witness-{os.getpid()}").unlink()  # of the trial
    assert [path.read_text() for path in tmp_path.glob("witness-*")] == [f"{os.environ['HOME']} 1 False"] * 2


def test_a_worker_learns_from_envs_in_ray_actors(train):
    settings = ["rollout.vector=ray", "rollout.workers=1", "rollout.processes=1", "stop.steps=6000", "runtime=ray"]
    settings += ["a3c.rollout_steps=4", "learner.lr=3e-3", "model.hidden=[32]", "evaluation.episodes=0"]
    assert fresh_mean(train(toy("NestedBandit"), *settings, algorithm="a3c", deterministic=True).path) > 0.9


@pytest.mark.parametrize(
    ("overrides", "victims"),
    [
        ([], ["worker-0", "replay", "learner", "evaluator"]),
        (["learner.replicas=2", "learner.updates_per_call=8", "evaluation.episodes=0"], ["learner-1"]),
        (["algorithm=a3c", "a3c.sharing=memory", "evaluation.episodes=0"], ["learner"]),
    ],
)
def test_every_role_is_replaced_and_training_goes_on(train, overrides, victims):
    killer = Killer(kill_actor, *victims)
    often = ["checkpoint.every_seconds=0.3", "evaluation.every_steps=500", "stop.steps=1e9"]
    result = train(toy("Bandit"), *QUICK, *often, *overrides, callbacks=[killer])
    assert result.summary["restarts"] == rows(result.path)[-1]["restarts"] >= len(victims)
    sizes = [row.get("replay_size", 0) for row in rows(result.path)]
    assert sizes[-1] == max(sizes)
    assert fresh_mean(result.path, checkpoint="latest") == 1


def test_a_hung_worker_is_replaced(train, tmp_path, capsys):
    class Pids(raylearn.Callback):
        def on_metrics(self, row):
            self.worker = getattr(self, "worker", None) or psutil.Process(actor_processes()["worker-0"])

    env, pids = {"id": toy("Faulty"), "kwargs": {"fault": "hang", "marker": str(tmp_path / "hung"), "after": 8}}, Pids()
    result = train(
        env,
        *QUICK,
        "faults.timeout_seconds=4",
        "stop.steps=512",
        "evaluation.episodes=0",
        "algorithm=a3c",
        "rollout.workers=1",
        callbacks=[pids],
    )
    assert (result.summary["restarts"], result.summary["steps"]) == (1, 512)
    assert "Replacing worker-0: no answer for 4 s" in capsys.readouterr().err
    until(lambda: not is_alive(pids.worker))


def spilled():
    summary = memory_summary(ray.get_runtime_context().gcs_address, stats_only=True)
    return re.findall(r"Spilled \d+ MiB, \d+ objects", summary)


def test_much_more_data_than_the_object_store_holds_flows_without_spilling(train):
    """700 MB of frames pass through a store of 100 MB."""

    class Frames(Bandit):
        observation_space = Box(0, 255, (12_000,), np.uint8)

        def observe(self):
            return np.zeros(12_000, np.uint8)

    settings = ["replay.capacity=2000", "model.hidden=[]", "replay.samples_per_insert=1", "stop.steps=15000"]
    by_earlier_tests = spilled()
    train(Frames, *QUICK, *settings, "evaluation.episodes=0", "checkpoint.replay=false")
    assert spilled() == by_earlier_tests


def test_a_request_that_cannot_be_met_fails_with_the_numbers(train):
    with pytest.raises(raylearn.TrainingError, match=r"after 1 s .* one actor needs 999 CPU, and nodes have at most"):
        train(toy("Bandit"), *QUICK, "resources.learner.cpu=999", "ray.wait_seconds=1")


def test_envs_that_do_not_all_fit_are_refused_with_the_numbers(train):
    settings = ["rollout.vector=ray", "rollout.workers=3", "rollout.envs_per_worker=1000", "rollout.processes=1"]
    with pytest.raises(raylearn.InputError, match=r"resources.env: for 3,010 envs.* need 1505 CPU, and Ray has"):
        train(toy("Bandit"), *QUICK, *settings, "resources.env.CPU=0.5", "ray.wait_seconds=0.1")
