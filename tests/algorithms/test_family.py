"""R2D2, Rainbow's parts and SAC reach values and policies that are known."""

import numpy as np
import pytest

import raylearn
from raylearn.exploration.layer_noise import LayerNoise
from raylearn.records.messages import DenseLayer
from tests.helpers import applied, fresh_mean, latest, make_plan, matching, resume, rows, toy, weights_of

QUIET = ["evaluation.episodes=0", "deterministic=true"]
R2D2 = ["model.lstm=16", "model.hidden=[16]", "dqn.sequence_steps=4", "dqn.burn_in_steps=2", "learner.batch_size=128"]
RAINBOW = ["dqn.quantiles=4", "dqn.munchausen=true", "dqn.stream_width=16", "model.layer_norm=true"]
RAINBOW += ["exploration=noisy_nets"]
FIXED_RATE = ["learner.lr=3e-3", "learner.lr_decay=false", "learner.threads=1"]
FAMILY = {
    "r2d2": (toy("MaskedCue"), [*R2D2, "replay.shards=2"]),
    "rainbow": (toy("Bandit"), RAINBOW),
    "sac": (matching("box"), ["algorithm=sac", "replay.alpha=0.6"]),
}


@pytest.mark.parametrize(
    ("overrides", "low", "high"),
    [
        (R2D2, 0.95, 1),
        ([*R2D2, *RAINBOW, "env.previous_action=true"], 0.95, 1),
        ([], 0.35, 0.65),
    ],
)
def test_a_mask_and_memory_work_together(train, overrides, low, high):
    result = train(toy("MaskedCue"), *QUIET, "stop.steps=4000", *overrides)
    assert result.summary["restarts"] == 0  # an illegal action raises
    assert low <= fresh_mean(result.path, 100) <= high


def test_the_quantiles_of_a_return_with_two_peaks(train):
    """After two steps: 70% from U(−1, 1) and 30% from U(9, 11)."""
    run = train(applied("TwoPeaks"), *QUIET, "stop.steps=30000", "dqn.quantiles=10", "dqn.n_step=1", "learner.gamma=1")
    policy, levels = raylearn.load_policy(run.path, "latest"), (np.arange(10) + 0.5) / 10
    true = np.where(levels < 0.7, levels / 0.35 - 1, (levels - 0.7) / 0.15 + 9)
    for clock in (0, 1):
        np.testing.assert_allclose(policy.quantiles(clock)[policy.act(clock)], true, atol=0.3)
        assert policy.value(clock) == pytest.approx(3, abs=0.4)


@pytest.mark.parametrize("override", ["dqn.quantiles=8", "dqn.munchausen=true", "exploration=noisy_nets"])
def test_a_disaster_that_is_rarer_than_the_outermost_quantile_still_counts(train, override):
    policy = raylearn.load_policy(train(applied("Gamble"), *QUIET, "stop.steps=15000", override).path, "latest")
    assert (policy.act([1]), policy.value([1])) == (0, pytest.approx(1, abs=0.2))


@pytest.mark.parametrize(
    "overrides",
    [
        ["dqn.rescale_values=true", "dqn.target_every=5"],
        ["dqn.stream_width=8", "dqn.target_every=5"],
        ["algorithm=sac", "env.kwargs.continuous=true", "sac.target_tau=0.2"],
    ],
)
def test_a_time_limit_bootstraps(train, overrides):
    settings = ["learner.gamma=0.9", "learner.lr=0.02", "learner.lr_decay=true", "model.hidden=[16]", "stop.steps=3000"]
    run = train(toy("Limited"), *QUIET, *settings, *overrides).path
    assert raylearn.load_policy(run, "latest").value([1]) == pytest.approx(10, abs=0.3)


def test_a_strategy_acts_on_plain_values_whatever_the_head():
    strategy = {"type": "soft_q", "temperature": 10}
    plan = make_plan(
        toy("Bandit"), "dqn.rescale_values=true", "dqn.quantiles=3", "model.hidden=[]", exploration=strategy
    )
    weights, worker = weights_of(plan.make_learner(0)), plan.make_worker(0, 0)
    weights["parameters"][:] = 0
    weights["parameters"][-9:] = [1, -1, 3, *[50] * 6]  # the biases: advantages, the value and quantiles
    worker.explorers[0].load(weights)
    rollout = worker.collect(64, 0)[0]
    q = np.array([23.76, 7.952])  # h⁻¹(4) and h⁻¹(2)
    np.testing.assert_allclose(
        np.exp(rollout.log_probs), (np.exp(q / 10) / np.exp(q / 10).sum())[rollout.actions], 1e-2
    )


def test_the_noises_gradient_is_the_losss_slope():
    layers, start = [DenseLayer(2, 3, 4), DenseLayer(20, 4, 1)], np.linspace(-1, 1, 27, dtype=np.float32)

    def noisy(nudge):
        noise = LayerNoise(layers, 0.5, np.random.default_rng(0))
        noise.deviations += nudge
        return noise, noise.added_to(start)

    noise, parameters = noisy(0)
    slopes = [(np.sin(noisy(step)[1]).sum() - np.sin(noisy(-step)[1]).sum()) / 0.02 for step in 0.01 * np.eye(23)]
    np.testing.assert_allclose(noise.gradient(np.cos(parameters)), slopes, atol=1e-3)
    assert np.flatnonzero(parameters == start).tolist() == [0, 1, 18, 19, 25, 26]
    assert np.linalg.matrix_rank((parameters - start)[2:14].reshape(4, 3), 1e-5) == 1


def test_the_noise_shrinks_where_it_only_harms(train):
    run = train(toy("Bandit"), *QUIET, "stop.steps=6000", "exploration=noisy_nets").path
    first, *_, last = (row["parameter_noise_std"] for row in rows(run) if "parameter_noise_std" in row)
    assert latest(run)["learners"][0]["exploration"]["deviations"][-100:].mean() < 0.7 * 0.5 / 8
    assert last <= first


@pytest.mark.parametrize(
    ("env", "overrides", "lowest"),
    [
        (matching("box"), ["model.compiled=false", "replay.alpha=0.6", "model.hidden=[16]"], -0.3),
        (matching("boxes"), ["env.previous_reward=true"], -60),
        (
            toy("PixelDial"),
            ["model.conv=[[4,3,3]]", "model.hidden=[32]", *FIXED_RATE, "model.normalize_images=false"],
            0.75,
        ),
    ],
)
def test_sac_learns_any_bounds_and_observations(train, env, overrides, lowest):
    assert fresh_mean(train(env, *QUIET, "stop.steps=1500", *overrides, algorithm="sac").path) > lowest


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_sac_counts_a_rare_disaster_in_any_units(train, unit):
    run = train(applied("Stake", unit=unit), *QUIET, "stop.steps=10000", algorithm="sac").path
    policy = raylearn.load_policy(run, "latest")
    assert policy.act([1])[0] < 0.2
    assert policy.value([1]) / unit == pytest.approx(1, abs=0.5)


@pytest.mark.parametrize(
    ("env", "overrides", "message"),
    [
        (matching("discrete"), ["algorithm=sac"], "sac needs continuous actions, but"),
        (matching("mixed"), ["algorithm=sac"], "sac needs continuous actions, but"),
        (
            matching("unbounded"),
            ["algorithm=sac", "env.action_range=null"],
            "sac needs continuous actions with finite bounds",
        ),
        (matching("box"), ["algorithm=sac", "model.lstm=4"], "no memory"),
        (toy("Bandit"), ["dqn.stream_width=4", "dqn.dueling=false"], "dqn.stream_width: needs dqn.dueling"),
        (toy("Bandit"), ["dqn.rescale_values=true", "learner.normalize_returns=true"], "one of the two"),
        (toy("Bandit"), ["model.residual=[4]"], "applies to images"),
        (toy("Bandit"), ["model.lstm=4", "replay.capacity=600"], "for a sequence from each env"),
        (toy("Bandit"), ["model.lstm=4", "replay.shards=2", "rollout.workers=1"], "as many workers"),
    ],
)
def test_what_cannot_work_is_refused(env, overrides, message):
    with pytest.raises(raylearn.InputError, match=message):
        make_plan(env, *overrides)


def test_a_setting_that_does_nothing_is_named(train, capsys):
    train(toy("Bandit"), "stop.steps=200", "dqn.burn_in_steps=3", "dqn.munchausen=false", "dqn.munchausen_share=0.5")
    said = capsys.readouterr().err
    assert "dqn.burn_in_steps has no effect without model.lstm" in said
    assert "dqn.munchausen_share has no effect without dqn.munchausen" in said


def test_the_residual_encoder_learns(train):
    settings = ["model.residual=[4]", "model.hidden=[16]", "learner.lr=3e-3", "learner.threads=1", "stop.steps=1500"]
    assert fresh_mean(train(toy("PixelBandit"), *QUIET, *settings).path) > 0.9


@pytest.mark.parametrize("name", FAMILY)
def test_it_repeats_and_resumes_whole(train, capsys, name):
    env, overrides = FAMILY[name]
    first, second = (train(env, *QUIET, "stop.steps=600", *overrides) for _ in range(2))
    before = latest(first.path)
    np.testing.assert_equal(before["learners"][0], latest(second.path)["learners"][0])
    resume(first)
    np.testing.assert_equal(latest(first.path)["learners"][0], before["learners"][0])
    summary = resume(first, "stop.steps=1200").summary
    assert summary["updates"] > 1.8 * first.summary["updates"] > 0
    assert summary["replay_size"] > 1100
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_a_policy_adds_the_previous_action_and_reward_itself(train, algorithm):
    previous = ["env.previous_action=true", "env.previous_reward=true", "env.frame_stack=2", "model.lstm=4"]
    run = train(toy("Episodic"), *QUIET, "stop.steps=1000", *previous, algorithm=algorithm).path

    def values(policy, env):
        (observation, info), reward, is_over, found = env.reset(seed=3), None, False, []
        while not is_over:
            found.append(policy.value(observation, info, reward=reward))
            observation, reward, terminated, truncated, info = env.step(policy.act(observation, info, reward=reward))
            is_over = terminated or truncated
        return found

    bare, wrapped = (raylearn.load_policy(run, "latest") for _ in range(2))
    plain_env = raylearn.envs.make_env(toy("Episodic"))
    found = values(bare, plain_env)
    assert len(found) > 3
    assert found == values(wrapped, wrapped.make_env())
    with pytest.raises(raylearn.InputError, match="reward="):
        bare.act(*plain_env.reset())
