"""Whole runs with several agents."""

import numpy as np
import pytest

import raylearn
from raylearn.dataflow.opponent_pool import OpponentPool
from raylearn.envs.agents.settings import AgentSettings
from raylearn.policy.scoring import score_run
from tests.agent_envs import agents
from tests.helpers import Killer, fresh_mean, latest, resume, rows
from tests.simulated import SimulatedRuntime

QUIET = ["evaluation.episodes=0"]
SEPARATE = "agents.policies={one: robot_0, other: robot_1}"
PERFECT = "tests.agent_envs:perfect_nim"


def parameters(run):
    return [state["weights"]["parameters"] for state in latest(run)["learners"]]


@pytest.mark.parametrize(
    ("algorithm", "steps", "kwargs"),
    [
        ("dqn", 1500, {}),
        ("ppo", 2000, {}),
        ("a3c", 10_000, {}),
        ("impala", 8000, {}),
        ("sac", 2000, {"continuous": True}),
        ("dqn", 4000, {"forgetful": True}),
        ("ppo", 6000, {"forgetful": True}),
    ],
)
def test_each_algorithm_trains_separate_policies(train, algorithm, steps, kwargs):
    """Chance scores a half, and so does a policy without memory where the robots are forgetful."""
    memory = ["model.lstm=16"] * ("forgetful" in kwargs)
    overrides = [f"stop.steps={steps}", SEPARATE, *memory, *QUIET]
    result = train(agents("Copying", **kwargs), *overrides, algorithm=algorithm, deterministic=True)
    assert fresh_mean(result.path, checkpoint="latest", sample=False) > 0.85
    assert steps <= result.summary["steps"] < steps + 300
    assert {"loss/one", "loss/other", "train_score/one"} <= {name for row in rows(result.path) for name in row}


@pytest.mark.parametrize("algorithm", ["dqn", "ppo", "a3c", "impala"])
@pytest.mark.parametrize("overrides", [[], ["model.lstm=16", "rollout.block_steps=1", "rollout.envs_per_worker=1"]])
def test_agents_that_come_and_go_are_trained_by_every_flow(train, algorithm, overrides):
    env = agents("Shifts", late_space=True)
    result = train(env, "stop.steps=400", "evaluation.confirm_steps=0", *overrides, algorithm=algorithm)
    assert all(state["weights"]["version"] for state in latest(result.path)["learners"])
    assert score_run(str(result.path), episode_count=2).episodes[0].agent_scores == {
        "early": 14,
        "late": 18,
        "never": 100,
    }


def test_values_are_right_in_both_seats(train):
    result = train(agents("Gifts"), "stop.steps=6000", "learner.gamma=0.5", *QUIET, algorithm="dqn", deterministic=True)
    policy = raylearn.load_policy(result.path, "latest")
    values = [policy.value(np.float32([moves, moves % 2])) for moves in range(4)]
    assert values == pytest.approx([21 + 43 / 2, 42 + 4 / 2, 43, 4], abs=1.5)


def test_agents_with_different_spaces_learn_to_signal(train):
    result = train(agents("Signal"), "stop.steps=12000", deterministic=True)
    assert fresh_mean(result.path) == 1
    scout, driver = (raylearn.load_policy(result.path, agent=name) for name in ("scout", "driver"))
    assert [driver.act([1, scout.act(cue)]) for cue in (0, 1)] == [0, 1]
    with pytest.raises(raylearn.InputError, match="several policies; give agent= an agent, or one of scout, driver"):
        raylearn.load_policy(result.path)
    again = train(agents("Signal"), "stop.steps=128", "evaluation.confirm_steps=0", init_from=str(result.path))
    assert again.summary["best_score"] == 1


@pytest.mark.parametrize(("algorithm", "steps"), [("dqn", 8000), ("ppo", 30_000)])
def test_self_play_finds_the_winning_strategy(train, algorithm, steps):
    overrides = [f"stop.steps={steps}", "evaluation.confirm_steps=400", "evaluation.every_steps=4000"]
    result = train(agents("Nim"), *overrides, algorithm=algorithm, deterministic=True)
    by_team = score_run(str(result.path), rivals=[PERFECT], opening_moves=0).opponents[PERFECT]
    assert {team: played.mean for team, played in by_team.items()} == {"first": 1, "second": -1}
    last = rows(result.path)[-1]
    assert 7 <= last["pool_size"] <= 16
    assert last["evaluation_win_rate"] > 0.6
    assert "evaluation_pool_score" in last


def test_a_mixed_strategy_is_learned_and_stays_mixed(train):
    import onnxruntime

    from raylearn.policy.onnx_export import export_onnx

    overrides = ["stop.steps=40000", "learner.lr=3e-4", "evaluation.confirm_steps=200"]
    result = train(agents("Pennies"), *overrides, deterministic=True)
    policy = raylearn.load_policy(result.path, agent="odd")
    assert [policy.probabilities(seat)[0] for seat in (0, 1)] == pytest.approx([3 / 8] * 2, abs=0.12)
    tails = policy.probabilities(1)[1]
    assert np.mean([policy.act(1) for _ in range(2000)]) == pytest.approx(tails, abs=0.05)
    export_onnx(str(result.path), file := train.folder / "odd.onnx", agent="odd")
    (actions,) = onnxruntime.InferenceSession(file).run(["action"], {"observation": np.ones(20_000, np.int64)})
    assert actions.mean() == pytest.approx(tails, abs=0.03)


@pytest.mark.parametrize("overrides", [[], ["model.lstm=4"]])
def test_the_critic_reads_the_state_and_the_policy_does_not(train, overrides):
    overrides = ["stop.steps=1200", "agents.critic_state=true", "evaluation.confirm_steps=0", *overrides]
    result = train(agents("Lottery"), *overrides, deterministic=True)
    assert [row["explained_variance"] for row in rows(result.path) if "explained_variance" in row][-1] > 0.7
    policy = raylearn.load_policy(result.path)
    blank = policy._spec.observations.blank(2) | {"(state)": np.float32([[1000], [1001]])}
    outputs, _ = policy._network.forward(blank, policy.initial_state(2))
    np.testing.assert_array_equal(outputs[0, :2], outputs[1, :2])
    assert policy.act(0) in (0, 1)
    with pytest.raises(raylearn.InputError, match="values need the env's state"):
        policy.value(0)


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_a_resume_keeps_every_policy_and_the_pool(train, algorithm):
    overrides = ["agents.policies={a: first, b: second}", "agents.pool_size=3", "evaluation.confirm_steps=100"]
    first = train(agents("Nim"), "stop.steps=4000", *overrides, algorithm=algorithm, deterministic=True)
    before, weights = latest(first.path)["flow"], parameters(first.path)
    assert len(before["pool"]["entries"]) == 3
    assert any(entry["games"] for entry in before["pool"]["entries"])
    assert resume(first).summary["updates"] == first.summary["updates"]
    np.testing.assert_equal((latest(first.path)["flow"], parameters(first.path)), (before, weights))
    summary = resume(first, "stop.steps=5600").summary
    assert latest(first.path)["flow"]["pool"]["entries"][-1]["number"] > before["pool"]["entries"][-1]["number"]
    if algorithm == "dqn":
        gained = summary["replay_size"] - first.summary["replay_size"]
        assert 0.85 * 1600 < gained <= 1600  # a tenth of the moves are those of past versions, which are not stored
    assert not any(np.array_equal(*pair) for pair in zip(weights, parameters(first.path)))
    with pytest.raises(raylearn.InputError, match="cannot change"):
        resume(first, "agents.policies={a: second, b: first}")


def test_the_pool_is_bounded_copies_weights_and_favours_hard_opponents():
    pool, live = OpponentPool(AgentSettings(pool_size=3, snapshot_steps=10), 0, None), np.zeros(2)
    for steps in (10, 20, 30):
        assert pool.is_due(steps)
        live += 1
        pool.add(steps, [{"parameters": live}])
    assert not pool.is_due(39)
    pool.record([(1, 0.0), (2, 1.0), (3, 0.5)] * 400)
    drawn = np.bincount([pool.draw().number for _ in range(2000)])[1:] / 2000
    assert drawn == pytest.approx(np.array([1.01, 0.01, 0.26]) / 1.28, abs=0.03)
    pool.add(40, [{"parameters": live + 1}])
    assert [(number, own["parameters"][0]) for number, (own,) in pool.spread(9)] == [(4, 4), (3, 3), (1, 1)]


def test_weights_that_are_clearly_worse_do_not_become_the_best(train):
    """The resume reverses the rewards that are learned from, but not the scores."""
    first = train(
        agents("Nim"), "stop.steps=8000", "evaluation.confirm_steps=2000", algorithm="dqn", deterministic=True
    )
    summary = resume(first, "stop.steps=12000", "exploration.type=tests.agent_envs:Spite", "replay.warmup=64").summary
    assert summary["best_steps"] <= 10_500
    assert rows(first.path)[-1]["evaluation_pool_score"] < -0.3


def test_a_run_is_a_fixed_player_an_opponent_and_a_start(train):
    teacher = train(agents("Nim"), "stop.steps=8000", "evaluation.confirm_steps=0", algorithm="dqn", deterministic=True)
    brief = ["stop.steps=300", "evaluation.confirm_steps=0", "evaluation.opening_moves=0"]
    pupil = train(agents("Nim"), *brief, f"agents.fixed={{first: {teacher.path}}}")
    assert pupil.summary["best_score"] == -1
    summary = train(
        agents("Nim"), *brief, f"evaluation.opponents=[{teacher.path}]", init_from=str(teacher.path)
    ).summary
    assert (summary["best_score"], summary["opponents"]) == (0, [str(teacher.path)])
    with pytest.raises(raylearn.InputError, match="has no policy for driver"):
        train(agents("Signal"), f"agents.fixed={{driver: {teacher.path}}}")


def test_a_team_is_evaluated_with_more_agents_and_follows_a_schedule(train):
    overrides = ["stop.steps=1500", "evaluation.env.kwargs.robots=5", "env.schedules.bonus=10"]
    result = train(agents("Copying"), *overrides, "evaluation.confirm_steps=0", deterministic=True)
    assert result.summary["best_score"] == 1
    assert rows(result.path)[-1]["train_score"] > 10
    scores = score_run(str(result.path), rivals=["random", "tests.agent_envs:copy_the_cue"], episode_count=50)
    assert len(scores.episodes[0].agent_scores) == 5
    assert [rival.mean for rival in scores.rivals.values()] == pytest.approx([0.5, 1], abs=0.1)
    assert 0 < scores.numbers["cue"] < 1


@pytest.mark.parametrize("algorithm", ["dqn", "ppo", "a3c"])
def test_any_actor_of_any_policy_can_be_lost(train, monkeypatch, algorithm):
    victims = ["learner-driver", "worker-0", "learner-scout", *["replay-driver"] * (algorithm == "dqn")]
    killer = Killer(SimulatedRuntime(monkeypatch).lose, *victims)
    overrides = ["stop.steps=1e6", "checkpoint.every_seconds=1", "rollout.block_steps=32", "replay.warmup=64", *QUIET]
    overrides += ["ppo.rollout_steps=4", "a3c.rollout_steps=4", "rollout.envs_per_worker=2"]
    summary = train(agents("Signal"), *overrides, algorithm=algorithm, callbacks=[killer]).summary
    assert (summary["stopped_by"], summary["restarts"]) == ("callback", len(victims))


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_ray_gives_the_same_weights_as_one_process(train, private_ray, algorithm):
    overrides = ["stop.steps=2500", "rollout.workers=1", "agents.policies={a: first}", *QUIET]
    each = [
        train(agents("Nim"), *overrides, algorithm=algorithm, deterministic=True, runtime=runtime)
        for runtime in ("local", "ray")
    ]
    np.testing.assert_equal(*(parameters(result.path) for result in each))
    assert any(entry["games"] for entry in latest(each[1].path)["flow"]["pool"]["entries"])
