import os

import numpy as np
import pytest
import torch

import raylearn
from raylearn.algorithms.a3c.shared_model import Gradient
from raylearn.models.model import Model
from raylearn.models.tensors import to_tensors
from raylearn.records.messages import Clock
from raylearn.runtime.calls import Payload
from tests.helpers import ROOT, fresh_mean, latest, make_plan, matching, recorded, rows, teach, toy, weights_of, work

PLAIN_UNITS = ["learner.normalize_returns=false", "model.normalize_observations=false"]


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
@pytest.mark.parametrize("override", ["a3c.sharing=learner", "a3c.sharing=memory", "model.compiled=false"])
def test_three_updates_match_a_hand_written_reference(override, optimizer):
    settings = ["a3c.gae_lambda=1", "a3c.rollout_steps=7", "rollout.envs_per_worker=1", "learner.gamma=0.9"]
    settings += ["learner.lr=7e-4", "learner.max_grad_norm=0.5", "a3c.entropy_weight=0.001", *PLAIN_UNITS]
    plan = make_plan(toy("Limited"), override, f"learner.optimizer={optimizer}", *settings, algorithm="a3c")
    learner, worker, reference = plan.make_learner(0), plan.make_worker(0, 0), Model(plan.task.model)
    reference.load(weights_of(learner))
    kind = torch.optim.Adam if optimizer == "adam" else torch.optim.RMSprop
    torch_optimizer = kind(reference.parameters(), 7e-4, eps=1e-5)
    played = recorded(worker)
    for _ in range(3):
        teach(learner, work(worker, weights_of(learner), 7))
        outputs = reference(to_tensors(played[-1].observations))[0]
        policy, values = torch.distributions.Categorical(logits=outputs[:, :2]), outputs[:, 2]
        returns = [bootstrap := values[0].item()]  # every observation is the same
        for ended in played[-1].ended[::-1]:
            returns.insert(0, 1 + 0.9 * (bootstrap if ended else returns[0]))
        advantages = torch.tensor(returns[:-1]) - values
        log_probs = policy.log_prob(torch.tensor(played[-1].actions))
        torch_optimizer.zero_grad()
        (-advantages.detach() * log_probs + 0.5 * advantages**2 - 0.001 * policy.entropy()).mean().backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 0.5)
        torch_optimizer.step()
    weights = weights_of(learner)
    assert weights["version"] == 3
    np.testing.assert_allclose(weights["parameters"], reference.flat, atol=2e-5)


@pytest.mark.parametrize(
    "strategy", [{"type": "epsilon_greedy", "epsilon": 0.5}, {"type": "soft_q", "temperature": 3}, "random"]
)
def test_the_expected_gradient_does_not_depend_on_the_strategy(strategy):
    def gradient(exploration):
        overrides = ["model.hidden=[]", "a3c.rollout_steps=2000", "a3c.value_weight=0"]
        plan = make_plan(matching("discrete"), *overrides, algorithm="a3c", exploration=exploration)
        weights = weights_of(plan.make_learner(0))
        weights["parameters"][:6] = [1, 0, -1, 0.5, 0, -0.5]
        return work(plan.make_worker(0, 0), weights, 1).block.content[0].values

    on_policy = gradient("stochastic_sampling")
    assert np.abs(on_policy).max() > 0.15
    np.testing.assert_allclose(gradient(strategy), on_policy, atol=0.03)


def test_rollouts_that_share_a_call_teach_a_lone_workers_learner_what_single_ones_do():
    def parameters(rollouts_a_call):
        plan = make_plan(
            "CartPole-v1", "a3c.rollout_steps=5", "learner.lr=1e-3", *PLAIN_UNITS, algorithm="a3c", deterministic=True
        )
        learner, worker = plan.make_learner(0), plan.make_worker(0, 0)
        while learner.weights().report.version < 4:
            teach(learner, work(worker, weights_of(learner), 20 * rollouts_a_call))
        return weights_of(learner)["parameters"]

    assert np.array_equal(parameters(4), parameters(1))


def test_stale_gradients_are_dropped():
    learner = make_plan(toy("Bandit"), "a3c.max_staleness=1", algorithm="a3c").make_learner(0)
    gradient = Gradient(np.ones_like(weights_of(learner)["parameters"]), 0, 10)
    report = learner.learn([Payload([gradient]), Payload([gradient] * 3)], [], Clock(0)).report
    assert (report.version, report.samples) == (2, 20)
    assert (report.metrics["staleness"], report.metrics["dropped_gradients"]) == (1.25, 0.5)


def test_a_group_of_gradients_makes_the_update_of_their_mean_without_a_stale_one():
    grouped = make_plan(toy("Bandit"), "a3c.gradients_per_update=3", algorithm="a3c").make_learner(0)
    single = make_plan(toy("Bandit"), algorithm="a3c").make_learner(0)
    values = np.random.default_rng(0).normal(size=(3, len(weights_of(single)["parameters"]))).astype(np.float32)
    first, second, third = (Gradient(row, 0, 10) for row in values)
    from_the_future = Gradient(values[0], 5, 10)

    waiting = grouped.learn([Payload([first, from_the_future, second])], [], Clock(0)).report
    assert (waiting.version, waiting.samples) == (0, 0)
    updated = grouped.learn([Payload([third])], [], Clock(0)).report
    assert (updated.version, updated.samples) == (1, 30)
    single.learn([Payload([Gradient(values.mean(0), 0, 30)])], [], Clock(0))
    assert np.array_equal(weights_of(grouped)["parameters"], weights_of(single)["parameters"])


def test_many_workers_gradients_stay_few_updates_old(train):
    result = train(toy("Bandit"), "rollout.workers=48", "stop.steps=20000", "evaluation.episodes=0", algorithm="a3c")
    assert 2 < max(row.get("staleness", 0) for row in rows(result.path)) <= 9


def test_the_lstm_state_carries_over_rollouts_and_training_sees_what_acting_saw():
    plan = make_plan(toy("Counter"), "model.lstm=8", "rollout.envs_per_worker=8", algorithm="a3c")
    worker = plan.make_worker(0, 0)
    worker.explorers[0].load(weights_of(plan.make_learner(0)))
    last_ended = worker.collect(8 * 3, 0)[0].ended[-8:]
    rollout = worker.collect(8 * 6, 0)[0]
    state = rollout.states[:8]
    assert last_ended.any() and not last_ended.all()
    assert (state.any((1, 2)) == ~last_ended).all()
    replayed = worker.explorers[0].network.model(
        to_tensors(rollout.observations), torch.tensor(state), torch.tensor(rollout.ended).view(6, 8)
    )
    np.testing.assert_allclose(replayed[0].detach(), rollout.outputs, atol=1e-6)


@pytest.mark.parametrize(("override", "low", "high"), [("seed=0", 0.95, 1), ("model.lstm=null", 0.35, 0.65)])
def test_only_an_lstm_remembers_the_cue(tmp_path, override, low, high):
    overrides = [override, "stop.steps=60000", f"output={tmp_path}/run", "runtime=local", "deterministic=true"]
    env = "examples.remember_the_cue:RememberTheCue"
    result = raylearn.run(raylearn.load_config(ROOT / "configs/cue_a3c_lstm.yaml", *overrides, f"env.id={env}"))
    policy, env, scores = raylearn.load_policy(result.path), raylearn.envs.make_env(env), []
    for seed in range(100):
        policy.reset()
        observation, terminated = env.reset(seed=seed)[0], False
        while not terminated:
            observation, reward, terminated, _, _ = env.step(policy.act(observation))
        scores.append(reward)
    assert low <= np.mean(scores) == fresh_mean(result.path, 100) <= high


@pytest.mark.parametrize("sharing", ["learner", "memory"])
def test_the_normalizer_sees_every_workers_steps_and_metrics_are_logged(train, sharing):
    shared_before = set(os.listdir("/dev/shm"))
    overrides = ["model.normalize_observations=true", "rollout.workers=3", "stop.steps=4800", f"a3c.sharing={sharing}"]
    result = train("CartPole-v1", *overrides, algorithm="a3c")
    assert latest(result.path)["learners"][0]["observations"]["count"] == result.summary["steps"]
    assert result.summary["samples"] == result.summary["steps"] == 128 * result.summary["updates"]
    assert {"entropy", "explained_variance", "staleness", "loss"} <= set().union(*rows(result.path))
    assert set(os.listdir("/dev/shm")) <= shared_before


def test_a_random_warm_up_of_continuous_actions_teaches_nothing(train):
    result = train(matching("box"), "exploration.random_steps=1600", "stop.steps=3200", algorithm="a3c")
    assert result.summary["updates"] == 10
