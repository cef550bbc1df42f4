"""Each part of the replayed losses against a slow twin, on both paths."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from raylearn.exploration.distributions import SquashedGaussian
from raylearn.learning.batches import Inputs, TeachingTerms, Transitions
from raylearn.learning.objective import make_engine
from raylearn.models.model import Model
from raylearn.models.rescaling import squeezed, unsqueezed
from raylearn.models.tensors import to_tensors
from tests.algorithms.test_dqn import random_items
from tests.helpers import make_plan, matching, toy

ROWS = 7


def h(x):
    return torch.sign(x) * ((x.abs() + 1).sqrt() - 1) + 1e-3 * x


def h_inverse(y):
    y = y.double()
    return (torch.sign(y) * ((((1 + 4e-3 * (y.abs() + 1 + 1e-3)).sqrt() - 1) / 2e-3) ** 2 - 1)).float()


def test_the_rescaling_is_the_papers_and_can_be_undone():
    x = torch.tensor([-1e6, -30, -1, -1e-2, 0, 1e-2, 2, 1e4])
    np.testing.assert_allclose(squeezed(x), h(x.double()), rtol=1e-5)
    np.testing.assert_allclose(unsqueezed(squeezed(x)), x, rtol=1e-5)


def random_models(spec, random):
    models = Model(spec, 1), Model(spec, 2)
    for model in models:
        model.flat += torch.tensor(random.normal(0, 0.2, len(model.flat)), dtype=torch.float32)
    return models


def require_twin(plan, models, batch, loss, errors):
    """Returns the names of the engines that were tried."""
    (online, target), names = models, []
    gradient = online.gradient(loss)
    for compiled in (True, False):
        spec = replace(plan.task.model, settings=plan.task.model.settings.model_copy(update={"compiled": compiled}))
        engine = make_engine(replace(plan.task, model=spec), plan.learner, plan.make_parts().objective)
        engine.write("parameters", online.flat.numpy())
        engine.write("target", target.flat.numpy())
        outcome = engine.differentiate(batch, np.arange(ROWS)[::-1].copy(), 0)
        assert outcome.metrics["loss"] == pytest.approx(loss.item(), rel=1e-3, abs=1e-4)
        np.testing.assert_allclose(outcome.errors, errors, rtol=1e-3, atol=1e-3)
        np.testing.assert_allclose(engine.read("gradient"), gradient, rtol=1e-3, atol=2e-4)
        names.append(type(engine).__name__)
    return names


@pytest.mark.parametrize("seed", range(32))
def test_dqns_parts_in_every_combination(seed):
    random = np.random.default_rng(seed)
    has_quantiles, munchausen, dueling, rescales, has_streams = (bool(seed >> bit & 1) for bit in range(5))
    count, has_streams, tau = 4 * has_quantiles, has_streams and dueling, 0.02
    dqn = {"quantiles": count or None, "munchausen": munchausen, "dueling": dueling, "rescale_values": rescales}
    dqn |= {"munchausen_temperature": tau, "stream_width": 5 if has_streams else None}
    model = {"hidden": [6], "normalize_observations": False}
    plan = make_plan({"id": toy("Masked"), "kwargs": {"where": "observation"}}, dqn=dqn, model=model)
    online, target = models = random_models(plan.task.model, random)
    items, weights = random_items(random, ROWS, masked=True), random.random(ROWS, np.float32)
    teaching = TeachingTerms(np.float32(0.5) * (np.arange(ROWS) % 2 == 0), np.full(ROWS, 0.3, np.float32))
    plain, learned = (h_inverse, h) if rescales else (torch.clone, torch.clone)

    def predict(model, observations, row):
        hidden = model.trunk(torch.tensor(observations["x"][row]))
        outputs = model.head.last(model.head.streams[0](hidden) if has_streams else hidden)
        value = model.head.last(model.head.streams[1](hidden))[3] if has_streams else outputs[3] if dueling else 0
        legal = np.flatnonzero(observations["action_mask"][row]).tolist()
        q = {a: plain(outputs[a] + (value - outputs[legal].mean() if dueling else 0)) for a in legal}
        return q, plain(outputs[3 + dueling :]).reshape(3, count)

    def log_policy(q):
        return dict(zip(q, (torch.stack([*q.values()]) / tau).log_softmax(0)))

    loss, errors = 0, []
    for row, (action, reward, discount) in enumerate(zip(items["actions"], items["returns"], items["discounts"])):
        with torch.no_grad():
            next_q, next_quantiles = predict(target, items["next_observations"], row)
            selector = next_q if munchausen else predict(online, items["next_observations"], row)[0]
            best = max(selector, key=selector.get)
            goal = reward + discount * next_q[best]
            if munchausen:
                bonus = 0.9 * max(tau * log_policy(predict(target, items["observations"], row)[0])[action], -tau / 0.03)
                soft = sum(log_pi.exp() * (next_q[a] - tau * log_pi) for a, log_pi in log_policy(next_q).items())
                goal = reward + bonus + discount * soft
        q, quantiles = predict(online, items["observations"], row)
        own = 0.5 * (learned(goal) - learned(q[action])) ** 2
        for i, j in np.ndindex(count, count):
            error = learned(reward + discount * next_quantiles[best, j]) - learned(quantiles[action, i])
            own = own + abs((i + 0.5) / count - float(error < 0)) * error.abs() / count**2
        own = own + teaching.weights[row] * (max(q[a] + 0.3 * (a != action) for a in q) - q[action])
        loss = loss + weights[row] * own / ROWS
        errors.append((goal - q[action]).item())

    before, after = (Inputs.of(plan.task.model, items[key]) for key in ("observations", "next_observations"))
    batch = Transitions(before, items["actions"], items["returns"], items["discounts"], after, weights, None, teaching)
    engines = require_twin(plan, models, batch, loss, errors)
    assert (engines[0] == "CompiledEngine") == (not rescales)


@pytest.mark.parametrize("seed", range(6))
def test_sac(seed):
    random = np.random.default_rng(seed)
    model = {"hidden": [9, 5][: seed % 3], "activation": ["relu", "tanh"][seed % 2], "normalize_observations": False}
    sac = {"initial_temperature": 0.3, "target_entropy": -0.7}
    plan = make_plan(matching("box"), algorithm="sac", model=model, sac=sac)
    online, target = models = random_models(plan.task.model, random)
    online.flat[0] = 0.05
    x_tm1, x_t = random.normal(size=(2, ROWS, 1)).astype(np.float32)
    actions, noise = random.uniform(-1, 1, (ROWS, 2)).astype(np.float32), random.standard_normal((ROWS, 2, 2), "f")
    rewards, discounts, weights = random.random((3, ROWS), np.float32)

    def draw(x, noise):
        mean, log_std = online.head.last(online.trunk(torch.tensor(x))).chunk(2)
        log_std = -7 + 8 * torch.sigmoid(log_std + math.log(7))
        u = mean + log_std.exp() * torch.tensor(noise)
        log_prob = torch.distributions.Normal(mean, log_std.exp()).log_prob(u) - (1 - u.double().tanh() ** 2).log()
        return u.tanh(), log_prob.sum().float()

    def critics(model, x, action):
        return torch.cat([critic(torch.cat([torch.tensor(x), action])) for critic in model.head.values])

    fixed = Model(plan.task.model)
    fixed.flat.copy_(online.flat)
    alpha, loss, errors = 0.3 * (10 * online.free_weights[0]).exp(), 0, []
    for row in range(ROWS):
        with torch.no_grad():
            action, log_prob = draw(x_t[row], noise[row, 1])
            soft = critics(target, x_t[row], action).min() - alpha * (log_prob - 1.4)
        error = rewards[row] + discounts[row] * soft - critics(online, x_tm1[row], torch.tensor(actions[row]))
        action, log_prob = draw(x_tm1[row], noise[row, 0])
        own = 0.5 * (error**2).sum() + alpha.item() * log_prob - critics(fixed, x_tm1[row], action).min()
        loss = loss + weights[row] * (own - alpha * (log_prob.item() - 1.4)) / ROWS
        errors.append(error.abs().mean().item())

    before, after = (Inputs({"observation": x}, None) for x in (x_tm1, x_t))
    batch = Transitions(before, actions, rewards, discounts, after, weights, noise)
    assert require_twin(plan, models, batch, loss, errors) == ["CompiledEngine", "TorchEngine"]


def test_only_the_critics_train_an_encoder():
    plan = make_plan(toy("PixelDial"), "model.images=[observation]", "model.hidden=[4]", algorithm="sac")
    model = Model(plan.task.model, 0)
    prediction = model.predict(to_tensors({"observation": np.full((2, 6, 6, 3), 99, np.uint8)}), None, None, None)

    def reached(loss):
        gradients = torch.autograd.grad(loss.sum(), [*model.parameters()], allow_unused=True, retain_graph=True)
        return {
            name.removeprefix("head.").split(".")[0]
            for (name, _), found in zip(model.named_parameters(), gradients)
            if found is not None
        }

    assert reached(prediction.q_of(prediction.policy.mode())) == {"trunk", "last"}
    assert reached(prediction.q_pair(torch.zeros(2, 1))) == {"encoder", "values"}


def test_a_squashed_gaussians_density_is_that_of_its_samples():
    policy = SquashedGaussian(np.full((20_000, 1), 0.7, np.float32), np.full((20_000, 1), math.log(0.8), np.float32))
    actions, log_probs = policy.draw(np.random.default_rng(0).standard_normal((20_000, 1), np.float32))
    np.testing.assert_allclose(policy.log_prob(actions), log_probs, atol=2e-2)
    assert policy.entropy()[0] == pytest.approx(-log_probs.mean(), abs=0.02)
    grid = np.linspace(-1, 1, 20_000, dtype=np.float32)[:, None]
    density = np.exp(policy.log_prob(grid)) * 2 / len(grid)
    assert (density.sum(), density @ grid[:, 0]) == pytest.approx((1, actions.mean()), abs=0.01)
