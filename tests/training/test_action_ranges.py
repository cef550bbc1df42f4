"""Declared bounds are often not the useful range of an action."""

import gymnasium
import numpy as np
import pytest

import raylearn
from raylearn.core.errors import SettingError
from raylearn.planning.placement import Machine
from raylearn.planning.planner import resolve
from raylearn.trial.trying import look_at_env, search_actions
from tests.case_envs import Servo
from tests.helpers import case, fresh_mean, make_config, make_plan, resume

QUICK = ["evaluation.confirm_steps=0", "evaluation.sample=false", "deterministic=true"]


class Fragile(Servo):
    def pay(self, action):
        if abs(action[0]) > 5:
            raise OverflowError("the solver diverged")
        return super().pay(action)


class TwoServos(Servo):
    """Its first entry is useful within ±1, and its second within ±1,000."""

    def __init__(self):
        super().__init__()
        self.action_space = gymnasium.spaces.Box(-1e6, 1e6, (2,))

    def pay(self, action):
        return float(np.maximum(0, 1 - abs(action / [1, 1000] - self.x)).sum())


class Deaf(Servo):
    def pay(self, action):
        return 1.0


def in_other_units(name, factor, bound):
    def make():
        env = gymnasium.make(name)
        low, high = env.action_space.low, env.action_space.high
        space = gymnasium.spaces.Box(-bound, bound, low.shape)
        return gymnasium.wrappers.TransformAction(env, lambda action: np.clip(action / factor, low, high), space)

    return make


def searched(env, *overrides):
    config = make_config(env, *overrides)
    return search_actions(config, look_at_env(config), None, cores=2)


def planned_after_search(env, *overrides):
    return resolve(make_config(env, *overrides), searched(env, *overrides), Machine(2))


@pytest.mark.parametrize(
    ("env", "useful"),
    [
        (case("Servo", low=-100, high=100), [1]),
        (case("Servo", low=-1e6, high=1e6), [1]),
        (case("Servo", low=-np.inf, high=np.inf, gain=200), [200]),
        (case("Servo", low=0, high=np.inf, gain=50, offset=50), [100]),
        ({"id": Fragile, "kwargs": {"low": -1e6, "high": 1e6}}, [1]),
        (TwoServos, [1, 1000]),
    ],
)
def test_trying_scales_finds_the_one_that_pays(env, useful):
    found = [high for _, high in searched(env).ranges[0].as_setting]
    assert all(0.99 * size <= high <= 3.5 * size for size, high in zip(useful, found, strict=True))


@pytest.mark.parametrize(
    "env",
    [
        case("Servo", low=-1e6, high=1e6, gain=1e6),
        in_other_units("MountainCarContinuous-v0", 100, 100),  # where any action only costs, until the goal is found
        in_other_units("Pendulum-v1", 100, 200),
        Deaf,
    ],
)
def test_wide_bounds_stay_unless_something_shows_that_they_are_too_wide(env):
    assert searched(env).ranges[0].as_setting is None


def test_a_clip_inside_the_env_shows_in_its_observations():
    ((_, high),) = searched(in_other_units("MountainCarContinuous-v0", 1, 1e4)).ranges[0].as_setting
    assert 1 <= high <= 10


def test_usual_bounds_and_those_that_clip_action_hides_cost_no_steps():
    for wrappers, expected in (("[]", None), ("[ClipAction]", [(-2, 2)])):
        info = searched("Pendulum-v1", f"env.wrappers={wrappers}")
        assert (info.ranges[0].as_setting, info.search_calls) == (expected, 0)


def test_the_search_keeps_to_its_share_of_a_costly_budget():
    info = searched(TwoServos, "env.step_seconds=1", "stop.steps=10000")
    assert 0 < info.search_calls <= 600


def test_an_unbounded_action_that_shows_no_scale_gets_ppo_and_sac_asks_for_the_range():
    env = {"id": Deaf, "kwargs": {"low": 0, "high": np.inf}}
    assert planned_after_search(env, "env.step_seconds=0.05").config.algorithm == "ppo"
    with pytest.raises(SettingError, match=r"set env\.action_range"):
        planned_after_search(env, "algorithm=sac")


@pytest.mark.parametrize(("algorithm", "steps"), [("ppo", 8000), ("sac", 3000)])
def test_the_defaults_learn_within_huge_bounds(tmp_path, capsys, algorithm, steps):
    env, overrides = case("Servo", low=-1e6, high=1e6), [f"algorithm={algorithm}", f"stop.steps={steps}", *QUICK]
    result = raylearn.run(make_config(env, *overrides, output=tmp_path / "run"))
    assert "found by trying several scales: -" in capsys.readouterr().err
    assert fresh_mean(result.path, 10) > 17
    assert raylearn.load_policy(result.path).act([0.5, 0])[0] == pytest.approx(0.5, abs=0.3)
    with pytest.raises(raylearn.InputError, match="cannot change"):
        resume(result, "env.action_range=[-50, 50]")
    assert (
        resume(result, "env.action_range=auto").summary["calls"]["action_search"]
        == result.summary["calls"]["action_search"]
    )
    overrides = [f"init_from={result.path}", "stop.steps=256", *QUICK]
    warm = raylearn.run(make_config(env, *overrides, output=tmp_path / "warm")).summary
    assert warm["best_score"] > 17 and "action_search" not in warm["calls"]


def test_a_teacher_shows_the_range_and_is_imitated_within_it(tmp_path):
    overrides = ["algorithm=sac", "stop.steps=1", "demonstrations.source=tests.case_envs:copying_rule", *QUICK]
    overrides += ["demonstrations.steps=500", "demonstrations.updates=300"]
    result = raylearn.run(make_config(case("Servo", low=-1e6, high=np.inf), *overrides, output=tmp_path))
    assert raylearn.load_config(tmp_path / "config.yaml").env.action_range == [(-3, 3)]
    assert result.summary["best_score"] > 18 and "action_search" not in result.summary["calls"]


@pytest.mark.parametrize(("algorithm", "farthest"), [("sac", 8), ("ppo", 17)])
def test_a_stated_range_is_the_models_unit_within_the_declared_bounds(algorithm, farthest):
    actions = make_plan(case("Servo", low=2), f"algorithm={algorithm}", "env.action_range=[0, 8]").task.model.actions
    assert actions.to_env(np.float32([[-4], [-1], [0], [1], [4]])).ravel().tolist() == [2, 2, 5, 8, farthest]


@pytest.mark.parametrize(
    ("env", "stated", "message"),
    [
        ("CartPole-v1", "[0, 1]", "has none"),
        ("Pendulum-v1", "[[0, 1], [0, 1]]", "has 2 ranges, but the action has 1"),
        ("Pendulum-v1", "[5, 6]", "leaves nothing of entry 0"),
        ("Pendulum-v1", "[1, -1]", "leaves nothing of entry 0"),
        ("Pendulum-v1", "[0, .inf]", r"should be \[low, high\]"),
        ("Pendulum-v1", "3", r"should be \[low, high\]"),
    ],
)
def test_a_range_that_cannot_be_used_is_refused(env, stated, message):
    with pytest.raises(raylearn.InputError, match=f"env.action_range.*{message}"):
        make_plan(env, f"env.action_range={stated}")


def saturated_rule(observation, info):
    return 50 * observation[:1]


def test_a_teachers_actions_are_those_that_clip_action_let_through(tmp_path):
    overrides = ["algorithm=ppo", "stop.steps=1", "env.wrappers=[ClipAction]", "demonstrations.steps=300", *QUICK]
    overrides += [f"demonstrations.source={__file__}:saturated_rule", "demonstrations.updates=200"]
    policy = raylearn.load_policy(
        raylearn.run(make_config(case("Servo", low=-1, high=1), *overrides, output=tmp_path)).path
    )
    assert policy.act([0.7, 0])[0] == pytest.approx(1, abs=0.4)


class Wide(gymnasium.Env):
    """The best action is `scale` times the observation, and scores 0. Doing nothing scores -5."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1e6, 1e6, (1,))

    def __init__(self, scale, unused=None):
        self.scale = scale

    def observe(self):
        self.x = self.np_random.uniform(-1, 1)
        return np.float32([self.x])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        reward = -abs(float(action[0]) / self.scale - self.x)
        self.time += 1
        return self.observe(), reward, self.time >= 10, False, {}


def wide(scale, **kwargs):
    return {"id": Wide, "kwargs": {"scale": scale, **kwargs}}


def range_of(result):
    return raylearn.load_config(result.path / "config.yaml").env.action_range


@pytest.mark.parametrize(("algorithm", "steps", "before", "now"), [("ppo", 8000, 5, 500), ("sac", 3000, 500, 5)])
def test_a_warm_start_on_another_scale_is_as_good_as_a_new_run(train, algorithm, steps, before, now):
    settings = [f"algorithm={algorithm}", f"stop.steps={steps}", *QUICK]
    earlier, afresh = train(wide(before), *settings), train(wide(now), *settings)
    warm = train(wide(now), *settings, f"init_from={earlier.path}")
    assert range_of(warm) == range_of(afresh) != range_of(earlier)
    assert fresh_mean(warm.path) > max(-1, fresh_mean(afresh.path) - 0.2)


def test_a_warm_start_keeps_a_range_that_still_suits_and_takes_one_that_is_stated(train):
    settings = ["algorithm=ppo", "stop.steps=256", "evaluation.episodes=1", *QUICK]
    earlier = train(wide(5), *settings, "env.action_range=[-12, 12]")
    settings.append(f"init_from={earlier.path}")
    similar = train(wide(5, unused=1), *settings)
    assert range_of(similar) == [(-12, 12)] and similar.summary["calls"]["action_search"] > 0
    stated = train(wide(500), *settings, "env.action_range=[-600, 600]")
    assert range_of(stated) == [(-600, 600)] and "action_search" not in stated.summary["calls"]
