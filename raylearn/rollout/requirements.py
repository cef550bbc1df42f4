"""Limits on the env's own numbers, which a policy has to keep."""

import math
from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import model_validator

from raylearn.core.info_numbers import is_in_all, mean_numbers
from raylearn.core.logging import number
from raylearn.core.settings import Number, Settings
from raylearn.rollout.episodes import Episode


class Requirement(Settings):
    at_most: Number | None = None
    at_least: Number | None = None

    @model_validator(mode="after")
    def _can_be_kept(self) -> Self:
        if self.at_most is None and self.at_least is None:
            raise ValueError("needs at_most or at_least")
        if self.at_most is not None and self.at_least is not None and self.at_least > self.at_most:
            raise ValueError("has at_least above at_most, so nothing could keep it")
        return self


def breaches(require: Mapping[str, Requirement], episodes: Sequence[Episode]) -> dict[str, float]:
    """For each limit that the episodes' mean does not keep: the breach in words, and its size as a share of the limit.
    A number that is missing is an endless breach, as is an episode that failed before it could give one."""
    means, found = mean_numbers(episode.numbers for episode in episodes), {}
    if require and (failed := sum(bool(episode.failure) for episode in episodes)):
        return {f"{failed} of {len(episodes)} episodes failed, so their numbers are unknown": math.inf}
    for name, limits in require.items():
        if name not in means or not is_in_all(name, [episode.numbers for episode in episodes]):
            found[f"{name} is missing from an episode's last info"] = math.inf
            continue
        for limit, sign, wording in ((limits.at_most, 1, "at most"), (limits.at_least, -1, "at least")):
            if limit is not None and (excess := sign * (means[name] - limit)) > 0:
                found[f"{name} is {number(means[name])}, and should be {wording} {limit:g}"] = excess / (
                    abs(limit) or 1
                )
    return found
