"""Taking the env's units out of observations."""

from itertools import accumulate
from typing import Any, TypedDict, TypeVar, cast

import numpy as np

from raylearn.units import moments

STANDARDIZED_LIMIT = 10.0
_RESOLUTION = 1e-12  # of a mean and variance that were summed in float64
_SMALLEST_DEVIATION = 1e-30
_STILL_PIXEL_SHARE = 0.1


class Standardizer(TypedDict):
    """The model reads (x − shift) × scale. Numbers, but not pixels, are then clipped to ±STANDARDIZED_LIMIT."""

    shift: np.ndarray
    scale: np.ndarray


class ObservationStats(moments.Moments):
    """The moments and the range of each numeric feature."""

    lowest: np.ndarray
    highest: np.ndarray


Columns = TypeVar("Columns", Standardizer, ObservationStats)


def split_columns(whole: Columns, widths: list[int]) -> list[Columns]:
    def part(first: int, end: int) -> Any:
        columns = {name: value[first:end] for name, value in whole.items() if isinstance(value, np.ndarray)}
        return {**whole, **columns}

    return [part(end - width, end) for width, end in zip(widths, accumulate(widths))]


def beside(first: Columns, second: Columns) -> Columns:
    """The columns of both, with the first one's count."""
    left, right = cast(dict[str, Any], first), cast(dict[str, Any], second)
    joined = dict(left)
    for name, columns in left.items():
        if name != "count":
            joined[name] = np.append(columns, right[name])
    return cast(Columns, joined)


def no_observations(width: int) -> ObservationStats:
    return {**moments.no_moments(width), "lowest": np.full(width, np.inf), "highest": np.full(width, -np.inf)}


def measure_observations(rows: np.ndarray) -> ObservationStats:
    if not len(rows):
        return no_observations(rows.shape[1])
    return {**moments.measure(rows), "lowest": rows.min(0), "highest": rows.max(0)}


def _is_unread(seen: ObservationStats) -> np.ndarray:
    return seen["lowest"] > seen["highest"]


def merge_observations(first: ObservationStats, second: ObservationStats) -> ObservationStats:
    """A set's features have no readings while the set is empty, and those steps must not count for them."""
    merged = moments.merge(first, second)
    for own, other in ((first, second), (second, first)):
        is_unread = _is_unread(own)
        if is_unread.any():
            merged["mean"] = np.where(is_unread, other["mean"], merged["mean"])
            merged["variance"] = np.where(is_unread, other["variance"], merged["variance"])
    return {
        **merged,
        "lowest": np.minimum(first["lowest"], second["lowest"]),
        "highest": np.maximum(first["highest"], second["highest"]),
    }


def standardizer(seen: ObservationStats, dtype: np.dtype) -> Standardizer:
    """A feature that has not varied yet reads as 0, so that its first change cannot swamp the others.

    A feature that has only two values is scaled by the distance between them, so that a rare value does not become a
    huge input. The variance over its bound (mean − lowest)·(highest − mean) (Bhatia and Davis 2000) tells such a
    feature: that ratio is 1 for two values and near 0 for a bell curve. The deviation counts as at least that share of
    half the range.
    """
    mean, variance = seen["mean"], seen["variance"]
    below = np.maximum(mean - seen["lowest"], 0)
    above = np.maximum(seen["highest"] - mean, 0)
    two_valuedness = variance / np.maximum(np.maximum(below * above, variance), _SMALLEST_DEVIATION**2)
    deviation = np.maximum(np.sqrt(variance), two_valuedness * (below + above) / 2)
    rounding = np.maximum(_RESOLUTION * np.abs(mean), _SMALLEST_DEVIATION)
    has_varied = (deviation > rounding) & ~_is_unread(seen)
    return {"shift": mean.astype(dtype), "scale": (has_varied / np.maximum(deviation, rounding)).astype(np.float32)}


def pixel_standardizer(seen: ObservationStats) -> Standardizer:
    """Most pixels hardly ever change. Their deviation counts as a share of the whole image's range."""
    whole_range = max(0.0, seen["highest"].max() - seen["lowest"].min())
    deviation = np.maximum(np.sqrt(seen["variance"]), _STILL_PIXEL_SHARE * whole_range)
    if whole_range:
        scale = 1 / deviation
    else:
        scale = np.zeros_like(deviation)
    return {"shift": seen["mean"].astype(np.float32), "scale": scale.astype(np.float32)}


def floored_standardizer(seen: moments.Moments, variance_floor: float) -> Standardizer:
    """Divides by √(variance + floor), as most libraries do. The result depends on the features' units."""
    scale = (seen["variance"] + variance_floor) ** -0.5
    return {"shift": seen["mean"].astype(np.float32), "scale": scale.astype(np.float32)}
