import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import raylearn
from raylearn.core import nest
from raylearn.models.model import Model
from raylearn.models.tensors import to_tensors
from raylearn.records.messages import Clock
from raylearn.replay.shard import ReplaySample
from raylearn.runtime.calls import Payload
from tests.helpers import latest, make_plan, toy, weights_of, work


def random_items(random, count, masked):
    def observations():
        x = random.normal(size=(count, 1)).astype(np.float32)
        legal = (random.random((count, 3)) < 0.6) | (np.arange(3) == random.integers(3, size=(count, 1)))
        return {"x": x, "action_mask": legal.astype(np.int8)} if masked else {"observation": x}

    items = {"observations": observations(), "next_observations": observations()}
    legal = items["observations"].get("action_mask", np.ones((count, 3)))
    items["actions"] = (random.random((count, 3)) * legal).argmax(1)
    items["returns"] = random.normal(0, 2, count).astype(np.float32)
    items["discounts"] = np.float32(0.9) * (random.random(count) < 0.8)
    return items


def learn(learner, items, weights, step=0):
    drawn = ReplaySample(0, np.arange(len(weights)), items, weights)
    return learner.learn([Payload(drawn)], [], Clock(step))


def textbook_updates(plan, online, items, weights, lr):
    """One sample at a time, with autograd and torch.optim."""
    dqn, learner, target = plan.make_parts().loss.settings, plan.learner, copy.deepcopy(online)
    kind = torch.optim.Adam if learner.optimizer == "adam" else torch.optim.RMSprop
    optimizer = kind(online.parameters(), lr, eps=learner.optimizer_epsilon)

    def q(model, observations, row):
        outputs = model(to_tensors({name: array[row : row + 1] for name, array in observations.items()}))[0][0]
        legal = [a for a in range(3) if "action_mask" not in observations or observations["action_mask"][row, a]]
        return {a: outputs[a] + (outputs[3] - outputs[legal].mean() if dqn.dueling else 0) for a in legal}

    errors = []
    for update, rows in enumerate(np.arange(len(weights)).reshape(-1, learner.batch_size), 1):
        optimizer.zero_grad()
        for row in rows:
            with torch.no_grad():
                selector = q(online if dqn.double else target, items["next_observations"], row)
                best = q(target, items["next_observations"], row)[max(selector, key=selector.get)]
            goal = items["returns"][row] + items["discounts"][row] * best
            value = q(online, items["observations"], row)[items["actions"][row]]
            (torch.nn.functional.huber_loss(value, goal, delta=dqn.huber_delta) * weights[row] / len(rows)).backward()
            errors.append((goal - value).item())
        gradient = torch.cat([parameter.grad.flatten() for parameter in online.parameters()])
        torch.nn.utils.clip_grad_norm_(online.parameters(), learner.max_grad_norm or np.inf)
        optimizer.step()
        if update % dqn.target_every == 0:
            for slow, fast in zip(target.parameters(), online.parameters()):
                slow.data.lerp_(fast.data, dqn.target_tau)
    flat = [torch.nn.utils.parameters_to_vector(model.parameters()).detach() for model in (online, target)]
    return errors, gradient, *flat


@pytest.mark.parametrize("seed", range(24))
def test_both_paths_match_the_textbook(seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    masked, batch_size = pick(False, True), pick(1, 5, 16)
    plan = make_plan(
        {"id": toy("Masked"), "kwargs": {"where": "observation"}}
        if masked
        else {"id": toy("Matching"), "kwargs": {"kind": "discrete"}},
        model={"hidden": random.integers(1, 40, seed % 4).tolist(), "activation": pick("relu", "tanh")},
        dqn={
            "double": pick(False, True),
            "dueling": pick(False, True),
            "huber_delta": pick(0.5, 1, 100),
            "target_every": pick(1, 2, 3, 100),
            "target_tau": pick(1, 0.3),
        },
        learner={
            "batch_size": batch_size,
            "optimizer": pick("adam", "rmsprop"),
            "optimizer_epsilon": 1e-3,
            "max_grad_norm": pick(None, 0.1, 10),
            "lr": {"start": 0.02, "end": 0, "steps": 100},
        },
    )
    items, weights = random_items(random, 5 * batch_size, masked), random.random(5 * batch_size, np.float32)
    normalized = (weights.reshape(5, -1) / weights.reshape(5, -1).max(1, keepdims=True)).ravel()
    start = Model(plan.task.model)
    start.load(weights_of(plan.make_learner(0)))
    expected = textbook_updates(plan, start, items, normalized, lr=0.01)
    uncompiled = replace(plan.task.model, settings=plan.task.model.settings.model_copy(update={"compiled": False}))
    learners = plan.make_learner(0), replace(plan, tasks=[replace(plan.task, model=uncompiled)]).make_learner(0)
    assert [type(learner.engine).__name__ for learner in learners] == ["CompiledEngine", "TorchEngine"]
    if seed % 2:  # the operations that a GPU would run
        optimizer = learners[1].engine._optimizer
        optimizer.step = optimizer.step_with_torch
    metrics = []
    for learner in learners:
        errors = []
        for rows in (slice(batch_size), slice(batch_size, None)):
            learned = learn(learner, nest.take(items, rows), weights[rows], step=50)
            errors += learned.errors.content[0].errors.tolist()
        metrics.append(learned.report.metrics)
        vectors = [learner.engine.read(name) for name in ("gradient", "parameters", "target")]
        for got, wanted in zip([errors, *vectors], expected):
            np.testing.assert_allclose(got, wanted, atol=1e-4)
    assert metrics[0] == pytest.approx(metrics[1], abs=1e-4)


def test_a_block_stays_on_the_learners_device(monkeypatch):
    """The meta device holds no data, so any trip through NumPy before the end would raise."""
    env = {"id": toy("Masked"), "kwargs": {"where": "observation"}}
    plan = make_plan(env, "learner.batch_size=4", "learner.optimizer=rmsprop")
    learner = replace(plan, learner=plan.learner.model_copy(update={"device": "meta"})).make_learner(0)
    leaving = []

    def leave(tensor, force):
        leaving.append(tuple(tensor.shape))
        return np.zeros(tensor.shape, np.float32)

    monkeypatch.setattr(torch.Tensor, "numpy", leave)
    learn(learner, random_items(np.random.default_rng(0), 12, True), np.ones(12, np.float32))
    assert leaving == [(3,), (12,), (learner.engine.size,)]  # metrics, errors and weights


@pytest.mark.parametrize("normalize_returns", [False, True])
def test_first_priorities_are_the_learners_td_errors(normalize_returns):
    settings = ["env.reward_scale=1e-6", "learner.batch_size=1", "learner.lr=0"]
    plan = make_plan(toy("Counter"), *settings, f"learner.normalize_returns={normalize_returns}")
    learner, worker = plan.make_learner(0), plan.make_worker(0, 0)
    learner.learn([Payload(None)], [work(worker, weights_of(learner), 200).stats], Clock(0))
    inserts = work(plan.make_worker(0, 1), weights_of(learner), 200).block.content
    (errors,) = learn(learner, inserts.items, np.ones(len(inserts.errors))).errors.content
    np.testing.assert_allclose(errors.errors, inserts.errors, rtol=1e-3, atol=0.02)
    assert errors.unit == inserts.unit


@pytest.mark.parametrize("where", ["info", "observation"])
def test_an_illegal_action_is_never_chosen_or_bootstrapped(train, where):
    env = {"id": toy("Masked"), "kwargs": {"where": where}}
    result = train(env, "dqn.n_step=1", "learner.gamma=1", "stop.steps=8000", "evaluation.episodes=2")
    policy, env = (raylearn.load_policy(result.path, "latest"), raylearn.envs.make_env(env["id"], kwargs=env["kwargs"]))
    first = env.reset()
    assert (result.summary["restarts"], result.summary["best_score"]) == (0, 3)
    assert (policy.act(*first), policy.value(*first)) == (2, pytest.approx(3, abs=0.1))


@pytest.mark.parametrize("compiled", [True, False])
def test_a_nan_loss_stops_the_run_and_leaves_the_checkpoints(train, compiled):
    lr = "learner.lr={points: [[3000, 1e-3], [3001, 1e30]]}"
    result = train("CartPole-v1", lr, "stop.steps=2000", f"model.compiled={compiled}", "evaluation.episodes=0")
    before = latest(result.path)
    with pytest.raises(raylearn.TrainingError, match="NaN or infinite"):
        raylearn.run({"output": result.path, "stop": {"steps": 50_000}}, resume=True)
    np.testing.assert_equal(latest(result.path), before)
