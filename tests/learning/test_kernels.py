"""The compiled path gives what autograd makes of the loss, and serves no other loss."""

import copy
import runpy

import numpy as np
import pytest
from gymnasium import spaces

from raylearn.algorithms import DQN, Losses
from raylearn.algorithms.built_in import BUILT_IN
from raylearn.learning.batches import Steps, as_rows
from raylearn.learning.equations import Estimates
from raylearn.learning.items.trajectories import Sequences
from raylearn.learning.objective import loss_checksum, make_engine
from raylearn.records.messages import Clock
from raylearn.replay.shard import ReplayShard
from tests.helpers import ROOT, applied, make_config, make_plan, matching, planned, teach, toy, weights_of, work

ENVS = [matching(kind) for kind in ("discrete", "multi_discrete", "multi_binary", "box", "mixed")]
ENVS += [toy("Masked"), toy("NestedBandit")]


@pytest.mark.parametrize("algorithm", ["a3c", "ppo"])
@pytest.mark.parametrize("seed", range(21))
def test_the_compiled_policy_gradient_is_autograds(algorithm, seed):
    random = np.random.default_rng(seed)
    model = {
        "hidden": random.integers(1, 40, seed % 3).tolist(),
        "activation": str(random.choice(["relu", "tanh"])),
        "separate_value": bool(random.integers(2)),
    }
    settings = {
        "algorithm": algorithm,
        algorithm: {"value_weight": 0.7, "entropy_weight": 0.2},
        "rollout.envs_per_worker": 4,
    }
    plans = [make_plan(ENVS[seed % 7], **settings, model={**model, "compiled": each}) for each in (True, False)]
    task, weights, worker = plans[0].task, weights_of(plans[0].make_learner(0)), plans[0].make_worker(0, seed)
    weights["parameters"] += random.normal(0, 0.2, len(weights["parameters"]))
    if weights["standardizer"] is not None:
        weights["standardizer"]["scale"] += 0.5
    worker.explorers[0].load(weights)
    rollout = worker.collect(40, 0)[0]
    sequences = Sequences.of(task, rollout, *rollout.sequence_rows(10))
    played = sequences.trajectories
    advantages, returns, drift = random.normal(size=(3, 40)).astype(np.float32)
    log_probs = played.acting_log_probs.ravel() + 0.3 * drift
    batch = Steps(sequences.inputs(task.model), as_rows(played.actions), log_probs, Estimates(advantages, returns))

    engines = [make_engine(plan.task, plan.learner, plan.make_parts().objective) for plan in plans]
    assert [type(engine).__name__ for engine in engines] == ["CompiledEngine", "TorchEngine"]
    minibatch = random.permutation(40)[:24]
    for engine in engines:
        engine.write("parameters", weights["parameters"])
        engine.set_standardizer(weights["standardizer"])
    compiled, reference = (engine.differentiate(batch, minibatch, 0).metrics for engine in engines)
    assert compiled == pytest.approx(reference, rel=1e-4, abs=2e-5)
    assert algorithm != "ppo" or 0.2 < compiled["clip_share"] < 0.9
    np.testing.assert_allclose(*(engine.read("gradient") for engine in engines), rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_kernel_was_written_for_todays_loss(name):
    parts = make_plan(matching("box" if name == "sac" else "discrete"), algorithm=name).make_parts()
    assert parts.kernel.checksum == loss_checksum(type(parts.loss)), "change the kernel to match, then its checksum"


def test_a_changed_loss_is_never_served_by_the_old_kernel(train, capsys):
    class Doubled(DQN):
        class Loss(DQN.Loss):
            def __call__(self, online, target, batch, step):
                loss, metrics, errors = super().__call__(online, target, batch, step)
                return Losses(2 * loss, metrics, errors)

    class Same(DQN):
        pass

    for algorithm, path in ((Doubled, "PyTorch with compiled layers"), (Same, "compiled")):
        train(toy("Bandit"), "stop.steps=200", algorithm=algorithm)
        assert f"Updates run in: {path}" in capsys.readouterr().err


PIXELS = spaces.Dict(camera=spaces.Box(0, 255, (21, 20, 3), np.uint8), cell=spaces.Discrete(150))
WHOLE_UPDATES = {
    "r2d2": ("dqn", toy("NestedMasked"), "model.lstm=16 dqn.n_step=3 dqn.sequence_steps=6 dqn.burn_in_steps=3"),
    "r2d2 with parts": ("dqn", "CartPole-v1", "model.lstm=16 dqn.munchausen=true dqn.quantiles=3 dqn.stream_width=8"),
    "dqn on pixels": ("dqn", applied("Showing", space=PIXELS), "model.normalize_images=true"),
    "recurrent ppo": ("ppo", "CartPole-v1", "model.lstm=16 ppo.epochs=1"),
    "impala on pixels": ("impala", applied("Showing", space=PIXELS), "model.lstm=16"),
    "sac on pixels": ("sac", toy("PixelDial"), "model.images=[observation] model.layer_norm=true"),
}


@pytest.mark.parametrize("case", WHOLE_UPDATES)
def test_both_paths_learn_the_same_from_a_workers_block(case):
    """A huge ε makes Adam's step proportional to the gradient."""
    algorithm, env, overrides = WHOLE_UPDATES[case]
    overrides += " learner.optimizer_epsilon=1 learner.lr=0.1 rollout.envs_per_worker=2 learner.batch_size=64"
    plans = [
        make_plan(env, *overrides.split(), f"model.compiled={each}", algorithm=algorithm) for each in (True, False)
    ]
    learners, parts = [plan.make_learner(0) for plan in plans], plans[0].make_parts()
    assert [learner.path() for learner in learners] == ["compiled", "PyTorch"]
    first = copy.deepcopy(weights_of(learners[0]))
    worked = work(plans[0].make_worker(0, 0), first, 256)
    if algorithm in ("dqn", "sac"):
        items = parts.items(plans[0].task)
        shard, count = ReplayShard(plans[0].replay, items.layout, 0), 3 * items.minibatch_items(64)
        worked = worked._replace(block=shard.exchange([worked.block], [], count, 0).drawn)
    compiled, reference = (teach(learner, worked) for learner in learners)
    assert compiled.report.metrics == pytest.approx(reference.report.metrics, rel=2e-3, abs=1e-5)
    moves = [each.weights.content["parameters"] - first["parameters"] for each in (compiled, reference)]
    np.testing.assert_allclose(*moves, atol=2e-3 * np.abs(moves[1]).max())
    for own, other in zip(compiled.errors.content, reference.errors.content):
        np.testing.assert_allclose(own.errors, other.errors, atol=1e-4)


@pytest.mark.parametrize("algorithm", ["dqn", "ppo", "impala", "sac"])
def test_an_update_reads_nothing_back_from_the_device(algorithm):
    """The meta device has no values, so every read fails. On a GPU each would wait for all the work before it."""
    env = toy("PixelDial") if algorithm == "sac" else applied("Showing", space=PIXELS)
    plan = make_plan(env, "learner.optimizer=rmsprop", *["dqn.quantiles=3"] * (algorithm == "dqn"), algorithm=algorithm)
    parts, settings = plan.make_parts(), plan.learner.model_copy(update={"device": "meta"})
    engine, batch = make_engine(plan.task, settings, parts.objective), parts.trial_batch(plan.task)
    engine._hold(batch, 0)
    engine._differentiate(*engine._placed([np.arange(2)]))
    engine._optimize(1, settings.rule(Clock(0)))
    engine._move_target(0.5)
    with pytest.raises((NotImplementedError, RuntimeError), match="meta"):
        engine._release()


def test_a_copy_of_a_loss_is_not_served_by_its_kernel(tmp_path):
    """Its text is the same, but the names in it may mean something else."""
    (copied := tmp_path / "copied.py").write_text((ROOT / "raylearn/algorithms/dqn/loss.py").read_text())
    parts = DQN().parts(DQN.Settings())
    assert not parts.kernel.covers(runpy.run_path(str(copied))["DQNLoss"](DQN.Settings()))


@pytest.mark.parametrize("env", ["Pendulum-v1", toy("PixelDial")])
def test_sac_learns_the_very_same_with_a_second_thread(env):
    plans = [make_plan(env, "learner.batch_size=32", f"learner.threads={count}", algorithm="sac") for count in (1, 2)]
    learners = [plan.make_learner(0) for plan in plans]
    assert [learner.engine._kernel._second_thread is not None for learner in learners] == [False, True]
    worked = work(plans[0].make_worker(0, 0), copy.deepcopy(weights_of(learners[0])), 128)
    shard = ReplayShard(plans[0].replay, plans[0].make_parts().items(plans[0].task).layout, 0)
    worked = worked._replace(block=shard.exchange([worked.block], [], 20 * 32, 0).drawn)
    alone, threaded = (teach(learner, worked) for learner in learners)
    assert alone.report.version == 20 and alone.report.metrics == threaded.report.metrics
    np.testing.assert_array_equal(*(each.weights.content["parameters"] for each in (alone, threaded)))


@pytest.mark.parametrize(("limit", "has_second"), [("2", True), ("1", False)])
def test_a_wide_sac_takes_a_second_thread_unless_the_user_allows_only_one(monkeypatch, limit, has_second):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    monkeypatch.setattr("raylearn.process.machine.usable_cores", lambda: 2)
    config = make_config("Pendulum-v1", "model.hidden=[256,256]", algorithm="sac")
    learner = planned(config).plan.make_learner(0)
    assert (learner.engine._kernel._second_thread is not None) == has_second
