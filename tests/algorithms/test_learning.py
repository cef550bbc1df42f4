"""Every algorithm reaches values and policies that are known."""

import statistics
from itertools import product
from types import SimpleNamespace

import pytest

import raylearn
from tests.helpers import ROOT, applied, fresh_mean, toy
from tests.simulated import SimulatedRuntime

BRIEF = {
    "dqn": ["stop.steps=2500", "rollout.block_steps=128", "learner.lr=2e-3", "replay.warmup=200"],
    "a3c": ["stop.steps=6000", "a3c.rollout_steps=4", "learner.lr=3e-3", "rollout.workers=1"],
    "ppo": ["stop.steps=3000", "ppo.rollout_steps=16", "ppo.epochs=4", "learner.lr=3e-3", "rollout.workers=1"],
    "impala": ["stop.steps=6000", "impala.rollout_steps=4", "learner.lr=3e-3", "rollout.workers=1"],
}
BRIEF["impala"] += ["rollout.block_steps=128", "learner.batch_size=64"]


@pytest.mark.parametrize(
    ("algorithm", "overrides"),
    [
        ("dqn", ["dqn.target_every=20"]),
        ("a3c", ["a3c.rollout_steps=3", "rollout.block_steps=1"]),
        ("a3c", ["a3c.rollout_steps=3", "rollout.block_steps=1", "model.lstm=8"]),
        ("dqn", ["dqn.target_every=20", "learner.normalize_returns=false"]),
        ("ppo", ["ppo.rollout_steps=7"]),
        ("ppo", ["ppo.rollout_steps=7", "ppo.epochs=2", "rollout.block_steps=1", "model.lstm=8"]),
        ("impala", ["impala.rollout_steps=3", "rollout.block_steps=1", "learner.batch_size=48"]),
    ],
)
def test_a_time_limit_is_not_the_end_of_the_world(train, algorithm, overrides):
    def value(terminates):
        env = {"id": toy("Limited"), "kwargs": {"terminates": terminates}}
        settings = [
            "learner.gamma=0.9",
            "learner.lr=0.02",
            f"stop.steps={3000 if terminates else 12000}",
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
        *product(["a3c", "ppo", "impala"], ["NestedBandit", "PixelBandit"], ["inline"]),
        ("dqn", "PixelBandit", "shared_memory"),
        ("dqn", "NestedBandit", "subprocess"),
    ],
)
def test_nested_and_pixel_tasks_are_learned(train, algorithm, env, backend):
    overrides = [*BRIEF[algorithm], f"rollout.vector={backend}", "model.hidden=[32]", "evaluation.episodes=0"]
    overrides += ["learner.threads=1", "resources.worker.CPU=1"]  # tiny images gain nothing from threads
    overrides += ["model.images=[observation]"] * (env == "PixelBandit")
    overrides += ["rollout.processes=1"] * (backend != "inline")
    assert fresh_mean(train(toy(env), *overrides, algorithm=algorithm, deterministic=True).path) > 0.9


@pytest.mark.parametrize("algorithm", ["dqn", "a3c", "ppo"])  # one of each dataflow
def test_asynchronous_envs_are_learned_from(train, algorithm):
    env = {"id": toy("Slow"), "kwargs": {"seconds": 1e-4}}
    asynchronous = ["rollout.vector=shared_memory", "rollout.envs_per_worker=4", "rollout.ready_envs=2"]
    # The order of the steps is up to the clock. With ReLU and a high rate, some orders commit to one action at once.
    gentle = ["model.activation=tanh", "learner.lr=1e-3"]
    result = train(env, *BRIEF[algorithm], *asynchronous, *gentle, "evaluation.episodes=0", algorithm=algorithm)
    assert fresh_mean(result.path, 16) == 1


@pytest.mark.parametrize(("name", "backend"), [("dqn", "native"), ("a3c", "inline")])
def test_the_shipped_configs_solve_cartpole(tmp_path, name, backend):
    overrides = [f"output={tmp_path}/run", "runtime=local", "deterministic=true", f"rollout.vector={backend}"]
    result = raylearn.run(raylearn.load_config(ROOT / f"configs/cartpole_{name}.yaml", *overrides))
    assert fresh_mean(result.path, 20) >= 475


@pytest.mark.parametrize("algorithm", ["ppo", "impala"])
def test_the_defaults_solve_cartpole(train, algorithm):
    result = train("CartPole-v1", "stop.score=500", "rollout.workers=2", algorithm=algorithm, deterministic=True)
    assert fresh_mean(result.path, 20) >= 475


@pytest.mark.parametrize("algorithm", ["ppo", "impala"])
@pytest.mark.parametrize(("lstm", "low", "high"), [(16, 0.95, 1), (None, 0.35, 0.65)])
def test_a_mask_and_memory_work_together(train, algorithm, lstm, low, high):
    settings = [*BRIEF[algorithm], "stop.steps=10000", "learner.lr=0.01", "model.hidden=[16]", "evaluation.episodes=0"]
    result = train(toy("MaskedCue"), *settings, algorithm=algorithm, model={"lstm": lstm}, deterministic=True)
    assert result.summary["restarts"] == 0  # an illegal action raises
    assert low <= fresh_mean(result.path, 100) <= high


@pytest.mark.parametrize("algorithm", BRIEF)
def test_a_random_reward_is_valued_at_its_mean_in_the_envs_units(train, algorithm):
    settings = [*BRIEF[algorithm], "stop.steps=20000", "learner.lr_decay=true", "learner.normalize_returns=true"]
    settings += ["evaluation.episodes=0", "model.hidden=[]", "learner.max_grad_norm=null"]
    settings += ["replay.alpha=0", "dqn.huber_delta=100"] * (algorithm == "dqn")

    result = train(toy("Lottery"), *settings, "learner.lr=0.01", algorithm=algorithm, deterministic=True)
    assert raylearn.load_policy(result.path, "latest").value([1]) == pytest.approx(1000, rel=0.1)


@pytest.mark.parametrize("override", ["model.compiled=false", "a3c.sharing=memory"])
def test_the_other_paths_take_out_the_units_too(train, override):
    env = applied("Sign", offset=1.7e9, prize=1e6)
    run = train(env, "stop.steps=8000", "evaluation.episodes=0", override, algorithm="a3c").path
    assert fresh_mean(run, 10) == 1e7
    assert 3e6 < raylearn.load_policy(run, "latest").value([1.7e9, 1.7e9 + 1]) < 1e7


@pytest.mark.parametrize("algorithm", BRIEF)
def test_a_slow_env_learns_from_a_few_hundred_steps(train, monkeypatch, algorithm):
    """Its steps take their time on a virtual clock."""

    def score(seed):
        monkeypatch.setattr("tests.applied_envs.time", SimpleNamespace(sleep=SimulatedRuntime(monkeypatch).sleep))
        run = train(applied("SlowSign"), "stop.steps=600", "evaluation.episodes=0", algorithm=algorithm, seed=seed).path
        return fresh_mean(run, 3)

    assert statistics.median(map(score, range(3))) == 10
