"""The defaults follow the number of workers, and a budget that is too small for them is named."""

import pytest

import raylearn
from tests.helpers import make_config, planned

ALGORITHMS = ["dqn", "ppo", "impala", "a3c", "sac"]


def resolved(algorithm, *overrides):
    env = "Pendulum-v1" if algorithm == "sac" else "CartPole-v1"
    return planned(make_config(env, *overrides, algorithm=algorithm))


def worker_notices(plan):
    return [notice for notice in plan.notices if " workers, each env gets " in notice]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_many_workers_get_more_than_one_env_each_only_if_the_budget_has_episodes_for_them(algorithm):
    short, long = (resolved(algorithm, "rollout.workers=128", f"stop.steps={steps}") for steps in (5e5, 1e8))
    assert short.config.rollout.envs_per_worker == 1
    assert long.config.rollout.envs_per_worker > 1


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_stating_the_default_number_of_envs_changes_nothing(algorithm):
    settings = ["rollout.workers=128", "stop.steps=5e5"]
    stated = resolved(algorithm, *settings, "rollout.envs_per_worker=1")
    assert stated.stored_config == resolved(algorithm, *settings).stored_config


@pytest.mark.parametrize("workers", [2, 16, 32, 64, 128])
def test_ppo_has_as_many_rounds_with_any_number_of_workers(workers):
    plan = resolved("ppo", f"rollout.workers={workers}", "stop.steps=5e5")
    assert plan.parts.first_update(plan.plan).steps == 2048


@pytest.mark.parametrize(("workers", "lag"), [(4, 0), (64, 0), (512, 1)])
def test_ppo_plays_ahead_on_a_slow_env_only_where_the_calls_take_long(workers, lag):
    plan = resolved("ppo", f"rollout.workers={workers}", "env.step_seconds=0.02", "stop.steps=5e5")
    assert plan.stored_config["ppo"]["max_lag"] == lag


@pytest.mark.parametrize(("step_seconds", "blocks"), [(0.02, 256), (1.0, 1024)])
def test_ppo_has_no_larger_rounds_than_the_driver_hands_out_while_they_are_played(step_seconds, blocks):
    plan = resolved("ppo", "rollout.workers=1024", f"env.step_seconds={step_seconds}", "runtime=ray")
    assert plan.parts.first_update(plan.plan).steps == 16 * blocks
    assert any("Only 512 of the 1,024 workers" in notice for notice in plan.notices) == (blocks == 256)


def test_with_fewer_blocks_than_workers_every_step_is_learned(tmp_path):
    sizes = ["rollout={workers: 5, envs_per_worker: 1}", "ppo={most_round_blocks: 2, rollout_steps: 16, epochs: 1}"]
    settings = [*sizes, "learner.batch_size=32", "stop.steps=640", "evaluation.episodes=0"]
    summary = raylearn.run(make_config("CartPole-v1", *settings, algorithm="ppo", output=tmp_path)).summary
    assert (summary["steps"], summary["samples"], summary["updates"]) == (640, 640, 20)


def test_a3c_keeps_its_number_of_updates_with_many_workers():
    a3c = resolved("a3c", "rollout.workers=32", "stop.steps=5e5").stored_config["a3c"]
    assert (a3c["gradients_per_update"], a3c["rollout_steps"]) == (4, 16)


def test_dqn_replays_more_while_its_learner_would_wait_for_a_slow_env():
    settings = ["env.step_seconds=0.02", "stop.steps=5e5", "runtime=ray"]
    plans = [resolved("dqn", f"rollout.workers={workers}", *settings) for workers in (64, 200)]
    assert [plan.config.replay.samples_per_insert for plan in plans] == [64, 25]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_either_cure_of_the_notice_ends_it(algorithm):
    (notice,) = worker_notices(resolved(algorithm, "rollout.workers=200", "stop.steps=3e5"))
    assert "each env gets only 1,500 of the 300,000 steps" in notice
    workers, steps = notice.split("Use at most ")[1].replace(",", "").split(" or raise stop.steps to ")
    assert not worker_notices(resolved(algorithm, f"rollout.workers={workers}", "stop.steps=3e5"))
    assert not worker_notices(resolved(algorithm, "rollout.workers=200", f"stop.steps={steps}"))


@pytest.mark.parametrize("algorithm", ["dqn", "ppo", "impala", "sac"])  # A3C needs more, and says so
@pytest.mark.parametrize("workers", [9, 16, 17, 64, 1024])
def test_a_run_without_a_budget_has_one_that_suits_its_workers(algorithm, workers):
    assert not worker_notices(resolved(algorithm, f"rollout.workers={workers}"))


def test_a_short_try_with_a_few_workers_gets_no_notice():
    assert not worker_notices(resolved("ppo", "rollout.workers=4", "stop.steps=1000"))
