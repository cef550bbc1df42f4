"""An env as people write it gives the right result, or one message before anything starts."""

import random
import re
import threading
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml
from gymnasium import spaces

import raylearn
from raylearn import InputError, TrainingError
from raylearn.settings.serialization import own_copy
from raylearn.training import run as run_module
from tests import untidy_envs
from tests.helpers import fresh_mean, latest, make_config, python, resume, rows, toy, tried, untidy
from tests.toy_envs import Bandit

LEARN = ["stop.steps=3000", "rollout.block_steps=256"]
BRIEF = ["stop.steps=200", "evaluation.episodes=2", "evaluation.confirm_steps=0"]


@pytest.fixture
def refusal(train, monkeypatch):
    """The message, which must come before any runtime starts, and leave no folder."""
    monkeypatch.setattr(run_module, "_start_runtime", lambda *_: pytest.fail("the run began"))

    def refuse(env, *overrides):
        with pytest.raises(InputError) as raised:
            train(env, *overrides)
        assert not list(train.folder.iterdir())
        return str(raised.value)

    return refuse


def test_each_env_gets_its_own_arguments(train):
    result = train(untidy("Consuming", config={"level": 3}), *BRIEF)
    assert rows(result.path)[-1]["train_score"] == result.summary["best_score"] == fresh_mean(result.path) == 3
    assert fresh_mean(train(untidy("Borrowing", state=[0]), *LEARN).path) == 1
    assert fresh_mean(train(partial(untidy_envs.Borrowing, [0]), *LEARN).path) == 1


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (untidy("singleton"), "is the same object as another; give a class, or a function that makes a new env"),
        (untidy("wrapped_singleton"), "is the same object as another"),
        (Bandit(), "env.id: is an instance of Bandit; a run needs many envs"),
        ({"id": gymnasium.make("CartPole-v1")}, "is an instance of TimeLimit"),
        (type("VectorEnv", (), {}), "a vector env that cannot be used so"),
        (untidy("MultiAgentEnv"), "does not list its possible_agents"),
        (untidy("Parsing"), "Parsing could not be made: it raised SystemExit(2)"),
        (untidy("OnePerProcess"), "set rollout.vector=subprocess, and rollout.processes"),
        (untidy("Exclusive", name="taken", env_index=0), "let the constructor take env_index"),
        (untidy("Breaking", how="four"), "step should return (observation, reward, terminated, truncated, info)"),
        (untidy("Breaking-v0", how="four"), "step should return (observation, reward, terminated, truncated, info)"),
        (untidy("Breaking", how="nothing"), "step should return (observation,"),
        (untidy("Breaking", how="bare"), "reset should return (observation, info)"),
        (untidy("Breaking", how="no_reward"), "should return one number as the reward, not None"),
        (untidy("Breaking", how="rewards"), "should return one number as the reward, not [1, 2]"),
        (untidy("Breaking", how="swapped"), "should return True or False as truncated"),
        (untidy("Breaking", how="growing"), "changes its spaces in reset"),
        (untidy("Breaking", how="cast"), "0.7, which its space's dtype int8 cannot hold"),
        (untidy("Breaking", how="overflow"), "leaf 'observation' holds 300"),
        ({"id": "PongNoFrameskip-v4", "kwargs": {"continuous": True}}, "env.kwargs.continuous"),
    ],
)
def test_it_is_refused_with_the_cure(refusal, env, message):
    assert message in refusal(env)


def test_refusals_that_depend_on_the_backend(refusal):
    assert "rollout.processes" in refusal(untidy("OnePerProcess"), "rollout.vector=subprocess", "rollout.processes=2")
    assert "step should return" in refusal(untidy("Breaking", how="four"), "rollout.vector=subprocess")
    assert "does not take env.kwargs.mode" in refusal("ALE/Pong-v5", "env.kwargs.mode=1", "rollout.vector=native")


def test_an_env_that_hangs_in_its_constructor_is_given_up(refusal):
    def hanging():
        threading.Event().wait()

    assert "no answer for 0.2 s" in refusal(hanging, "faults.timeout_seconds=0.1", "ray.wait_seconds=0.1")


def test_a_fault_that_will_repeat_is_not_retried(train, capsys):
    with pytest.raises(TrainingError, match="one number as the reward"):
        train(untidy("Breaking", how="no_reward", after=40), "evaluation.episodes=0")
    assert "Replacing" not in capsys.readouterr().err


@pytest.mark.parametrize("after", [0, 200])
def test_leaving_the_program_is_no_success(tmp_path, after):
    words = ["--env", "tests.untidy_envs:Exiting", f"env.kwargs.after={after}", "runtime=local", "output=run"]
    done = python("-m", "raylearn.train", *words, cwd=tmp_path)
    assert done.returncode == 1
    assert re.search(r"Exiting\) failed at step 1 of its episode: it raised SystemExit", done.stderr.splitlines()[-1])
    assert (tmp_path / "run").exists() == bool(after)
    assert not after or latest(tmp_path / "run")["steps"] > 0


@pytest.mark.parametrize("name", ["Exclusive", "Exclusive-v0"])
def test_no_two_live_envs_share_an_index(train, name):
    class Evaluating(raylearn.Callback):
        def on_checkpoint(self, path):
            self.score = fresh_mean(path.parent.parent, episodes=20, checkpoint="latest")

    evaluating = Evaluating()
    env = untidy(name, name=f"{train.folder.parent.name}-{name}")
    summary = train(env, *LEARN, "rollout.workers=3", "evaluation.episodes=20", callbacks=[evaluating]).summary
    assert (summary["restarts"], evaluating.score) == (0, 1)


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_env_for_rllib_gets_its_one_dict(train, tmp_path_factory, is_nested):
    kwargs = {"folder": str(tmp_path_factory.mktemp("seats"))}
    env = untidy("ForRLlib", **({"env_config": kwargs} if is_nested else kwargs))
    train(env, *BRIEF, "rollout.workers=2", "rollout.envs_per_worker=2")
    assert {path.name for path in Path(kwargs["folder"]).iterdir()} >= {"1-0", "1-1", "2-0", "2-1", "3-0", "3-1"}


def test_an_env_that_needs_its_own_process_trains(train):
    settings = ["rollout.vector=subprocess", "rollout.envs_per_worker=2", "rollout.processes=2", "rollout.workers=1"]
    result = train(untidy("OnePerProcess"), *BRIEF, *settings)
    assert result.summary["restarts"] == 0
    assert 0 <= fresh_mean(result.path, episodes=3) <= 1


def test_a_registered_env_without_a_seed_trains(train):
    assert train(untidy("NoSeed-v0"), *LEARN).summary["best_score"] == 1


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_the_mask_method_is_read_through_wrappers(train, capsys, algorithm):
    env = {**untidy("MaskMethod"), "wrappers": ["RecordEpisodeStatistics"], "max_episode_steps": 3}
    result = train(env, "stop.steps=8192", algorithm=algorithm)
    assert max(row["train_score"] for row in rows(result.path) if "train_score" in row) <= 1
    assert fresh_mean(result.path) == 1
    policy = raylearn.load_policy(result.path)
    observation, info = policy.make_env().reset()
    assert policy.act(observation, info) != 2
    assert "Warning" not in capsys.readouterr().err


def test_a_run_of_the_first_release_stays_unmasked(train):
    result = train(untidy("MaskMethod"), *LEARN, "env.read_action_masks=false")
    config = result.path / "config.yaml"
    lines = [line for line in config.read_text().splitlines() if "read_action_masks" not in line]
    config.write_text("\n".join(lines).replace("format_version: 5", "format_version: 1"))
    assert fresh_mean(result.path) == 5


@pytest.mark.parametrize(
    "env", [untidy("normalized"), {**untidy("Offset"), "wrappers": ["NormalizeObservation", "NormalizeReward"]}]
)
def test_normalizing_wrappers_give_way_to_statistics_that_are_saved(train, capsys, env):
    result = train(env, *LEARN)
    assert "NormalizeObservation is left out" in capsys.readouterr().err
    assert result.summary["best_score"] == fresh_mean(result.path, episodes=1) == fresh_mean(result.path) == 7
    policy = raylearn.load_policy(result.path)
    assert [policy.act([99]), policy.act([101])] == [0, 1]
    assert policy.make_env().reset()[0] >= 99


class OwnNormalizer(gymnasium.wrappers.NormalizeReward):
    pass


class FewerActions(gymnasium.ActionWrapper):
    action_space = spaces.Discrete(2)

    def action(self, action):
        return action


@pytest.mark.parametrize(
    ("env", "warning"),
    [
        ({**untidy("normalized"), "replace_normalizers": False}, "NormalizeObservation keeps statistics of its own"),
        (untidy("Keeping", value=[threading.Lock()]), "env.kwargs.value.0 is a lock"),
        (untidy("Keeping", value=threading.Lock()), "env.kwargs.value cannot be copied"),
        (untidy("Keeping", value={range(1): 1}), "env.kwargs.value is a range"),
        (untidy("Keeping", value={range(1)}), "env.kwargs.value is a range"),
        (lambda: Bandit(), "env.id is a function without an importable name"),
    ],
)
def test_what_cannot_be_made_the_same_everywhere_gets_a_warning(train, capsys, env, warning):
    train(env, *BRIEF)
    assert f"Warning: {warning}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (untidy("normalized", clips=True), "NormalizeObservation keeps statistics that cannot be saved"),
        ({**untidy("normalized"), "wrappers": [gymnasium.Wrapper]}, "NormalizeReward keeps statistics that cannot"),
        ({**untidy("Offset"), "wrappers": [OwnNormalizer]}, "OwnNormalizer keeps statistics that cannot"),
        ({**untidy("MaskMethod"), "wrappers": [FewerActions]}, "action_masks() does not fit"),
    ],
)
def test_what_would_spoil_the_policy_is_refused(refusal, env, message):
    assert message in refusal(env)


def test_arguments_reach_the_constructor_as_they_were_given(train):
    class Limited(Bandit):
        def __init__(self, max_episode_steps, first, second, env_index):
            assert (max_episode_steps, env_index, first is second) == (5, 7, True)

    shared = [0]
    gymnasium.register("Limited-v0", partial(Limited, env_index=7), kwargs={"max_episode_steps": 5})
    assert not train({"id": "Limited-v0", "kwargs": {"first": shared, "second": shared}}, *BRIEF).summary["restarts"]
    del gymnasium.registry["Limited-v0"]
    lock, state = own_copy([threading.Lock(), shared])
    assert (lock.locked(), state is shared) == (False, False)

    run = train(untidy("Keeping", value=(1, 2)), *BRIEF).path
    for source in (
        yaml.safe_load((run / "config.yaml").read_text()),
        raylearn.load_config(run / "config.yaml").model_dump(),
    ):
        assert raylearn.load_config({"format_version": 2, "env": source["env"]}).env.kwargs == {"value": (1, 2)}


@pytest.mark.parametrize(
    "value",
    [
        np.ones(3),
        np.arange(3000, dtype=np.int16).reshape(3, -1),
        np.zeros((0, 2)),
        np.float32(0.1),
        (1, [2, (3,)]),
        {1: "a", (2, 3): {4}},
        {"$tuple": 1},
        Path("data/x.csv"),
        Bandit,
        list(range(19_000)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_same_arguments_come_back(train, capsys, value):
    result = resume(train(untidy("Keeping", value=value), *BRIEF), "stop.steps=400")
    back = raylearn.load_policy(result.path).make_env().unwrapped.value
    assert repr(back) == repr(value)
    assert np.array_equal(back, value) if isinstance(value, np.ndarray) else back == value
    assert "cannot hold" not in capsys.readouterr().err


@pytest.mark.parametrize("value", [range(3), threading.Lock(), list(range(50_000)), np.ones(200_000)], ids=type)
def test_an_argument_that_cannot_be_stored_is_named(train, capsys, value):
    env = untidy("Keeping", value=value)
    path = train(env, *BRIEF, "rollout.envs_per_worker=2").path
    assert "Warning: env.kwargs.value is a" in capsys.readouterr().err
    for use in (fresh_mean, lambda path: raylearn.run({"output": path}, resume=True)):
        with pytest.raises(InputError, match=r"env\.kwargs\.value: was a .* set it again"):
            use(path)
    assert raylearn.load_policy(path).act([1]) in (0, 1)
    raylearn.run({"output": path, "env": env, "stop.steps": 400}, resume=True)
    assert "afresh" not in capsys.readouterr().err


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1, dtype=np.int8),
        spaces.MultiDiscrete([2, 3], dtype=np.uint8),
        spaces.Dict(a=spaces.Discrete(2, dtype=np.int32), b=spaces.MultiDiscrete([2], dtype=np.int16)),
    ],
    ids=str,
)
def test_actions_have_the_dtype_of_their_space(train, algorithm, space):
    result = train(untidy("Acting", space=space), *BRIEF, algorithm=algorithm)
    assert result.summary["restarts"] == 0
    assert space.contains(raylearn.load_policy(result.path).act([1]))


@pytest.mark.parametrize("vector", ["inline", "subprocess"])
def test_global_generators_repeat_and_the_callers_are_left_alone(train, vector):
    results = []
    for seed in range(2):
        random.seed(seed), np.random.seed(seed)
        settings = ["stop.steps=1300", "rollout.workers=1", f"rollout.vector={vector}", "deterministic=true"]
        results.append(train(untidy("Unseeded"), *settings))
        assert (random.random(), np.random.rand()) == (random.Random(seed).random(), np.random.RandomState(seed).rand())
    np.testing.assert_equal(*(latest(result.path)["learners"][0] for result in results))
    assert results[0].summary["best_score"] == results[1].summary["best_score"]


def test_text_is_left_out(train, capsys):
    result = train(untidy("Talking"), *LEARN)
    assert "does not see: mission, rest/0" in capsys.readouterr().err
    policy = raylearn.load_policy(result.path)
    assert policy.act({"mission": "go", "rest": ("now", [1])}) == fresh_mean(result.path) == 1
    env = policy.make_env()
    assert env.observation_space.contains(env.reset()[0])


@pytest.mark.parametrize(
    ("text", "library"),
    [
        ("cartpole-apex:\n  env: CartPole-v1\n  run: APEX\n  config: {num_workers: 3}", "RLlib"),
        ("env: CartPole-v1\ntrain_batch_size: 32", "RLlib"),
        ("CartPole-v1:\n  n_timesteps: 5e4\n  policy: MlpPolicy", "RL Zoo"),
    ],
)
def test_another_librarys_config_points_to_the_page_on_moving(tmp_path, text, library):
    (tmp_path / "theirs.yaml").write_text(text)
    with pytest.raises(InputError, match=f"is a key of {library}; docs/"):
        raylearn.load_config(tmp_path / "theirs.yaml")
    make_config({"id": toy("Bandit"), "kwargs": {"n_envs": 1}}, **{"env.kwargs": {"run": 1}})


@pytest.mark.parametrize("in_info", [True, False])
def test_a_mask_with_keys_is_read_by_its_keys(train, in_info):
    run = train(untidy("KeyedMask", in_info=in_info), "stop.steps=200", algorithm="ppo").path
    assert rows(run)[-1]["train_score"] == fresh_mean(run, 2) == 1
    policy = raylearn.load_policy(run)
    assert policy.act(*untidy_envs.KeyedMask(in_info).reset()) == {"attack": 1, "move": 0}


class OnePort(gymnasium.Env):
    """Only one copy in a process can be under way."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)
    owner = None

    def reset(self, *, seed=None, options=None):
        if OnePort.owner not in (None, self):
            raise OSError("the port is taken")
        OnePort.owner = self
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, False, {}

    def close(self):
        if OnePort.owner is self:
            OnePort.owner = None


def test_an_env_whose_second_copy_cannot_start_is_refused_in_the_trial():
    with pytest.raises(raylearn.TrainingError, match=r"env 1 .* failed in its reset: OSError: the port is taken"):
        tried(OnePort, "env.episode_steps=100")


class Seldom(OnePort):
    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, 0.0, False, False, {"cost": 1.0} if self.steps % 10 == 0 else {}


def test_the_trial_looks_for_a_limits_number_however_slow_the_steps_are(monkeypatch):
    monkeypatch.setattr("raylearn.trial.random_play._FIRST_SECONDS", 0.0)
    costly = ["env.step_seconds=0.3", "stop.steps=500", "env.episode_steps=1000"]
    assert "cost" in tried(Seldom, *costly, "evaluation.require={cost: {at_most: 5}}").info.limits.sightings
