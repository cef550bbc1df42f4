"""Who plays each agent, and which agents play together."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property

from raylearn.core.errors import SettingError, suggest
from raylearn.envs.agents.scripted import Script
from raylearn.envs.agents.settings import AgentSettings
from raylearn.envs.episodes import SOLE_AGENT
from raylearn.settings import plugins
from raylearn.spaces.structure import HasSpaces, different_space

Agents = tuple[str, ...]


@dataclass(frozen=True)
class Roster:
    agents: Agents
    """The names of the env's `possible_agents`, in their order."""
    is_turn_based: bool
    policies: dict[str, Agents] = field(default_factory=dict)
    fixed: dict[str, str] = field(default_factory=dict)
    """For each agent that does not learn, the name of its script."""
    scripts: dict[str, Script] = field(default_factory=dict)
    """Those scripts, and those of the evaluations' opponents, by their names."""
    teams: tuple[Agents, ...] = ()
    are_opposed: bool = False
    """Whether one team's gain is another's loss. If not, each plays for itself."""
    sides: dict[str, int] = field(default_factory=dict)
    """For the agents whose policy is told which team it plays for, that team's number."""
    side_count: int = 0
    state_size: int = 0
    """The entries of the env's `state()`, if a critic reads it."""

    @cached_property
    def policy_numbers(self) -> list[int]:
        """For each agent, the place of its policy in `policies`, or -1."""
        numbers = {agent: number for number, agents in enumerate(self.policies.values()) for agent in agents}
        return [numbers.get(agent, -1) for agent in self.agents]

    @cached_property
    def learning_teams(self) -> list[Agents]:
        return [team for team in self.teams if not self.fixed.keys() >= set(team)]

    @cached_property
    def has_teammates(self) -> bool:
        return any(len(team) > 1 for team in self.teams)

    @property
    def is_solo(self) -> bool:
        return self.agents == (SOLE_AGENT,)

    @property
    def is_competitive(self) -> bool:
        """Whether agents that learn play against each other."""
        return self.are_opposed and len(self.learning_teams) > 1

    def teams_of(self, agents: Agents) -> list[Agents]:
        """These agents, by their teams."""
        each = [tuple(agent for agent in team if agent in agents) for team in self.teams]
        return [own for own in each if own]

    def outcome(self, team: Agents, scores: Sequence[float]) -> float:
        """1 if the team's mean score is above each other team's, 0 if it is below one, and else a half."""
        means = {each: sum(scores[self.agents.index(agent)] for agent in each) / len(each) for each in self.teams}
        own, best_other = means.pop(team), max(means.values())
        if own == best_other:
            return 0.5
        return float(own > best_other)


SOLO = Roster((SOLE_AGENT,), is_turn_based=False, policies={"": (SOLE_AGENT,)}, teams=((SOLE_AGENT,),))
"""The roster of an env with one agent, which is a team of one."""


def make_roster(settings: AgentSettings, spaces: Mapping[str, HasSpaces], is_turn_based: bool) -> Roster:
    """Without `agents.teams`, all agents are one team."""
    agents = tuple(spaces)
    fixed: dict[str, str] = {}
    for pattern, player in settings.fixed.items():
        for agent in matching([pattern], agents, "agents.fixed"):
            if fixed.setdefault(agent, plugins.name_of(player)) != plugins.name_of(player):
                raise SettingError("agents.fixed", f"gives {agent} two players")
    if len(fixed) == len(agents):
        raise SettingError("agents.fixed", "names every agent, so none would learn")
    policies = _named_policies(settings, spaces, fixed)
    taken = {*fixed, *(agent for own in policies.values() for agent in own)}
    for group in by_spaces({agent: spaces[agent] for agent in agents if agent not in taken}):
        policies[_name_for(group, policies)] = group
    # A config file may list them in another order than a checkpoint does.
    policies = dict(sorted(policies.items(), key=lambda policy: agents.index(policy[1][0])))
    teams = _teams(settings, agents)
    roster = Roster(agents, is_turn_based, policies, fixed, teams=teams, are_opposed=settings.are_opposed)
    if not settings.tell_side:
        return roster
    told = {agent for own in policies.values() if len(roster.teams_of(own)) > 1 for agent in own}
    sides = {agent: number for number, team in enumerate(teams) for agent in team if agent in told}
    return replace(roster, sides=sides, side_count=len(teams))


def for_other_agents(settings: AgentSettings, trained: Roster, spaces: Mapping[str, HasSpaces]) -> AgentSettings:
    """The settings of a run for an env that may have more or fewer agents. A new agent plays as the known ones do that
    have its spaces, and if there are any such, its name apart from the number."""
    like = {agent: agent for agent in spaces if agent in trained.agents}
    known = tuple(like)
    groups = list(trained.policies.values())
    if settings.are_opposed:
        groups += trained.teams
    for agent in (agent for agent in spaces if agent not in known):
        equals = [other for other in known if not different_space(spaces[agent], spaces[other])]
        equals = [other for other in equals if _stem(other) == _stem(agent)] or equals
        if len({tuple(other in group for group in groups) for other in equals}) != 1:
            raise SettingError(
                "env", f"has the new agent {agent}, whose name and spaces do not tell its policy and team"
            )
        like[agent] = equals[-1]

    def members(group: Agents) -> list[str]:
        return [agent for agent in spaces if like[agent] in group]

    if absent := [name for name, own in trained.policies.items() if not members(own)]:
        raise SettingError("env", f"has none of the agents of the policy {absent[0]!r}")
    players = {agent: player for pattern, player in settings.fixed.items() for agent in _matches([pattern], known)}
    changes = {
        "policies": {name: members(own) for name, own in trained.policies.items()},
        "fixed": {agent: players[like[agent]] for agent in spaces if like[agent] in players},
        "teams": [members(team) for team in trained.teams if members(team)],
    }
    if len(trained.teams) == len(trained.agents) > 1 and not settings.are_opposed:
        changes["teams"] = [[agent] for agent in spaces]
    return settings.model_copy(update=changes)


def matching(patterns: Sequence[str], agents: Agents, key: str) -> Agents:
    for pattern in patterns:
        if not _matches([pattern], agents):
            hint = suggest(pattern, agents) or f"; the agents are {', '.join(agents):.200}"
            raise SettingError(key, f"{pattern!r} matches no agent{hint}")
    return _matches(patterns, agents)


def by_spaces(spaces: Mapping[str, HasSpaces]) -> list[Agents]:
    groups: list[list[str]] = []
    for agent, own in spaces.items():
        if group := next((group for group in groups if not different_space(own, spaces[group[0]])), None):
            group.append(agent)
        else:
            groups.append([agent])
    return [tuple(group) for group in groups]


def _matches(patterns: Sequence[str], agents: Agents) -> Agents:
    """An agent's own name is never taken for a pattern."""
    wild = [pattern for pattern in patterns if pattern not in agents]
    return tuple(agent for agent in agents if agent in patterns or any(fnmatchcase(agent, each) for each in wild))


def _named_policies(
    settings: AgentSettings, spaces: Mapping[str, HasSpaces], fixed: Mapping[str, str]
) -> dict[str, Agents]:
    policies, owners = {}, dict.fromkeys(fixed, "a player of agents.fixed")
    for name, patterns in settings.policies.items():
        key = f"agents.policies.{name}"
        policies[name] = first, *_ = matching(patterns, tuple(spaces), key)
        for agent in policies[name]:
            if agent in owners:
                raise SettingError(key, f"names {agent}, which has {owners[agent]} already")
            owners[agent] = f"the policy {name!r}"
            if mismatch := different_space(spaces[agent], spaces[first]):
                role, own, other = mismatch
                cause = f"{agent} has the {role} space {own}, but {first} has {other}; give them separate policies"
                raise SettingError(key, cause)
    return policies


def _name_for(agents: Agents, taken: Mapping[str, Agents]) -> str:
    """What their names have in common, as `robot` for `robot_0` and `robot_1`."""
    stems = {_stem(agent)[:30] for agent in agents}
    stem = ""
    if len(stems) == 1:
        stem = stems.pop()
    names = (f"{stem or 'policy'}_{number}".removesuffix("_1") for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def _stem(agent: str) -> str:
    return re.sub(r"\W", "_", agent).rstrip("_0123456789")


def _teams(settings: AgentSettings, agents: Agents) -> tuple[Agents, ...]:
    if settings.teams is None:
        return (agents,)
    teams = tuple(matching(patterns, agents, "agents.teams") for patterns in settings.teams)
    for agent in agents:
        if (count := sum(agent in team for team in teams)) != 1:
            raise SettingError("agents.teams", f"should name each agent once, but names {agent} {count} times")
    return teams
