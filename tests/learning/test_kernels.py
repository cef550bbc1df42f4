"""The compiled path gives what autograd makes of the loss, and serves no other loss."""

import numpy as np
import pytest

from raylearn.algorithms import DQN, Losses
from raylearn.algorithms.built_in import BUILT_IN
from raylearn.learning.batches import Steps
from raylearn.learning.engine import loss_checksum, make_engine
from raylearn.learning.equations import Estimates
from raylearn.learning.trajectories import as_rows, inputs_of
from raylearn.rollout.sequences import sequence_rows, to_sequences
from tests.helpers import make_plan, matching, toy, weights_of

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
    worker.load(weights)
    rollout = worker.play(40, 0)
    sequences = to_sequences(task.model, rollout, sequence_rows(rollout, 4, 10))
    advantages, returns, drift = random.normal(size=(3, 40)).astype(np.float32)
    log_probs = sequences.acting_log_probs.ravel() + 0.3 * drift
    batch = Steps(inputs_of(task, sequences), as_rows(sequences.actions), log_probs, Estimates(advantages, returns))

    engines = [make_engine(plan.task, plan.learner, plan.make_parts().objective) for plan in plans]
    assert [type(engine).__name__ for engine in engines] == ["CompiledEngine", "TorchEngine"]
    minibatch = random.permutation(40)[:24]
    for engine in engines:
        engine.write("parameters", weights["parameters"])
        engine.set_standardizer(weights["standardizer"])
        engine.hold(batch, 0)
        engine.differentiate(minibatch)
    compiled, reference = (engine.outcome().metrics for engine in engines)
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

    for algorithm, path in ((Doubled, "PyTorch"), (Same, "compiled")):
        train(toy("Bandit"), "stop.steps=16", algorithm=algorithm)
        assert f"path {path}" in capsys.readouterr().err
