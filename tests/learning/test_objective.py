"""What is learned is what is scored: the whole episode, its time, and the team."""

import numpy as np
import pytest

import raylearn
from raylearn.core.errors import InputError
from tests.helpers import fresh_mean, tried
from tests.learning.test_prices import priced


def test_the_discount_follows_episodes_whose_lengths_vary(train):
    result = train(priced("Workshop"), "stop.steps=5e4", deterministic=True)
    assert fresh_mean(result.path, 5) == 200


def test_a_discount_that_is_set_is_used_as_written():
    for env in (priced("Workshop"), priced("Workshop", minute=60)):
        assert tried(env, "learner.gamma=0.9").plan.task.gamma == 0.9


def test_the_default_discount_does_not_depend_on_the_clocks_unit():
    in_minutes, in_seconds = (tried(priced("Workshop", minute=minute)).plan.task for minute in (1, 60))
    assert in_minutes.elapsed_key is not None
    assert in_seconds.gamma**60 == pytest.approx(in_minutes.gamma, abs=1e-12)


@pytest.mark.parametrize(
    "settings", [["algorithm=ppo"], ["algorithm=dqn"], ["algorithm=a3c"], ["model.lstm=16", "learner.gamma=0.95"]]
)
def test_with_a_clock_the_best_rate_is_learned(train, settings):
    result = train(priced("Shift"), "env.elapsed_key=dt", "stop.steps=2e4", *settings, deterministic=True)
    assert raylearn.load_policy(result.path, "latest").act(0, sample=False) == 0


def test_a_simulations_clock_is_read_without_a_setting(train):
    result = train(priced("Workshop", minute=1), "learner.gamma=0.9", "stop.steps=2e4", deterministic=True)
    assert fresh_mean(result.path, 5) >= 195


def test_steps_of_unequal_times_are_asked_about(caplog):
    with pytest.raises(InputError, match=r"add env\.elapsed_key=dt"):
        tried(priced("Shift"))
    tried(priced("Shift"), "env.elapsed_key=null")
    assert "unequal" not in caplog.text
    with pytest.raises(InputError, match="'dtt' is not in the env's info"):
        tried(priced("Shift"), "env.elapsed_key=dtt")


def test_truncations_after_unequal_steps_are_pointed_out(train, capsys):
    train(priced("Shift", key="x"), "stop.steps=2000", "evaluation.episodes=0")
    assert "truncates its episodes after unequal numbers of steps" in capsys.readouterr().err


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
@pytest.mark.parametrize(("env", "teams"), [("Street", [["house_*"]]), ("Sapper", None)])
def test_a_team_learns_from_all_that_the_team_is_paid(train, algorithm, env, teams):
    result = train(priced(env), "stop.steps=2e4", algorithm=algorithm, agents={"teams": teams}, deterministic=True)
    assert fresh_mean(result.path, 5) == 10


@pytest.mark.parametrize(
    ("payoffs", "row", "column"),
    [
        ([[0, -1, 2], [1, 0, -1], [-2, 1, 0]], [0.25, 0.5, 0.25], [0.25, 0.5, 0.25]),
        ([[2, -1], [-1, 1]], [0.4, 0.6], [0.4, 0.6]),
    ],
)
def test_self_play_settles_on_a_mixed_equilibrium(train, payoffs, row, column):
    result = train(priced("Matrix", payoffs=payoffs), "stop.steps=3e5", deterministic=True)
    for agent, expected in (("row", row), ("column", column)):
        np.testing.assert_allclose(raylearn.load_policy(result.path, agent=agent).probabilities(0), expected, atol=0.05)
