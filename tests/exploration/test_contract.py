"""Every action-choosing strategy, on every framework."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from gymnasium import spaces
from scipy import special, stats

from raylearn import InputError
from raylearn.core import nest
from raylearn.exploration import (
    Categorical,
    DiagonalGaussian,
    EpsilonGreedy,
    MultiCategorical,
    TupleDistribution,
    make_exploration,
)

TENSOR = {"numpy": np.asarray, "torch": torch.tensor, "tf": tf.constant}
TYPE = {"numpy": np.ndarray, "torch": torch.Tensor, "tf": tf.Tensor}
ROWS = 20_000
LOGITS, MEAN, LOG_STD = np.float32([0.5, 2, 1, -1]), np.float32([0.3, -0.6]), np.float32([-1, 0.2])
BOX = spaces.Box(-1, 3, (2,))
FALLING = {"type": "linear", "start": 1, "end": 0.2, "steps": 100}  # 0.6 at step 50
OWN = "examples.own_strategy:SampleSometimes"


def softmax(legal, temperature=1.0):
    return special.softmax(np.where(legal, LOGITS / temperature, -np.inf))


def mixture(epsilon, legal, base=None):
    base = legal / legal.sum() if base is None else base
    return epsilon * base + (1 - epsilon) * (np.arange(4) == softmax(legal).argmax())


DISCRETE = [
    ({"type": "stochastic_sampling"}, softmax),
    ({"type": "stochastic_sampling", "temperature": FALLING, "random_steps": 50}, lambda m: softmax(m, 0.6)),
    ({"type": "stochastic_sampling", "random_steps": 51}, lambda m: mixture(1, m)),
    ({"type": "epsilon_greedy", "epsilon": FALLING}, lambda m: mixture(0.6, m)),
    ({"type": "epsilon_greedy", "epsilon": 0}, lambda m: mixture(0, m)),
    ({"type": "per_worker_epsilon_greedy", "epsilon": FALLING, "alpha": 0}, lambda m: mixture(0.6, m)),
    ({"type": "ez_greedy", "epsilon": FALLING}, lambda m: mixture(0.6, m)),
    (
        {"type": "soft_q", "temperature": {"type": "exponential", "start": 8, "end": 0.5, "steps": 100}},
        lambda m: softmax(m, 2),
    ),
    ({"type": "random"}, lambda m: mixture(1, m)),
    ({"type": "parameter_noise", "inner": "soft_q"}, softmax),
    ({"type": "rnd", "inner": {"type": "epsilon_greedy", "epsilon": 0.3}}, lambda m: mixture(0.3, m)),
    ({"type": OWN, "share": FALLING}, lambda m: mixture(0.6, m, softmax(m))),
]
CONTINUOUS = [
    ({"type": "stochastic_sampling"}, stats.norm(MEAN, np.exp(LOG_STD))),
    ({"type": "stochastic_sampling", "temperature": 2}, stats.norm(MEAN, 2 * np.exp(LOG_STD))),
    ({"type": "stochastic_sampling", "std": FALLING}, stats.norm(MEAN, 0.6)),
    ({"type": "random"}, stats.uniform([-1, -1], 4)),
    ({"type": "gaussian_noise", "std": FALLING}, stats.norm(MEAN, 0.6)),
    ({"type": "ornstein_uhlenbeck", "std": FALLING}, stats.norm(MEAN, 0.6)),
]


class Driver:
    """Calls a strategy as a user of one framework would, and returns NumPy arrays."""

    def __init__(self, mode):
        self.framework, self.traced = mode.partition(".")[0], mode == "tf.function"

    def rows(self, row, count=ROWS):
        return TENSOR[self.framework](np.tile(row, (count, 1)))

    def make(self, config, space, **arguments):
        return make_exploration(config, space, framework=self.framework, observation_space=BOX, **arguments)

    def actor(self, strategy, distribution):
        def act(timestep, explore):
            return strategy.get_exploration_action(
                action_distribution=distribution(), timestep=timestep, explore=explore
            )

        function = tf.function(act) if self.traced else act

        def call(timestep=50, explore=True):
            result = function(*map(tf.constant if self.traced else lambda x: x, (timestep, explore)))
            assert all(isinstance(leaf, TYPE[self.framework]) for _, leaf in nest.leaves(result))
            actions, log_probs = nest.map_leaves(strategy.ops.to_numpy, result)
            assert log_probs.dtype == np.float32
            return actions, log_probs

        return call


@pytest.fixture(params=["numpy", "torch", "tf", "tf.function"])
def driver(request):
    return Driver(request.param)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("config", "formula"), DISCRETE)
def test_discrete_frequencies_and_log_probs(driver, config, formula, masked):
    legal = np.array([True, not masked, True, True])
    strategy = driver.make(config, spaces.Discrete(4, start=-1))
    act = driver.actor(strategy, lambda: Categorical(driver.rows(LOGITS), driver.rows(legal) if masked else None))
    actions, log_probs = act()
    np.testing.assert_allclose(np.bincount(actions + 1, minlength=4) / ROWS, formula(legal), atol=0.015)
    np.testing.assert_allclose(np.exp(log_probs), formula(legal)[actions + 1], rtol=1e-4)
    actions, log_probs = act(explore=False)
    assert actions.tolist() == [softmax(legal).argmax() - 1] * ROWS
    assert log_probs.tolist() == [0] * ROWS


@pytest.mark.parametrize(("config", "law"), CONTINUOUS)
def test_continuous_moments_and_log_probs(driver, config, law):
    act = driver.actor(driver.make(config, BOX), lambda: DiagonalGaussian(driver.rows(MEAN), driver.rows(LOG_STD)))
    actions, log_probs = act()
    np.testing.assert_allclose([actions.mean(0), actions.std(0)], [law.mean(), law.std()], atol=0.06)
    np.testing.assert_allclose(log_probs, law.logpdf(actions).sum(1), atol=1e-4)
    actions, log_probs = act(explore=False)
    assert (actions == MEAN).all()
    assert log_probs.tolist() == [0] * ROWS


@pytest.mark.parametrize("name", ["stochastic_sampling", "epsilon_greedy", "ez_greedy", "soft_q", "random"])
def test_composite_actions_have_their_joint_probability(driver, name):
    space = spaces.Tuple([spaces.Discrete(4), spaces.MultiDiscrete([2, 2], start=[0, 2])])
    logits = driver.rows(LOGITS)
    act = driver.actor(
        driver.make(name, space), lambda: TupleDistribution([Categorical(logits), MultiCategorical(logits, [2, 2])])
    )
    (first, second), log_probs = act()
    assert space.contains((first[0], second[0]))
    _, inverse, counts = np.unique(np.c_[first, second], axis=0, return_inverse=True, return_counts=True)
    np.testing.assert_allclose(np.exp(log_probs), counts[inverse] / ROWS, atol=0.015)
    (first, second), log_probs = act(explore=False)
    assert (first[0], second[0].tolist(), log_probs.shape) == (1, [1, 2], (ROWS,))


def test_mixed_composite_actions(driver):
    def distribution():
        return TupleDistribution([Categorical(driver.rows(LOGITS)), DiagonalGaussian(driver.rows(MEAN), 0.0)])

    space = spaces.Tuple([spaces.Discrete(4), BOX])
    (choices, reals), log_probs = driver.actor(driver.make("stochastic_sampling", space), distribution)()
    expected = np.log(softmax(True))[choices] + stats.norm(MEAN).logpdf(reals).sum(1)
    np.testing.assert_allclose(log_probs, expected, atol=1e-4)


def test_the_ladder_spans_all_workers(driver):
    strategy = driver.make("per_worker_epsilon_greedy", spaces.Discrete(4), num_envs=4, first_env=4, total_envs=8)

    def distribution():
        subset = Categorical(driver.rows(LOGITS, 2))
        subset.env_ids = np.array([3, 0])
        return subset

    actions, log_probs = driver.actor(strategy, distribution)()
    expected = [mixture(0.4 ** (1 + env), np.ones(4, bool))[action] for env, action in zip((7, 4), actions)]
    np.testing.assert_allclose(np.exp(log_probs), expected, rtol=1e-5)


def test_ez_greedy_holds_for_a_heavy_tail_until_the_episode_ends(driver):
    config = {"type": "ez_greedy", "epsilon": {"start": 1, "end": 1e-9, "steps": 1}, "max_duration": 5}
    strategy = driver.make(config, spaces.Discrete(4))
    act = driver.actor(strategy, lambda: Categorical(driver.rows(LOGITS)))
    first, _ = act(0)
    other = first != 1
    for step in range(2, 7):
        actions, log_probs = act(step)
        assert np.mean(actions[other] == first[other]) == pytest.approx((step <= 5) / step, abs=0.015)
        assert not log_probs[actions != 1].any()
    act(0)
    strategy.on_episode_start(np.arange(ROWS // 2))
    actions, _ = act(1)
    assert (actions[: ROWS // 2] == 1).all()
    assert (actions[ROWS // 2 :] != 1).any()
    only_last = driver.actor(strategy, lambda: Categorical(driver.rows(LOGITS), driver.rows([0, 0, 0, 1])))
    assert (only_last(1)[0] == 3).all()


def test_ornstein_uhlenbeck_remembers_its_noise(driver):
    strategy = driver.make({"type": "ornstein_uhlenbeck", "std": 0.5, "theta": 0.2}, BOX)
    act = driver.actor(strategy, lambda: DiagonalGaussian(driver.rows(MEAN), 0.0))
    (first, _), (second, log_probs) = act(), act()
    np.testing.assert_allclose(log_probs, stats.norm(MEAN + 0.8 * (first - MEAN), 0.5).logpdf(second).sum(1), atol=1e-4)
    strategy.on_episode_start()
    assert act()[0].std(0) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("name", ["ez_greedy", "ornstein_uhlenbeck", "stochastic_sampling", "rnd"])
def test_seeds_repeat_and_state_continues(driver, name):
    def start(seed):
        strategy = driver.make(name, spaces.Discrete(4) if name == "ez_greedy" else BOX, seed=seed)
        kind = Categorical if name == "ez_greedy" else lambda rows: DiagonalGaussian(rows[:, :2], 0.0)
        return strategy, driver.actor(strategy, lambda: kind(driver.rows(LOGITS, 500)))

    (strategy, act), (_, same), (other, act_other) = start(1), start(1), start(2)
    first = act()
    np.testing.assert_equal(same(), first)
    assert not np.array_equal(act_other()[0], first[0])
    other.load_state_dict(strategy.state_dict())
    np.testing.assert_equal(act_other(), act())


def test_the_framework_is_required_and_checked():
    with pytest.raises(TypeError, match="framework"):
        EpsilonGreedy(spaces.Discrete(2))
    with pytest.raises(InputError, match="the choices are numpy, tf, torch"):
        EpsilonGreedy(spaces.Discrete(2), framework="jax")
    with pytest.raises(TypeError, match="framework is torch"):
        EpsilonGreedy(spaces.Discrete(4), framework="torch").get_exploration_action(
            action_distribution=Categorical(LOGITS[None]), timestep=0
        )


def test_torch_results_stay_on_the_inputs_device():
    strategy = make_exploration("per_worker_epsilon_greedy", spaces.Discrete(4, start=1), framework="torch")
    result = strategy.get_exploration_action(
        action_distribution=Categorical(torch.zeros(3, 4, device="meta")), timestep=0
    )
    assert [tensor.device.type for tensor in result] == ["meta", "meta"]
