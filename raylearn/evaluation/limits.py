"""Limits on the env's own numbers, and how the steps of an episode make the number that a limit is on."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, model_validator

from raylearn.envs.tallies import Over, Tally
from raylearn.evaluation.episodes import Episode
from raylearn.records.info_numbers import is_success_flag
from raylearn.settings.base import AnyCase, NonNegative, Number, Settings

NEEDS_OVER = (
    "comes at several steps of an episode, so the limit must say how those make the episode's number. Add over: sum "
    "if it is what one step cost, over: last if it is a running total or share, or else over: mean, max or min"
)


class Limit(Settings):
    at_most: Number | None = None
    at_least: Number | None = None
    over: Annotated[Over, AnyCase] | None = None
    share: Annotated[Number, Field(gt=0, le=1)] | None = None
    price: NonNegative | None = None

    @model_validator(mode="after")
    def _can_be_kept(self) -> Self:
        if self.at_most is None and self.at_least is None:
            raise ValueError("needs at_most or at_least")
        if self.at_most is not None and self.at_least is not None and self.at_least > self.at_most:
            raise ValueError("has at_least above at_most, so nothing could keep it")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = -math.inf, math.inf
        if self.at_least is not None:
            low = self.at_least
        if self.at_most is not None:
            high = self.at_most
        return low, high


class Sighting(NamedTuple):
    """What a run has seen of a name in `info`. It tells what the name means in an episode that lacks it."""

    is_flag: bool = True
    is_at_end_only: bool = True
    smallest_size: float = math.inf
    """The smallest size other than 0 that the number of a whole episode has had."""
    settles: bool | None = None
    """As in a `Tally`, for the first episode that could tell."""

    def joined(self, other: "Sighting") -> "Sighting":
        return Sighting(
            is_flag=self.is_flag and other.is_flag,
            is_at_end_only=self.is_at_end_only and other.is_at_end_only,
            smallest_size=min(self.smallest_size, other.smallest_size),
            settles=other.settles if self.settles is None else self.settles,
        )


Sightings = Mapping[str, Sighting]


def sightings_from_json(stored: Mapping[str, Mapping[str, Any]]) -> dict[str, Sighting]:
    return {name: Sighting(**fields) for name, fields in stored.items()}


def over_of(name: str, limit: Limit, sighting: Sighting) -> Over | None:
    """Returns None if the user has to say. `cost` is what one step cost, as in Safety-Gymnasium."""
    if limit.over is not None:
        return limit.over
    if sighting.is_flag:
        return "max"
    if name == "cost":
        return "sum"
    if sighting.is_at_end_only:
        return "last"
    return None


def episode_number(tally: Tally, over: Over, is_flag: bool) -> float | None:
    """A flag that is missing is not set, and what is missing adds nothing to a sum. Any other number is unknown."""
    if not tally.given_steps:
        if is_flag or over == "sum":
            return 0.0
        return None
    if over == "sum":
        return tally.total
    if over == "max":
        return tally.highest
    if over == "mean":
        if is_flag:
            return tally.total / tally.steps
        return tally.total / tally.given_steps
    if over == "min":
        if is_flag and tally.given_steps < tally.steps:
            return 0.0
        return tally.lowest
    if is_flag and not tally.is_in_last_step:
        return 0.0
    return tally.latest


def with_sightings(
    sightings: Sightings, limits: Mapping[str, Limit], episodes: Iterable[Episode], cuts_parts: bool
) -> dict[str, Sighting]:
    """Adds what these episodes show. With `cuts_parts`, one that was capped is only a part."""
    known = dict(sightings)
    if not limits:
        return known
    for episode in episodes:
        for tallies in episode.tallies.values():
            for name, tally in tallies.items():
                if name in limits and tally.given_steps and not tally.fault:
                    seen = known.get(name, Sighting())
                    known[name] = _with_tally(seen, name, limits[name], tally, episode, cuts_parts)
    return known


def with_final_numbers(
    sightings: Sightings, names: Collection[str], each: Iterable[Mapping[str, float]]
) -> dict[str, Sighting]:
    """Adds those of the names that are among the last numbers of some episodes."""
    known = dict(sightings)
    for numbers in each:
        for name in numbers.keys() & names:
            is_flag = isinstance(numbers[name], bool) or is_success_flag(name, [numbers[name]])
            known[name] = known.get(name, Sighting()).joined(Sighting(is_flag))
    return known


def _with_tally(seen: Sighting, name: str, limit: Limit, tally: Tally, episode: Episode, cuts_parts: bool) -> Sighting:
    is_at_end_only = tally.given_steps == 1 and tally.is_in_last_step and not episode.capped
    seen = seen._replace(is_flag=seen.is_flag and tally.is_flag, is_at_end_only=seen.is_at_end_only and is_at_end_only)
    if seen.settles is None:
        seen = seen._replace(settles=tally.settles)
    over = over_of(name, limit, seen)
    if over is None or (episode.capped and cuts_parts):
        return seen
    size = abs(episode_number(tally, over, seen.is_flag) or math.inf)
    return seen._replace(smallest_size=min(seen.smallest_size, size))
