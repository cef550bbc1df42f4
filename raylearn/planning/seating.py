"""From the `agents` section to an env's roster, and what a run says about that."""

import json
import math
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from raylearn.algorithms.base import Facts
from raylearn.algorithms.parts import Defaults
from raylearn.algorithms.sizing import within
from raylearn.config.schema import Config
from raylearn.core.errors import SettingError, blaming
from raylearn.envs.agents.roster import Roster, make_roster
from raylearn.envs.agents.scripted import FunctionPlayer, RandomPlayer, ScriptedPlayer
from raylearn.envs.agents.settings import RANDOM, AgentSettings, names_run
from raylearn.envs.probe import EnvDescription
from raylearn.envs.wrappers import require_rule
from raylearn.planning.game_trial import GameFindings
from raylearn.settings import plugins

RunLoader = Callable[[str], ScriptedPlayer]
"""Makes a player of the run at this location."""
_SHOWN_AGENTS = 6
_SNAPSHOTS = 40
_FEWEST_SNAPSHOT_STEPS = 1000
_EVALUATIONS = 20
_EVALUATION_STEPS = 5000
_OPENING_MOVES = 2


def refuse_without_agents(config: Config, name: str) -> None:
    changed = [f"agents.{key}" for key in config.agents.model_dump(exclude_defaults=True)]
    changed += [f"evaluation.{key}" for key in ("opponents", "opening_moves") if getattr(config.evaluation, key)]
    if changed:
        raise SettingError(changed[0], f"needs an env with several agents, and {name} has one")


def refuse_with_agents(config: Config) -> None:
    unsupported = {
        "demonstrations.source": config.demonstrations.source is not None,
        "rollout.ready_envs": config.rollout.ready_envs,
        "rollout.vector": config.rollout.vector == "native",
    }
    for key in (key for key, is_used in unsupported.items() if is_used):
        raise SettingError(key, f"{'native ' * (key == 'rollout.vector')}does not work with several agents")
    players: dict[str, object] = {}
    for player in (*config.agents.fixed.values(), *config.evaluation.opponents):
        if (
            (first := players.setdefault(name := plugins.name_of(player), player)) != player
            and callable(first)
            and callable(player)
        ):
            raise SettingError(
                "agents.fixed", f"two different players are both called {name}; make each a named function"
            )
    if config.agents.critic_state and config.model.encoder:
        raise SettingError("agents.critic_state", "does not work with model.encoder, whose features the policy shares")


def scripted_players(references: Iterable[object], key: str, load_run: RunLoader | None) -> dict[str, ScriptedPlayer]:
    players: dict[str, ScriptedPlayer] = {}
    for reference in references:
        if reference == RANDOM:
            players[RANDOM] = RandomPlayer()
        elif names_run(reference) and load_run is not None:
            with blaming(key):
                players[str(reference)] = load_run(str(reference))
        else:
            require_rule(reference, key, {RANDOM: ""})
            players[plugins.name_of(reference)] = FunctionPlayer(plugins.portable(reference, key))
    return players


def seated(settings: AgentSettings, description: EnvDescription, scripted: dict[str, ScriptedPlayer]) -> Roster:
    roster = make_roster(settings, description.agents, description.is_turn_based)
    for agent, name in roster.fixed.items():
        with blaming("agents.fixed"):
            scripted[name].require_fit(agent, description.agents[agent])
    return replace(roster, scripted={RANDOM: RandomPlayer(), **scripted}, state_size=description.state_size)


def require_opponents(roster: Roster, description: EnvDescription, names: Iterable[str], key: str) -> None:
    """Raises SettingError unless these scripted players can play against each team that learns."""
    for name in names:
        if len(roster.teams) == 1:
            raise SettingError(key, "needs several teams, and there is one; see agents.teams")
        for agent in roster.agents:
            if any(agent not in team for team in roster.learning_teams):
                with blaming(key):
                    roster.scripted[name].require_fit(agent, description.agents[agent])


def with_findings(written: Config, roster: Roster, findings: GameFindings) -> AgentSettings:
    """Fills in what the user has left open, and spells out who plays what."""
    settings, alliances = written.agents, findings.alliances
    teams = roster.teams if settings.teams is not None else tuple(alliances.teams)
    is_stated = settings.teams is not None or bool(settings.self_play)
    are_opposed = (is_stated or alliances.are_opposed) if settings.opposed is None else settings.opposed
    if settings.teams is None and are_opposed and (len(teams) == 1 or not alliances.has_seen_rewards):
        groups = [*roster.policies.values()] if len(roster.policies) > 1 else []
        teams = (*groups, *((agent,) for agent in roster.agents if not any(agent in group for group in groups)))
    roster = replace(roster, teams=teams, are_opposed=are_opposed and len(teams) > 1)
    if settings.self_play and not roster.is_competitive:
        raise SettingError("agents.self_play", "needs at least two teams that learn; see agents.teams and agents.fixed")

    policies: dict[str, list[str]] = {}
    needs_side = False
    for name, agents in roster.policies.items():
        own_teams = roster.teams_of(agents)
        is_blind = roster.are_opposed and len(own_teams) > 1 and not findings.observations_tell_apart(own_teams)
        if is_blind and written.model.encoder and name not in settings.policies:  # it could not read a further input
            policies |= {f"{name}_team_{number}": [*own] for number, own in enumerate(own_teams, 1)}
        else:
            policies[name], needs_side = [*agents], needs_side or is_blind
    found = {
        "tell_side": needs_side,
        "self_play": roster.is_competitive,
        "hidden_information": findings.has_hidden_information,
    }
    changes: dict[str, object] = {name: value for name, value in found.items() if getattr(settings, name) is None}
    changes |= {"policies": policies, "teams": [*map(list, teams)], "opposed": roster.are_opposed}
    return settings.model_copy(update=changes)


def agent_defaults(config: Config, facts: Facts) -> Defaults:
    if not facts.has_agents:
        return {}
    defaults: Defaults = {
        "agents": {"snapshot_steps": max(_FEWEST_SNAPSHOT_STEPS, facts.budget_steps // _SNAPSHOTS)},
        "evaluation": {},
    }
    if config.agents.critic_state:
        defaults["model"] = {"separate_value": True}
    if config.agents.are_opposed:
        has_fixed_start = not facts.has_hidden_information and (facts.episode_steps or math.inf) > 2 * _OPENING_MOVES
        games = within(10, _EVALUATION_STEPS / (facts.episode_steps or _EVALUATION_STEPS), 100)
        defaults["evaluation"] = {"episodes": games, "opening_moves": _OPENING_MOVES * has_fixed_start}
    if facts.is_competitive:
        defaults["evaluation"]["every_steps"] = max(10_000, facts.steps // _EVALUATIONS)
    return defaults


def agent_notices(config: Config, roster: Roster, findings: GameFindings | None) -> list[str]:
    """`findings` is None if the user has stated the teams."""
    notices = []
    for name, agents in roster.policies.items():
        told = ", and is told which side it is on" if agents[0] in roster.sides else ""
        notices.append(f"The policy {name!r} plays {_listed(agents)}{told}")
    if roster.is_competitive and config.agents.hidden_information and not config.evaluation.sample:
        notices.append("The game has chance, secrets or simultaneous moves, so a greedy policy may be easy to exploit")
    teams = [f"[{_listed(team)}]" for team in roster.teams]
    if len(teams) == 1:
        return [*notices, "The agents are one team, whose score is the mean of theirs"]
    if roster.are_opposed:
        against = " against ".join(teams[:_SHOWN_AGENTS]) + " against …" * (len(teams) > _SHOWN_AGENTS)
        return [*notices, f"The teams are {against}" + ", with self-play" * bool(config.agents.self_play)]
    each = f"Each of {_listed(teams)} plays for itself, and the score is the mean over the agents"
    if findings is None:
        return [*notices, each]
    cause = "The trial's rewards do not show that one's gain is another's loss"
    if not findings.alliances.has_seen_rewards:
        cause = "Random play earned too few rewards to show who plays with whom"
    as_rivals = "agents.opposed=true"
    if len(roster.agents) <= _SHOWN_AGENTS:
        as_rivals = shlex.quote(f"agents.teams={json.dumps(roster.teams, ensure_ascii=False)}")
    as_one = shlex.quote('agents.teams=[["*"]]')
    return [*notices, f"{each}. {cause}. If they are one team, add {as_one}; if they are opposed, add {as_rivals}"]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_SHOWN_AGENTS]) + ", …" * (len(names) > _SHOWN_AGENTS)
