"""Which episodes are played, by whom, and against whom."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from raylearn.envs.agents.roster import Agents, Roster
from raylearn.envs.agents.settings import RANDOM
from raylearn.evaluation.episodes import Episode
from raylearn.rollout.behaviours import Behaviour
from raylearn.settings import plugins

_MOST_MATCHES_OF_A_DEAL = 16
Side = Sequence[Behaviour] | str
"""Who plays some agents: a behaviour for each policy, or in a game the name of a script."""


class Contestant(NamedTuple):
    side: Side
    rule: object = None
    """The user's rule, if the behaviour asks one. The envs have to be opened with it."""


class Match(NamedTuple):
    """Whose scores count in an episode, and whom they play against."""

    team: Agents | None = None
    """None stands for all agents that learn."""
    opponent: Side | None = None
    """Who plays all agents outside the team. With None, they are played as in training."""
    keeps_fixed: bool = False
    """Whether the players of `agents.fixed` keep their places all the same."""


def opponent_names(roster: Roster, opponents: Sequence[object]) -> list[str]:
    """The scripted players that evaluations are against. There are none if the env is played as in training."""
    named = [*dict.fromkeys(map(plugins.name_of, opponents))]
    if roster.is_competitive and not named:
        return [RANDOM]
    return named


def matches_against(roster: Roster, opponents: Sequence[Side]) -> list[Match]:
    """Every team that learns meets every opponent. Without opponents, the env is played as in training."""
    if opponents:
        return [Match(team, opponent) for opponent in opponents for team in roster.learning_teams]
    if roster.are_opposed and len(roster.learning_teams) == 1:
        return [Match(roster.learning_teams[0])]
    return [Match()]


def deal_size_of(matches: Sequence[Match]) -> int:
    """All matches are played with each seed, so that the luck of a deal or an opening evens out. Where there are too
    many for that, they take turns."""
    if len(matches) > _MOST_MATCHES_OF_A_DEAL:
        return 1
    return len(matches)


@dataclass(frozen=True)
class Fixture:
    """An endless list of episodes. Contestants that play the same fixture can be compared episode by episode."""

    first_seed: int
    max_steps: int
    matches: Sequence[Match] = (Match(),)
    opening_moves: int = 0
    tallied: tuple[str, ...] = ()
    """The names in `info` that have limits."""
    earlier_episodes: int = 0
    """In an env whose episodes follow one another, so many come before the first of these."""
    is_trial: bool = False
    """A trial notes every reward of a game, and refuses an env whose observations break its contract."""

    @property
    def deal_size(self) -> int:
        return deal_size_of(self.matches)

    def episode(self, number: int) -> Episode:
        seed = self.first_seed + number // self.deal_size
        return Episode(seed, group=seed, match=self._order[number % len(self.matches)])

    @cached_property
    def _order(self) -> list[int]:
        if self.deal_size == len(self.matches):
            return [*range(len(self.matches))]
        return np.random.default_rng(self.first_seed).permutation(len(self.matches)).tolist()
