"""What is chosen for the user, from the env's spaces, the budget and the keys that they wrote."""

import numpy as np
import pytest
from gymnasium import spaces

import raylearn
from raylearn.config.planning import Planner
from tests.helpers import ROOT, applied, latest, make_config, matching, toy

PICTURE = spaces.Box(0, 255, (84, 84, 3), np.uint8)
BOARD = spaces.Box(0, 1, (10, 10, 4), np.bool_)


def resolved(env, *overrides, step_seconds=0.0):
    return Planner(make_config(env, *overrides)).resolve(2, 0, step_seconds=step_seconds)


@pytest.mark.parametrize(
    ("space", "is_picture"),
    [
        (PICTURE, True),
        (spaces.Box(0, 255, (4, 84, 84), np.uint8), True),
        (spaces.Box(0, 255, (4, 48, 48, 3), np.uint8), True),
        (spaces.Box(0, 255, (64, 64), np.uint8), True),
        (spaces.Box(0, 1, (3, 64, 64)), True),
        (spaces.Box(0, 255, (32, 32, 3)), True),
        (BOARD, False),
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
    assert (bool(model.observations.images), model.is_compiled) == (is_picture, not is_picture)
    assert any("model.images" in notice for notice in chosen.notices) != is_picture
    if is_picture:
        assert model.observations.images[0].scale * space.high.max() == pytest.approx(1)


def test_a_board_gets_a_small_network():
    assert resolved(applied("Showing", space=BOARD)).plan.task.model.rough_size < 70_000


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
    [("multi_discrete", [], "dqn"), ("box", [], "ppo"), ("mixed", [], "ppo"), ("discrete", ["model.lstm=4"], "dqn")],
)
def test_without_an_algorithm_one_that_applies_is_taken(train, capsys, kind, overrides, algorithm):
    run = train(matching(kind), "stop.steps=256", *overrides).path
    assert ("this is ppo" in capsys.readouterr().err) == (algorithm == "ppo")
    assert latest(run)["config"]["algorithm"] == algorithm
    assert raylearn.run({"output": run, "stop.steps": 512}, resume=True).summary["steps"] >= 512


@pytest.mark.parametrize(
    ("overrides", "is_normalized"),
    [
        ([], True),
        (["env.reward_scale=0.1"], False),
        (["env.clip_rewards=true"], False),
        (["dqn.huber_delta=1"], False),
        (["dqn.huber_delta=null"], True),
        (["replay.epsilon=0.1"], False),
        (["algorithm=a3c", "a3c.entropy_weight=0.01"], False),
        (["algorithm=a3c", "a3c.entropy_weight=0", "replay.epsilon=0.1"], True),
        (["algorithm=ppo", "ppo.entropy_weight=0.1"], True),
        (["dqn.huber_delta=1", "learner.normalize_returns=true"], True),
    ],
)
def test_a_key_in_the_rewards_units_keeps_its_meaning(overrides, is_normalized):
    chosen = resolved(toy("Limited"), *overrides)
    assert chosen.config.learner.normalize_returns == is_normalized
    assert any("normalize_returns" in notice for notice in chosen.notices) != is_normalized


@pytest.mark.parametrize("algorithm", ["dqn", "a3c", "ppo", "impala"])
@pytest.mark.parametrize("budget", ["stop.seconds=60", "stop.steps=1e6"])
def test_at_nine_steps_a_second_the_first_update_comes_within_a_minute(algorithm, budget):
    chosen = resolved(toy("Limited"), f"algorithm={algorithm}", budget, step_seconds=1 / 9)
    assert chosen.parts.first_update(chosen.plan).steps < 9 * 60


def test_a_deterministic_run_is_not_sized_by_the_clock():
    slow, fast = (resolved(toy("Limited"), "deterministic=true", step_seconds=seconds) for seconds in (1, 0))
    assert slow.stored_config == fast.stored_config


def test_a_config_of_the_first_release_gets_none_of_the_newer_defaults():
    source = raylearn.load_config(ROOT / "tests/stored_runs/v1/a3c/config.yaml")
    config = Planner(source).resolve(2, 0).config
    assert (config.learner.normalize_returns, config.learner.lr_decay) == (False, False)
    assert (config.model.images, config.model.initial_std, config.evaluation.confirm_steps) == (None, 1, 0)
