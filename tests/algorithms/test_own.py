"""Algorithms from outside, made of public names."""

import ast
from dataclasses import replace
from functools import wraps

import numpy as np
import pytest

import raylearn
from raylearn.algorithms import (
    A3C,
    DQN,
    PPO,
    ActorCriticHead,
    Algorithm,
    Limit,
    Losses,
    QHead,
    Queued,
    Replayed,
    Scheduled,
    TargetNetwork,
    TransitionLoss,
)
from tests.helpers import ROOT, fresh_mean, latest, rows, toy

PENALIZED = f"{ROOT}/examples/own_loss.py:PenalizedPPO"
PQN = f"{ROOT}/examples/pqn.py:PQN"


@pytest.mark.parametrize(("name", "lines"), [("own_loss.py", 25), ("pqn.py", 100)])
def test_the_examples_are_short_and_use_public_names_only(name, lines):
    source = (ROOT / "examples" / name).read_text()
    assert len(source.splitlines()) < lines
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("raylearn"):
            assert node.module == "raylearn.algorithms"
            assert {alias.name for alias in node.names} <= set(raylearn.algorithms.__all__)
        assert not (isinstance(node, ast.Attribute) and node.attr.startswith("_") and node.attr != "__call__")


def test_a_changed_loss_takes_effect_with_settings_of_its_own(train):
    def run(*overrides):
        settings = [
            "stop.steps=4096",
            "evaluation.episodes=0",
            "ppo.epochs=3",
            "deterministic=true",
            "rollout.workers=2",
        ]
        return train(toy("Bandit"), *settings, *overrides).path

    plain = run("algorithm=ppo")
    same, held = (run(f"algorithm={PENALIZED}", f"algorithm_settings.kl_weight={weight}") for weight in (0, 100))
    np.testing.assert_allclose(
        *(latest(each)["learners"][0]["weights"]["parameters"] for each in (plain, same)), atol=1e-3
    )
    assert fresh_mean(held, 200, sample=True) < 0.6 < fresh_mean(same, 200, sample=True)
    stored = raylearn.load_config(held / "config.yaml")
    assert (stored.ppo.epochs, stored.algorithm_settings) == (3, {"kl_weight": 100})


def test_pqn_learns_resumes_and_evaluates(train):
    first = train(
        "CartPole-v1", "stop.steps=16384", "learner.lr=1e-3", "rollout.workers=2", algorithm=PQN, deterministic=True
    )
    result = raylearn.run({"output": first.path, "stop": {"steps": 400_000, "score": 200}}, resume=True)
    assert result.summary["updates"] == result.summary["samples"] // 128 > first.summary["updates"]
    assert fresh_mean(result.path, 20) > 150


def test_pqn_values_a_time_limit(train):
    settings = ["learner.gamma=0.9", "stop.steps=20000", "rollout.envs_per_worker=4", "rollout.workers=1"]
    result = train(
        toy("Limited"), *settings, "model.hidden=[8]", "learner.lr=0.01", "learner.lr_decay=true", algorithm=PQN
    )
    assert raylearn.load_policy(result.path, "latest").value([1]) == pytest.approx(10, abs=0.3)


class SquaredError(TransitionLoss):
    def __call__(self, online, target, batch, step):
        goal = batch.returns + batch.discounts * target(batch.next_observations).value
        errors = goal - online(batch.observations).q_of(batch.actions)
        return Losses((batch.weights * errors.square()).mean(), errors=errors)


class PlainQ(Algorithm):
    default_exploration = "epsilon_greedy"

    def parts(self, settings):
        return Replayed(head=QHead(), loss=SquaredError(settings), target=TargetNetwork(every=50))


class NoEntropyA3C(A3C):
    class Loss(A3C.Loss):
        def __call__(self, online, target, batch, step):
            metrics = super().__call__(online, target, batch, step).metrics
            return Losses(metrics["policy_loss"] + metrics["value_loss"], {"mine": metrics["entropy"]})


def test_an_own_loss_learns_from_replay_and_in_a3cs_workers(train):
    assert fresh_mean(train(toy("Bandit"), "stop.steps=2048", algorithm=PlainQ).path) == 1
    result = train(toy("Bandit"), "stop.steps=4000", algorithm=NoEntropyA3C)
    assert fresh_mean(result.path) == 1
    assert "mine" in set().union(*rows(result.path))


def test_a_default_that_a_subclass_declares_wins_over_the_built_ins(train):
    class Curious(PPO):
        class Settings(PPO.Settings):
            entropy_weight: Scheduled = 0.05

    assert (
        latest(train(toy("Bandit"), "stop.steps=1", algorithm=Curious).path)["config"]["ppo"]["entropy_weight"] == 0.05
    )


def with_loss(base, call=None, targets=None):
    methods = {name: method for name, method in (("__call__", call), ("targets", targets)) if method}
    return type("Mine", (base,), {"Loss": type("Loss", (base.Loss,), methods)})


def with_limit(algorithm, settings):
    return replace(PPO.parts(algorithm, settings), limit=Limit("entropie", 1))


def with_metric_named_steps(loss, *arguments):
    return PPO.Loss.__call__(loss, *arguments)._replace(metrics={"steps": 1})


def with_parts(parts, **attributes):
    return type("Mine", (Algorithm,), {"parts": lambda self, settings: parts(settings), **attributes})


@pytest.mark.parametrize(
    ("algorithm", "overrides", "message"),
    [
        (PQN, ["algorithm_settings.q_lamda=1"], "algorithm_settings.q_lamda: unknown key; did you mean 'q_lambda'"),
        (PQN, ["algorithm_settings.q_lambda=2"], "algorithm_settings.q_lambda: should be less than or equal to 1"),
        (PQN, ["env.id=Pendulum-v1"], "PQN needs discrete actions"),
        (PENALIZED, ["algorithm_settings.clip=0.1"], "algorithm_settings.clip: is inherited; set it as ppo.clip"),
        (dict, [], "is not a subclass of raylearn.algorithms.Algorithm"),
        (Algorithm, [], "should define parts"),
        (with_parts(lambda settings: None), [], "should return a Replayed or a Queued"),
        (with_parts(lambda settings: 1 / 0), [], r"test_own.py, line \d+\): ZeroDivisionError"),
        (with_parts(lambda s: Replayed(head=QHead, loss=SquaredError(s))), [], "head should be a QHead()"),
        (with_parts(lambda s: Replayed(head=ActorCriticHead(), loss=SquaredError(s))), [], "needs a QHead"),
        (with_parts(lambda s: Queued(head=QHead(), loss=SquaredError(s), rollout_steps=1)), [], "TrajectoryLoss"),
        (type("Mine", (PlainQ,), {"defaults": lambda *_: {"lerner": {}}}), [], "did you mean 'learner'"),
        (type("Mine", (PlainQ,), {"defaults": lambda *_: {"env": {"reward_scale": 2}}}), [], "cannot set 'env'"),
        (type("Mine", (PlainQ,), {"defaults": lambda *_: {"learner": {"lr": -1}}}), [], "are wrong: learner.lr"),
        (with_parts(lambda s: Replayed(head=QHead(), loss=SquaredError(s), target=100)), [], "a TargetNetwork"),
        (type("Mine", (PPO,), {"parts": with_limit}), [], "Limit names 'entropie'.*did you mean 'entropy'"),
        (with_loss(PPO, with_metric_named_steps), [], "'steps' is one of the run's own"),
        (with_loss(PPO, wraps(PPO.Loss.__call__)(lambda *_: 1 / 0)), [], "ZeroDivisionError"),
        (with_loss(PPO, lambda *_: 0.0), [], "should return Losses, not float"),
        (with_loss(PPO, lambda _, online, target, batch, step: online(batch.observations).q), [], "need a QHead"),
        (with_loss(PPO, lambda _, online, target, batch, step: batch.reward), [], r"line \d+\): AttributeError"),
        (with_loss(PPO, targets=lambda _, played: played.rewards.ravel()), [], r"arrays of \[time, sequence\]"),
        (with_loss(DQN, lambda _, online, target, b, step: Losses(target(b.observations).q.sum())), [], "depends on"),
        (with_loss(DQN, lambda _, online, target, b, step: Losses(online(b.observations).q.sum())), [], "priorities"),
    ],
)
def test_a_mistake_gets_one_message_before_anything_starts(train, algorithm, overrides, message):
    with pytest.raises(raylearn.InputError, match=message):
        train(toy("Bandit"), *overrides, algorithm=algorithm)
    assert list(train.folder.iterdir()) == []
