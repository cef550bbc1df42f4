"""EnvPool's envs as batched simulators."""

import sys

import envpool
import gymnasium
import numpy as np
import pytest

import raylearn
from raylearn.core.errors import InputError
from raylearn.envs import make_env


def own_pool():
    return envpool.make_gymnasium("CartPole-v1", num_envs=3, seed=7)


def wrapped_pool():
    return gymnasium.wrappers.vector.ClipReward(own_pool(), 0, 0.5)


@pytest.mark.parametrize("env", ["envpool:CartPole-v1", own_pool, wrapped_pool])
def test_the_seed_of_a_reset_decides_the_episodes(env):
    simulator = make_env(env)
    first, other, again = (simulator.reset(seed=seed)[0] for seed in (2**40 + 1, 1000, 2**40 + 1))
    assert np.array_equal(first, again)
    assert len(np.unique(np.concatenate([first, other]), axis=0)) == 2 * simulator.num_envs


def test_options_and_the_time_limit_reach_the_pool():
    simulator = make_env("envpool:HalfCheetah-v5", kwargs={"frame_stack": 2}, max_episode_steps=3)
    observations, _ = simulator.reset(seed=0)
    assert observations.shape == (16, 2, 17)
    steps = [simulator.step(simulator.action_space.sample()) for _ in range(3)]
    assert [step[3].all() for step in steps] == [False, False, True]
    assert "x_velocity" in steps[0][4] and "env_id" not in steps[0][4]


def test_each_copy_is_drawn_after_a_seeded_reset():
    simulator = make_env("envpool:CartPole-v1", kwargs={"num_envs": 2, "render_mode": "rgb_array"})
    simulator.reset(seed=0)
    assert simulator.render().shape[::3] == (2, 3)


def test_it_is_learned_and_the_policy_plays_gymnasiums_version(tmp_path):
    source = {"algorithm": "ppo", "env": "envpool:CartPole-v1", "stop.steps": 20_000, "output": tmp_path / "run"}
    result = raylearn.run(raylearn.load_config(source, "runtime=local", "deterministic=true", "rollout.workers=1"))
    policy, env = raylearn.load_policy(result.path), gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=0)
    for _ in range(100):  # random play falls after about 20 steps
        observation, _, fell, _, _ = env.step(policy.act(observation))
        assert not fell


@pytest.mark.parametrize(
    ("name", "kwargs", "cause"),
    [("Cartpole", {}, "did you mean 'CartPole-v1'"), ("CartPole-v1", {"batch_size": 4}, "leave out batch_size")],
)
def test_what_cannot_work_is_named(name, kwargs, cause):
    with pytest.raises(InputError, match=cause):
        make_env(f"envpool:{name}", kwargs=kwargs)


def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool", None)
    with pytest.raises(InputError, match=r"pip install .*envpool"):
        make_env("envpool:CartPole-v1")
