"""Limits steer learning."""

import numpy as np
import pytest

import raylearn
from raylearn.policy.scoring import score_run
from raylearn.records.experience import Experience
from raylearn.replay.n_step import whole_windows
from raylearn.rollout.costs import Bound, CostMeter, Stretches
from raylearn.store.checkpoints import Checkpoints
from raylearn.training.price import Episodes, Price, PriceState
from tests.helpers import latest, resume, rows

THIRD = "evaluation.require={cost: {at_most: 3.33}}"


def priced(name, /, **kwargs):
    return {"id": f"tests.priced_envs:{name}", "kwargs": kwargs}


def bound(over, sign=1.0, highest=0.5, is_running_mean=False, share=None):
    return Bound("x", over, sign, highest, share, is_flag=False, is_running_mean=is_running_mean, fixed_price=None)


def steps_of(numbers, slots, ended):
    steps = Experience.unplayed({}, None, None, np.zeros((len(numbers), 1)))
    steps.env_ids, steps.ended, steps.watched = np.asarray(slots), np.asarray(ended), np.array(numbers)[:, None]
    return steps


@pytest.mark.parametrize("sign", [1.0, -1.0])
@pytest.mark.parametrize(
    ("over", "is_running_mean", "of_episode"),
    [
        ("sum", False, np.sum),
        ("mean", False, np.mean),
        ("max", False, np.max),
        ("min", False, np.min),
        ("last", False, lambda numbers: numbers[-1]),
        ("last", True, lambda numbers: numbers[-1]),
    ],
)
def test_a_sample_has_its_episodes_number_however_the_steps_are_cut(over, is_running_mean, of_episode, sign):
    random = np.random.default_rng(0)
    slots, numbers, ended = random.integers(3, size=300), random.normal(size=300), random.random(300) < 0.15
    meter = CostMeter([bound(over, sign, is_running_mean=is_running_mean)], Stretches(), slots=3)
    for part in np.array_split(np.arange(300), 7):
        meter.costs_of(steps_of(numbers[part], slots[part], ended[part]))
    expected, open_episodes = [], [[], [], []]
    for slot, number, has_ended in zip(slots, numbers, ended):
        open_episodes[slot].append(number)
        if has_ended:
            expected.append(sign * of_episode(open_episodes[slot]))
            open_episodes[slot] = []
    sampled = np.concatenate([samples.numbers[:, 0] for samples in meter.take_samples()])
    np.testing.assert_allclose(sampled, expected, atol=1e-9)


def test_a_running_mean_charges_each_step_its_own_part():
    own = np.random.default_rng(0).random(50)
    running = np.cumsum(own) / np.arange(1, 51)
    meter = CostMeter([bound("last", is_running_mean=True)], Stretches(), slots=1)
    costs = meter.costs_of(steps_of(running, np.zeros(50, int), np.zeros(50, bool)))
    np.testing.assert_allclose(costs[:, 0], own - 0.5, atol=1e-6)


def test_a_stretch_of_a_long_episode_stands_for_a_whole_one():
    meter = CostMeter([bound("sum")], Stretches(steps=10, episode_steps=1000), slots=1)
    meter.costs_of(steps_of(np.full(25, 0.5), np.zeros(25, int), np.zeros(25, bool)))
    (samples,) = meter.take_samples()
    assert samples.numbers.tolist() == [[500.0], [500.0]]


def test_a_windows_costs_are_discounted_like_its_rewards():
    random = np.random.default_rng(0)
    steps = steps_of(np.zeros(60), random.integers(2, size=60), random.random(60) < 0.2)
    steps.rewards, steps.elapsed = random.random(60, np.float32), random.random(60, np.float32)
    steps.costs = np.stack([steps.rewards, -2 * steps.rewards], 1)
    windows, _ = whole_windows(steps, 0.8, 3)
    np.testing.assert_allclose(windows.costs, windows.returns[:, None] * [1, -2], rtol=1e-5)


@pytest.mark.parametrize("lag", [0.05, 0.5])
@pytest.mark.parametrize(("score_unit", "number_unit"), [(1, 1), (1e6, 1e-3), (1e-4, 1e5)])
def test_a_price_settles_in_any_units(lag, score_unit, number_unit):
    """The policy takes the offers that pay more than the price, as far as it has caught up with that."""
    random, taken, prices = np.random.default_rng(0), 1.0, []
    price = Price(bound("sum", highest=30 * number_unit), verdict_steps=1e5, state=PriceState())
    for _ in range(400):
        taken += lag * (max(0.0, 1 - price.state.price * number_unit / score_unit) - taken)
        offers = random.random((10, 100))
        is_taken = offers > 1 - taken
        numbers, scores = number_unit * is_taken.sum(1), score_unit * (offers * is_taken).sum(1)
        price.follow(Episodes(np.zeros(10, int), scores, np.full(10, 100), numbers, numbers), progress=1 / 400)
        prices.append(price.state.price * number_unit / score_unit)
    np.testing.assert_allclose(prices[-60:], 0.7, atol=0.06)


def assert_best_third_is_taken(result, scale=1.0, least=2.4):
    fresh = score_run(str(result.path), episode_count=1000)
    assert result.summary["limits"] in ("kept", "too close to call")
    assert least < fresh.mean / scale < 2.9


@pytest.mark.parametrize(
    "settings",
    [
        ["algorithm=ppo", "stop.steps=15e4"],
        ["algorithm=dqn"],
        ["algorithm=a3c", "stop.steps=1e5"],
        ["algorithm=impala", "stop.steps=1e5"],
        ["algorithm=dqn", "model.lstm=16", "dqn.sequence_steps=10", "dqn.burn_in_steps=0"],
    ],
)
def test_every_algorithm_learns_the_best_policy_within_a_limit(train, settings):
    result = train(priced("Offers"), THIRD, "stop.steps=6e4", *settings, deterministic=True)
    assert_best_third_is_taken(result, least=2.2)


def test_the_price_is_in_the_scores_units(train, capsys):
    limit = "evaluation.require={cost: {at_most: 0.00333}}"
    result = train(priced("Offers", unit=1e-3, pay=500), limit, "algorithm=dqn", "stop.steps=6e4", deterministic=True)
    assert_best_third_is_taken(result, scale=500)
    assert result.summary["prices"]["cost"] == pytest.approx(2 / 3 * 500 / 1e-3, rel=0.2)
    assert rows(result.path)[-1]["price/cost"] == result.summary["prices"]["cost"]
    assert "a limit that is looser by 0.0001 is worth about" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("limits", "least", "most"),
    [
        ("taken: {at_most: 3.33, over: last}", 2.4, 2.85),
        ("declined_share: {at_least: 0.667, over: last}", 2.4, 2.85),
        ("cost: {at_most: 0.333, over: mean}", 2.4, 2.85),
        ("cost: {at_most: 5, share: 0.9}", 2.0, 3.0),
        ("took_poor_offer: {at_most: 0.05}", 3.2, 3.85),
        ("taken_offer: {at_most: 0.8, over: max, share: 0.9}", 2.6, 3.35),
        ("taken_offer: {at_most: 0.8, over: max, share: 0.9}, cost: {at_most: 3}", 1.5, 2.05),
    ],
)
def test_each_kind_of_limit_is_learned(train, limits, least, most):
    result = train(priced("Offers"), f"evaluation.require={{{limits}}}", "stop.steps=6e4", deterministic=True)
    assert result.summary["limits"] in ("kept", "too close to call")
    assert least < score_run(str(result.path), episode_count=1000).mean < most


@pytest.mark.parametrize("env", [priced("BatchedOffers"), priced("Buyers"), priced("SixValues")])
def test_batches_teams_and_safety_gymnasiums_step_are_steered(train, env):
    assert_best_third_is_taken(train(env, THIRD, "algorithm=ppo", "stop.steps=15e4", deterministic=True), least=2.2)


def test_a_registered_env_may_return_its_cost_too():
    env = raylearn.envs.make_env("tests.priced_envs:SixValues-v0")
    env.reset(seed=0)
    outcomes = [env.step(1)[3:] for _ in range(5)]
    assert outcomes == [(False, {"cost": 1.0})] * 4 + [(True, {"cost": 1.0})]


def test_a_limit_that_cannot_be_kept_is_said_to_be_so(train, capsys):
    limit = "evaluation.require={cost: {at_least: 12}}"
    result = train(priced("Offers", pay=-1), limit, "algorithm=ppo", "stop.steps=15e4", deterministic=True)
    assert result.summary["limits"] == "broken"
    assert score_run(str(result.path)).numbers["taken"] == 10
    assert "perhaps no policy can keep it" in capsys.readouterr().err


def test_a_loose_limit_is_free_and_a_price_of_0_steers_nothing(train):
    settings = ("algorithm=ppo", "stop.steps=6000")
    plain = train(priced("Offers"), *settings, deterministic=True)
    for limit in ("{at_most: 11}", "{at_most: 1, price: 0}"):
        result = train(priced("Offers"), *settings, f"evaluation.require={{cost: {limit}}}", deterministic=True)
        assert not any(result.summary.get("prices", {}).values())
        own, other = (latest(run.path)["learners"][0]["weights"]["parameters"] for run in (result, plain))
        np.testing.assert_array_equal(own, other)


def test_old_steps_in_replay_are_learned_at_todays_price(train):
    limit = "evaluation.require={cost: {at_most: 3, price: 0.25}}"
    result = train(priced("Offers"), limit, "algorithm=dqn", "stop.steps=8000", deterministic=True)
    policy = raylearn.load_policy(result.path, "latest")
    assert [policy.act([offer]) for offer in (0.1, 0.4)] == [0, 1]
    _, piece = Checkpoints(result.path).snapshots.load(0)
    assert piece["items"]["returns"].min() >= 0 < piece["items"]["costs"].max()


def test_a_price_survives_a_resume(train):
    result = train(priced("Offers"), THIRD, "algorithm=dqn", "stop.steps=10000", deterministic=True)
    before = latest(result.path)["prices"]
    assert result.summary["prices"]["cost"] > 0
    assert resume(result).summary["prices"] == result.summary["prices"]
    assert latest(result.path)["prices"] == before


def test_prices_are_the_same_on_ray(train, private_ray):
    settings = (THIRD, "algorithm=dqn", "stop.steps=4000", "rollout.vector=subprocess", "evaluation.every_steps=2000")
    local, on_ray = (train(priced("Offers"), *settings, deterministic=True, runtime=each) for each in ("local", "ray"))
    assert on_ray.summary["prices"] == local.summary["prices"] != {"cost": 0.0}
