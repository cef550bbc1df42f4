"""What training follows at every step besides the reward: the numbers that have limits, and how long a step took."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raylearn.envs.tallies import InfoLog, Over, value_in
from raylearn.records.info_numbers import as_number

WATCHED = "(watched)"
"""The key under which a vector env's infos have the watched numbers."""


@dataclass(frozen=True)
class Watch:
    names: tuple[str, ...] = ()
    overs: tuple[Over, ...] = ()
    """For each name, how the steps through which an agent waits for its turn make one number."""
    step_discount: float = 1.0
    """By this, each step of a game discounts what a team is paid after a member's end."""

    def read(self, info: object) -> list[float]:
        """NaN stands for a number that is missing."""
        numbers = [as_number(value_in(info, name)) for name in self.names]
        return [np.nan if number is None else number for number in numbers]

    def read_batch(self, infos: dict[str, Any], ended: np.ndarray) -> np.ndarray:
        """[copy, name], from the infos of a batched simulator."""
        columns = InfoLog(self.names, len(ended), room_steps=0).read_batch(infos, ended)
        numbers = np.stack([columns[name] for name in self.names], 1)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def joined(self, earlier: Sequence[float], later: Sequence[float]) -> list[float]:
        return [_joined(over, before, now) for over, before, now in zip(self.overs, earlier, later)]


NO_WATCH = Watch()


def _joined(over: Over, before: float, now: float) -> float:
    if np.isnan(now):
        return before
    if np.isnan(before) or over in ("last", "mean"):
        return now
    if over == "sum":
        return before + now
    if over == "max":
        return max(before, now)
    return min(before, now)
