"""What a GPU would run, with the CPU in its place: captured updates, frames on the device, and the defaults."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces

from raylearn.algorithms import DQN, IMPALA
from raylearn.exploration.rnd_networks import Distillation
from raylearn.learning.loss import Losses, takes_tensors
from raylearn.models import recurrence
from raylearn.planning.planner import with_free_gpus
from raylearn.records.messages import Clock
from raylearn.replay.shard import ReplayShard
from raylearn.runtime.calls import Payload
from tests.helpers import applied, make_config, make_plan, planned, toy, weights_of, work
from tests.pretend_gpu import Tape

aten = torch.ops.aten
WAITING = {aten._local_scalar_dense.default, aten.nonzero.default, aten.lift_fresh.default, aten.is_nonzero.default}


class TapeRecorder:
    def rehearse(self, run):
        with Tape() as tape:
            derivative = run()
        return derivative, any(operation in WAITING for operation, *_ in tape.calls)

    def record(self, run):
        with Tape() as tape:
            return run(), tape.replay


def learned_twice(monkeypatch, algorithm, env, overrides, **values):
    """Two batches at different steps, by a learner that captures and by one that does not."""
    overrides += " model.compiled=false learner.batch_size=32 rollout.envs_per_worker=3"
    monkeypatch.setattr(recurrence, "_by_stretches", recurrence._by_steps)
    plan = make_plan(env, *overrides.split(), algorithm=algorithm, **values)
    eager = plan.make_learner(0)
    monkeypatch.setattr("raylearn.learning.torch_engine.recorder_for", lambda device: TapeRecorder())
    capturing, parts = plan.make_learner(0), plan.make_parts()
    worked = work(plan.make_worker(0, 0), copy.deepcopy(weights_of(eager)), 256)
    if parts.has_replay:
        items = parts.items(plan.task)
        shard, count = ReplayShard(plan.replay, items.layout, 0), 7 * items.minibatch_items(32)
        worked = worked._replace(block=shard.exchange([worked.block], [], count, 0).drawn)
    for step in (0, 500):
        expected, found = (each.learn([worked.block], [worked.stats], Clock(step)) for each in (eager, capturing))
        np.testing.assert_allclose(*(each.weights.content["parameters"] for each in (found, expected)), atol=1e-6)
        assert found.report.metrics == pytest.approx(expected.report.metrics, rel=1e-4, abs=1e-6)
        for own, other in zip(found.errors.content, expected.errors.content):
            np.testing.assert_allclose(own.errors, other.errors, atol=1e-5)
    return capturing.engine.captures


@pytest.mark.parametrize(
    ("algorithm", "env", "overrides"),
    [
        ("dqn", toy("NestedMasked"), "dqn.quantiles=3"),
        ("dqn", "CartPole-v1", "model.lstm=8 dqn.sequence_steps=6 dqn.burn_in_steps=3"),
        (
            "ppo",
            "CartPole-v1",
            "ppo.epochs=3 ppo.rollout_steps=37 ppo.clip.start=0.3 ppo.clip.end=0.01 ppo.clip.steps=600",
        ),
        ("ppo", "Pendulum-v1", "ppo.epochs=2 model.lstm=8 ppo.rollout_steps=8"),
        ("sac", toy("PixelDial"), ""),
        ("impala", toy("NestedMasked"), "impala.rollout_steps=2"),
        ("impala", "Pendulum-v1", "model.lstm=8 impala.rollout_steps=43"),
    ],
)
def test_captured_updates_are_the_eager_ones(monkeypatch, algorithm, env, overrides):
    assert learned_twice(monkeypatch, algorithm, env, overrides).replays >= 10


def with_loss(change):
    class Changed(DQN):
        class Loss(DQN.Loss):
            def __call__(self, online, target, batch, step):
                loss, metrics, errors = super().__call__(online, target, batch, step)
                return Losses(change(loss, online), metrics, errors)

    return Changed


@pytest.mark.parametrize(
    "change", [lambda loss, online: loss * (1 + online.updates % 2), lambda loss, online: loss / loss.item()]
)
def test_a_loss_that_a_graph_cannot_hold_runs_eagerly_and_says_so(monkeypatch, caplog, change):
    monkeypatch.setattr("raylearn.core.logging.log.propagate", True)
    assert learned_twice(monkeypatch, with_loss(change), "CartPole-v1", "").replays == 0
    assert len({record for record in caplog.records if "without a CUDA graph" in record.getMessage()}) == 1


class EveryFourthLoss(DQN):
    class Loss(DQN.Loss):
        calls = 0

        def __call__(self, online, target, batch, step):
            loss, metrics, errors = super().__call__(online, target, batch, step)
            self.calls += 1
            if self.calls % 4 == 0:
                loss = loss + online(batch.observations).q.square().mean()
            return Losses(loss, metrics, errors)


class EverySixthTargets(IMPALA):
    class Loss(IMPALA.Loss):
        calls = 0

        @takes_tensors
        def targets(self, trajectories):
            estimates = super().targets(trajectories)
            self.calls += isinstance(trajectories.rewards, torch.Tensor)
            if self.calls % 6 == 5:
                return estimates._replace(advantages=-estimates.advantages)
            return estimates


class EverySixthFeatures(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.calls = 0

    def forward(self, observations):
        self.calls += torch.is_grad_enabled()
        if self.calls % 6 == 0:
            return -observations
        return observations


@pytest.mark.parametrize(
    ("algorithm", "overrides", "model"),
    [
        (EveryFourthLoss, "", {}),
        (EverySixthTargets, "impala.rollout_steps=2", {}),
        ("dqn", "", {"encoder": EverySixthFeatures}),
    ],
)
def test_code_of_ones_own_that_seldom_differs_is_never_captured(monkeypatch, algorithm, overrides, model):
    assert learned_twice(monkeypatch, algorithm, "CartPole-v1", overrides, model=model).replays == 0


def test_a_built_in_loss_whose_method_was_replaced_is_never_captured(monkeypatch):
    usual = IMPALA.Loss.targets
    monkeypatch.setattr(IMPALA.Loss, "targets", takes_tensors(lambda loss, trajectories: usual(loss, trajectories)))
    assert learned_twice(monkeypatch, "impala", "CartPole-v1", "impala.rollout_steps=2").replays == 0


@pytest.mark.parametrize(("replay", "cause"), [(lambda tape: None, "differs"), (lambda tape: 1 / 0, "by zero")])
def test_a_graph_that_is_wrong_or_fails_is_never_used(monkeypatch, caplog, replay, cause):
    monkeypatch.setattr("raylearn.core.logging.log.propagate", True)
    monkeypatch.setattr(Tape, "replay", replay)
    assert learned_twice(monkeypatch, "dqn", "CartPole-v1", "").replays == 0
    assert cause in caplog.text


def test_rnd_is_seeded_without_touching_the_callers_generators(monkeypatch):
    cuda_seeds, before = [], torch.get_rng_state()
    monkeypatch.setattr(torch.cuda, "manual_seed_all", cuda_seeds.append)
    first, again, other = (Distillation(3, 4, seed).weights() for seed in (1, 1, 2))
    assert not cuda_seeds and torch.equal(torch.get_rng_state(), before)
    assert (first == again).all() and (first != other).any()


def test_both_ways_of_unrolling_agree():
    torch.manual_seed(0)
    arguments = torch.nn.LSTM(3, 5), torch.randn(28, 3), torch.randn(4, 2, 5), torch.rand(7, 4) < 0.3
    torch.testing.assert_close(recurrence._by_steps(*arguments), recurrence._by_stretches(*arguments))


def test_frames_on_the_device_are_replays_own_through_wraps_losses_and_a_new_learner(monkeypatch):
    env = {**applied("Showing", space=spaces.Box(0, 255, (6, 6), np.uint8)), "frame_stack": 3}
    sizes = "replay.capacity=400 replay.shards=2 rollout.workers=2 learner.batch_size=16 replay.warmup=0"
    plan = make_plan(env, "model.compiled=false", *sizes.split())
    monkeypatch.setattr("raylearn.learning.torch_engine.spare_bytes", lambda device: 10**9)
    monkeypatch.setattr("raylearn.replay.shard._SUPPLY_BYTES", 60_000)
    layout, workers = plan.make_parts().items(plan.task).layout, [plan.make_worker(index, 0) for index in range(2)]
    shards, late_errors, outcomes = [ReplayShard(plan.replay, layout, key) for key in range(2)], [[], []], []
    for cycle in range(30):
        if cycle in (0, 17):
            learner, batches = plan.make_learner(0), []
            update = learner._update
            learner._update = lambda batch, *rest: batches.append(batch) or update(batch, *rest)  # noqa: B023
        blocks = [work(worker, weights_of(learner), 96).block for worker in workers]
        errors = late_errors.pop(0)
        drawn = [shard.exchange([block], errors, 8, 0).drawn for shard, block in zip(shards, blocks)]
        if cycle == 9:  # the draw is lost
            late_errors.append([])
            continue
        learned = learner.learn(drawn, [], Clock(0))
        late_errors.append([Payload(learned.errors.content)])
        outcomes.append((learned.report.samples, all(each.content.names_frames for each in drawn)))
        for name in ("observations", "next_observations") if learned.report.samples else ():
            stored = [shard.read(each.content.ids % shard.capacity)[1] for shard, each in zip(shards, drawn)]
            expected = np.concatenate([items[name]["observation"] for items in stored])
            np.testing.assert_array_equal(getattr(batches[-1], name).leaves["observation"], expected)
    assert outcomes.count((0, True)) == 2 and outcomes.count((16, False)) > 2 and outcomes[-1] == (16, True)
    assert shards[0]._frames.oldest_id > 0


@pytest.mark.parametrize("algorithm", ["dqn", "ppo", "impala"])
def test_the_defaults_follow_the_gpu_and_the_cores(monkeypatch, algorithm):
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: True)
    env = applied("Showing", space=spaces.Box(0, 255, (4, 84, 84), np.uint8))
    config = make_config(env, "runtime=ray", "stop.steps=1e7", algorithm=algorithm)
    run = with_free_gpus(planned(config, 16), lambda: 1)
    rollout = run.plan.task.rollout
    assert (rollout.workers * rollout.envs_per_worker, rollout.ready_envs, rollout.device) == (256, 32, "auto")
    assert run.config.model.hidden == [512] and run.config.learner.batch_size >= 256
    shares = [run.placements[role].resources["GPU"] for role in ("learner", "worker")]
    assert shares[0] + rollout.workers * shares[1] <= 1
    assert with_free_gpus(planned(config, 2), lambda: 1).plan.task.rollout.device == "cpu"
    assert planned(config, 16).config.model.hidden == [256]


def test_a_run_with_a_gpus_arrangement_of_workers_learns_on_a_cpu(train, monkeypatch):
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: True)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("raylearn.runtime.local.LocalRuntime.gpus", lambda runtime: 1)
    monkeypatch.setattr("raylearn.planning.for_gpu._FEWEST_CORES", 1)
    monkeypatch.setattr("raylearn.training.preparing.usable_cores", lambda: 4)
    env = applied("Showing", space=spaces.Box(0, 255, (4, 50, 50), np.uint8))
    result = train(env, "stop.steps=256", "evaluation.episodes=0", algorithm="ppo")
    assert result.summary["updates"] > 0 and "ready_envs: 1" in (result.path / "config.yaml").read_text()


@pytest.mark.parametrize("setting", ["replay.shards=6", "replay.capacity=10000", "resources.learner.GPU=1"])
def test_what_works_on_a_cpu_is_planned_for_one_gpu_too(monkeypatch, setting):
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: True)
    env = applied("Showing", space=spaces.Box(0, 255, (4, 84, 84), np.uint8))
    config = make_config(env, "runtime=ray", "model.lstm=64", "stop.steps=1e7", setting)
    run = with_free_gpus(planned(config, 16), lambda: 1)
    assert run.placements["learner"].resources == {"GPU": 1} and not run.placements["worker"].resources
