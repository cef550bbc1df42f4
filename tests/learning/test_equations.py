import numpy as np
import pytest

from raylearn.algorithms import A3C, IMPALA, PPO, Trajectories, vtrace

STEPS, ENVS = 7, 3


def random_trajectories(random, on_policy=False):
    values, rewards, next_values = random.normal(size=(3, STEPS, ENVS)).astype(np.float32)
    ended = random.random((STEPS, ENVS)) < 0.3
    discounts = np.float32(0.9) * ~(ended & (random.random((STEPS, ENVS)) < 0.5))
    log_probs = np.log(random.uniform(0.1, 1, (1 if on_policy else 3, STEPS, ENVS)), dtype=np.float32)
    return Trajectories(
        None, rewards, discounts, ended, values, next_values, *np.broadcast_to(log_probs, (3, STEPS, ENVS))
    )


def papers_sum(played, lambda_, rho, c):
    """v_s = V(x_s) + Σ_t γ^(t−s)·(Π_{s≤i<t} c_i)·ρ_t·δ_t, and the advantages r_s + γ·v_{s+1} − V(x_s)."""
    delta = played.rewards + played.discounts * played.next_values - played.values
    corrections = np.zeros((STEPS + 1, ENVS))
    for s, env in np.ndindex(STEPS, ENVS):
        for t in range(s, STEPS):
            if not played.ended[s:t, env].any():
                trace = np.prod([played.discounts[i, env] * lambda_ * c[i, env] for i in range(s, t)])
                corrections[s, env] += trace * rho[t, env] * delta[t, env]
    return delta + ~played.ended * played.discounts * lambda_ * corrections[1:], played.values + corrections[:-1]


@pytest.mark.parametrize("seed", range(12))
def test_impalas_targets_are_the_papers_sum(seed):
    random = np.random.default_rng(seed)
    played = random_trajectories(random)
    lambda_, max_rho, max_c = (float(random.choice(values)) for values in ([0, 0.9, 1], [0.8, 1, 5], [0.5, 1, 2]))
    ratio = np.exp(played.log_probs - played.behaviour_log_probs)
    rho, c = np.minimum(ratio, max_rho), np.minimum(ratio, max_c)
    advantages, returns = papers_sum(played, lambda_, rho, c)
    targets = IMPALA.Loss(IMPALA.Settings(gae_lambda=lambda_, max_rho=max_rho, max_c=max_c)).targets(played)
    np.testing.assert_allclose(targets, (rho * advantages, returns), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_on_policy_advantages_are_gae_and_ppo_standardizes_them(seed):
    played, ones = random_trajectories(np.random.default_rng(seed), on_policy=True), np.ones((STEPS, ENVS))
    gae, returns = papers_sum(played, 0.95, ones, ones)
    np.testing.assert_allclose(gae, returns - played.values, atol=1e-5)
    np.testing.assert_allclose(A3C.Loss(A3C.Settings()).targets(played), (gae, returns), atol=1e-5)
    standardized = (gae - gae.mean()) / gae.std()
    np.testing.assert_allclose(PPO.Loss(PPO.Settings()).targets(played), (standardized, returns), atol=1e-5)


def test_lambda_one_gives_n_step_returns():
    ones, values = np.ones((3, 1), np.float32), np.float32([[5], [6], [7], [8]])
    played = Trajectories(None, ones, ones / 2, ones < 0, values[:3], values[1:], ones, ones, ones)
    assert vtrace(played).returns.ravel().tolist() == [1 + 0.5 + 0.25 + 1, 1 + 0.5 + 2, 1 + 4]
