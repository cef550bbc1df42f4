"""What the trial finds out about agents, and what is refused before anything starts."""

import pytest

import raylearn
from raylearn.settings.plugins import short_name
from tests.agent_envs import agents
from tests.helpers import ROOT, tried

TIC_TAC_TOE = "pettingzoo.classic.tictactoe.tictactoe:env"


@pytest.mark.parametrize(
    ("env", "policies", "teams", "is_hidden"),
    [
        (agents("Nim"), {"policy": ["first", "second"]}, [["first"], ["second"]], False),
        (TIC_TAC_TOE, {"player": ["player_1", "player_2"]}, [["player_1"], ["player_2"]], False),
        ("pettingzoo.classic.rps.rps:env", {"player": ["player_0", "player_1"]}, [["player_0"], ["player_1"]], True),
        (agents("Pennies"), {"policy": ["even", "odd"]}, [["even"], ["odd"]], True),
        (agents("Signal"), {"scout": ["scout"], "driver": ["driver"]}, [["scout", "driver"]], True),
        (f"{ROOT}/examples/pickers.py:Pickers", {"robot": ["robot_0", "robot_1", "robot_2"]}, None, True),
    ],
)
def test_the_trial_finds_policies_teams_and_hidden_information(env, policies, teams, is_hidden):
    config = tried(env, "stop.steps=1000").config
    teams = teams or [*policies.values()]
    assert (config.agents.policies, config.agents.teams) == (policies, teams)
    assert (config.agents.self_play, config.agents.hidden_information) == (len(teams) > 1, is_hidden)
    assert config.evaluation.sample is (is_hidden if len(teams) > 1 else None)
    assert config.algorithm == "ppo"


def test_teams_are_found_though_a_fixed_player_wins_every_game():
    settings = tried(agents("WinOrNothing"), "agents.fixed={first: tests.agent_envs:perfect_nim}").config.agents
    assert (settings.teams, settings.hidden_information) == ([["first"], ["second"]], False)


@pytest.mark.parametrize("overrides", [[], ["agents.fixed={blue_*: random}"], ["agents.policies={a: red_*}"]])
def test_further_agents_join_those_of_their_name(overrides):
    roster = tried(agents("Sides"), "evaluation.env.kwargs.each=3", *overrides).evaluation_plan.tasks[0].env.roster
    assert roster.teams == (("red_0", "red_1", "red_2"), ("blue_0", "blue_1", "blue_2"))
    assert roster.policy_numbers[2::3] == roster.policy_numbers[::3]


def test_players_are_told_apart_by_their_names(train):
    fixed = {"blue_0": lambda *_: 0, "blue_1": lambda *_: 1}
    with pytest.raises(raylearn.InputError, match="two different players are both called"):
        train(agents("Sides"), agents={"fixed": fixed})
    names = ["/a/rules.py:flee", "/b/rules.py:flee", "s3://me:secret@bucket/run?key=secret"]
    assert [short_name(name, names) for name in names[:2]] == ["a/rules.py/flee", "b/rules.py/flee"]
    assert "secret" not in short_name(names[2])


def test_what_the_user_states_wins_over_the_trial():
    assert not tried(agents("Nim"), "agents.self_play=false").plan.task.pool_share
    assert tried(agents("Signal"), "agents.self_play=true").config.agents.teams == [["scout"], ["driver"]]
    settings = tried(agents("Copying", robots=3), "agents.policies={leader: robot_1}").config.agents
    assert settings.policies == {"robot": ["robot_0", "robot_2"], "leader": ["robot_1"]}
    settings = tried(agents("Nim"), "agents.fixed={s*: random}").config.agents
    assert (settings.policies, settings.self_play) == ({"first": ["first"]}, False)


@pytest.mark.parametrize(
    ("env", "override", "message"),
    [
        (agents("Nim"), "agents.policies={a: [third]}", "agents.policies.a: 'third' matches no agent"),
        (agents("Nim"), "agents.policies={a: '*', b: second}", "names second, which has the policy 'a' already"),
        (agents("Signal"), "agents.policies={a: '*'}", "driver has the observation space .* but scout has"),
        (agents("Nim"), "agents.fixed={x*: random}", "'x\\*' matches no agent"),
        (agents("Nim"), "agents.fixed={'*': random}", "none would learn"),
        (agents("Nim"), "agents.fixed={first: rando}", "agents.fixed: .*rando is not a run folder"),
        (agents("Nim"), "agents.fixed={first: tests.agent_envs:none}", "has no 'none'"),
        (agents("Nim"), "agents.fixed={first: tests.agent_envs:always_two}", "which the mask forbids"),
        (agents("Nim"), "agents.fixed={first: tests.agent_envs:copy_the_cue}", "copy_the_cue failed as first"),
        (agents("Nim"), "agents={fixed: {first: random}, self_play: true}", "needs at least two teams that learn"),
        (
            agents("Nim"),
            "agents.fixed={first: tests.agent_envs:Stillborn}",
            "Stillborn failed as first: RuntimeError: no book",
        ),
        (agents("Nim"), "agents.teams=[first]", "names second 0 times"),
        (agents("Nim"), "agents.critic_state=true", r"needs the state\(\) of"),
        (agents("Nim"), "env.wrappers=[FlattenObservation]", "needs wrappers for PettingZoo"),
        (agents("Nim"), "demonstrations=nim/games-v0", "several agents"),
        (agents("Signal"), "evaluation.opponents=random", "needs several teams"),
        (agents("Gifts", slip="never_cleared"), "seed=0", "gives second the reward 42, but env.rewards has paid it 32"),
        ("CartPole-v1", "agents.self_play=true", "needs an env with several agents"),
        ("CartPole-v1", "evaluation.opponents=[random]", "needs an env with several agents"),
    ],
)
def test_what_cannot_work_gets_one_message_before_anything_starts(train, env, override, message):
    with pytest.raises(raylearn.InputError, match=message):
        train(env, override)
    assert not [*train.folder.iterdir()]


def test_the_state_is_for_a_critic_of_a_policy_gradient(train):
    with pytest.raises(raylearn.InputError, match="needs ppo, impala or a3c"):
        train(agents("Lottery"), "agents.critic_state=true", algorithm="dqn")
