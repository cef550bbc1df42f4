"""How a policy did in some episodes, and the one comparison of two policies."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from raylearn.evaluation.compliance import Compliance, Evidence, Status, compliance_of
from raylearn.evaluation.episodes import Episode
from raylearn.evaluation.intervals import Interval, mean_interval, standard_error
from raylearn.evaluation.limits import Limit, Sightings, with_sightings
from raylearn.records.info_numbers import mean_numbers

CLEAR_STANDARD_ERRORS = 2.0


@dataclass(frozen=True)
class Standard:
    """What episodes are judged by. Scorecards that are compared have the same."""

    limits: Mapping[str, Limit] = field(default_factory=dict)
    sightings: Sightings = field(default_factory=dict)
    worst_score: float = math.inf
    """The lowest score of any episode so far. One that failed counts as that, so that failing can never pay."""
    cuts_parts: bool = False
    """Whether the step limit is so low that an episode which reaches it is only a part."""

    def having_seen(self, episodes: Sequence[Episode]) -> "Standard":
        sightings = with_sightings(self.sightings, self.limits, episodes, self.cuts_parts)
        worst_score = min([self.worst_score, *(episode.score for episode in episodes)])
        return replace(self, sightings=sightings, worst_score=worst_score)

    def joined(self, other: "Standard") -> "Standard":
        """Returns a standard that has seen all that either has."""
        sightings = {name: seen.joined(self.sightings.get(name, seen)) for name, seen in other.sightings.items()}
        worst_score = min(self.worst_score, other.worst_score)
        return replace(self, sightings={**self.sightings, **sightings}, worst_score=worst_score)


@dataclass(frozen=True)
class Scorecard:
    episodes: list[Episode]
    standard: Standard

    def first(self, count: int) -> "Scorecard":
        if count >= len(self.episodes):
            return self
        return Scorecard(self.episodes[:count], self.standard)

    def of_matches(self, matches: Iterable[int]) -> "Scorecard":
        wanted = set(matches)
        return Scorecard([episode for episode in self.episodes if episode.match in wanted], self.standard)

    @cached_property
    def scores(self) -> list[float]:
        return [self.standard.worst_score if episode.failure else episode.score for episode in self.episodes]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    @property
    def interval(self) -> Interval | None:
        if self.were_identical:
            return None
        return mean_interval(self.scores, self.groups)

    @property
    def groups(self) -> list[int]:
        return [episode.group for episode in self.episodes]

    @property
    def numbers(self) -> dict[str, float]:
        return mean_numbers(episode.numbers for episode in self.episodes)

    @property
    def failures(self) -> int:
        return sum(bool(episode.failure) for episode in self.episodes)

    @property
    def are_parts(self) -> bool:
        return self.standard.cuts_parts and any(episode.capped for episode in self.episodes)

    @cached_property
    def were_identical(self) -> bool:
        """Whether the seeds made no difference, so that the episodes say nothing about other episodes."""
        kinds = {(episode.match, episode.checksum, episode.score, episode.length) for episode in self.episodes}
        return len(kinds) == len({episode.match for episode in self.episodes}) < len(self.episodes)

    @cached_property
    def compliance(self) -> Compliance:
        evidence = Evidence(
            episodes=self.episodes,
            sightings=self.standard.sightings,
            are_identical=self.were_identical,
            are_parts=self.are_parts,
        )
        return compliance_of(self.standard.limits, evidence)

    @property
    def win_rate(self) -> float | None:
        """A draw is half a win, and a game that failed is lost."""
        if all(episode.outcome is None for episode in self.episodes):
            return None
        return statistics.fmean(episode.outcome or 0.0 for episode in self.episodes)

    def mean_of(self, agents: Iterable[str]) -> float | None:
        """The mean score of these agents, in the episodes in which they were evaluated."""
        wanted = set(agents)
        scores = [score for each in self.episodes for agent, score in each.agent_scores.items() if agent in wanted]
        if not scores:
            return None
        return statistics.fmean(scores)


def scorecards(standard: Standard, *each: Sequence[Episode]) -> list[Scorecard]:
    """Returns a scorecard for each list of episodes, with a standard that has seen them all."""
    standard = standard.having_seen([episode for episodes in each for episode in episodes])
    return [Scorecard([*episodes], standard) for episodes in each]


@dataclass(frozen=True)
class Lead:
    """One policy's score less another's, in the episodes that both have played."""

    own: Scorecard
    other: Scorecard

    @cached_property
    def each(self) -> list[float]:
        return [own - other for own, other in zip(self.own.scores, self.other.scores)]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.each)

    @property
    def interval(self) -> Interval | None:
        if self.own.were_identical and self.other.were_identical:
            return None
        return mean_interval(self.each, self.own.groups[: len(self.each)])


class Comparison(NamedTuple):
    wins: bool
    """Whether the challenger should take the incumbent's place."""
    is_close: bool
    """Whether further episodes might well change that."""
    lead: float


def compare(challenger: Scorecard, incumbent: Scorecard, needed_errors: float) -> Comparison:
    """Compares the episodes that both have played. The limits come first. If those do not decide, the challenger needs
    a lead of `needed_errors` standard errors, which are negative where it may be a little behind."""
    count = min(len(challenger.episodes), len(incumbent.episodes))
    challenger, incumbent = challenger.first(count), incumbent.first(count)
    lead = Lead(challenger, incumbent)
    own, other = challenger.compliance, incumbent.compliance
    is_in_doubt = own.status is Status.TOO_CLOSE
    if own.shortfall < other.shortfall:
        return Comparison(wins=True, is_close=is_in_doubt or other.status is Status.TOO_CLOSE, lead=lead.mean)
    if own.shortfall > other.shortfall:
        return Comparison(wins=False, is_close=is_in_doubt and lead.mean > 0, lead=lead.mean)
    error = standard_error(lead.each)
    if lead.mean == needed_errors * error:
        wins = needed_errors <= 0 and challenger.failures <= incumbent.failures
    else:
        wins = lead.mean > needed_errors * error
    is_close = count == 1 or abs(lead.mean) < CLEAR_STANDARD_ERRORS * error
    winner = own if wins else other
    return Comparison(wins=wins, is_close=is_close or winner.status is Status.TOO_CLOSE, lead=lead.mean)
