"""What each agent's steps hold, in both interfaces."""

import numpy as np
import pytest

from raylearn.records.experience import Experience
from raylearn.records.messages import Clock, Snapshot
from raylearn.runtime.calls import Payload
from tests.agent_envs import agents
from tests.helpers import make_plan, recorded, tried, weights_of


def played(env, *overrides, calls=(24,)):
    """Each policy's experience over these calls, from one copy of the env. Each agent plays for itself."""
    alone = {"teams": [[agent] for agent in make_plan(env).task.env.roster.agents], "opposed": False}
    plan = make_plan(env, "rollout.envs_per_worker=1", "rollout.workers=1", *overrides, agents=alone)
    worker, parts = plan.make_worker(0, 0), []
    weights = [weights_of(own.make_learner(0)) for own in plan.by_policy]
    for version, steps in enumerate(calls):
        for explorer, own in zip(worker.explorers, weights):
            explorer.load({**own, "version": version})
        parts.append(worker.collect(steps, 0))
    worker.close()
    return [Experience.concatenate([part for part in each if part is not None]) for each in zip(*parts)]


def steps_of(experience, slot):
    """The time that was seen, the reward, the time that it led to if that counts, and whether the life ended."""
    own = experience.take(experience.env_ids == slot)
    before, after = (each["observation"][:, 0].tolist() for each in (own.observations, own.next_observations))
    after = [None if terminated else time for time, terminated in zip(after, own.terminated)]
    return list(zip(before, own.rewards.tolist(), after, own.ended.tolist()))


@pytest.mark.parametrize("calls", [(8,), (1,) * 8, (3, 5)])
@pytest.mark.parametrize("slip", [None, "all_vanish"])
def test_a_step_runs_from_an_agents_turn_to_its_next_with_all_that_it_was_paid(calls, slip):
    (experience,) = played(agents("Gifts", slip=slip), calls=calls)
    assert steps_of(experience, 0) == [(0, 1 + 20, 2, False), (2, 3 + 40, None, True)] * 2
    # The second agent is paid 10 before its first action, which gets the credit.
    assert steps_of(experience, 1) == [(1, 10 + 2 + 30, 3, False), (3, 4, None, True)] * 2


def test_a_step_that_spans_two_calls_has_the_version_that_chose_its_action():
    (experience,) = played(agents("Gifts"), calls=(1, 1, 1, 1))
    assert experience.versions.tolist() == experience.observations["observation"][:, 0].tolist()


@pytest.mark.parametrize(("ending", "overrides"), [("truncated", []), ("never", ["env.max_episode_steps=4"])])
def test_a_truncated_agent_bootstraps_from_its_own_last_observation(ending, overrides):
    (experience,) = played(agents("Gifts", ending=ending), *overrides, calls=(4,))
    assert [steps_of(experience, slot)[-1] for slot in (0, 1)] == [(2, 43, 4, True), (3, 4, 4, True)]
    assert experience.next_observations["observation"][experience.ended, 1].tolist() == [0, 1]


@pytest.mark.parametrize("vector", ["inline", "subprocess"])
@pytest.mark.parametrize("pads", [False, True])
def test_agents_join_leave_and_return_with_a_trajectory_for_each_life(pads, vector):
    (experience,) = played(agents("Shifts", pads=pads), f"rollout.vector={vector}", calls=(5, 7))
    first_life, second_life = [(0, 1, 1, False), (1, 2, None, True)], [(4, 5, 5, False), (5, 6, None, True)]
    assert steps_of(experience, 0) == (first_life + second_life) * 2
    assert [step[:2] for step in steps_of(experience, 1)] == [(2, 3), (3, 4), (4, 5), (5, 6)] * 2
    assert not experience.terminated[experience.env_ids == 1].any()
    assert 2 not in experience.env_ids


def test_each_life_has_its_own_memory_and_history():
    overrides = ["model.lstm=16", "env.previous_reward=true", "env.frame_stack=2"]
    (experience,) = played(agents("Shifts"), *overrides, calls=(3, 9))
    for slot, is_first in {0: [True, False] * 4, 1: [True, False, False, False] * 2}.items():
        own = experience.take(experience.env_ids == slot)
        assert (~own.states.any((1, 2))).tolist() == is_first
        assert (own.observations["previous_reward"][:, 0] == 0).tolist() == is_first
        np.testing.assert_array_equal(own.states[1:][~own.ended[:-1]], own.next_states[:-1][~own.ended[:-1]])


def test_each_policy_gets_only_its_own_agents_steps():
    early, late = played(agents("Shifts", late_space=True), calls=(1, 1, 10))
    assert (set(early.env_ids), set(late.env_ids), len(early), len(late)) == ({0}, {1}, 8, 8)


@pytest.mark.parametrize("mask_in", ["observation", "info"])
def test_masks_hold_though_they_are_blank_or_missing_off_turn(mask_in):
    (experience,) = played(agents("Nim", mask_in=mask_in), "env.max_episode_steps=5", calls=(200,))
    left = experience.observations["left" if mask_in == "observation" else "observation"]
    assert experience.mask[:, 1].tolist() == (left >= 2).tolist()
    assert (experience.ended & ~experience.terminated).any()


def test_a_fixed_agents_moves_are_not_learned_from_but_count_as_steps():
    fixed = "agents.fixed={second: tests.agent_envs:perfect_nim}"
    (experience,) = played(agents("Nim", stones=6), fixed, calls=(40,))
    assert set(experience.env_ids) == {0}
    assert experience.rewards.tolist() == [0, -1] * 10


def test_a_past_version_keeps_its_games_to_their_end_and_is_not_learned_from():
    """The snapshots always take one stone, or two, so the learner can tell them by the stones that are left."""
    overrides = ["algorithm=dqn", "agents.pool_share=1", "rollout.envs_per_worker=1", "dqn.dueling=false"]
    plan = tried(agents("Nim", stones=40), *overrides).plan
    worker, weights = plan.make_worker(0, 0), weights_of(plan.make_learner(0))
    steps, results = recorded(worker), []
    for number in range(1, 120):
        parameters = np.zeros_like(weights["parameters"])
        parameters[-1] = 1 if number % 2 else -1
        snapshot = Snapshot(number, [{**weights, "parameters": parameters}])
        results += worker.work([Payload(weights)], 3, Clock(0), snapshot)[0].report.pool_games
    experience = Experience.concatenate([own for own in steps if own is not None])
    left, next_left = experience.observations["left"], experience.next_observations["left"]
    taken, games = left - next_left - experience.actions - 1, np.cumsum(experience.ended) - experience.ended
    # The first game began before there was a snapshot, so both its seats were learned from.
    for game, (number, outcome) in enumerate(results, start=2):
        assert set(taken[(games == game) & ~experience.ended]) == {2 if number % 2 else 1}
        assert experience.rewards[games == game][-1] == 2 * outcome - 1
    assert len(results) > 8
    assert len(worker._sparring._performers) <= 2


def test_a_member_of_a_team_gets_its_mean_reward_also_from_after_its_own_end():
    plan = make_plan(agents("Shifts"), "rollout.envs_per_worker=1", "rollout.workers=1", "learner.gamma=0.5")
    worker = plan.make_worker(0, 0)
    worker.explorers[0].load(weights_of(plan.make_learner(0)))
    (experience,) = worker.collect(6, 0)
    # At time t, each agent that acts is paid t + 1. The first is away at 2 and 3, and the third gets 100 at first.
    first_life = [101 / 3, (2 + 0.5 * 3 + 0.25 * 4) / 3]
    np.testing.assert_allclose([step[1] for step in steps_of(experience, 0)], [*first_life, 10 / 3, 12 / 3], rtol=1e-6)
