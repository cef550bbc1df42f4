"""Both algorithms reach values and policies that are known."""

from itertools import product

import pytest

import raylearn
from raylearn.algorithms.dqn.algorithm import DQN
from tests.helpers import ROOT, fresh_mean, toy

BRIEF = {
    "dqn": ["stop.steps=2500", "rollout.block_steps=128", "learner.lr=2e-3", "replay.warmup=200"],
    "a3c": ["stop.steps=6000", "a3c.rollout_steps=4", "learner.lr=3e-3", "rollout.workers=1"],
}


@pytest.mark.parametrize(
    ("algorithm", "overrides"),
    [
        ("dqn", ["dqn.target_every=20"]),
        ("a3c", ["a3c.rollout_steps=3", "rollout.block_steps=1"]),
        ("a3c", ["a3c.rollout_steps=3", "rollout.block_steps=1", "model.lstm=8"]),
    ],
)
def test_a_time_limit_is_not_the_end_of_the_world(train, algorithm, overrides):
    def value(terminates):
        env = {"id": toy("Limited"), "kwargs": {"terminates": terminates}}
        settings = [
            "learner.gamma=0.9",
            "learner.lr={start: 0.02, end: 0, steps: 12000}",
            "stop.steps=12000",
            "model.hidden=[16]",
            "evaluation.episodes=0",
            *overrides,
        ]
        return raylearn.load_policy(train(env, *settings, algorithm=algorithm).path, "latest").value([1])

    # An LSTM can count the steps, so it bootstraps from a sixth state that it is never trained on.
    assert value(terminates=False) == pytest.approx(10, abs=3 if "model.lstm=8" in overrides else 0.3)
    assert value(terminates=True) < 4.5


# The backends' trajectories are tested to be identical, so the slow combinations are left out.
@pytest.mark.parametrize(
    ("algorithm", "env", "backend"),
    [
        *product(BRIEF, ["NestedBandit", "PixelBandit"], ["inline", "shared_memory"]),
        ("dqn", "NestedBandit", "subprocess"),
    ],
)
def test_nested_and_pixel_tasks_are_learned(train, algorithm, env, backend):
    overrides = [*BRIEF[algorithm], f"rollout.vector={backend}", "model.hidden=[32]", "evaluation.episodes=0"]
    overrides += ["learner.threads=1", "resources.worker.CPU=1"]  # tiny images gain nothing from threads
    overrides += ["rollout.processes=1"] * (backend != "inline")
    assert fresh_mean(train(toy(env), *overrides, algorithm=algorithm, deterministic=True).path) > 0.9


def test_dqn_learns_with_asynchronous_envs(train):
    env = {"id": toy("Slow"), "kwargs": {"seconds": 1e-4}}
    asynchronous = ["rollout.vector=shared_memory", "rollout.envs_per_worker=4", "rollout.ready_envs=2"]
    assert fresh_mean(train(env, *BRIEF["dqn"], *asynchronous, "evaluation.episodes=0").path, 16) == 1


@pytest.mark.parametrize(("name", "backend"), [("dqn", "native"), ("a3c", "inline")])
def test_the_shipped_configs_solve_cartpole(tmp_path, name, backend):
    overrides = [f"output={tmp_path}/run", "runtime=local", "deterministic=true", f"rollout.vector={backend}"]
    result = raylearn.run(raylearn.load_config(ROOT / f"configs/cartpole_{name}.yaml", *overrides))
    assert fresh_mean(result.path, 20) >= 475


class PlainQ(DQN):
    def head(self, own):
        return "q"

    def defaults(self, situation):
        return {**super().defaults(situation), "dqn": {"dueling": False}}


def test_an_algorithm_from_outside(train):
    result = train(toy("Bandit"), *BRIEF["dqn"], algorithm=PlainQ)
    assert raylearn.load_policy(result.path)._spec.head == "q"
    assert fresh_mean(result.path) == 1
