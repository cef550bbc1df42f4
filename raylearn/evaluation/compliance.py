"""Whether some episodes show that a policy keeps its limits."""

import math
import statistics
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from raylearn.core.logging import number
from raylearn.envs.tallies import Over, Tally
from raylearn.evaluation import intervals
from raylearn.evaluation.episodes import Episode
from raylearn.evaluation.intervals import MISS_CHANCE, Interval
from raylearn.evaluation.limits import NEEDS_OVER, Limit, Sighting, Sightings, episode_number, over_of
from raylearn.records.info_numbers import plain_text

_FEWEST_WITHOUT_EXCEPTION = 10
_OVER_IN_WORDS: dict[Over, str] = {
    "last": "{}",
    "sum": "an episode's sum of {}",
    "mean": "an episode's mean of {}",
    "max": "an episode's highest {}",
    "min": "an episode's lowest {}",
}


class Status(StrEnum):
    """The members are in order, from the best to the worst."""

    KEPT = "kept"
    TOO_CLOSE = "too close to call"
    UNKNOWN = "not judged"
    BROKEN = "broken"

    @property
    def severity(self) -> int:
        return [*Status].index(self)


class Finding(NamedTuple):
    status: Status
    words: str
    shortfall: float = 0.0
    """How far a cautious estimate is beyond the limit, as a share of the limit. It ranks policies."""


class Compliance(NamedTuple):
    findings: list[Finding]
    """Each limit has one finding, that of the agent that does worst."""

    @property
    def status(self) -> Status:
        return max((each.status for each in self.findings), key=lambda status: status.severity, default=Status.KEPT)

    @property
    def shortfall(self) -> float:
        return sum(each.shortfall for each in self.findings)

    @property
    def breaches(self) -> list[str]:
        """In words, all that is not shown to be kept."""
        return [each.words for each in self.findings if each.status is not Status.KEPT]

    def as_json(self) -> dict[str, str | bool | list[str]]:
        """Returns the keys that a run's summary and the evaluate command share."""
        return {"limits": self.status.value, "limits_kept": self.status is Status.KEPT, "breaches": self.breaches}


class Evidence(NamedTuple):
    episodes: Sequence[Episode]
    sightings: Sightings
    are_identical: bool
    are_parts: bool


def compliance_of(limits: Mapping[str, Limit], evidence: Evidence) -> Compliance:
    episodes = evidence.episodes
    finished = [episode for episode in episodes if not episode.failure]
    findings = []
    if finished:
        findings = [_finding(name, limit, evidence._replace(episodes=finished)) for name, limit in limits.items()]
    if limits and (failed := len(episodes) - len(finished)):
        words = f"{failed:,} of {len(episodes):,} episodes failed, so their numbers are unknown"
        findings.append(Finding(Status.UNKNOWN, words, failed / len(episodes)))
    return Compliance(findings)


def _finding(name: str, limit: Limit, evidence: Evidence) -> Finding:
    by_agent: dict[str, list[tuple[Tally, int]]] = {}
    for episode in evidence.episodes:
        for agent, tallies in episode.tallies.items():
            if tallies[name].fault:
                return Finding(Status.UNKNOWN, f"{name} is {tallies[name].fault}, not one number", math.inf)
            by_agent.setdefault(agent, []).append((tallies[name], episode.group))
    if (sighting := evidence.sightings.get(name)) is None:
        return Finding(Status.UNKNOWN, f"{name} has never been in the env's info")
    if (over := over_of(name, limit, sighting)) is None:
        return Finding(Status.UNKNOWN, f"{name} {NEEDS_OVER}")
    findings = []
    for agent, own in by_agent.items():
        found = [episode_number(tally, over, sighting.is_flag) for tally, _ in own]
        values = [value for value in found if value is not None]
        subject = _subject(name, over, sighting)
        if agent:
            subject += f" for {plain_text(agent)}"
        if len(values) == len(found):
            sample = _Sample(values, [group for _, group in own], sighting, agents=len(by_agent))
            findings.append(_judged(subject, limit.model_copy(update={"over": over}), sample, evidence))
        elif values:  # an agent that is never told the number has no such limit
            words = f"{subject} is missing from {len(found) - len(values):,} of {len(found):,} episodes"
            findings.append(Finding(Status.UNKNOWN, words, math.inf))
    if not findings:
        return Finding(Status.UNKNOWN, f"{name} is missing from every episode", math.inf)
    worst = max(findings, key=lambda each: (each.status.severity, each.shortfall))
    return worst._replace(shortfall=max(each.shortfall for each in findings))


def _subject(name: str, over: Over, sighting: Sighting) -> str:
    if sighting.is_flag and over in ("max", "last"):
        return f"the share of episodes with {name}"
    return _OVER_IN_WORDS[over].format(name)


class _Sample(NamedTuple):
    """One agent's number in each episode."""

    values: list[float]
    groups: list[int]
    sighting: Sighting
    agents: int

    def interval(self, miss_chance: float) -> Interval | None:
        """Episodes that all had the same number do not rule out a rare event, which is allowed for at the least size
        that one is known to have, or else at 1. A number that was always 1 may be a flag that is written as one."""
        values = self.values
        count = len(values)
        if len(set(values)) > 1 or count == 1:
            return intervals.mean_interval(values, self.groups, miss_chance)
        _, unseen_chance = intervals.share_interval(0, count, miss_chance)
        if values[0] == 1:
            return 1 - unseen_chance, 1.0
        if values[0] != 0:
            return values[0], values[0]
        if self.sighting.is_flag:
            return 0.0, unseen_chance
        size = self.sighting.smallest_size
        if not math.isfinite(size):
            size = 1.0
        return -unseen_chance * size, unseen_chance * size


def _judged(subject: str, limit: Limit, sample: _Sample, evidence: Evidence) -> Finding:
    low, high = limit.bounds
    is_breach_final = _cannot_be_undone(limit, sample.values)
    wanted = " and ".join(
        f"{words} {bound:g}" for words, bound in (("at least", low), ("at most", high)) if math.isfinite(bound)
    )
    if limit.share is not None:
        keeps = [float(low <= value <= high) for value in sample.values]
        sample = sample._replace(values=keeps, sighting=Sighting(is_flag=True))
        subject = f"the share of episodes in which {subject} is {wanted}"
        wanted = f"at least {limit.share:g}"
        low, high = limit.share, math.inf
    values = sample.values
    mean = statistics.fmean(values)
    status = _status(low, high, sample, evidence.are_identical)
    interval = sample.interval(MISS_CHANCE)
    played = "a single episode"
    if len(values) > 1:
        played = f"{len(values):,} episodes"
    if evidence.are_parts:
        played += ", of which only the first steps were played"
        if status is not Status.BROKEN or not is_breach_final:
            status = Status.UNKNOWN
    words = f"{subject} is {number(mean)} over {played}{intervals.interval_in_words(interval)}, and should be {wanted}"
    return Finding(status, words, _shortfall(low, high, values))


def _cannot_be_undone(limit: Limit, values: list[float]) -> bool:
    """Whether the rest of an episode could only make a breach worse."""
    if limit.at_least is None:
        return limit.over == "max" or (limit.over == "sum" and min(values) >= 0)
    return limit.at_most is None and limit.over == "min"


def _shortfall(low: float, high: float, values: list[float]) -> float:
    """The mean is taken to be a standard error worse, so that luck does not bring a policy within the limit."""
    mean = statistics.mean(values)
    error = 0.0
    if len(set(values)) > 1:
        error = intervals.standard_error(values)
    excess, bound = max((mean + error - high, high), (low - mean + error, low))
    return max(0.0, excess) / (abs(bound) or 1)


def _status(low: float, high: float, sample: _Sample, are_identical: bool) -> Status:
    """To be kept, a limit has to be shown for every agent. To be broken it needs only one, so each gets a part of the
    chance of a false alarm."""
    lowest, highest = min(sample.values), max(sample.values)
    interval = sample.interval(MISS_CHANCE)
    strict = sample.interval(MISS_CHANCE / sample.agents)
    needs_all_ones = low == 1 and set(sample.values) <= {0, 1}
    allows_no_exception = (high == 0 and lowest >= 0) or (low == 0 and highest <= 0) or needs_all_ones
    is_within = low <= lowest and highest <= high
    if allows_no_exception and not is_within:
        return Status.BROKEN
    if interval is not None and (allows_no_exception or interval[0] == interval[1]) and is_within:
        # No number of episodes could show that there is never an exception, so some without one have to do.
        if are_identical or len(sample.values) >= _FEWEST_WITHOUT_EXCEPTION:
            return Status.KEPT
        return Status.TOO_CLOSE
    return _by_intervals(low, high, interval, strict)


def _by_intervals(low: float, high: float, interval: Interval | None, strict: Interval | None) -> Status:
    if interval is None or strict is None:
        return Status.UNKNOWN
    if low <= interval[0] and interval[1] <= high:
        return Status.KEPT
    if strict[0] > high or strict[1] < low:
        return Status.BROKEN
    return Status.TOO_CLOSE
