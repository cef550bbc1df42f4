"""A policy gets the same score however its episodes are played."""

import pytest

import raylearn
from raylearn.policy.scores import in_words
from raylearn.policy.scoring import score_run
from tests.helpers import resume
from tests.verdict_envs import Edited, verdict

BRIEF = ["algorithm=ppo", "stop.steps=1024", "deterministic=true", "evaluation.sample=false"]
TAUGHT = ["demonstrations.steps=100", "demonstrations.updates=60"]
RULE = "tests.verdict_envs:right"


def test_recorded_days_are_played_in_their_order(train):
    result = train(verdict("Diary"), *BRIEF, "evaluation.confirm_steps=900")
    assert (result.summary["best_episodes"], result.summary["best_score"]) == (100, 210)
    alone, beside = (score_run(str(result.path), episode_count=100, rivals=rivals) for rivals in ([], [RULE]))
    assert (alone.mean, beside.mean, beside.leads[RULE].mean) == (210, 210, 0)


def test_the_verdict_begins_after_the_days_that_chose_also_in_a_resume(train):
    first = train(verdict("Endless"), *BRIEF, "evaluation.every_steps=256", "evaluation.confirm_steps=800")
    again = resume(first, "evaluation.confirm_steps=0")
    assert [round(result._verdict.best.scores[0]) for result in (first, again)] == [51, 51]


@pytest.mark.parametrize(("kwargs", "truth"), [({"blocks": True}, 12.5), ({"staggered": True}, 20)])
def test_all_copies_of_a_batch_count_and_only_whole_episodes(train, kwargs, truth):
    result = train(verdict("Fleet", **kwargs), *BRIEF, "stop.steps=20000")
    scores = score_run(str(result.path), episode_count=10)
    assert (result.summary["best_score"], scores.mean) == (truth, truth)
    assert sum(line.startswith("episode") for line in in_words(scores)) == 10


@pytest.mark.parametrize("env", ["Reading", "GlobalLuck"])
def test_an_episode_does_not_depend_on_those_beside_it(train, env):
    run = str(train(verdict(env), *BRIEF, "evaluation.confirm_steps=0").path)
    together = score_run(run, episode_count=5, sample=True).scores
    assert together == score_run(run, episode_count=5, sample=True, rivals=[RULE, "random"]).scores
    assert together == [score_run(run, episode_count=1, seed=seed, sample=True).mean for seed in range(5)]


def test_the_lead_over_the_rule_is_paired_though_the_env_uses_the_global_generators(train):
    rule = "demonstrations.source=tests.verdict_envs:always_1"
    summary = train(
        verdict("GlobalLuck"), *BRIEF, *TAUGHT, rule, "learner.lr=1e-6", "evaluation.confirm_steps=200"
    ).summary
    low, high = summary["best_score_interval"]
    assert summary["lead_over_rule"] == pytest.approx(0, abs=1e-6) and high - low > 100


def test_the_reported_score_is_from_episodes_that_chose_nothing(train):
    seen = []

    class Watcher(raylearn.Callback):
        def on_evaluation(self, evaluation):
            seen.extend(evaluation["scores"])

    overrides = ["evaluation.every_steps=256", "evaluation.confirm_steps=0"]
    result = train(verdict("Lottery"), *BRIEF, *overrides, callbacks=[Watcher()])
    fresh = result._verdict.best
    assert seen and not {*seen} & {*fresh.scores}
    assert (result.summary["best_score"], result.summary["best_score_interval"]) == (fresh.mean, [*fresh.interval])


@pytest.mark.parametrize("confirm_steps", [0, 4000])
def test_a_resume_plays_the_best_checkpoint_again_on_the_env_as_it_is(train, monkeypatch, confirm_steps):
    monkeypatch.setattr(Edited, "wage", 100.0)
    first = train(verdict("Edited"), *BRIEF, "learner.lr=1e-6", "evaluation.confirm_steps=1000")
    assert 20 < first.summary["best_score"] < 1900
    monkeypatch.setattr(Edited, "wage", 1.0)
    second = resume(first, "stop.steps=8000", "learner.lr=0.01", f"evaluation.confirm_steps={confirm_steps}").summary
    assert second["best_steps"] > first.summary["steps"] and 19 < second["best_score"] <= 20


def test_weights_that_were_never_evaluated_are_handed_over_only_on_request(train):
    run = train(verdict("Reading"), *BRIEF, "evaluation.confirm_steps=0").path
    (run / "checkpoints/best.safetensors").unlink()
    with pytest.raises(raylearn.InputError, match="ask for the checkpoint 'latest'"):
        raylearn.load_policy(run)
    assert raylearn.load_policy(run, "latest").act([1.0]) in (0, 1)
    assert raylearn.load_policy(train(verdict("Reading"), *BRIEF, "evaluation.episodes=0").path).act([1.0]) in (0, 1)


def test_a_dry_run_says_what_a_resume_would_lose(train, capsys):
    from raylearn.train import main

    run = train(verdict("Reading"), "stop.steps=600", "replay.warmup=100", "evaluation.confirm_steps=0").path
    files = sorted(run.rglob("*"))
    assert main(["--resume", str(run), "--dry-run"]) == 0 and "would" not in capsys.readouterr().err
    assert main(["--resume", str(run), "--dry-run", "env.kwargs.length=5"]) == 0
    said = capsys.readouterr().err
    assert "would delete the stored replay" in said and "would set the best checkpoint aside" in said
    assert sorted(run.rglob("*")) == files
