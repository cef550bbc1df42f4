"""What stopped a first-time user, and what a run has to show early."""

import random

import gymnasium
import numpy as np
import pytest

import raylearn
from raylearn.policy.scoring import score_run
from raylearn.settings import plugins
from tests.helpers import BRIEFEST, ROOT, rows, toy, tried

LIMIT = "evaluation.require={warm_share: {at_most: 0.05}}"


class ColdStore(gymnasium.Env):
    """It draws on the global generator, and tells its number only at the end."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1), {}

    def step(self, action):
        self.steps += 1
        is_over = self.steps == 24
        return np.zeros(1), random.random(), False, is_over, {"warm_share": 0.0} if is_over else {}


def rule(observation, info):
    return 0


def short_rule(observation):
    return 0


def test_episodes_stay_whole_if_a_limit_needs_their_end():
    costly = ["env.step_seconds=0.01", "stop.steps=600", f"demonstrations={__file__}:rule"]
    assert tried(ColdStore, *costly).config.evaluation.played_steps < 24
    assert tried(ColdStore, *costly, LIMIT).config.evaluation.played_steps >= 24
    with pytest.raises(raylearn.InputError, match="comes only at an episode's end"):
        tried(ColdStore, *costly, LIMIT, "evaluation.part_steps=10")


def test_rivals_play_the_same_episodes_even_with_the_global_generators(train):
    run, name = str(train(f"{__file__}:ColdStore", *BRIEFEST).path), f"{__file__}:rule"
    scores = score_run(run, episode_count=5, rivals=[name, "random"], max_steps=24)
    assert scores.leads[name].each == scores.leads["random"].each == [0] * 5 and len(set(scores.scores)) == 5
    with pytest.raises(raylearn.InputError, match=r"takes \(observation, info\), but this one takes \(observation\)"):
        score_run(run, rivals=[f"{__file__}:short_rule"])


def test_a_long_run_evaluates_early(train):
    assert tried(toy("Bandit"), "stop.steps=1e6").config.evaluation.early == 3
    assert tried(toy("Bandit"), "stop.steps=1e6", "evaluation.every_steps=1e5").config.evaluation.early == 0
    sizes = "stop.steps=1280 rollout.block_steps=64 evaluation.every_steps=1024 evaluation.early=2"
    result = train(toy("Bandit"), *sizes.split(), "evaluation.confirm_steps=0", deterministic=True)
    steps = [row["evaluation_steps"] for row in rows(result.path) if "evaluation_steps" in row]
    assert [each // 256 for each in steps[:2]] == [1, 2]


def test_a_run_without_a_policy_to_show_saves_one_early(train, monkeypatch):
    monkeypatch.setattr("raylearn.training.saving._FIRST_SAVE_SECONDS", 0)
    result = train(toy("Bandit"), "stop.steps=2000", "evaluation.episodes=0", "checkpoint.every_seconds=1e6")
    first, last = sorted((result.path / "checkpoints").glob("step-*"))
    assert raylearn.load_policy(result.path, first.stem).act([1]) in (0, 1) and "2000" in last.name


def counting_pickers():
    env = plugins.load(f"{ROOT}/examples/pickers.py:Pickers", "env")()
    step = env.step
    env.step = lambda actions: (*step(actions)[:4], {agent: {"parcels": 3} for agent in env.possible_agents})
    return env


def test_a_teams_rival_has_the_envs_numbers_too(train):
    scores = score_run(
        str(train(f"{__file__}:counting_pickers", "stop.steps=200", *BRIEFEST[2:4]).path), rivals=["random"]
    )
    assert scores.numbers == scores.rivals["random"].numbers == {"parcels": 3}
