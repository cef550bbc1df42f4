"""What is chosen for the user, from the env's spaces, the budget and the keys that they wrote."""

import numpy as np
import pytest
from gymnasium import spaces

import raylearn
from raylearn.models.compiled.layout import Layout
from raylearn.process.machine import usable_cores
from raylearn.trial.info import Measurements
from raylearn.trial.trying import look_at_env, play_env
from tests.helpers import ROOT, applied, latest, make_config, matching, planned, toy

PICTURE = spaces.Box(0, 255, (84, 84, 3), np.uint8)
BOARD = spaces.Box(0, 1, (10, 10, 4), np.bool_)


def resolved(env, *overrides, step_seconds=0.0, moving_share=0.0):
    return planned(make_config(env, *overrides), measured=Measurements(step_seconds, moving_share))


@pytest.mark.parametrize(
    ("space", "is_picture"),
    [
        (PICTURE, True),
        (spaces.Box(0, 255, (4, 84, 84), np.uint8), True),
        (spaces.Box(0, 255, (4, 48, 48, 3), np.uint8), True),
        (spaces.Box(0, 255, (64, 64), np.uint8), True),
        (spaces.Box(0, 1, (3, 64, 64)), True),
        (spaces.Box(0, 255, (32, 32, 3)), True),
        (BOARD, True),
        (spaces.MultiBinary([17, 9, 9]), True),
        (spaces.Box(0, 1, (10, 10, 4)), False),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), False),
        (spaces.MultiBinary([3, 3, 2]), False),
        (spaces.Box(-np.inf, np.inf, (30, 50, 5)), False),
        (spaces.Box(0, 5000, (30, 50, 5)), False),
    ],
    ids=str,
)
def test_pictures_are_told_from_boards_and_tables(space, is_picture):
    chosen = resolved(applied("Showing", space=space))
    model = chosen.plan.task.model
    assert bool(model.observations.images) == is_picture
    assert model.is_compiled
    assert any("model.images" in notice for notice in chosen.notices) != is_picture
    if is_picture:
        assert model.observations.images[0].scale * np.max(getattr(space, "high", 1)) == pytest.approx(1)


def test_a_board_gets_a_small_network():
    assert Layout(resolved(applied("Showing", space=BOARD)).plan.task.model).size < 210_000


def test_pictures_in_which_much_moves_are_left_to_pytorch_and_its_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    env = applied("Showing", space=spaces.Box(0, 255, (4, 84, 84), np.uint8))
    still, moving = (resolved(env, moving_share=share) for share in (0.01, 0.9))
    assert (still.plan.task.model.is_compiled, still.placements["learner"].threads) == (True, 1)
    assert (moving.plan.task.model.is_compiled, moving.placements["learner"].threads) == (False, min(2, usable_cores()))


def test_the_trial_sees_how_much_of_a_picture_moves():
    envs = "PongNoFrameskip-v4", applied("Showing", space=PICTURE)
    pong, noise = (play_env(each, look_at_env(each)).measured.moving_share for each in map(make_config, envs))
    assert 0 < pong < 0.05 and noise > 0.9


@pytest.mark.parametrize("step_seconds", [2e-5, 1e-3, 0.05])
def test_a3cs_calls_grow_with_its_workers_and_keep_to_one_gradient(step_seconds):
    settings = ["algorithm=a3c", "rollout.workers=256", "stop.steps=2e10"]
    chosen = resolved(toy("Limited"), *settings, step_seconds=step_seconds)
    task, rollout_steps = chosen.plan.task, chosen.parts.settings.rollout_steps
    assert task.block_steps(rollout_steps) == rollout_steps * task.rollout.envs_per_worker
    assert 256 / (task.block_steps(rollout_steps) * step_seconds) < 300 and 256 / task.call_seconds < 300
    repeatable = [resolved(toy("Limited"), *settings, "deterministic=true", step_seconds=s) for s in (step_seconds, 0)]
    assert repeatable[0].stored_config == repeatable[1].stored_config


@pytest.mark.parametrize(
    ("override", "images"),
    [("seed=0", ["camera"]), ("model.images=[board]", ["board"]), ("model.conv=[[4,3,1]]", ["board", "camera"])],
)
def test_the_user_overrules_the_choice_for_a_leaf(override, images):
    model = resolved(applied("Showing", space=spaces.Dict(board=BOARD, camera=PICTURE)), override).plan.task.model
    assert [leaf.name for leaf in model.observations.images] == images


@pytest.mark.parametrize(("name", "cause"), [("bord", "did you mean 'board'"), ("speed", "2 to 4 axes")])
def test_a_leaf_that_cannot_be_an_image_is_refused(name, cause):
    with pytest.raises(raylearn.InputError, match=cause):
        resolved(applied("Showing", space=spaces.Dict(board=BOARD, speed=spaces.Box(0, 1))), f"model.images=[{name}]")


@pytest.mark.parametrize(
    ("kind", "overrides", "algorithm"),
    [("multi_discrete", [], "dqn"), ("box", [], "sac"), ("mixed", [], "ppo"), ("discrete", ["model.lstm=4"], "dqn")],
)
def test_without_an_algorithm_one_that_applies_is_taken(train, capsys, kind, overrides, algorithm):
    run = train(matching(kind), "stop.steps=256", *overrides).path
    assert ("this is ppo" in capsys.readouterr().err) == (algorithm == "ppo")
    assert latest(run)["config"]["algorithm"] == algorithm
    assert raylearn.run({"output": run, "stop.steps": 512}, resume=True).summary["steps"] >= 512


@pytest.mark.parametrize(
    ("overrides", "in_reward_units"),
    [
        (["dqn.huber_delta=1"], ["dqn.huber_delta"]),
        (["dqn.huber_delta=null"], []),
        (["replay.epsilon=0.1"], ["replay.epsilon"]),
        (["algorithm=a3c", "a3c.entropy_weight=0.01"], ["a3c.entropy_weight"]),
        (["algorithm=a3c", "a3c.entropy_weight=0", "replay.epsilon=0.1"], []),
        (["algorithm=ppo", "ppo.entropy_weight=0.1"], []),
        (["dqn.huber_delta=1", "learner.normalize_returns=true"], []),
    ],
)
def test_a_key_in_the_rewards_units_keeps_its_meaning(overrides, in_reward_units):
    learner = resolved(toy("Limited"), *overrides).config.learner
    assert (learner.normalize_returns, learner.in_reward_units) == (True, in_reward_units)


@pytest.mark.parametrize("algorithm", ["dqn", "a3c", "ppo", "impala"])
@pytest.mark.parametrize("budget", ["stop.seconds=60", "stop.steps=1e6"])
def test_at_nine_steps_a_second_the_first_update_comes_within_a_minute(algorithm, budget):
    chosen = resolved(toy("Limited"), f"algorithm={algorithm}", budget, step_seconds=1 / 9)
    assert chosen.parts.first_update(chosen.plan).steps < 9 * 60


def test_a_deterministic_run_is_not_sized_by_the_clock():
    slow, fast = (resolved(toy("Limited"), "deterministic=true", step_seconds=seconds) for seconds in (1, 0))
    assert slow.stored_config == fast.stored_config


def test_a_config_of_the_first_release_keeps_its_model_and_learns_by_todays_rules():
    source = raylearn.load_config(ROOT / "tests/stored_runs/v1/a3c/config.yaml")
    config = planned(source).config
    assert (config.learner.normalize_returns, config.model.images, config.model.normalize_images) == (
        False,
        None,
        False,
    )
    assert config.learner.lr_decay and config.evaluation.confirm_steps
