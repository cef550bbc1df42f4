"""Demonstrations give the same inputs as training, or a message that names the cause."""

import itertools

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import raylearn
from raylearn.core import nest
from raylearn.core.logging import show_messages
from raylearn.envs.minari_dataset import is_dataset
from raylearn.training.recording import record
from tests.case_envs import Servo, Side, Slots
from tests.helpers import case, make_config, planned

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def stacked(rows):
    return nest.map_leaves(lambda *leaves: np.stack(leaves), *rows)


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """Gives the id of a dataset of twenty steps from seed 0, and the observations of those."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    numbers = itertools.count()

    def make(env, choose=lambda env: 0, record_infos=False, **options):
        observation, info = env.reset(seed=0)
        seen, infos, actions = [observation], [info], []
        for _ in range(20):
            actions.append(choose(env))
            observation, *_, info = env.step(actions[-1])
            seen, infos = [*seen, observation], [*infos, info]
        episode = EpisodeBuffer(
            observations=stacked(seen),
            actions=stacked(actions),
            rewards=[0.0] * 20,
            terminations=[False] * 20,
            truncations=[False] * 19 + [True],
            infos=stacked(infos) if record_infos else None,
        )
        source = (
            {"env": env} if env.spec else {"observation_space": env.observation_space, "action_space": env.action_space}
        )
        name = f"test/steps-v{next(numbers)}"
        minari.create_dataset_from_buffers(name, [episode], **source, **options)
        return name, seen[:20]

    return make


def demonstrated(env, source, *overrides):
    resolved = planned(make_config(env, f"demonstrations.source={source}", *overrides))
    return record(resolved.plan.tasks, resolved.config.demonstrations)[0].steps


class Grid(Side):
    observation_space = spaces.Box(0, 255, (32, 32, 3), np.uint8)

    def look(self):
        super().look()
        return self.np_random.integers(0, 256, (32, 32, 3), np.uint8)


def test_pictures_are_exact_or_refused(recorded):
    with pytest.raises(raylearn.InputError, match=r"JPEG.*jpeg_encoding=False"):
        demonstrated(Grid, recorded(Grid())[0])
    name, seen = recorded(Grid(), jpeg_encoding=False)
    np.testing.assert_array_equal(demonstrated(Grid, name).observations["observation"], seen)


@pytest.mark.parametrize("key", ["action_mask", "action_masks"])
def test_masks_are_there_or_it_is_refused(recorded, key):
    def first_free(env):
        return int(env.free.argmax())

    with pytest.raises(raylearn.InputError, match=r"no action masks.*record_infos=True"):
        demonstrated(case("Slots", key=key), recorded(Slots(key=key), first_free)[0])
    name, _ = recorded(Slots(key=key), first_free, record_infos=True)
    assert demonstrated(case("Slots", key=key), name).observations["action_mask"].sum(1).tolist() == [3] * 20


def test_wrappers_that_change_the_units_must_be_the_recorded_ones(recorded):
    env = {"id": "MountainCar-v0", "wrappers": [{"type": "RescaleObservation", "kwargs": {"min_obs": 0, "max_obs": 9}}]}
    with pytest.raises(raylearn.InputError, match="recorded with the same RescaleObservation"):
        demonstrated(env, recorded(gymnasium.make("MountainCar-v0"))[0])
    name, seen = recorded(gymnasium.wrappers.RescaleObservation(gymnasium.make("MountainCar-v0"), 0, 9))
    with pytest.raises(raylearn.InputError, match="was recorded under RescaleObservation"):
        demonstrated("MountainCar-v0", name)
    np.testing.assert_array_equal(demonstrated(env, name).observations["observation"], seen)


class Unsorted(Side):
    observation_space = spaces.Dict([("z", Side.observation_space), ("a", spaces.Discrete(3))])
    action_space = spaces.Dict([("y", spaces.Discrete(2)), ("b", spaces.Discrete(5))])

    def look(self):
        return {"z": super().look(), "a": 2}


def test_the_order_of_a_dicts_keys_does_not_matter(recorded):
    name, seen = recorded(Unsorted(), lambda env: {"y": 1, "b": 3})
    steps = demonstrated(Unsorted, name, "algorithm=ppo")
    np.testing.assert_array_equal(steps.observations["z"], [each["z"] for each in seen])
    assert np.unique(np.reshape(steps.actions, (20, 2)), axis=0).tolist() == [[1, 3]]


def test_raw_atari_frames_are_preprocessed(recorded):
    import ale_py

    gymnasium.register_envs(ale_py)
    name, _ = recorded(gymnasium.make("ALE/Pong-v5"))
    stacks = demonstrated("ALE/Pong-v5", name).observations["observation"]
    trained_on = raylearn.envs.make_env("ALE/Pong-v5").reset(seed=0)[0]
    assert stacks.shape == (20, *trained_on.shape)
    assert np.median(np.abs(stacks[-1, -1].astype(int) - trained_on[-1])) <= 2


def test_actions_beyond_the_bounds_are_clipped_with_a_notice(recorded, capsys):
    show_messages()
    name, _ = recorded(Servo(-2, 2), lambda env: np.float32([2.0004]))
    for bound, source in ((2, name), (1, "tests.case_envs:unclipped_rule")):
        steps = demonstrated(case("Servo", low=-bound, high=bound), source, "algorithm=sac", "demonstrations.steps=999")
        assert np.abs(steps.actions).max() == pytest.approx(1)
        assert capsys.readouterr().err.count("are clipped to them") == 1


def test_other_sources_and_too_many_steps_are_refused(monkeypatch):
    monkeypatch.setattr("raylearn.replay.storage.usable_memory_bytes", lambda: 64e9)
    with pytest.raises(raylearn.InputError, match=r"cannot take 'logs.csv'; give a function .* a Minari dataset"):
        demonstrated(case("Side"), "logs.csv")
    with pytest.raises(raylearn.InputError, match=r"demonstrations.steps: .* need more memory"):
        demonstrated("CartPole-v1", "tests.case_envs:pd_rule", "demonstrations.steps=1e8")


def test_a_dataset_gets_the_history_that_training_sees(recorded):
    def alternating(env):
        return int(env.unwrapped.state[1] < 0)

    settings = {"frame_stack": 3, "previous_action": True}
    name, _ = recorded(gymnasium.make("MountainCar-v0"), alternating)
    steps = demonstrated({"id": "MountainCar-v0", **settings}, name)
    env = raylearn.envs.make_env("MountainCar-v0", **settings)
    seen = [env.reset(seed=0)[0]]
    seen += [env.step(alternating(env))[0] for _ in range(20)]
    for key in ("observation", "previous_action"):
        np.testing.assert_array_equal(steps.observations[key], [each[key] for each in seen[:-1]])
        np.testing.assert_array_equal(steps.next_observations[key], [each[key] for each in seen[1:]])
    assert steps.ended.tolist() == [False] * 19 + [True] and not steps.terminated.any()


@pytest.mark.parametrize("name", ["plant/run-1.5-v0", "D4RL/door/human-v2"])
def test_an_id_is_not_taken_for_a_table(name):
    assert is_dataset(name)
    assert not is_dataset(f"{name}.csv")
