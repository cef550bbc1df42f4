"""Any loss gets the same gradient from the compiled layers as from PyTorch's."""

import numpy as np
import pytest
import torch

from raylearn.algorithms import DQN, PPO, Losses
from raylearn.learning.engine import Engine
from raylearn.learning.objective import make_engine
from tests.helpers import make_plan, matching, toy


class Smoothed(PPO):
    """It runs the network three times, of which one has no gradient and one is not used."""

    class Loss(PPO.Loss):
        def __call__(self, online, target, batch, step):
            losses = super().__call__(online, target, batch, step)
            shifted = {name: leaf.roll(1, 0) for name, leaf in batch.observations.leaves.items()}
            other = online(batch.observations._replace(leaves=shifted)).value
            online(batch.observations._replace(leaves=dict(shifted)))
            frozen = online.frozen(batch.observations._replace(leaves=dict(shifted))).value
            return Losses(losses.loss + (other * (frozen + 1)).mean(), losses.metrics)


class Flattened(PPO):
    """It penalizes the derivative by the observations, which only PyTorch's layers have."""

    class Loss(PPO.Loss):
        def __call__(self, online, target, batch, step):
            losses = super().__call__(online, target, batch, step)
            seen = batch.observations.leaves["observation"].clone().requires_grad_()
            value = online(batch.observations._replace(leaves={"observation": seen})).value
            (slope,) = torch.autograd.grad(value.sum(), seen, create_graph=True)
            return Losses(losses.loss + slope.square().mean(), losses.metrics)


class Doubled(DQN):
    class Loss(DQN.Loss):
        def __call__(self, online, target, batch, step):
            losses = super().__call__(online, target, batch, step)
            return losses._replace(loss=2 * losses.loss)


@pytest.mark.parametrize(
    ("algorithm", "env", "overrides"),
    [
        (Smoothed, "CartPole-v1", []),
        (Smoothed, matching("mixed"), ["model.separate_value=false"]),
        (Smoothed, toy("Episodic"), ["model.lstm=16"]),
        (Flattened, "Pendulum-v1", []),
        (Doubled, "CartPole-v1", []),
        (Doubled, toy("NestedMasked"), ["dqn.double=true", "dqn.quantiles=3"]),
        (Doubled, toy("Episodic"), ["model.lstm=16", "dqn.sequence_steps=4", "dqn.burn_in_steps=2"]),
    ],
)
def test_the_gradient_is_pytorchs(train, monkeypatch, algorithm, env, overrides):
    updates, update = [], Engine.update

    def noting(engine, batch, minibatches, rule):
        minibatches = list(minibatches)
        updates.append((batch, minibatches[0]))
        return update(engine, batch, minibatches, rule)

    monkeypatch.setattr(Engine, "update", noting)
    overrides = [*overrides, "model.hidden=[8,8]", "stop.steps=400", "evaluation.episodes=0", "rollout.workers=1"]
    trained = train(env, *overrides, algorithm=algorithm, deterministic=True)
    batch, minibatch = updates[-1]
    assert trained.summary["updates"] > 0

    plans = [make_plan(env, *overrides, f"model.compiled={each}", algorithm=algorithm) for each in (True, False)]
    objectives = [plan.make_parts().objective for plan in plans]
    paths = [objective.path(plan.task, plan.learner) for plan, objective in zip(plans, objectives)]
    assert paths == ["PyTorch with compiled layers", "PyTorch"]
    engines = [make_engine(plan.task, plan.learner, objective) for plan, objective in zip(plans, objectives)]
    standardizer = plans[0].make_learner(0).weights().weights.content["standardizer"]
    if standardizer is not None:
        standardizer["scale"] += 0.5
    online, target = np.random.default_rng(0).normal(0, 0.3, (2, engines[0].size)).astype(np.float32)
    for engine in engines:
        engine.write("target", target)
        engine.write("parameters", online)
        engine.set_standardizer(standardizer)
    compiled, reference = (engine.differentiate(batch, minibatch, 0) for engine in engines)
    assert compiled.metrics == pytest.approx(reference.metrics, rel=1e-3, abs=2e-5)
    np.testing.assert_allclose(compiled.errors, reference.errors, rtol=1e-3, atol=1e-4)
    gradients = [engine.read("gradient") for engine in engines]
    assert np.abs(gradients[1]).max() > 1e-3
    np.testing.assert_allclose(*gradients, rtol=1e-3, atol=1e-4)
