"""Intervals and the word "kept" are right as often as they claim to be."""

import numpy as np
import pytest
from scipy import stats

import raylearn
from raylearn.evaluation import intervals
from tests.verdict_envs import Lottery, verdict

TRIES = 100
RUN = ["algorithm=ppo", "deterministic=true", "stop.steps=256", "rollout.workers=1", "rollout.envs_per_worker=8"]
RUN += ["rollout.block_steps=32", "ppo.rollout_steps=4", "model.hidden=[8]", "learner.lr=0.1"]
RUN += ["evaluation.every_steps=32", "evaluation.confirm_steps=20", "evaluation.sample=false"]
RUN += ["demonstrations={source: 'tests.verdict_envs:always_0', steps: 8, updates: 0, hold_steps: 0}"]
RUN += ["evaluation.require={cost: {at_most: 1}}"]


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]


@pytest.mark.parametrize("seeded", [True, False])
def test_the_verdicts_of_a_hundred_runs(train, monkeypatch, seeded):
    """Each run chooses among nine checkpoints whose true scores differ by far less than their luck."""
    scores = leads = kept = real_leads = 0
    for seed in range(TRIES):
        monkeypatch.setattr(Lottery, "stream", np.random.default_rng(seed))
        result = train(verdict("Lottery", seeded=seeded), *RUN, seed=seed)
        truth, summary = Lottery.MEANS[raylearn.load_policy(result.path).act([0.0])], result.summary
        scores += covers(summary["best_score_interval"], truth)
        leads += covers(summary["lead_over_rule_interval"], truth - Lottery.MEANS[0])
        real_leads += summary["lead_over_rule"] != 0
        kept += summary["limits_kept"]
    print(f"scores {scores}, leads {leads} ({real_leads} other than 0), kept {kept}")
    assert scores >= 90 and leads >= 90 and kept <= 5
    assert real_leads >= 30  # a policy that acts as the rule does has a lead of exactly 0 in the same luck


@pytest.mark.parametrize("count", [10, 30, 200])
@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (lambda random, count: random.normal(3, 2, count), 3),
        (lambda random, count: -random.exponential(2, count), -2),
        (lambda random, count: 100.0 * (random.random(count) < 0.7), 70),
    ],
)
def test_an_interval_covers_the_mean(draw, truth, count):
    random = np.random.default_rng(count)
    hits = sum(covers(intervals.mean_interval(draw(random, count).tolist()), truth) for _ in range(500))
    assert hits >= 0.92 * 500


def test_an_interval_allows_for_episodes_that_share_their_luck():
    random, groups = np.random.default_rng(0), np.repeat(range(4), 50)
    each = (random.normal(size=4)[groups] + 0.3 * random.normal(size=200) for _ in range(300))
    assert sum(covers(intervals.mean_interval(values.tolist(), groups.tolist()), 0) for values in each) >= 0.92 * 300


def test_the_intervals_agree_with_scipy():
    even = [1.0, 2.0, 4.0, 6.0, 7.0]
    assert intervals.mean_interval(even) == pytest.approx(stats.t.interval(0.95, 4, 4, stats.sem(even)))
    for hits in (0, 3, 20):
        assert intervals.share_interval(hits, 20) == pytest.approx(tuple(stats.binomtest(hits, 20).proportion_ci()))
