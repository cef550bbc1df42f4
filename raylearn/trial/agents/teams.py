"""Settling the `agents` section by random games, and what a run says about the result."""

import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from raylearn.config.held_out import blaming_evaluation
from raylearn.config.schema import Config
from raylearn.core.errors import SettingError
from raylearn.envs.agents.roster import Agents, Roster
from raylearn.envs.agents.scripted import Script
from raylearn.envs.agents.settings import AgentSettings
from raylearn.envs.batch import BatchEnv
from raylearn.envs.factory import EnvFactory
from raylearn.evaluation.episodes import Episode
from raylearn.models.spec import ModelSettings, ModelSpec
from raylearn.trial.agents.alliances import Alliances, find_alliances
from raylearn.trial.agents.moves import Moves, NotingBehaviour
from raylearn.trial.agents.seating import (
    RunLoader,
    refuse_with_agents,
    require_opponents,
    scripts_of,
    seated,
    seated_as_trained,
)
from raylearn.trial.random_play import FIRST_STEPS, RandomPlay

# These are steps of whole games in the trial, unless they are costly.
_FEWEST_CALLS = 1500
_MOST_CALLS = 5000
_FEWEST_GAMES = 4
_SHOWN_AGENTS = 6


@dataclass(frozen=True)
class Teams:
    """What is known of an env's agents."""

    settings: AgentSettings
    """The user's, with all that has been found filled in."""
    scripts: Mapping[str, Script]
    """Those of the fixed agents and of the opponents, by their names."""
    opponents: Sequence[str]
    alliances: Alliances | None = None
    """None unless the teams were found from the rewards."""

    FOUND_KEYS: ClassVar = [
        f"agents.{name}" for name in ("policies", "teams", "opposed", "tell_side", "self_play", "hidden_information")
    ]

    def seated(self, env: EnvFactory, held_out: EnvFactory) -> tuple[EnvFactory, EnvFactory]:
        """The training env and the evaluation env, each with its roster."""
        training = seated(env, self.settings, self.scripts)
        if held_out is env:
            return training, training
        with blaming_evaluation():
            return training, seated_as_trained(held_out, training.roster, self.settings, self.scripts)

    def require_opponents(self, evaluation_env: EnvFactory) -> None:
        require_opponents(evaluation_env, self.opponents, "evaluation.opponents")

    def notices(self, config: Config, roster: Roster) -> list[str]:
        notices = []
        for name, agents in roster.policies.items():
            notices.append(f"The policy {name!r} plays {_listed(agents)}")
            if agents[0] in roster.sides:
                notices[-1] += ", and is told which side it is on"
        if roster.is_competitive and config.agents.hidden_information and not config.evaluation.sample:
            cause = "The game has chance, secrets or simultaneous moves"
            notices.append(f"{cause}, so a greedy policy may be easy to exploit")
        return [*notices, self._teams_in_words(roster)]

    def _teams_in_words(self, roster: Roster) -> str:
        teams = [f"[{_listed(team)}]" for team in roster.teams]
        if len(teams) == 1:
            return "The agents are one team, whose score is the mean of theirs"
        if roster.are_opposed:
            words = f"The teams are {_listed(teams, ' against ')}"
            if self.settings.self_play:
                words += ", with self-play"
            return words
        each = f"Each of {_listed(teams)} plays for itself, and the score is the mean over the agents"
        if self.alliances is None:
            return each
        cause = "The trial's rewards do not show that one's gain is another's loss"
        if not self.alliances.has_seen_rewards:
            cause = "Random play earned too few rewards to show who plays with whom"
        as_rivals = "agents.opposed=true"
        if len(roster.agents) <= _SHOWN_AGENTS:
            as_rivals = shlex.quote(f"agents.teams={json.dumps(roster.teams, ensure_ascii=False)}")
        as_one = shlex.quote('agents.teams=[["*"]]')
        return f"{each}. {cause}. If they are one team, add {as_one}; if they are opposed, add {as_rivals}"


def teams_of(written: Config, env: EnvFactory, load_run: RunLoader | None) -> Teams | None:
    """As the user has stated them; None for an env with one agent."""
    if not env.layout.has_agents:
        return None
    refuse_with_agents(written)
    opponents = scripts_of(written.evaluation.opponents, "evaluation.opponents", load_run)
    fixed = scripts_of(written.agents.fixed.values(), "agents.fixed", load_run)
    return Teams(written.agents, fixed | opponents, list(opponents))


class GameWatch:
    """Its `behaviours` play the trial's games, and it concludes from them who plays with whom."""

    def __init__(self, teams: Teams, written: Config, env: EnvFactory, specs: Sequence[ModelSpec]) -> None:
        self._teams = teams
        self._written = written
        self._env = env
        self._specs = dict(zip(env.roster.policies, specs))
        self._moves = Moves()
        self.behaviours = [NotingBehaviour(spec, self._moves) for spec in specs]
        settings = teams.settings
        is_stated = None not in (settings.teams, settings.hidden_information, written.env.episode_steps)
        self._is_known = is_stated and (settings.tell_side is not None or not env.roster.is_competitive)
        # Against a strong fixed player all games end alike, which says nothing about the teams.
        self._needs_games_without_fixed = bool(settings.fixed) and not self._is_known
        self._calls = 0

    def play_games(self, play: RandomPlay, affordable_calls: int, free_calls: int) -> None:
        if self._is_known:
            return
        cheap_calls = min(_FEWEST_CALLS, free_calls // 2)
        self._calls = min(max(affordable_calls, cheap_calls), _MOST_CALLS)
        if self._needs_games_without_fixed:
            _play_games(play, self._calls // 4)
        else:
            _play_games(play, self._calls)

    def found_teams(self, play: RandomPlay, open_envs: Callable[[EnvFactory], BatchEnv]) -> tuple[Teams, int]:
        """Also returns the further calls of the simulator that this has taken."""
        moves, further_calls = self._moves, 0
        if self._needs_games_without_fixed:
            moves = Moves()
            play = self._play_without_fixed(open_envs, moves)
            further_calls = play.step_calls
        roster = self._env.roster
        whole_games = [game for game in play.episodes if game.is_whole]
        alliances = find_alliances(roster.agents, _rewards_of(play.episodes), _rewards_of(whole_games))
        teams = replace(self._teams, settings=_settled(self._written, roster, alliances, moves))
        if self._written.agents.teams is None:
            teams = replace(teams, alliances=alliances)
        return teams, further_calls

    def _play_without_fixed(self, open_envs: Callable[[EnvFactory], BatchEnv], moves: Moves) -> RandomPlay:
        """The fixed agents get policies of their own, so that they play at random too."""
        policies = {name: list(agents) for name, agents in self._env.roster.policies.items()}
        env = seated(self._env, AgentSettings(policies=policies), scripts={})
        head = self.behaviours[0].spec.head
        specs = [
            self._specs.get(name) or ModelSpec(ModelSettings(), view.observation_space, view.action_space, head)
            for name, view in zip(env.roster.policies, env.policy_views)
        ]
        play = RandomPlay(partial(open_envs, env), [NotingBehaviour(spec, moves) for spec in specs])
        with play.opened(self._written.start_seconds):
            play.play_beginning(processes=1, reads_clock=not self._written.deterministic)
            _play_games(play, self._calls)
        return play


def _play_games(play: RandomPlay, calls: int) -> None:
    play.play_while(lambda: True, calls, in_all_copies=True, longest=max(FIRST_STEPS, calls // _FEWEST_GAMES))


def _rewards_of(games: list[Episode]) -> list[np.ndarray]:
    return [game.rewards for game in games if game.rewards is not None]


def _settled(written: Config, roster: Roster, alliances: Alliances, moves: Moves) -> AgentSettings:
    """Fills in what the user has left open, and spells out who plays what."""
    settings = written.agents
    are_opposed = settings.opposed
    if are_opposed is None:
        are_opposed = settings.teams is not None or bool(settings.self_play) or alliances.are_opposed
    teams = roster.teams
    if settings.teams is None:
        teams = tuple(alliances.teams)
        if are_opposed and (len(teams) == 1 or not alliances.has_seen_rewards):
            teams = _teams_by_policy(roster)
    roster = replace(roster, teams=teams, are_opposed=are_opposed and len(teams) > 1)
    if settings.self_play and not roster.is_competitive:
        raise SettingError("agents.self_play", "needs at least two teams that learn; see agents.teams and agents.fixed")

    policies: dict[str, list[str]] = {}
    needs_side = False
    for name, agents in roster.policies.items():
        own_teams = roster.teams_of(agents)
        is_blind = roster.are_opposed and len(own_teams) > 1 and not moves.tell_apart(own_teams)
        if is_blind and written.model.encoder and name not in settings.policies:  # it could not read a further input
            policies |= {f"{name}_team_{number}": list(own) for number, own in enumerate(own_teams, 1)}
        else:
            policies[name] = list(agents)
            needs_side |= is_blind
    found = {
        "tell_side": needs_side,
        "self_play": roster.is_competitive,
        "hidden_information": not (roster.is_turn_based and moves.are_all_shown()),
    }
    changes: dict[str, object] = {name: value for name, value in found.items() if getattr(settings, name) is None}
    changes |= {"policies": policies, "teams": list(map(list, teams)), "opposed": roster.are_opposed}
    return settings.model_copy(update=changes)


def _teams_by_policy(roster: Roster) -> tuple[Agents, ...]:
    """For agents that are said to be opposed, though the rewards do not show how. With one policy each is alone."""
    groups = []
    if len(roster.policies) > 1:
        groups = list(roster.policies.values())
    loners = [(agent,) for agent in roster.agents if not any(agent in group for group in groups)]
    return (*groups, *loners)


def _listed(names: Sequence[str], separator: str = ", ") -> str:
    if len(names) > _SHOWN_AGENTS:
        names = [*names[:_SHOWN_AGENTS], "…"]
    return separator.join(names)
