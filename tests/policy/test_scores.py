"""A score says what happened."""

import json

import numpy as np
import onnxruntime
import pytest

import raylearn
from raylearn.__main__ import main
from raylearn.policy.scoring import score_run
from tests.case_envs import Aliased, Side, Sign
from tests.helpers import BRIEFEST, case, fresh_mean, latest, rows

HERE = "tests.policy.test_scores"


def report_of(run, capsys, *words):
    capsys.readouterr()
    assert main(["evaluate", str(run), "--json", *words]) == 0
    printed = capsys.readouterr()
    return json.loads(printed.out), printed.err


class OneSuccess(Side):
    """Only the episode of seed 0 ends by itself."""

    def __init__(self, says_no=True):
        self.says_no = says_no

    def reset(self, *, seed=None, options=None):
        self.length = 2 if seed == 0 else 10**9
        return super().reset(seed=seed)

    def info(self):
        return {"is_success": self.t == self.length} if self.says_no or self.t == self.length else {}


@pytest.mark.parametrize("says_no", [True, False])
def test_cut_episodes_and_missing_flags_are_no_successes(train, capsys, says_no):
    run = train({"id": f"{HERE}:OneSuccess", "kwargs": {"says_no": says_no}}, *BRIEFEST).path
    assert report_of(run, capsys)[0]["info"]["is_success"] == pytest.approx(0.1)


class FirstStepOnly:
    """Pushes right at an episode's first step, and then left."""

    is_new = True

    def __call__(self, observation, info):
        action, self.is_new = int(self.is_new), False
        return action


class Pushed(Side):
    def pay(self, action):
        return float(action)


def test_a_rule_that_remembers_plays_as_it_would_alone(train):
    run = str(train("CartPole-v1", *BRIEFEST).path)
    (rival,) = score_run(run, episode_count=16, max_steps=500, rivals=["tests.case_envs:pd_rule"]).rivals.values()
    assert rival.mean > 450
    run = str(train(f"{HERE}:Pushed", *BRIEFEST).path)
    (rival,) = score_run(run, episode_count=20, rivals=[f"{HERE}:FirstStepOnly"]).rivals.values()
    assert rival.scores == [1] * 20


class Crashing(Sign):
    """Each step costs 1 or 2, so an episode that fails early would score best. Of evaluate's seeds, the odd ones do."""

    def reset(self, *, seed=None, options=None):
        self.fails = seed is not None and seed % 2 == 1 and self.is_evaluated
        return super().reset(seed=seed)

    def __init__(self, is_evaluated=False):
        super().__init__()
        self.is_evaluated = is_evaluated

    def step(self, action):
        if self.fails and self.t == 2:
            raise RuntimeError("the solver diverged")
        observation, reward, *rest = super().step(action)
        return observation, reward - 2, *rest


def test_failed_episodes_are_reported_and_never_pay(train, capsys):
    settings = ["evaluation.env.kwargs.is_evaluated=true", "evaluation.episodes=10", "evaluation.max_episode_steps=99"]
    result = train(f"{HERE}:Crashing", *BRIEFEST, *settings)
    assert "5 of 10 episodes failed" in capsys.readouterr().err
    assert (result.summary["restarts"], rows(result.path)[-1]["evaluation_failed"]) == (0, 5)
    assert result.summary["best_score"] <= -10
    report, stats = report_of(result.path, capsys)
    assert [bool(failure) for failure in report["failures"]] == [False, True] * 5
    assert report["scores"][1::2] == [min(report["scores"][::2])] * 5
    assert "the solver diverged" in stats


class TimingOut(Sign):
    """In evaluation, one episode in ten ends as if the watchdog had found it hanging."""

    hangs = 0

    def reset(self, *, seed=None, options=None):
        if self.prize == 2 and seed and seed % 10 == 0:
            TimingOut.hangs += 1
            raise TimeoutError("no answer for 300 s")
        return super().reset(seed=seed)


def test_after_a_hang_no_further_episodes_are_played(train):
    TimingOut.hangs = 0
    settings = ["stop.steps=200", "evaluation.env.kwargs.prize=2", "evaluation.episodes=2", "stop.score=-1e9"]
    train(TimingOut, *settings)
    assert 0 < TimingOut.hangs < 5


def test_a_bad_episode_in_the_last_evaluation_does_not_fail_the_run(train, capsys):
    settings = ["evaluation.env.kwargs.every=30", "evaluation.episodes=10", "evaluation.max_episode_steps=99"]
    summary = train(case("RareNaN", every=10**12), *BRIEFEST, *settings, deterministic=True).summary
    assert (summary["stopped_by"], summary["restarts"]) == ("steps", 0)
    assert "episodes failed" in capsys.readouterr().err


def test_a_policy_that_is_better_sampled_is_used_so_everywhere(train, tmp_path, capsys):
    result = train(case("Aliased"), "stop.steps=10000", "evaluation.confirm_steps=500", algorithm="ppo")
    assert "sampling its actions" in capsys.readouterr().err
    assert result.summary["best_score"] > -25
    assert latest(result.path)["samples"]
    assert fresh_mean(result.path) > -25
    assert fresh_mean(result.path, sample=False) == -100
    policy, observation = raylearn.load_policy(result.path), Aliased().reset()[0]
    assert {policy.act(observation) for _ in range(50)} == {0, 1}
    assert main(["export", str(result.path), "--onnx", str(tmp_path / "policy.onnx")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert 0.4 < session.run(["action"], {"observation": np.ones((2000, 1), np.float32)})[0].mean() < 0.75


@pytest.mark.parametrize(("override", "samples"), [("seed=0", False), ("evaluation.sample=true", True)])
def test_a_policy_samples_only_if_that_is_better_or_asked_for(train, override, samples):
    run = train(case("Sign"), "stop.steps=4000", override, algorithm="ppo", deterministic=True).path
    assert raylearn.load_policy(run).samples == samples


@pytest.mark.parametrize(("env", "identical"), [("Rerun", True), ("Scenario", False), ("Side", False)])
def test_identical_episodes_give_no_interval(train, capsys, env, identical):
    report, stats = report_of(train(case(env), *BRIEFEST).path, capsys, "--max-episode-steps", "20")
    assert (report["identical"], report["confidence_interval"] is None, "identical" in stats) == (identical,) * 3
