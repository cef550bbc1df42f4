import numpy as np
import pytest

import raylearn
from raylearn.envs import make_env
from raylearn.envs.vector.native import NativeVectorEnv
from tests.helpers import ROOT, make_plan, planned, weights_of, work


@pytest.mark.parametrize("name", ["ALE/Pong-v5", "PongNoFrameskip-v4", "Pong-v4"])
def test_every_id_gets_the_same_preprocessing(name):
    env = make_env(name)
    observation, before = env.reset(seed=0)
    after = env.step(0)[4]
    assert (observation.shape, observation.dtype) == ((4, 84, 84), np.uint8)
    assert after["episode_frame_number"] - before["episode_frame_number"] == 4
    assert len({env.reset(seed=seed)[1]["episode_frame_number"] for seed in range(4)}) > 1


def test_preprocessing_is_configurable():
    env = make_env(
        "ALE/Pong-v5", frame_stack=2, atari={"size": 42, "grayscale": False, "noop_max": 0, "fire_on_reset": False}
    )
    observation, info = env.reset()
    assert (observation.shape, info["episode_frame_number"]) == ((2, 42, 42, 3), 0)
    assert make_env("ALE/Pong-v5", atari={"preprocess": False}).observation_space.shape == (210, 160, 3)


@pytest.mark.parametrize("backend", ["inline", "native"])
def test_learning_sees_lives_and_clipped_rewards_but_scores_are_whole_games(backend):
    small = ["model.conv=[[2,8,8]]", "model.hidden=[]", "rollout.envs_per_worker=1", "dqn.n_step=1"]
    plan = make_plan(
        "ALE/SpaceInvaders-v5", *small, f"rollout.vector={backend}", exploration="random", deterministic=True
    )
    worker, steps = plan.make_worker(0, 0), []
    receive = worker._envs.receive
    worker._envs.receive = lambda: steps.extend(receive()) or steps[-1:]
    report, block, _ = work(worker, weights_of(plan.make_learner(0)), 1300)
    transitions = block.content
    (score, length, _), *_ = report.episodes
    rewards, discounts = (transitions.items[name][:length] for name in ("returns", "discounts"))
    lives = [3, *(step.lives[0] for step in steps[: length - 1]), 0]
    assert len(set(lives)) > 2
    assert ((discounts == 0) == (np.diff(lives) < 0)).all()
    assert rewards.max() == 1
    assert score == sum(step.rewards[0] for step in steps[:length]) >= 5 * rewards.sum()
    assert len(transitions.frames.frames) <= 1300 + 2 * (len(report.episodes) + 1)


@pytest.mark.parametrize("name", ["pong_dqn", "breakout_a3c"])
def test_shipped_atari_configs_train_and_say_what_they_do(tmp_path, capsys, name):
    brief = [
        "stop.steps=160",
        "runtime=local",
        "evaluation.episodes=1",
        "evaluation.max_episode_steps=5",
        "rollout.workers=1",
    ]
    brief += ["replay.capacity=200", "replay.warmup=128", "rollout.envs_per_worker=2"] * ("dqn" in name)
    result = raylearn.run(raylearn.load_config(ROOT / f"configs/{name}.yaml", *brief, f"output={tmp_path}/run"))
    assert result.summary["updates"] > 0
    assert "grey 84×84, a stack of 4" in capsys.readouterr().err
    policy = raylearn.load_policy(result.path)
    env = policy.make_env()
    assert env.action_space.contains(policy.act(env.reset()[0]))


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
@pytest.mark.parametrize("cores", [2, 64])
def test_every_shipped_config_fits_any_machine(path, cores, monkeypatch):
    monkeypatch.chdir(ROOT)
    resolved = planned(raylearn.load_config(path), cores)
    assert resolved.config.rollout.workers in {2: (1, 2), 64: (8, 16, 32)}[cores]
    assert resolved.warnings == []


def test_a_native_run_evaluates_the_game_that_it_trains_on():
    task = make_plan(
        "ALE/Breakout-v5", "rollout.vector=native", "env.atari.noop_max=0", "rollout.envs_per_worker=1"
    ).task
    training, evaluation = NativeVectorEnv(task.env, 1), task.env()
    starts = [training.reset(seed=0)[1]["episode_frame_number"][0], evaluation.reset(seed=0)[1]["episode_frame_number"]]
    assert starts == [1, 1]
