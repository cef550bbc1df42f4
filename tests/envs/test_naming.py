import sys
from types import SimpleNamespace

import gymnasium
import pytest

from raylearn import InputError
from raylearn.envs import make_env
from tests.helpers import fresh_mean, make_plan, toy
from tests.toy_envs import Limited

MODULE = """
import gymnasium
from tests.toy_envs import Limited as Mine
gymnasium.register("{id}", entry_point=Mine)
"""


def episode_length(env):
    env.reset(seed=0)
    return next(step for step in range(1, 999) if any(env.step(0)[2:4]))


def test_every_form_of_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_module.py").write_text(MODULE.format(id="InModule-v0"))
    (tmp_path / "my-file.py").write_text(MODULE.format(id="InFile-v0"))
    forms = ["my_module:InModule-v0", "my_module:Mine", "my-file.py:Mine", "my-file.py:InFile-v0", "InModule"]
    for form in [*forms, Limited, lambda: Limited()]:
        assert episode_length(make_env(form)) == 5


def test_kwargs_wrappers_and_time_limits():
    wrappers = ["FlattenObservation", {"type": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 0.25}}]
    env = make_env(toy("Counter"), kwargs={"length": 9}, wrappers=wrappers, max_episode_steps=4, frame_stack=2)
    assert (episode_length(env), env.observation_space.shape, env.step(0)[1]) == (4, (2, 3), 0.25)
    assert episode_length(make_env("MountainCar-v0", max_episode_steps=300)) == 300


@pytest.mark.parametrize("name", ["Modern", "Ancient", "Ancient-v0"])
def test_old_gym_envs_train(train, name):
    result = train(f"tests.old_gym_envs:{name}", "stop.steps=3000", "rollout.block_steps=256")
    assert fresh_mean(result.path) == 1


def test_old_gym_seeds_time_limits_and_its_own_make():
    env = make_env("tests.old_gym_envs:Ancient", kwargs={"timeouts": True})
    assert isinstance(env.observation_space, gymnasium.spaces.Dict)
    cues = [[env.reset(seed=seed)[0]["cue"] for seed in range(10)] for _ in range(2)]
    assert cues[0] == cues[1] != [0] * 10
    assert env.step([0])[2:4] == (False, True)
    for name in ("tests.old_gym_envs:made_by_gym", "gym:CartPole-v1"):
        assert episode_length(make_env(name)) == 11


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(InputError, match=r'pip install "\.\[atari\]"'):
        make_plan("ALE/Pong-v5")


def test_an_early_gym_keeps_a_registrations_arguments_under_another_name(monkeypatch):
    import gym

    spec = SimpleNamespace(entry_point=toy("Counter"), max_episode_steps=None, _kwargs={"length": 33})
    monkeypatch.setattr(gym.envs, "registry", SimpleNamespace(env_specs={"Long-v0": spec}))
    assert episode_length(make_env("gym:Long-v0")) == 33
