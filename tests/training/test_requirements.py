"""Limits on the env's own numbers, and a rule that a run starts from."""

import math

import pytest
from raylearn.rollout.episodes import Episode
from raylearn.rollout.requirements import Requirement, breaches

import raylearn
from raylearn.policy.report import as_json
from raylearn.policy.scoring import score_run
from raylearn.sweeps.early_stopping import lags_behind
from raylearn.sweeps.host import Evaluation
from raylearn.sweeps.ledger import Trial
from raylearn.sweeps.ranking import ranked, table
from tests.helpers import case, fresh_mean, make_config, resume, rows

SLOWLY = "evaluation.require={speeding: {at_most: 0.2}}"
TAUGHT = ["demonstrations.source=tests.case_envs:careful_rule", "demonstrations.steps=200", "demonstrations.updates=40"]
SHORT = ["algorithm=ppo", "stop.steps=3000", "evaluation.every_steps=1000", "evaluation.confirm_steps=50"]
SHORT += ["learner.lr=0.01", "deterministic=true"]


def test_the_best_checkpoint_and_the_goal_respect_the_limits(tmp_path, capsys):
    result = raylearn.run(
        make_config(
            case("Speeding"), SLOWLY, *SHORT, *TAUGHT, "stop.score=4", "evaluation.sample=false", output=tmp_path
        )
    )
    assert (result.summary["stopped_by"], result.summary["limits_kept"]) == ("steps", True)
    assert "within the limits" in capsys.readouterr().err
    last = rows(result.path)[-1]
    assert (last["evaluation_score"], last["evaluation_limits_kept"]) == (5, 0)
    assert as_json(score_run(str(result.path)))["limits_kept"]
    assert not as_json(score_run(str(result.path), checkpoint="latest"))["limits_kept"]
    assert resume(result, "stop.steps=3200").summary["best_steps"] == result.summary["best_steps"]


def test_a_run_in_which_no_checkpoint_kept_them_says_so(tmp_path, capsys):
    result = raylearn.run(make_config(case("Speeding"), SLOWLY, *SHORT, output=tmp_path))
    assert result.summary["limits_kept"] is False
    assert "No checkpoint kept the limits" in (said := capsys.readouterr().err) and "should be at most 0.2" in said
    raylearn.load_policy(result.path)
    assert "did not keep the limits" in capsys.readouterr().err


def test_a_breach_is_measured_on_the_mean_and_an_unknown_number_is_one():
    require = {"heat": Requirement(at_least=10, at_most=20)}

    def sizes(*heats):
        return [*breaches(require, [Episode(0, numbers={"heat": heat}) for heat in heats]).values()]

    assert (sizes(10), sizes(5, 35), sizes(30), sizes(9)) == ([], [], [0.5], [0.1])
    assert [*breaches(require, [Episode(0), Episode(1, numbers={"heat": 15})]).values()] == [math.inf]
    assert [*breaches(require, [Episode(0, numbers={"heat": 15}), Episode(1, failure="boom")]).values()] == [math.inf]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["evaluation.require={speding: {at_most: 1}}"], "is not in the env's info, which has speeding"),
        (["evaluation.require={speeding: {}}"], "needs at_most or at_least"),
        (["evaluation.require={speeding: {at_most: 0, at_least: 1}}"], "nothing could keep it"),
        (["evaluation.require={speeding: {below: 1}}"], "unknown key"),
        ([SLOWLY, "env.id=tests.case_envs:Year", "env.step_seconds=1", "stop.steps=5000"], "give it at every step"),
        ([SLOWLY, "evaluation.episodes=0"], "needs evaluation"),
    ],
)
def test_limits_that_cannot_be_judged_are_refused(tmp_path, overrides, message):
    with pytest.raises(raylearn.InputError, match=message):
        raylearn.run(make_config(case("Speeding"), *overrides, output=tmp_path / "run"))
    assert not (tmp_path / "run").exists()


def test_a_sweep_ranks_and_stops_by_the_limits_before_the_score():
    fast = Trial("fast", {"x": 1}, 0, "finished", scores=[5.0, 5.0], breaches=["speeding is 1"])
    slow = Trial("slow", {"x": 2}, 0, "finished", scores=[0.0, 1.0])
    standings = ranked([fast, slow])
    assert [standing.best for standing in standings] == [slow, fast] and "1 broke the limits" in table(standings)
    assert not lags_behind(fast, Evaluation(30, 5.0, keeps_limits=False), [], 100)
    assert not lags_behind(slow, Evaluation(30, 0.5), [fast], 100)
    assert lags_behind(Trial("late", {"x": 3}, 0), Evaluation(30, 9.0, keeps_limits=False), [slow], 100)


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_run_that_unlearns_its_rule_keeps_the_imitation_and_says_that_it_is_behind(tmp_path, capsys, algorithm):
    overrides = [f"algorithm={algorithm}", "stop.steps=600", "learner.lr=0.3", "evaluation.confirm_steps=0"]
    overrides += ["demonstrations.source=tests.case_envs:copying_rule", "demonstrations.updates=200"]
    overrides += ["demonstrations.steps=400", "deterministic=true"]
    summary = raylearn.run(make_config(case("Servo", low=-1, high=1), *overrides, output=tmp_path)).summary
    assert (summary["best_steps"], summary["rule_score"]) == (0, pytest.approx(20))
    assert fresh_mean(tmp_path, 10) > 18 > fresh_mean(tmp_path, 10, checkpoint="latest")
    assert summary["lead_over_rule"] < 0 and "behind the rule, which scores 20" in capsys.readouterr().err
