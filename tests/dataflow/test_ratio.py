import numpy as np
import pytest

import raylearn
from raylearn.dataflow.rate_limit import RateLimiter
from raylearn.dataflow.replay_feed import split_samples
from raylearn.learning.engine import BatchStats
from raylearn.records.messages import Clock
from raylearn.replay.shard import Inserts, ItemLayout, ReplayShard
from raylearn.runtime.calls import Payload
from raylearn.runtime.local import LocalRuntime
from tests.dataflow.calls import RecordedCalls
from tests.helpers import make_plan, rows, toy


@pytest.mark.parametrize("ratio", [0.05, 1, 16])
@pytest.mark.parametrize("seed", range(5))
def test_the_limiter_always_allows_something_and_stays_within_its_slack(ratio, seed):
    random, limiter, sampled = np.random.default_rng(seed), RateLimiter(ratio, 100, 32, 64), 0
    for _ in range(2000):
        allowed, may_insert = limiter.allowed_samples(96), limiter.may_insert(0)
        assert allowed or may_insert
        if may_insert and (not allowed or random.random() < seed / 4):
            limiter.inserted(10)
        else:
            limiter.sampled(allowed)
            sampled += allowed
        assert 0 <= ratio * limiter.inserts_after_warmup - sampled + 1e-6 <= 64 + 10 * ratio
    with pytest.raises(ValueError, match="slack"):
        RateLimiter(ratio, 100, 32, 31)


@pytest.mark.parametrize("slow", ["ReplayLearner", "AddingWorker", "ReplayShard"])
@pytest.mark.parametrize("shards", [1, 3])
def test_the_ratio_holds_whichever_role_is_slow(train, monkeypatch, slow, shards):
    """The slow role's results are taken only when nothing else has finished."""
    roles = RecordedCalls(monkeypatch).roles
    most_in_flight = [0]

    def unfair_wait(runtime, calls, timeout_seconds):
        most_in_flight[0] = max(most_in_flight[0], len(calls))
        return min(calls, key=lambda each: roles.get(each) == slow, default=None)

    monkeypatch.setattr(LocalRuntime, "wait", unfair_wait)
    sizes = ["rollout.block_steps=64", "learner.updates_per_call=4", "rollout.workers=2", f"replay.shards={shards}"]
    result = train(
        toy("Bandit"),
        *sizes,
        "stop.steps=8000",
        "replay.samples_per_insert=4",
        "replay.warmup=1000",
        "evaluation.episodes=0",
    )
    assert result.summary["samples"] == 64 * result.summary["updates"] == pytest.approx(4 * 7000, abs=64)
    assert slow in roles.values()
    assert most_in_flight[0] <= 6 + 3 * shards
    for row in rows(result.path):
        assert abs(row["samples"] - 4 * max(0, row["steps"] - 1000)) <= 2048


@pytest.mark.parametrize(
    "overrides",
    [
        ["replay.warmup=0", "rollout.block_steps=1", "dqn.n_step=5"],
        ["replay.capacity=64", "replay.samples_per_insert=0.1"],
        ["replay.samples_per_insert=null", "rollout.block_steps=100", "learner.updates_per_call=2"],
        ["replay.shards=5", "replay.capacity=70", "rollout.block_steps=100"],
    ],
)
def test_odd_sizes_neither_hang_nor_starve_the_learner(train, overrides):
    summary = train("CartPole-v1", *overrides, "stop.steps=3000", "evaluation.episodes=0").summary
    assert summary["updates"] > 0
    assert 3000 <= summary["steps"] < 3016


def test_a_run_shorter_than_its_warm_up_ends(train):
    """Its sizes would allow an update, but the last steps still wait for their n-step returns."""
    with pytest.raises(raylearn.TrainingError, match="nothing was learned"):
        train("CartPole-v1", "stop.steps=104", "replay.warmup=100")


def test_shards_sample_and_weigh_like_one_buffer():
    plan = make_plan(
        toy("Bandit"),
        "replay.shards=2",
        "replay.alpha=1",
        "replay.beta=0.5",
        "replay.epsilon=1e-9",
        "learner.batch_size=16",
    )
    priorities, shards = np.array([1.0, 2, 3, 30]), []
    for key, part in enumerate((slice(3), slice(3, 4))):
        observations = {"observation": priorities[part, None].astype(np.float32)}
        items = {"observations": observations, "next_observations": observations, "actions": np.zeros(4, int)[part]}
        items |= {"returns": priorities[part], "discounts": np.zeros(4)[part]}
        shards.append(ReplayShard(plan.replay, ItemLayout(24), key))
        shards[-1].exchange([Payload(Inserts(items, priorities[part]))], [], 0, 0)
    counts = split_samples(3600, np.array([shard.status().total_priority for shard in shards]), 0.5)
    parts = [shard.exchange([], [], count, 0).drawn for shard, count in zip(shards, counts)]

    learner, seen = plan.make_learner(0), {}

    def spy(batch, minibatches, clock):
        seen.update(returns=batch.returns[minibatches.ravel()], weights=batch.weights[minibatches.ravel()])
        return BatchStats({}, batch.returns)

    learner.engine.update = spy
    first, second = learner.learn(parts, [], Clock(0)).errors.content
    np.testing.assert_allclose(np.unique(seen["returns"], return_counts=True)[1], 100 * priorities, atol=1)
    expected = ((4 * seen["returns"] / priorities.sum()) ** -0.5).reshape(-1, 16)
    np.testing.assert_allclose(seen["weights"], (expected / expected.max(1, keepdims=True)).ravel(), rtol=1e-5)
    assert (first.errors == priorities[first.ids]).all()
    assert (second.errors == 30).all()


def test_an_empty_shard_is_never_drawn_from():
    for offset in (0, 0.5, 1 - 1e-16):
        assert split_samples(7, np.array([0, 0.1, 0, 0.2, 0]), offset)[::2].tolist() == [0, 0, 0]
