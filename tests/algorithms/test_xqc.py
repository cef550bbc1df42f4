"""SAC with normalized layers and categorical critics."""

import numpy as np
import pytest
import torch

import raylearn
from raylearn.algorithms import SAC
from raylearn.core import nest
from raylearn.learning.equations import projected
from raylearn.models.model import Model
from raylearn.models.normalized_layers import NormalizedLayer
from raylearn.models.tensors import to_tensors
from raylearn.policy.onnx_export import export_onnx
from raylearn.units.returns import ReturnMeter
from tests.helpers import case, fresh_mean, latest, make_config, make_plan, resume, toy

SMALL = ["algorithm=sac", "sac.variant=xqc", "model.hidden=[32]", "learner.batch_size=64", "deterministic=true"]
SMALL += ["evaluation.confirm_steps=0", "evaluation.sample=false"]
SERVO = case("Servo", low=-1, high=1)


@pytest.mark.parametrize("seed", range(5))
def test_the_projection_is_the_papers_and_keeps_the_mean(seed):
    generator, atoms = np.random.default_rng(seed), np.linspace(-5, 5, 11)
    probabilities, returns = generator.dirichlet(np.ones(7), 4), generator.uniform(-8, 8, (4, 7))
    returns[0, :3] = -5, 2, 5
    expected = np.zeros((4, 11))
    for row, column, atom in np.ndindex(4, 7, 11):
        nearness = 1 - abs(np.clip(returns[row, column], -5, 5) - atoms[atom])
        expected[row, atom] += max(0, nearness) * probabilities[row, column]
    found = projected(*map(torch.tensor, (probabilities, returns, atoms))).numpy()
    np.testing.assert_allclose(found, expected, atol=1e-12)
    np.testing.assert_allclose(found @ atoms, (probabilities * returns.clip(-5, 5)).sum(1))


@pytest.mark.parametrize(("terminates", "expected"), [(True, 1 + 0.9), (False, 10)])
def test_the_largest_return_goes_on_across_time_limits(terminates, expected):
    ended = np.arange(200) % 2 == 1
    stats = ReturnMeter(1, 0.9).measure(np.zeros(200, np.int64), -np.ones(200, np.float32), ended & terminates, ended)
    assert stats["largest_return"] == pytest.approx(expected)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    overrides = ["stop.steps=1200", "replay.samples_per_insert=32", "learner.gamma=0", "learner.lr=0.01"]
    return raylearn.run(make_config(SERVO, *SMALL, *overrides, output=tmp_path_factory.mktemp("xqc")))


def test_it_learns_the_policy_and_its_known_value(trained):
    assert fresh_mean(trained.path, 10) > 17
    policy = raylearn.load_policy(trained.path)
    assert np.mean([policy.value([x, 0]) for x in (-0.5, 0, 0.5)]) == pytest.approx(1, abs=0.15)


def test_a_time_limit_is_not_the_end_of_the_world(train):
    overrides = ["stop.steps=1000", "replay.samples_per_insert=32", "learner.gamma=0.9", "sac.target_tau=0.2"]
    overrides += ["learner.lr=0.02", "evaluation.episodes=0"]
    result = train({"id": toy("Limited"), "kwargs": {"continuous": True}}, *SMALL, *overrides)
    policy = raylearn.load_policy(result.path, "latest")
    assert policy.value(policy.make_env().reset()[0]) == pytest.approx(10, abs=0.5)


def test_weights_keep_their_length_and_a_row_does_not_depend_on_its_batch(trained):
    weights = latest(trained.path)["learners"][0]["weights"]
    model = Model(make_plan(SERVO, *SMALL).task.model)
    model.load(weights)
    layers = [module for module in model.modules() if isinstance(module, NormalizedLayer)]
    assert len(layers) == 3
    for layer in layers:
        np.testing.assert_allclose(layer.weight.detach().norm(dim=1), 1, atol=1e-5)
        assert layer.standardizer.running_mean.any()
    batch = to_tensors({"observation": np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)})
    torch.testing.assert_close(model(batch)[0][:2], model(nest.take(batch, slice(2)))[0])


@pytest.mark.patient
def test_the_exported_policy_acts_as_the_loaded_one(trained, tmp_path):
    import onnxruntime

    export_onnx(str(trained.path), tmp_path / "policy.onnx")
    observations = np.float32([[0.3, -0.1], [-0.7, 0.2], [0, 0]])
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    actions, values = session.run(["action", "value"], {"observation": observations})
    expected = raylearn.load_policy(trained.path).act_batch(observations)
    np.testing.assert_allclose(actions, expected.actions, atol=1e-5)
    np.testing.assert_allclose(values, expected.values, atol=1e-5)


def test_a_warm_start_takes_the_variant_and_a_resume_keeps_it(trained, tmp_path):
    overrides = [
        f"init_from={trained.path}",
        "stop.steps=200",
        "evaluation.confirm_steps=0",
        "replay.samples_per_insert=8",
    ]
    result = raylearn.run(make_config(SERVO, *overrides, output=tmp_path))
    assert result.summary["best_score"] > 17
    assert resume(result, "stop.steps=400").summary["updates"] > result.summary["updates"]
    with pytest.raises(raylearn.InputError, match=r"sac\.variant"):
        resume(result, "sac.variant=quick")


@pytest.mark.parametrize("variant", ["quick", "xqc"])
def test_a_taught_policy_stays_while_its_critics_are_fitted(tmp_path, variant):
    overrides = [*SMALL, f"sac.variant={variant}", "demonstrations.source=tests.case_envs:copying_rule"]
    overrides += ["demonstrations.steps=100", "demonstrations.updates=20", "demonstrations.hold_steps=300"]
    overrides += ["replay.samples_per_insert=8", "evaluation.episodes=0"]

    def layers(result):
        model = Model(make_plan(SERVO, *overrides).task.model)
        model.load(latest(result.path)["learners"][0]["weights"])
        return model.head.last.weight.detach(), model.head.values[0][-1].bias.detach()

    result = raylearn.run(make_config(SERVO, *overrides, "stop.steps=1", output=tmp_path))
    imitated, held, released = layers(result), *(layers(resume(result, f"stop.steps={steps}")) for steps in (280, 500))
    assert torch.equal(imitated[0], held[0]) and not torch.equal(imitated[1], held[1])
    assert not torch.equal(held[0], released[0])


class OwnLoss(SAC):
    class Loss(SAC.Loss):
        pass


def test_a_loss_of_ones_own_is_never_replaced_by_it():
    assert isinstance(make_plan(SERVO, "env.step_seconds=1", algorithm=OwnLoss).make_parts().loss, OwnLoss.Loss)
    with pytest.raises(raylearn.InputError, match="would ignore the Loss of OwnLoss"):
        make_plan(SERVO, "sac.variant=xqc", algorithm=OwnLoss)
