"""With nothing set but a budget, every algorithm learns the right thing."""

import numpy as np
import pytest

import raylearn
from tests.helpers import applied, case, fresh_mean, latest, make_plan, rows

ALGORITHMS = ["dqn", "a3c", "ppo", "impala"]


@pytest.fixture
def learn(train, capsys):
    def run(env, algorithm, steps, *overrides):
        settings = [f"stop.steps={steps}", "evaluation.episodes=0", f"rollout.workers={1 + (algorithm != 'dqn')}"]
        result = train(env, *settings, *overrides, algorithm=algorithm, deterministic=True)
        assert "Warning" not in capsys.readouterr().err
        return result.path

    return run


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("kwargs", "action", "value"),
    [({"sure": 1, "usual": 3, "rare": -100}, 0, 1.0), ({"sure": -1, "usual": -3, "rare": 100}, 1, 2.15)],
)
def test_a_rare_outcome_counts_by_its_probability(learn, algorithm, kwargs, action, value):
    policy = raylearn.load_policy(learn(applied("Gamble", **kwargs), algorithm, 25_000), "latest")
    assert policy.act([1]) == action
    assert policy.value([1]) == pytest.approx(value, abs=0.9 if action else 0.2)  # the median is 5 away


def test_a_huber_delta_that_is_set_is_in_the_rewards_units(learn):
    policy = raylearn.load_policy(learn(applied("Gamble"), "dqn", 10_000, "dqn.huber_delta=1"), "latest")
    assert (policy.act([1]), policy.value([1])) == (1, pytest.approx(3 - 1 / 19, abs=0.2))


def test_an_unseen_clock_does_not_inflate_the_values(train):
    result = train(applied("Sign"), "stop.steps=40000", "evaluation.every_steps=4000", deterministic=True)
    _first, *later = [row["evaluation_score"] for row in rows(result.path) if "evaluation_score" in row]
    assert set(later) == {10}
    assert 6 < raylearn.load_policy(result.path, "latest").value([0, 1]) < 10


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_other_units_give_the_same_weights_and_values_in_those_units(learn, algorithm):
    """Powers of two round alike, so the runs agree exactly."""
    runs = {unit: learn(applied("Sign", size=1 / unit, prize=unit), algorithm, 6000) for unit in (2.0**-20, 2.0**20)}
    np.testing.assert_allclose(
        *(latest(run)["learners"][0]["weights"]["parameters"] for run in runs.values()), atol=1e-6
    )
    values = [raylearn.load_policy(run, "latest").value([0, 1 / unit]) / unit for unit, run in runs.items()]
    assert values[0] == pytest.approx(values[1])
    assert 3 < values[0] < 10
    logged = [rows(run)[-1].get("q", rows(run)[-1].get("state_value")) / unit for unit, run in runs.items()]
    assert 2 < min(logged) <= max(logged) < 10


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("kwargs", [{"offset": 5e4, "size": 100, "prize": 1e6}, {"offset": 1.7e9, "prize": 1e-4}])
def test_prices_and_timestamps_are_learned_from(learn, algorithm, kwargs):
    assert fresh_mean(learn(applied("Sign", **kwargs), algorithm, 6000), 10) == pytest.approx(10 * kwargs["prize"])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("prize", [1e-4, 1e4])
def test_rewards_may_first_appear_late(learn, algorithm, prize):
    run = learn(applied("Sign", prize=prize, unpaid_steps=150), algorithm, 14_000)
    assert fresh_mean(run, 10, overrides=["env.kwargs.unpaid_steps=0"]) == pytest.approx(10 * prize)


@pytest.mark.parametrize(("shape", "overrides"), [((5, 10, 3), []), ((10, 4), ["env.frame_stack=3"])])
def test_a_window_of_prices_is_no_picture(learn, shape, overrides):
    assert fresh_mean(learn(applied("Sign", offset=100, shape=shape), "dqn", 4000, *overrides), 10) == 10


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_finished_run_learns_on_when_it_is_extended(train, algorithm):
    settings = ["stop.steps=3000", "evaluation.episodes=0", "deterministic=true"]
    first = train(applied("Sign", prize=0), *settings, algorithm=algorithm)
    raylearn.run({"output": first.path, "stop.steps": 16_000, "env.kwargs.prize": 1}, resume=True)
    assert fresh_mean(first.path, 10) == 10
    rates = [row["lr"] for row in rows(first.path) if "lr" in row]
    assert rates[-1] < max(rates)


def test_a_schedule_that_a_resume_sets_is_taken_as_written(train):
    run = train(applied("Sign"), "stop.steps=1000", "evaluation.episodes=0").path
    raylearn.run(
        {"output": run, "stop.steps": 2000, "learner.lr": {"start": 1e-3, "end": 5e-4, "steps": 10}}, resume=True
    )
    assert [row["lr"] for row in rows(run) if "lr" in row][-1] == pytest.approx(5e-4)


def test_r2d2_learns_a_short_cue_from_few_steps(train):
    result = train(case("Cue"), "algorithm=dqn", "model.lstm=64", "stop.steps=20000", "deterministic=true")
    assert fresh_mean(result.path, checkpoint="latest") == 1


def test_dqn_on_numbers_widens_its_action_gaps_unless_double_q_is_asked_for():
    def settings(*overrides):
        return make_plan("CartPole-v1", "algorithm=dqn", *overrides).make_parts().loss.settings

    assert settings().munchausen and not settings("dqn.double=true").munchausen
