"""Following some numbers of `info` through an episode, so that a limit can be on all of its steps."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from raylearn.records.info_numbers import as_number, is_success_flag, plain_text

_MISSING = object()
_FIRST_ROOM_STEPS = 64
_TELLING_CHANGES = 12

Over = Literal["last", "sum", "mean", "max", "min"]
"""How the numbers of an episode's steps make the episode's."""


class Tally(NamedTuple):
    """What the infos of one agent's episode said under one name."""

    steps: int
    given_steps: int = 0
    """How many of the steps had the name."""
    total: float = 0.0
    lowest: float = math.nan
    highest: float = math.nan
    latest: float = math.nan
    is_in_last_step: bool = False
    is_flag: bool = False
    fault: str = ""
    """What stood under the name, if that was not one finite number."""
    settles: bool | None = None
    """Whether its changes shrank as the episode went on, as those of a running mean do. None if it had too few."""


Tallies = dict[str, Tally]


class InfoLog:
    """The values of some names at every step, for one copy of an env or for a batch. NaN marks a step that lacked the
    name, and infinity one at which it was no number."""

    def __init__(self, names: Sequence[str], copies: int = 1, room_steps: int = _FIRST_ROOM_STEPS) -> None:
        self._values = {name: np.empty((room_steps, copies)) for name in names}
        self._copies, self._steps = copies, 0
        self._numeric: set[str] = set()
        """The names that have been something other than a flag."""
        self._faults: dict[str, str] = {}

    def add(self, info: object) -> None:
        self._append({name: self._read(name, value_in(info, name)) for name in self._values})

    def add_batch(self, infos: Mapping[str, Any], ended: np.ndarray) -> None:
        self._append(self.read_batch(infos, ended))

    def read_batch(self, infos: Mapping[str, Any], ended: np.ndarray) -> dict[str, np.ndarray]:
        """A simulator that resets in the same step may keep the last infos of episodes under `final_info`."""
        columns = {name: self._read_column(name, infos) for name in self._values}
        if (final_infos := infos.get("final_info")) is not None and ended.any():
            for name, column in columns.items():
                column[ended] = self._read_column(name, final_infos)[ended]
        return columns

    def tallies(self, copy: int = 0, steps: int | None = None) -> Tallies:
        """Of the copy's latest `steps`, or else of all."""
        first = 0
        if steps is not None:
            first = self._steps - steps
        return {name: self._tally(name, values[first : self._steps, copy]) for name, values in self._values.items()}

    def _append(self, row: Mapping[str, float | np.ndarray]) -> None:
        for name, values in self._values.items():
            if self._steps == len(values):
                values = self._values[name] = np.concatenate([values, np.empty_like(values)])
            values[self._steps] = row[name]
        self._steps += 1

    def _read(self, name: str, value: object) -> float:
        if value is _MISSING or value is None:
            return math.nan
        if (number := as_number(value)) is None:
            self._faults[name] = _in_words(value)
            return math.inf
        if np.asarray(value).dtype != bool:
            self._numeric.add(name)
        return number

    def _read_column(self, name: str, infos: Any) -> np.ndarray:
        if not isinstance(infos, Mapping):
            return np.array([self._read(name, value_in(info, name)) for info in infos])
        values = value_in(infos, name)
        is_array = isinstance(values, np.ndarray) and values.ndim > 0
        if not (is_array or isinstance(values, list)) or len(values) != self._copies:  # it is one for all copies
            return np.full(self._copies, self._read(name, values))
        if is_array and values.dtype.kind in "biuf" and values.size == self._copies:
            column = values.astype(np.float64).ravel()
            if values.dtype != bool:
                self._numeric.add(name)
            if not np.isfinite(column).all():
                self._faults[name] = _in_words(math.nan)
                column[~np.isfinite(column)] = math.inf
        else:
            column = np.array([self._read(name, value) for value in values])
        folder, slash, key = name.rpartition("/")
        for mask_name in (f"_{name}", f"{folder}{slash}_{key}"):  # how a vector env says which copies have the key
            if (has_key := value_in(infos, mask_name)) is not _MISSING:
                return np.where(has_key, column, math.nan)
        return column

    def _tally(self, name: str, values: np.ndarray) -> Tally:
        given = values[~np.isnan(values)]
        if not len(given):
            return Tally(len(values))
        if np.isinf(given).any():
            return Tally(len(values), len(given), fault=self._faults[name])
        return Tally(
            steps=len(values),
            given_steps=len(given),
            total=float(given.sum()),
            lowest=float(given.min()),
            highest=float(given.max()),
            latest=float(given[-1]),
            is_in_last_step=not math.isnan(values[-1]),
            is_flag=name not in self._numeric or is_success_flag(name, given.tolist()),
            settles=_settles(given),
        )


def _settles(values: np.ndarray) -> bool | None:
    """A running mean's changes shrink like 1 / age, and a running total's do not shrink."""
    changes = np.abs(np.diff(values))
    ages = np.flatnonzero(changes) + 2
    if len(ages) < _TELLING_CHANGES:
        return None
    if (np.diff(values) >= 0).all() and values[-1] > 1:
        return False
    log_ages = np.log(ages) - np.log(ages).mean()
    slope = log_ages @ np.log(changes[ages - 2]) / (log_ages @ log_ages)
    return bool(slope < -0.5)


def value_in(info: object, name: str) -> Any:
    """A number in a nested dict is named `outer/inner`."""
    if not isinstance(info, Mapping):
        return _MISSING
    if name in info:
        return info[name]
    if "/" not in name and not name.isdigit():
        return _MISSING
    for key, value in info.items():
        if str(key) == name:
            return value
        if name.startswith(f"{key}/") and (found := value_in(value, name.removeprefix(f"{key}/"))) is not _MISSING:
            return found
    return _MISSING


def _in_words(value: object) -> str:
    if isinstance(value, Mapping):
        return f"a dict with the keys {plain_text(', '.join(map(str, value)))}"
    if isinstance(value, list | tuple):
        return f"a list of {len(value):,} entries"
    if isinstance(value, np.ndarray) and value.size != 1:
        return f"an array of shape {value.shape}"
    if isinstance(value, int | float | np.number | np.ndarray):
        return "NaN or infinite"
    return f"of the type {type(value).__name__}"
