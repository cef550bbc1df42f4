"""Every call of a simulator is counted, few go to anything but training, and long episodes are seen whole."""

import itertools

import pytest

import raylearn
from raylearn.planning.placement import Machine
from raylearn.planning.planner import resolve
from raylearn.trial.info import Measurements
from raylearn.trial.trying import look_at_env, play_env
from tests.case_envs import CountedServo
from tests.helpers import case, make_config, planned, resume, rows

COSTLY = "env.step_seconds=0.05"
TEACHER = "demonstrations.source=tests.case_envs:copying_rule"


def tried(env, *overrides, cores=2):
    config = make_config(env, *overrides)
    return resolve(config, play_env(config, look_at_env(config)), Machine(cores)).config


@pytest.fixture
def counted(monkeypatch):
    monkeypatch.setattr(CountedServo, "calls", 0)
    return CountedServo


@pytest.mark.parametrize(
    ("length", "overrides", "purposes"),
    [
        (20, [], {"trial", "evaluation"}),
        (10**6, [TEACHER, "demonstrations.updates=20"], {"trial", "evaluation", "demonstrations"}),
    ],
)
def test_all_but_training_adds_at_most_a_third(tmp_path, capsys, counted, length, overrides, purposes):
    env = case("CountedServo", length=length, low=-1, high=1)
    result = raylearn.run(make_config(env, "algorithm=ppo", COSTLY, "stop.steps=3000", *overrides, output=tmp_path))
    summary, said = result.summary, capsys.readouterr().err
    assert summary["simulator_calls"] == sum(summary["calls"].values()) == counted.calls <= 4000
    assert summary["calls"].keys() - {"confirmation"} == {"training", "verdict", *purposes}
    assert rows(result.path)[-1]["simulator_calls"] == counted.calls
    assert f"Simulator calls: {counted.calls:,} (training 3,0" in said
    assert "At 0.05 s a step, 3,000 steps of training" in said and "will take about 0:0" in said
    is_long = length > 20
    assert (
        bool(summary["best_part_steps"]) == ("on only the first" in said) == ("play only the first" in said) == is_long
    )


def test_the_search_and_the_verdict_are_counted_and_a_resume_counts_on(tmp_path, counted):
    overrides = ["algorithm=ppo", "stop.steps=512", "evaluation.confirm_steps=100"]
    first = raylearn.run(make_config(case("CountedServo"), *overrides, output=tmp_path))
    assert first.summary["calls"]["action_search"] and first.summary["calls"]["verdict"]
    assert first.summary["simulator_calls"] == counted.calls
    again = resume(first, "stop.steps=1024").summary
    assert again["simulator_calls"] == counted.calls
    assert again["calls"]["action_search"] == first.summary["calls"]["action_search"]


def test_the_default_sizes_keep_that_third_for_any_budget_and_length():
    for steps, length, algorithm, is_taught in itertools.product(
        [2000, 37_500, 10**6], [20, 1000, 35_040], ["sac", "ppo"], [False, True]
    ):
        overrides = [COSTLY, f"stop.steps={steps}", f"algorithm={algorithm}", f"env.max_episode_steps={length}"]
        written = make_config(case("Servo", low=-1, high=1), *overrides, *[TEACHER] * is_taught)
        config = planned(written, measured=Measurements(0.05), trial_calls=steps // 50).config
        evaluation = config.evaluation
        count = (steps + 16) // evaluation.every_steps + 2 + 2 * is_taught  # with the verdict
        calls = count * evaluation.episodes * min(length, evaluation.played_steps) + steps // 50
        assert calls + (config.demonstrations.steps or 0) <= steps / 3
        assert evaluation.sample is False
        assert evaluation.played_steps >= length or 6 * length > steps / 5


def test_a_goal_is_never_held_against_a_part_of_an_episode(tmp_path, capsys):
    first = raylearn.run(make_config(case("Year"), COSTLY, "algorithm=ppo", "stop.steps=1000", output=tmp_path))
    assert resume(first, "stop.steps=1700", "stop.score=-1").summary["stopped_by"] == "steps"
    assert "stop.score needs whole episodes" in capsys.readouterr().err
    assert tried(case("Year"), COSTLY, "stop.steps=5000", "stop.score=30000").evaluation.part_steps is None


@pytest.mark.parametrize(
    ("env", "overrides", "expected"),
    [
        ("Pendulum-v1", [COSTLY], ("sac", "xqc")),
        ("Pendulum-v1", [COSTLY, "deterministic=true"], ("sac", "xqc")),
        ("Pendulum-v1", [COSTLY, "learner.normalize_returns=false"], ("sac", "quick")),
        ("Pendulum-v1", [COSTLY, "model.lstm=16"], ("ppo", None)),
        ("Pendulum-v1", [COSTLY, "ppo.clip=0.1"], ("ppo", None)),
        ("Pendulum-v1", ["env.step_seconds=0.001"], ("sac", "quick")),
        ("Pendulum-v1", ["env.step_seconds=0.001", "stop.steps=2e6"], ("ppo", None)),
        ("Pendulum-v1", ["env.step_seconds=0.0001"], ("ppo", None)),
        ("Pendulum-v1", ["env.step_seconds=0.001", "algorithm=sac"], ("sac", "quick")),
        ("CartPole-v1", [COSTLY], ("dqn", None)),
    ],
)
def test_costly_continuous_steps_get_the_sac_that_needs_few(env, overrides, expected):
    stored = planned(make_config(env, *overrides)).stored_config
    assert (stored["algorithm"], stored.get("sac", {}).get("variant")) == expected


@pytest.mark.parametrize("algorithm", ["dqn", "ppo", "a3c", "impala", "examples/pqn.py:PQN"])
def test_each_copy_gets_through_a_long_episode(algorithm):
    config = tried(
        case("Year", length=3000), f"algorithm={algorithm}", "stop.steps=10000", "deterministic=true", cores=8
    )
    assert config.env.episode_steps == 3000
    assert 2 <= config.rollout.workers * config.rollout.envs_per_worker <= 3


def test_an_episode_that_outlasts_the_trial_gets_one_copy_unless_its_length_is_stated():
    unknown = tried(case("Year"), COSTLY, "stop.steps=40000")
    assert (unknown.env.episode_steps, unknown.rollout.workers * unknown.rollout.envs_per_worker) == (None, 1)
    stated = tried(case("Year"), COSTLY, "stop.steps=40000", "env.episode_steps=10000")
    assert stated.rollout.workers * stated.rollout.envs_per_worker == 4
    assert tried(case("Year"), COSTLY, "stop.steps=40000", "rollout.envs_per_worker=8").rollout.envs_per_worker == 8


def test_a_cheap_long_episode_is_evaluated_whole():
    evaluation = tried(case("Year", length=12_000), "stop.steps=30000", "deterministic=true").evaluation
    assert evaluation.played_steps >= 12_000 and evaluation.episodes < 10


@pytest.mark.parametrize("vector", ["inline", "subprocess"])
def test_numbers_and_rewards_are_logged_before_any_episode_ends(tmp_path, vector):
    overrides = ["algorithm=ppo", "stop.steps=1300", "evaluation.episodes=0", f"rollout.vector={vector}"]
    logged = rows(raylearn.run(make_config(case("Year"), *overrides, "deterministic=true", output=tmp_path)).path)
    assert logged[-1]["episodes"] == 0
    assert 1000 // 96 <= [row["ongoing_info/day"] for row in logged if "ongoing_info/day" in row][-1] <= 1300 // 96
    rates = [row["reward_per_step"] for row in logged if "reward_per_step" in row]
    assert rates and all(0.3 < rate <= 1 for rate in rates)


def test_every_evaluation_plays_the_same_episodes(tmp_path):
    class Scores(raylearn.Callback):
        seen = []  # noqa: RUF012

        def on_evaluation(self, evaluation):
            self.seen.append(evaluation["scores"])

    overrides = ["algorithm=ppo", "learner.lr=0", "stop.steps=600", "evaluation.every_steps=200", "deterministic=true"]
    overrides += ["evaluation.sample=false", "evaluation.confirm_steps=0", "model.normalize_observations=false"]
    raylearn.run(make_config(case("Side"), *overrides, output=tmp_path), callbacks=[Scores()])
    assert len(Scores.seen) > 1 and len(set(Scores.seen[0])) > 1
    assert all(scores == Scores.seen[0] for scores in Scores.seen)
