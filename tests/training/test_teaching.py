"""Starting at a rule."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import raylearn
from raylearn.policy.scoring import score_run
from tests.agent_envs import agents
from tests.helpers import fresh_mean
from tests.learning.test_prices import priced

HERE = "tests.training.test_teaching"
BRIEF = ("stop.steps=64", "learner.lr=1e-9", "demonstrations.steps=2000", "demonstrations.updates=600")


class Lane(gymnasium.Env):
    """A car begins in the middle of its lane, so a rule that keeps it there never shows how to get back."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, start=0.0):
        self.start = start

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps, self.secret = self.start, 0, 0.0
        return np.float32([self.place]), {}

    def step(self, action):
        self.place, self.steps = 1.05 * self.place + 0.5 * float(action[0]), self.steps + 1
        self.secret = self.np_random.uniform(-1, 1)
        return np.float32([self.place]), -min(1.0, abs(self.place)), False, self.steps == 50, {}


def steer(observation, info):
    return np.clip(-2 * observation, -1, 1)


def peek(observation, info, env):
    assert type(env) is Lane
    return [env.secret]


class Buy:
    def __init__(self, env):
        self.env = env

    def __call__(self, observation, info, agent):
        assert self.env.offers[agent] == pytest.approx(observation[0])
        return int(observation[0] > 0.5)


def take_one(observation, info):
    return 0


def test_the_rule_is_asked_about_the_states_that_the_imitation_visits(train, capsys):
    asked, shown = (
        train(f"{HERE}:Lane", *BRIEF, *further, "algorithm=ppo", demonstrations=f"{HERE}:steer", deterministic=True)
        for further in ([], ["demonstrations.asked_share=0"])
    )
    scores = [fresh_mean(run.path, 1, overrides=["env.kwargs.start=0.3"], sample=False) for run in (asked, shown)]
    assert scores[0] > -1 and scores[1] < -10
    assert asked.summary["calls"]["demonstrations"] == 2000
    assert "In 240 steps of its own that it had not learned from, the imitation explains" in capsys.readouterr().err


def test_a_rule_that_cannot_be_imitated_is_said_to_be_so(train, capsys):
    train(f"{HERE}:Lane", *BRIEF, "algorithm=ppo", demonstrations=f"{HERE}:peek")
    assert "reads something that is not in the observation" in capsys.readouterr().err


@pytest.mark.parametrize("settings", [[], ["algorithm=dqn"], ["agents.policies={first: buyer_0}", "algorithm=dqn"]])
def test_a_team_starts_at_its_rule(train, settings):
    result = train(priced("Buyers"), *BRIEF, *settings, demonstrations=f"{HERE}:Buy", deterministic=True)
    policy = raylearn.load_policy(result.path, agent="buyer_1")
    assert [policy.act([offer], sample=False) for offer in (0.1, 0.4, 0.6, 0.9)] == [0, 0, 1, 1]
    assert result.summary["rule_score"] == pytest.approx(3.75, abs=0.3)
    assert score_run(str(result.path), rivals=[f"{HERE}:Buy"], sample=False).rivals[f"{HERE}:Buy"].mean > 3


def test_in_a_game_the_rule_is_also_a_sparring_partner(train, capsys):
    """Without it, the players would keep to the equilibrium, which does not gain from a rule that never mixes."""
    env = priced("Matrix", payoffs=[[0, -1, 1], [1, 0, -1], [-1, 1, 0]])
    settings = ("stop.steps=1e5", "demonstrations.updates=0", "agents.pool_share=0")
    result = train(env, *settings, demonstrations=f"{HERE}:take_one", deterministic=True)
    assert raylearn.load_policy(result.path, "latest", agent="row").probabilities(0)[0] < 0.25
    assert "The policy has trained against the rule" in capsys.readouterr().err


def test_a_turn_based_game_takes_a_rule_too(train):
    result = train(agents("Nim"), *BRIEF, demonstrations=f"{HERE}:take_one")
    assert result.summary["sparred_with_rule"] and result.summary["rule_episodes"] > 1
