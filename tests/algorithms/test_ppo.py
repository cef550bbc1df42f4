import numpy as np
import pytest
import torch

import raylearn
from raylearn.models.model import Model
from tests.helpers import make_plan, recorded, rows, teach, toy, weights_of, work


@pytest.mark.parametrize("compiled", [True, False])
def test_a_round_matches_a_hand_written_reference(compiled):
    plain = {"normalize_returns": False, "batch_size": 64, "lr": 0.01, "gamma": 0.9, "max_grad_norm": 0.5}
    plan = make_plan(
        "CartPole-v1",
        algorithm="ppo",
        rollout={"workers": 1, "envs_per_worker": 2},
        ppo={"rollout_steps": 32, "epochs": 6, "clip": 0.05},
        model={"normalize_observations": False, "compiled": compiled},
        learner=plain,
        **{"env.max_episode_steps": 12},
    )
    learner, worker, model = plan.make_learner(0), plan.make_worker(0, 0), Model(plan.task.model)
    model.load(weights_of(learner))
    played = recorded(worker)
    metrics = teach(learner, work(worker, weights_of(learner), 64)).report.metrics
    (rollout,) = played
    assert rollout.terminated.any() and (rollout.ended & ~rollout.terminated).any()

    def predict(observations):
        outputs = model({"observation": torch.tensor(observations["observation"])})[0]
        return torch.distributions.Categorical(logits=outputs[:, :2]), outputs[:, 2]

    actions = torch.tensor(rollout.actions)
    with torch.no_grad():
        old_policy, values = predict(rollout.observations)
        next_values = predict(rollout.next_observations)[1]
    advantages = torch.zeros(64 + 2)
    for row in reversed(range(64)):  # rows are [time, env]
        delta = 1 + 0.9 * next_values[row] * (not rollout.terminated[row]) - values[row]
        advantages[row] = delta + 0.9 * 0.95 * advantages[row + 2] * (not rollout.ended[row])
    advantages = advantages[:64]
    returns = values + advantages
    advantages = (advantages - advantages.mean()) / advantages.std(correction=0)
    optimizer, clip_shares = torch.optim.Adam(model.parameters(), 0.01, eps=1e-5), []
    for _ in range(6):
        policy, value = predict(rollout.observations)
        ratio = (policy.log_prob(actions) - old_policy.log_prob(actions)).exp()
        gain = torch.min(ratio * advantages, ratio.clamp(0.95, 1.05) * advantages)
        optimizer.zero_grad()
        (-gain + 0.5 * (returns - value) ** 2 - 0.01 * policy.entropy()).mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        clip_shares.append(((ratio - 1).abs() > 0.05).float().mean().item())
    np.testing.assert_allclose(weights_of(learner)["parameters"], model.flat, atol=1e-4)
    assert 0 < metrics["clip_share"] == pytest.approx(np.mean(clip_shares))


@pytest.mark.parametrize(
    "overrides", [[], ["model.lstm=8"], ["model.lstm=8", "rollout.vector=shared_memory", "rollout.ready_envs=2"]]
)
def test_the_learner_sees_the_policy_that_acted(overrides):
    """Though statistics move between rounds, and episodes end within trajectories."""
    sizes = ["rollout.workers=1", "rollout.envs_per_worker=3", "ppo.rollout_steps=4", "learner.batch_size=8"]
    plan = make_plan(toy("Counter"), *sizes, *overrides, "learner.lr=0", algorithm="ppo")
    learner, worker = plan.make_learner(0), plan.make_worker(0, 0)
    noise = np.random.default_rng(0).normal(0, 0.3, learner.engine.size)
    learner.engine.write("parameters", noise.astype(np.float32))
    try:
        divergences = [teach(learner, work(worker, weights_of(learner), 36)).report.metrics["kl"] for _ in range(4)]
    finally:
        worker.close()
    assert divergences[0] > 1e-3  # the first statistics replace none at all
    assert max(divergences[1:]) < 1e-7


def test_the_kl_stop_ends_a_rounds_updates_and_the_metrics_are_logged(train):
    settings = ["stop.steps=8192", "rollout.workers=2", "evaluation.episodes=0"]
    settings += ["ppo.rollout_steps=128", "learner.batch_size=128"]
    free, stopped = (train("CartPole-v1", *settings, f"ppo.max_kl={kl}", algorithm="ppo") for kl in ("null", 1e-3))
    assert free.summary["updates"] == 4 * 10 * 16
    assert 4 <= stopped.summary["updates"] < free.summary["updates"] / 3
    assert stopped.summary["samples"] == 128 * stopped.summary["updates"]
    assert {"kl", "clip_share", "entropy", "explained_variance", "return_scale"} <= set().union(*rows(free.path))


def test_the_learning_rate_falls_over_the_run_unless_that_is_turned_off(train):
    def last_rate(result):
        return [row["lr"] for row in rows(result.path) if "lr" in row][-1]

    settings = ["stop.steps=2048", "ppo.rollout_steps=128", "rollout.workers=2", "evaluation.episodes=0"]
    for overrides, expected in (([], 0.5e-3), (["learner.lr=1e-3"], 0.5e-3), (["learner.lr_decay=false"], 1e-3)):
        first = train(toy("Bandit"), *settings, *overrides, algorithm="ppo")
        assert last_rate(first) == 1e-3
        assert last_rate(raylearn.run({"output": first.path, "stop.steps": 4096}, resume=True)) == expected
