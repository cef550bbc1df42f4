"""A run says once when it is not learning, and does not believe a lucky evaluation."""

import pytest

import raylearn
from raylearn.__main__ import main
from tests.helpers import applied, case, fresh_mean, rows, toy


@pytest.fixture
def warnings_of(train, capsys):
    def run(env, *overrides):
        train(env, "evaluation.episodes=2", "rollout.workers=1", "deterministic=true", *overrides)
        return [line for line in capsys.readouterr().err.splitlines() if line.startswith(("Warning", "Best"))]

    return run


@pytest.mark.parametrize(
    ("overrides", "setting"),
    [
        (["replay.warmup=5000"], "replay.warmup"),
        (["algorithm=ppo", "env.id=Pendulum-v1", "exploration.random_steps=5000"], "warm-up of the exploration"),
    ],
)
def test_a_run_without_an_update_is_refused_where_the_sizes_show_it(train, overrides, setting):
    with pytest.raises(raylearn.InputError, match=f"nothing would be learned.*{setting}"):
        train(applied("Sign"), "stop.steps=1000", *overrides)


@pytest.mark.parametrize("truncates", [True, False])
def test_a_payout_that_comes_with_truncation_is_named(warnings_of, truncates):
    said = warnings_of(case("Ledger", truncates=truncates), "stop.steps=10000", "algorithm=dqn")
    assert ["terminated=True" in each for each in said if each.startswith("Warning")] == [True] * truncates


@pytest.mark.parametrize(
    ("env", "overrides", "cause", "setting"),
    [
        (applied("Sign", prize=0), ["stop.steps=1000"], "no reward was seen", "exploration.type"),
        (toy("Limited"), ["stop.steps=1000", "algorithm=ppo"], "episodes scored 5", "exploration.type"),
        (
            applied("Trap"),
            ["algorithm=a3c", "stop.steps=12000", "learner.lr=0.05", "a3c.rollout_steps=4"],
            "entropy has collapsed",
            "a3c.entropy_weight",
        ),
        (
            applied("Sign"),
            ["stop.steps=20000", "dqn.huber_delta=0.1", "replay.alpha=0", "dqn.target_every=10"],
            "no return seen can have been beyond ±10",
            "dqn.huber_delta",
        ),
        (
            applied("Sign"),
            ["algorithm=a3c", "stop.steps=2000", "exploration={type: epsilon_greedy, epsilon: 0.05}"],
            "biases the gradient",
            "a3c.max_importance_weight",
        ),
    ],
    ids=["no reward", "one score", "entropy", "values", "weights"],
)
def test_each_fault_is_said_once_with_its_setting(warnings_of, env, overrides, cause, setting):
    said, _best = warnings_of(env, *overrides)
    assert cause in said
    assert setting in said


def test_a_cap_that_is_high_enough_is_not_mentioned(warnings_of):
    overrides = ["algorithm=a3c", "stop.steps=2000", "exploration={type: epsilon_greedy, epsilon: 0.05}"]
    (said,) = warnings_of(applied("Sign"), *overrides, "a3c.max_importance_weight=40")
    assert said.startswith("Best")


def test_a_resume_remembers_the_rewards_that_were_seen(train, capsys):
    run = train(applied("Sign"), "stop.steps=1000", "evaluation.episodes=0").path
    raylearn.run({"output": run, "stop.steps": 2000, "env.kwargs.prize": 0}, resume=True)
    assert "nothing to learn from" not in capsys.readouterr().err


def test_small_scores_keep_their_digits(train, capsys):
    run = train(applied("Sign", prize=1e-4), "stop.steps=3000", deterministic=True).path
    assert "Score: 0.001 on" in capsys.readouterr().err
    assert main(["evaluate", str(run)]) == 0
    assert "mean 0.001 over" in capsys.readouterr().out


@pytest.mark.parametrize(("confirm_steps", "stopped_by"), [(0, "score"), (1000, "steps")])
def test_ten_lucky_episodes_neither_stop_the_run_nor_make_the_best(train, confirm_steps, stopped_by):
    """Both actions are gambles here, worth -2.15. Ten episodes all pay 3 more often than not."""
    env = {**applied("Gamble"), "wrappers": ["tests.applied_envs:AlwaysRisky"]}
    settings = ["stop.steps=2000", "stop.score=2.5", "evaluation.every_steps=200"]
    result = train(env, *settings, f"evaluation.confirm_steps={confirm_steps}", deterministic=True)
    assert max(row.get("evaluation_score", 0) for row in rows(result.path)) == 3
    assert result.summary["stopped_by"] == stopped_by
    assert (result.summary["best_score"] == pytest.approx(fresh_mean(result.path, 2000), abs=2)) == bool(confirm_steps)


@pytest.mark.parametrize(("goal", "stopped_by"), [(2.5, "steps"), (-20, "score")])
def test_long_episodes_that_all_score_the_same_are_confirmed_before_they_stop_the_run(train, goal, stopped_by):
    env = {**applied("LongGamble"), "wrappers": ["tests.applied_envs:AlwaysRisky"]}
    settings = ["stop.steps=600", "evaluation.every_steps=200", "evaluation.episodes=2"]
    result = train(env, *settings, "evaluation.confirm_steps=1900", f"stop.score={goal}", deterministic=True)
    assert max(row.get("evaluation_score", 0) for row in rows(result.path)) == 3
    assert result.summary["stopped_by"] == stopped_by
    assert result.summary["best_score"] < 2.5
