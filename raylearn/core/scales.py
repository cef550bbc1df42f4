"""Taking the env's units out of observations and returns."""

from typing import TypedDict

import numpy as np

from raylearn.core.jit import jit
from raylearn.core.moments import Moments

STANDARDIZED_LIMIT = 10.0
_LARGEST_SCALED_REWARD = 10.0
_FLOAT32_RESOLUTION = 1e-7
_SMALLEST_DEVIATION = 1e-30


class Standardizer(TypedDict):
    """The model reads (x − shift) × scale, clipped to ±STANDARDIZED_LIMIT."""

    shift: np.ndarray
    scale: np.ndarray


def standardizer(seen: Moments, variance_floor: float | None = None) -> Standardizer:
    """A feature that has not varied yet reads as 0, so that its first change cannot swamp the others.
    With a `variance_floor`, that is added to every variance instead, which depends on the features' units."""
    if variance_floor is not None:
        scale = (seen["variance"] + variance_floor) ** -0.5
    else:
        deviation = np.sqrt(seen["variance"])
        rounding = np.maximum(_FLOAT32_RESOLUTION * np.abs(seen["mean"]), _SMALLEST_DEVIATION)
        has_varied = (deviation > rounding) & (seen["count"] > 0)
        scale = has_varied / np.maximum(deviation, rounding)
    return {"shift": seen["mean"].astype(np.float32), "scale": scale.astype(np.float32)}


class ReturnSizes(TypedDict):
    """Over some steps: how large the discounted sum of the episode's rewards so far was."""

    count: int
    sum_of_squares: float
    largest_reward: float


def no_returns() -> ReturnSizes:
    return {"count": 0, "sum_of_squares": 0.0, "largest_reward": 0.0}


def merge_returns(first: ReturnSizes, second: ReturnSizes) -> ReturnSizes:
    return {
        "count": first["count"] + second["count"],
        "sum_of_squares": first["sum_of_squares"] + second["sum_of_squares"],
        "largest_reward": max(first["largest_reward"], second["largest_reward"]),
    }


def return_scale(sizes: ReturnSizes) -> float | None:
    """Their root mean square, or None before any reward. A rare reward would be huge on that scale, and
    clipping it would bias the values; so the scale grows instead."""
    if not sizes["largest_reward"]:
        return None
    root_mean_square = (sizes["sum_of_squares"] / sizes["count"]) ** 0.5
    return max(root_mean_square, sizes["largest_reward"] / _LARGEST_SCALED_REWARD)


class ReturnMeter:
    """Follows the discounted sum of rewards in each of a worker's envs."""

    def __init__(self, envs: int, gamma: float) -> None:
        self._sums = np.zeros(envs)
        self._gamma = gamma
        self.measure(np.zeros(0, np.int64), np.zeros(0, np.float32), np.zeros(0, np.bool_))  # compile now

    def measure(self, env_ids: np.ndarray, rewards: np.ndarray, is_last: np.ndarray) -> ReturnSizes:
        squares, largest = _follow_sums(self._sums, env_ids, rewards, is_last, self._gamma)
        return {"count": len(rewards), "sum_of_squares": squares, "largest_reward": largest}


@jit
def _follow_sums(
    sums: np.ndarray, env_ids: np.ndarray, rewards: np.ndarray, is_last: np.ndarray, gamma: float
) -> tuple[float, float]:
    squares = largest = 0.0
    for row in range(len(rewards)):
        total = gamma * sums[env_ids[row]] + rewards[row]
        sums[env_ids[row]] = 0.0 if is_last[row] else total
        squares += total * total
        largest = max(largest, abs(rewards[row]))
    return squares, largest
