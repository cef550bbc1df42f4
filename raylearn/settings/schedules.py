"""Numbers that change with the run's global step."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from raylearn.core.errors import suggest

_KEYS = {
    "constant": {"value"},
    "linear": {"start", "end", "steps"},
    "exponential": {"start", "end", "steps"},
    "piecewise": {"points"},
}


@dataclass(frozen=True)
class Schedule:
    """Interpolates between points, in log space if `exponential`, and is flat outside them."""

    steps: tuple[float, ...]
    values: tuple[float, ...]
    exponential: bool = False
    is_plain_number: bool = field(default=False, compare=False)
    """It was written as a number, and not as a schedule."""

    def __truediv__(self, divisor: float) -> "Schedule":
        return replace(self, values=tuple(value / divisor for value in self.values))

    def __call__(self, step: float) -> float:
        after = bisect_right(self.steps, step)
        if after == 0:
            return self.values[0]
        if after == len(self.steps):
            return self.values[-1]
        share = (step - self.steps[after - 1]) / (self.steps[after] - self.steps[after - 1])
        start, end = self.values[after - 1 : after + 1]
        if self.exponential:
            return start * (end / start) ** share
        return start + (end - start) * share

    @staticmethod
    def parse(source: Any) -> "Schedule":
        """Reads a number, or a mapping with `type` and that type's keys."""
        if isinstance(source, Schedule):
            return source
        if not isinstance(source, Mapping):
            return Schedule((0.0,), (_finite(source),), is_plain_number=True)
        default_kind = "piecewise" if "points" in source else "linear"
        kind = str(source.get("type", default_kind)).lower()
        if kind not in _KEYS:
            raise ValueError(f"unknown schedule type {kind!r}{suggest(kind, _KEYS)}")
        if set(source) - {"type"} != _KEYS[kind]:
            raise ValueError(f"a {kind} schedule takes exactly the keys {', '.join(sorted(_KEYS[kind]))}")
        if kind == "constant":
            return Schedule((0.0,), (_finite(source["value"]),))
        if kind == "piecewise":
            points = source["points"]
        else:
            points = [(0, source["start"]), (source["steps"], source["end"])]
        try:
            steps, values = zip(*[(_finite(step), _finite(value)) for step, value in points])
        except (TypeError, ValueError):
            raise ValueError("a schedule is made of finite numbers, and points of [step, value]") from None
        if any(later <= earlier for earlier, later in pairwise(steps)):
            raise ValueError("a schedule's steps should increase")
        if kind == "exponential" and min(values) <= 0:
            raise ValueError("an exponential schedule's values should be above 0")
        return Schedule(steps, values, exponential=kind == "exponential")

    def to_config(self) -> Any:
        if len(self.values) == 1:
            return self.values[0]
        if len(self.values) == 2 and self.steps[0] == 0:
            kind = "exponential" if self.exponential else "linear"
            return {"type": kind, "start": self.values[0], "end": self.values[1], "steps": self.steps[1]}
        return {"type": "piecewise", "points": [list(point) for point in zip(self.steps, self.values)]}


def _finite(source: Any) -> float:
    with suppress(TypeError, ValueError):
        number = float(source)
        if math.isfinite(number) and not isinstance(source, bool):
            return number
    raise ValueError("should be a finite number or a schedule")


def _within(low: float, high: float, wording: str) -> PlainValidator:
    def validate(source: Any) -> Schedule:
        schedule = Schedule.parse(source)
        if min(schedule.values) < low or max(schedule.values) > high:
            raise ValueError(f"should be {wording}")
        return schedule

    return PlainValidator(validate)


def constant(value: float) -> Schedule:
    return Schedule.parse(value)


_AS_CONFIG = PlainSerializer(Schedule.to_config)
Scheduled = Annotated[Schedule, _within(0, math.inf, "at least 0"), _AS_CONFIG]
ScheduledNumber = Annotated[Schedule, _within(-math.inf, math.inf, "finite"), _AS_CONFIG]
ScheduledPositive = Annotated[Schedule, _within(math.ulp(0), math.inf, "above 0"), _AS_CONFIG]
ScheduledFraction = Annotated[Schedule, _within(0, 1, "between 0 and 1"), _AS_CONFIG]
