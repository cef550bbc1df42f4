"""An env's and a callback's own numbers, held-out evaluation, and rivals."""

import json
import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import raylearn
from raylearn.__main__ import main
from tests.helpers import ROOT, applied, fresh_mean, make_plan, matching, resume, rows, toy, untidy

BRIEF = ["stop.steps=640", "evaluation.episodes=4", "evaluation.confirm_steps=0"]
AWKWARD = "?[2J$x^$[red]"


def tags(run):
    return EventAccumulator(str(run / "tensorboard")).Reload().Tags()["scalars"]


@pytest.fixture
def report(capsys):
    def evaluate(run, *words):
        capsys.readouterr()
        assert main(["evaluate", str(run), "--json", *words]) == 0
        return json.loads(capsys.readouterr().out)

    return evaluate


class Watcher(raylearn.Callback):
    def on_training_start(self, control):
        self.control = control

    def on_evaluation(self, evaluation):
        self.control.log("tag\n", 2 * evaluation["info"]["tag"])


@pytest.mark.parametrize(
    ("algorithm", "backend"), [("dqn", "inline"), ("a3c", "inline"), ("ppo", "subprocess"), ("impala", "inline")]
)
def test_the_numbers_of_the_last_info_are_everywhere(train, report, algorithm, backend):
    overrides = ["evaluation.env.kwargs.tag=7", f"rollout.vector={backend}", "rollout.envs_per_worker=2"]
    run = train(applied("Reporting", tag=5), *BRIEF, *overrides, algorithm=algorithm, callbacks=[Watcher()]).path
    last = rows(run)[-1]
    train_info = {key.removeprefix("train_info/"): value for key, value in last.items() if "train_info" in key}
    assert train_info == {"tag": 5, "t": 10, "is_success": pytest.approx(0.5, abs=0.1), "cost/a": 2, AWKWARD: 3}
    assert (last["evaluation_info/tag"], last["custom/tag?"]) == (7, 14)
    assert {"2_train_info/tag", "2_evaluation_info/cost/a", "2_custom/tag?"} <= set(tags(run))
    assert min(tags(run)).startswith("1_scores/")
    assert report(run)["info"]["tag"] == 7
    assert report(run, "--training-env")["info"]["tag"] == 5
    assert report(run, "env.kwargs.tag=9")["info"]["tag"] == 9
    assert main(["plot", str(run), "--metric", f"evaluation_info/{AWKWARD}", "--output", str(run / "a.png")]) == 0


def test_there_is_a_bound_on_the_names(train, capsys):
    run = train(applied("Reporting", names=500), *BRIEF).path
    assert len({key.partition("/")[2] for row in rows(run) for key in row if "_info/" in key}) == 50
    assert capsys.readouterr().err.count("only the first 50 names") == 1


def test_an_old_run_goes_on_with_todays_tags(tmp_path):
    run = shutil.copytree(ROOT / "tests/stored_runs/v1/dqn", tmp_path / "run")
    raylearn.run({"output": run, "stop.steps": 640}, resume=True)
    assert "1_scores/train_score" in tags(run)


def test_the_held_out_env_decides_best_and_stop(train, capsys):
    result = train(applied("Staged", level=1), *BRIEF, "evaluation.env.kwargs.level=4", "stop.score=8")
    assert (result.summary["best_score"], rows(result.path)[-1]["train_score"]) == (8, 2)
    assert resume(result, "stop.steps=1280", "stop.score=null").summary["best_score"] == 8
    assert "afresh" not in capsys.readouterr().err
    assert resume(result, "stop.steps=1920", "evaluation.env.kwargs.level=3").summary["best_score"] == 6


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("evaluation.env.kwarg.level=1", "evaluation.env.kwarg: unknown key; did you mean 'kwargs'"),
        ("evaluation.env.kwargs.levle=1", "evaluation.env: .* could not be made"),
        ("evaluation.env=CartPole-v1", "evaluation.env: has the observation space"),
        ("evaluation.env.reward_scale=2", "training only"),
    ],
)
def test_a_held_out_env_that_cannot_work_is_refused(override, message):
    with pytest.raises(raylearn.InputError, match=message):
        make_plan("tests.applied_envs:Staged", override)


def test_rivals_play_the_same_episodes(train, report, capsys):
    run = train(applied("Sign"), "stop.steps=2000", "env.frame_stack=2", "deterministic=true").path
    right, wrong = "tests.applied_envs:sign_rule", "tests.applied_envs:wrong_sign_rule"
    words = ["--episodes", "40", "--against", right, "--against", wrong, "--against", "random"]
    against = report(run, *words)["against"]
    assert (against[right]["lead"], against[wrong]["lead"], against[wrong]["mean"]) == (0, 10, 0)
    low, high = against["random"]["lead_confidence_interval"]
    assert 3.8 < low < 5 < high < 6.2
    assert report(run, "--against", "random")["against"]["random"]["scores"] == against["random"]["scores"][:10]
    assert main(["evaluate", str(run), *words]) == 0
    assert "lead over wrong_sign_rule: 10; ahead in 40" in capsys.readouterr().out


@pytest.mark.parametrize("env", [toy("Masked"), matching("mixed"), matching("unbounded")])
def test_random_play_is_legal(train, report, env):
    assert report(train(env, "stop.steps=200").path, "--against", "random")["against"]["random"]["mean"] < 100


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [("nothing", 2, "has no 'nothing'"), ("last_action", 1, "the mask forbids"), ("failing_rule", 1, "'missing'")],
)
def test_a_rival_that_cannot_play_gets_one_message(train, capsys, name, status, message):
    run = train(toy("Masked"), "stop.steps=200").path
    assert main(["evaluate", str(run), "--against", f"tests.applied_envs:{name}"]) == status
    assert message in capsys.readouterr().err


def test_evaluate_plays_the_held_out_env_of_training(train):
    env = untidy("Priced", prices={"a": 1, "b": 2})
    result = train(env, *BRIEF, "evaluation.env.kwargs.prices={a: 5}")
    assert result.summary["best_score"] == fresh_mean(result.path, 2) == 5


def test_the_last_evaluation_is_plotted_though_another_ends_with_it(train):
    run = train(toy("Bandit"), "stop.steps=2500", "evaluation.every_steps=1000", "deterministic=true").path
    last = rows(run)[-1]
    plotted = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("1_scores/evaluation_score")
    assert [event.step for event in plotted[-2:]] == [last["steps"]] * 2
    assert last["evaluation_steps"] == last["steps"]
