"""A mean and a variance that can be merged across workers."""

from typing import Any, TypedDict

import numpy as np


class Moments(TypedDict):
    count: Any
    """The number of rows, or an array with one for each column."""
    mean: np.ndarray
    variance: np.ndarray


def no_moments(width: int) -> Moments:
    return {"count": 0, "mean": np.zeros(width), "variance": np.ones(width)}


def measure(rows: np.ndarray) -> Moments:
    return {"count": len(rows), "mean": rows.mean(0, np.float64), "variance": rows.var(0, np.float64)}


def merge(first: Moments, second: Moments) -> Moments:
    """The moments of both sets of rows together (Chan, Golub and LeVeque)."""
    count = first["count"] + second["count"]
    share = second["count"] / np.maximum(count, 1)
    gap = second["mean"] - first["mean"]
    variance = (1 - share) * first["variance"] + share * second["variance"] + share * (1 - share) * gap**2
    return {"count": count, "mean": first["mean"] + share * gap, "variance": variance}
