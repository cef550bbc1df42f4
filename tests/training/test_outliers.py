"""No single reading or reward decides a scale for the rest of a run."""

import numpy as np
import pytest

import raylearn
from raylearn.units.outliers import OutlierFilter
from tests.helpers import case, fresh_mean, rows

QUIET = ["evaluation.episodes=0", "deterministic=true"]


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
@pytest.mark.parametrize(
    "env",
    [case("NoEcho"), case("NoEcho", sentinel=-1e30, rate=0.02), case("Blowup"), case("Blowup", size=1e9, at=1)],
    ids=["sentinel", "frequent sentinel", "reward", "first reward"],
)
def test_it_learns_as_if_there_were_no_outlier(train, env, algorithm):
    run = train(env, *QUIET, "stop.steps=20000", algorithm=algorithm).path
    assert fresh_mean(run, checkpoint="latest") > 18.5


@pytest.mark.parametrize(("algorithm", "steps"), [("dqn", 10_000), ("ppo", 6000)])
def test_pixels_need_not_use_their_declared_range(train, algorithm, steps):
    """In 6,000 steps DQN does not always get there even with pixels that use all of it."""
    settings = [f"stop.steps={steps}", "model.conv=[[16,4,4]]", "model.hidden=[32]"]
    assert fresh_mean(train(case("Dim"), *QUIET, *settings, algorithm=algorithm).path, 10, checkpoint="latest") > 19


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
@pytest.mark.parametrize("spike", [{"observation": 9999}, {"reward": -1e6}], ids=str)
def test_one_wrong_step_does_not_keep_cartpole_from_being_solved(train, spike, algorithm):
    settings = ["stop.steps=80000", "stop.score=475", "deterministic=true"]
    assert train(case("Spike", at=250, **spike), *settings, algorithm=algorithm).summary["stopped_by"] == "score"


def test_a_warm_start_adapts_to_other_units(train):
    rich = train(case("ScaledPole", prize=1000), *QUIET, "stop.steps=20000", algorithm="ppo").path
    settings = ["stop.steps=120000", "stop.score=475", "deterministic=true", f"init_from={rich}"]
    assert train(case("ScaledPole", flip=True), *settings).summary["stopped_by"] == "score"


@pytest.mark.parametrize("overrides", [["stop.steps=20000"], ["stop.steps=60000", "rollout.envs_per_worker=1000"]])
def test_q_values_stay_near_what_is_possible(train, overrides):
    run = train("CartPole-v1", *QUIET, *overrides, algorithm="dqn").path
    most = 1 / (1 - raylearn.load_config(run / "config.yaml").learner.gamma)
    assert 20 < max(row.get("q", 0) for row in rows(run)) < 1.2 * most


@pytest.mark.parametrize("seed", range(5))
def test_only_wild_readings_are_moved(seed):
    generator = np.random.default_rng(seed)
    scale, shift = 10 ** generator.uniform(-6, 6), generator.normal(0, 100)
    clean = np.stack([shift + generator.normal(size=512), generator.random(512) < 0.01, np.arange(512)], 1) * scale
    kept, spoiled = clean.copy(), clean.copy()
    wild = generator.random(512) < 0.05
    spoiled[wild, 0] = scale * (shift + generator.choice([-1e4, 1e4]))
    for readings in (kept, spoiled):
        OutlierFilter().apply(readings, None)
    np.testing.assert_array_equal(kept, clean)
    np.testing.assert_array_equal(spoiled[~wild], clean[~wild])
    assert clean[:, 0].min() <= spoiled[:, 0].min() < spoiled[:, 0].max() <= clean[:, 0].max()
