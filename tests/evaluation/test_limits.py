"""Limits on the env's own numbers, and a rule that a run starts from."""

from dataclasses import replace

import pytest

import raylearn
from raylearn.envs.tallies import InfoLog
from raylearn.evaluation.episodes import Episode
from raylearn.evaluation.limits import Limit
from raylearn.evaluation.scorecard import Standard, compare, scorecards
from raylearn.policy.onnx_export import export_onnx
from raylearn.policy.scores import as_json, in_words
from raylearn.policy.scoring import score_run
from raylearn.sweeps.early_stopping import lags_behind
from raylearn.sweeps.host import Evaluation
from raylearn.sweeps.ledger import Trial
from raylearn.sweeps.ranking import ranked, table
from tests.helpers import case, fresh_mean, make_config, resume, rows
from tests.verdict_envs import verdict

SLOWLY = "evaluation.require={speeding: {at_most: 0.2, over: last, price: 0}}"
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
    assert "Limits: kept." in capsys.readouterr().err
    last = rows(result.path)[-1]
    assert (last["evaluation_score"], last["evaluation_limits_kept"]) == (5, 0)
    assert as_json(score_run(str(result.path)))["limits_kept"]
    assert not as_json(score_run(str(result.path), checkpoint="latest"))["limits_kept"]
    assert resume(result, "stop.steps=3200").summary["best_steps"] == result.summary["best_steps"]


def test_a_run_in_which_no_checkpoint_kept_them_says_so(tmp_path, capsys):
    result = raylearn.run(make_config(case("Speeding"), SLOWLY, *SHORT, output=tmp_path))
    assert result.summary["limits_kept"] is False
    assert (
        "The best checkpoint breaks the limits" in (said := capsys.readouterr().err) and "should be at most 0.2" in said
    )
    raylearn.load_policy(result.path)
    assert "did not keep the limits" in capsys.readouterr().err
    export_onnx(str(result.path), tmp_path / "policy.onnx")
    assert "did not keep the limits" in capsys.readouterr().err


def episode(*infos, seed=0, score=0.0, failure=""):
    log = InfoLog(["heat"])
    for info in infos:
        log.add(info)
    return Episode(seed, group=seed, score=score, checksum=seed, failure=failure, tallies={"": log.tallies()})


def cards(limit, *each):
    """Each is a list of episodes, and each of those a list of its steps' heats, with None where there was none."""
    played = [
        [
            episode(*({} if heat is None else {"heat": heat} for heat in steps), seed=seed)
            for seed, steps in enumerate(own)
        ]
        for own in each
    ]
    return scorecards(Standard({"heat": Limit(**limit)}), *played)


@pytest.mark.parametrize(("over", "value"), [("last", 3), ("sum", 12), ("mean", 4), ("max", 8), ("min", 1)])
def test_over_makes_the_number_of_an_episode(over, value):
    episodes = [[1, 8, None, 3]] * 10
    assert cards({"at_least": value, "at_most": value, "over": over}, episodes)[0].compliance.status == "kept"
    assert cards({"at_most": value - 0.5, "over": over}, episodes)[0].compliance.status == "broken"


@pytest.mark.parametrize(
    ("limit", "episodes", "status"),
    [
        ({"at_most": 10}, [[None, 4], [None, 5]] * 5, "kept"),
        ({"at_most": 10}, [[None, 4], [None, 15]] * 5, "too close to call"),
        ({"at_most": 10}, [[None, 14], [None, 15]] * 5, "broken"),
        ({"at_most": 10}, [[4]], "not judged"),
        ({"at_most": 10}, [[4], [None]] * 5, "not judged"),
        ({"at_most": 10}, [[4, 5]] * 10, "not judged"),
        ({"at_most": 0.1}, [[True, None]] * 20, "broken"),
        ({"at_most": 0.01}, [[False]] * 20, "too close to call"),
        ({"at_most": 0.01}, [[False]] * 400, "kept"),
        ({"at_least": 0.999}, [[1.0]] * 20, "too close to call"),
        ({"at_least": -0.1}, [[0.0]] * 20, "too close to call"),
        ({"at_most": 2}, [[0.0]] * 20, "kept"),
        ({"at_least": 1}, [[1.0]] * 20, "kept"),
        ({"at_most": 0}, [[False]] * 400 + [[True]], "broken"),
        ({"at_most": 10, "share": 0.9}, [[1]] * 80 + [[11]] * 20, "broken"),
        ({"at_most": 10, "share": 0.9}, [[1]] * 99 + [[10_000]], "kept"),
    ],
)
def test_kept_is_said_only_where_the_episodes_show_it(limit, episodes, status):
    assert cards(limit, episodes)[0].compliance.status == status


@pytest.mark.parametrize(
    ("limit", "status"),
    [({"at_least": 300}, "not judged"), ({"at_most": 100}, "not judged"), ({"at_most": 5}, "broken")],
)
def test_parts_show_only_a_breach_that_the_rest_cannot_undo(limit, status):
    parts = [replace(episode({"heat": 5}, {"heat": 5}, seed=seed), capped=True) for seed in range(20)]
    standard = Standard({"heat": Limit(**limit, over="sum")}, cuts_parts=True)
    assert scorecards(standard, parts)[0].compliance.status == status


def test_a_first_checkpoint_that_was_lucky_is_found_out(train):
    teacher = [
        "demonstrations.source=tests.verdict_envs:always_1",
        "demonstrations.steps=10",
        "demonstrations.updates=20",
    ]
    result = train(
        verdict("Shaft"),
        *SHORT,
        *teacher,
        "stop.steps=6000",
        "evaluation.confirm_steps=1000",
        "evaluation.sample=false",
    )
    first = next(row for row in rows(result.path) if "evaluation_score" in row)
    assert (first["evaluation_steps"], first["evaluation_score"]) == (0, 2)
    assert result.summary["best_steps"] > 0 and result.summary["lead_over_rule_interval"][0] > 0


def test_a_checkpoint_without_a_verdict_does_not_pass_for_one_that_keeps_the_limits(train, capsys):
    class Loader(raylearn.Callback):
        def on_evaluation(self, evaluation):
            raylearn.load_policy(train.folder / "run-0")
            return True

    result = train(verdict("Toll"), *SHORT, "evaluation.require={cost: {at_most: 50}}", callbacks=[Loader()])
    assert "it has not played fresh episodes" in capsys.readouterr().err
    raylearn.load_policy(result.path)
    assert not capsys.readouterr().err


def test_an_episode_that_failed_leaves_the_limits_open():
    played = [episode({"heat": 1}, seed=seed) for seed in range(20)] + [Episode(20, failure="boom")]
    assert scorecards(Standard({"heat": Limit(at_most=5)}), played)[0].compliance.status == "not judged"


def test_a_policy_that_never_raises_a_flag_beats_one_that_does():
    safe, crashing = cards({"at_most": 0.05}, [[None]] * 20, [[None], [None], [None], [True]] * 5)
    assert compare(safe, crashing, 2).wins and not compare(crashing, safe, -2).wins


def test_a_cost_is_summed_over_the_episode_also_past_fifty_other_numbers(train, capsys):
    summary = train(
        verdict("Toll", others=60), *SHORT, "evaluation.require={cost: {at_most: 2, price: 0}}", "learner.lr=0.03"
    ).summary
    assert summary["limits"] == "broken" and "an episode's sum of cost is 1" in summary["breaches"][0]
    assert "not in the env's info" not in capsys.readouterr().err


def test_a_flag_that_is_missing_is_not_set_and_a_rule_is_held_to_the_limits_too(train):
    limit, rule = "evaluation.require={crashed: {at_most: 0.05}}", "tests.verdict_envs:always_1"
    result = train(verdict("Ledge"), *SHORT, limit, "evaluation.confirm_steps=200")
    assert (result.summary["best_score"], result.summary["limits"]) == (2, "kept")
    scores = score_run(str(result.path), episode_count=100, rivals=[rule])
    said, report = "\n".join(in_words(scores)), as_json(scores)
    assert (report["limits"], report["against"][rule]["limits"]) == ("kept", "broken")
    crashes = report["against"][rule]["info_episodes"]["damage"]
    assert 30 < crashes < 70 and f"damage: 3 (in {crashes} of 100 episodes)" in said
    assert "  limits broken: the share of episodes with crashed is" in said


def test_every_agent_has_to_keep_a_limit(train):
    env = verdict("Gathering", count=4, careless=0)
    summary = train(env, *SHORT, "stop.steps=600", "evaluation.require={collided: {at_most: 0.3}}").summary
    assert summary["limits"] == "broken" and "for bot_0 is 1" in summary["breaches"][0]


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"name": "toll"}, "Add over: sum if it is what one step cost"),
        ({"name": "toll", "as_array": True}, r"shape \(2,\)"),
    ],
)
def test_a_number_whose_meaning_is_open_is_refused(train, kwargs, message):
    with pytest.raises(raylearn.InputError, match=message):
        train(verdict("Toll", **kwargs), "evaluation.require={toll: {at_most: 2}}")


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
    fast = Trial("fast", {"x": 1}, 0, "finished", scores=[5.0, 5.0], limits="broken", breaches=["speeding is 1"])
    slow = Trial("slow", {"x": 2}, 0, "finished", scores=[0.0, 1.0])
    standings = ranked([fast, slow])
    assert [standing.best for standing in standings] == [slow, fast] and "1 broke the limits" in table(standings)
    assert not lags_behind(fast, Evaluation(30, 5.0, breaks_limits=True), [], 100)
    assert not lags_behind(slow, Evaluation(30, 0.5), [fast], 100)
    assert lags_behind(Trial("late", {"x": 3}, 0), Evaluation(30, 9.0, breaks_limits=True), [slow], 100)


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_run_that_unlearns_its_rule_keeps_the_imitation_and_says_that_it_is_behind(tmp_path, capsys, algorithm):
    overrides = [f"algorithm={algorithm}", "stop.steps=600", "learner.lr=0.3", "evaluation.confirm_steps=0"]
    overrides += ["demonstrations.source=tests.case_envs:copying_rule", "demonstrations.updates=200"]
    overrides += ["demonstrations.steps=400", "deterministic=true"]
    summary = raylearn.run(make_config(case("Servo", low=-1, high=1), *overrides, output=tmp_path)).summary
    assert (summary["best_steps"], summary["rule_score"]) == (0, pytest.approx(20))
    assert fresh_mean(tmp_path, 10) > 18 > fresh_mean(tmp_path, 10, checkpoint="latest")
    said = capsys.readouterr().err
    assert summary["lead_over_rule"] < 0 and "behind the rule" in said and "The rule scores 20 on the same" in said
