"""From the `agents` section to an env's roster."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from raylearn.config.schema import Config
from raylearn.core.errors import SettingError, blaming
from raylearn.envs.agents.roster import Roster, for_other_agents, make_roster
from raylearn.envs.agents.scripted import RandomMoves, Script, SeatedRule, require_fit
from raylearn.envs.agents.settings import RANDOM, AgentSettings, names_run
from raylearn.envs.factory import EnvFactory
from raylearn.envs.rules import require_rule
from raylearn.settings import plugins

RunLoader = Callable[[str], Script]
"""Makes a script of the run at this location."""


def refuse_with_agents(config: Config) -> None:
    if config.demonstrations.has_dataset:
        raise SettingError("demonstrations.source", "a dataset does not work with several agents; give a rule")
    if config.rollout.ready_envs:
        raise SettingError("rollout.ready_envs", "does not work with several agents")
    if config.rollout.vector == "native":
        raise SettingError("rollout.vector", "native does not work with several agents")
    if config.agents.critic_state and config.model.encoder:
        raise SettingError("agents.critic_state", "does not work with model.encoder, whose features the policy shares")
    by_name: dict[str, object] = {}
    for player in (*config.agents.fixed.values(), *config.evaluation.opponents):
        name = plugins.name_of(player)
        namesake = by_name.setdefault(name, player)
        if namesake != player and callable(namesake) and callable(player):
            cause = f"two different players are both called {name}; make each a named function"
            raise SettingError("agents.fixed", cause)


def scripts_of(references: Iterable[object], key: str, load_run: RunLoader | None) -> dict[str, Script]:
    scripts: dict[str, Script] = {}
    for reference in references:
        if reference == RANDOM:
            scripts[RANDOM] = RandomMoves
        elif names_run(reference) and load_run is not None:
            with blaming(key):
                scripts[str(reference)] = load_run(str(reference))
        else:
            require_rule(reference, key, {RANDOM: ""})
            scripts[plugins.name_of(reference)] = partial(SeatedRule, plugins.portable(reference, key))
    return scripts


def seated(env: EnvFactory, settings: AgentSettings, scripts: Mapping[str, Script]) -> EnvFactory:
    views = env.layout.views
    roster = make_roster(settings, views, env.layout.is_turn_based)
    for agent, name in roster.fixed.items():
        with blaming("agents.fixed"):
            require_fit(scripts[name], agent, views[agent])
    state_size = views[roster.agents[0]].state_size
    return env.with_roster(replace(roster, scripts={RANDOM: RandomMoves, **scripts}, state_size=state_size))


def seated_as_trained(
    env: EnvFactory, trained: Roster, settings: AgentSettings, scripts: Mapping[str, Script]
) -> EnvFactory:
    """For an env that may have more or fewer agents than the run's. Its policies are in the order of the run's weights,
    and its teams on the sides that those know."""
    roster = seated(env, for_other_agents(settings, trained, env.layout.views), scripts).roster
    sides: dict[str, int] = {}
    for agents in roster.policies.values():
        for teammates in roster.teams_of(agents):
            if known := [trained.sides[agent] for agent in teammates if agent in trained.sides]:
                sides |= dict.fromkeys(teammates, known[0])
    policies = {name: roster.policies[name] for name in trained.policies}
    return env.with_roster(replace(roster, policies=policies, sides=sides, side_count=trained.side_count))


def require_opponents(env: EnvFactory, names: Iterable[str], key: str) -> None:
    """Raises SettingError unless the scripts of these names can play against each team that learns."""
    roster = env.roster
    for name in names:
        if len(roster.teams) == 1:
            raise SettingError(key, "needs several teams, and there is one; see agents.teams")
        for agent in roster.agents:
            if any(agent not in team for team in roster.learning_teams):
                with blaming(key):
                    require_fit(roster.scripts[name], agent, env.layout.views[agent])
