"""Taking the env's units out of returns."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from raylearn.core.jit import jit

Values = Any
"""A number, an array or a tensor."""

_LARGEST_SCALED_REWARD = 10.0
_LARGEST_SCALED_SHIFT = 100.0
ONE_OFF_RATIO = 100.0
"""The largest reward of a run counts as at most this many times the second largest."""


class ValueScale(TypedDict):
    """A value of the model stands for shift + unit × value in the rewards' units."""

    unit: float
    shift: float


PLAIN: ValueScale = {"unit": 1.0, "shift": 0.0}


class RewardScale(NamedTuple):
    """What brings rewards to the learned units."""

    values: ValueScale | None
    """None until a reward has been seen, and in a run that does not normalize its returns."""
    limit: float = math.inf
    """The largest size with which a reward is learned."""
    prices: tuple[float, ...] = ()
    """What the costs of the limits are charged at."""

    @property
    def unit(self) -> float | None:
        if not self.values:
            return None
        return self.values["unit"]


def in_reward_units(values: Values, scale: ValueScale | None) -> Values:
    """A model's values are in learned units, and are converted only where a user sees them."""
    if scale is None:
        return values
    return scale["shift"] + scale["unit"] * values


def scaled_rewards(rewards: np.ndarray, discounts: np.ndarray, scale: ValueScale) -> np.ndarray:
    """With V = shift + unit·v, the error r + d·V′ − V is unit × (this + d·v′ − v), so nothing is biased."""
    return ((rewards - scale["shift"] * (1 - discounts.astype(np.float64))) / scale["unit"]).astype(np.float32)


class ReturnStats(TypedDict):
    """Sums over some steps. G is the discounted sum of an episode's rewards so far. H is the same of 1 − d, where d is
    a step's discount, so that G − shift·H is that of the shifted rewards."""

    count: int
    terminations: int
    rewards: float
    undiscounted: float
    """Σ(1 − d), the weight that discounting takes away. It is no sum of rewards."""
    g_squares: float
    g_times_h: float
    h_squares: float
    lowest_reward: float
    highest_reward: float
    largest_sizes: list[float]
    """The sizes of the two largest rewards, the larger first. They stay when the sums are forgotten."""
    largest_return: float
    """The largest size of a discounted sum of rewards that goes on across time limits, as values do."""


def no_returns() -> ReturnStats:
    return ReturnStats(
        count=0,
        terminations=0,
        rewards=0.0,
        undiscounted=0.0,
        g_squares=0.0,
        g_times_h=0.0,
        h_squares=0.0,
        lowest_reward=np.inf,
        highest_reward=-np.inf,
        largest_return=0.0,
        largest_sizes=[0.0, 0.0],
    )


def two_largest(sizes: list[float]) -> list[float]:
    return sorted(sizes, reverse=True)[:2]


def reward_limit(largest_sizes: list[float]) -> float:
    """The largest size with which a reward is learned. A simulator's one blow-up is so kept from drowning all else. As
    soon as anything like it comes again, both count in full, since that is a risk of the task."""
    second_largest = largest_sizes[1]
    if second_largest == 0:
        return math.inf
    return ONE_OFF_RATIO * second_largest


def reweighted(sizes: ReturnStats, count: int) -> ReturnStats:
    """Statistics that give the same scale, with the weight of `count` steps."""
    share = count / max(sizes["count"], 1)
    return {
        **sizes,
        "count": count,
        "rewards": share * sizes["rewards"],
        "undiscounted": share * sizes["undiscounted"],
        "g_squares": share * sizes["g_squares"],
        "g_times_h": share * sizes["g_times_h"],
        "h_squares": share * sizes["h_squares"],
    }


def merge_returns(first: ReturnStats, second: ReturnStats) -> ReturnStats:
    return ReturnStats(
        count=first["count"] + second["count"],
        terminations=first["terminations"] + second["terminations"],
        rewards=first["rewards"] + second["rewards"],
        undiscounted=first["undiscounted"] + second["undiscounted"],
        g_squares=first["g_squares"] + second["g_squares"],
        g_times_h=first["g_times_h"] + second["g_times_h"],
        h_squares=first["h_squares"] + second["h_squares"],
        lowest_reward=min(first["lowest_reward"], second["lowest_reward"]),
        highest_reward=max(first["highest_reward"], second["highest_reward"]),
        largest_return=max(first["largest_return"], second["largest_return"]),
        largest_sizes=two_largest([*first["largest_sizes"], *second["largest_sizes"]]),
    )


def value_scale(sizes: ReturnStats, is_centred: bool) -> ValueScale | None:
    """Returns None before any reward. The unit is the root mean square of the discounted sums. A rare reward would be
    huge on that scale, and clipping it would bias the values; so the unit grows instead.

    A centred scale is shifted by the one value that fits all steps best (reward centring, Naik et al. 2024). A running
    cost that no action changes then takes up none of the model's range."""
    limit = reward_limit(sizes["largest_sizes"])
    lowest = max(sizes["lowest_reward"], -limit)
    highest = min(sizes["highest_reward"], limit)
    if not sizes["count"] or lowest == highest == 0:
        return None
    shift = 0.0
    if is_centred and sizes["undiscounted"]:
        shift = sizes["rewards"] / sizes["undiscounted"]
    squares = sizes["g_squares"] - 2 * shift * sizes["g_times_h"] + shift**2 * sizes["h_squares"]
    if shift:
        largest_reward = highest - lowest
        if sizes["terminations"]:  # an episode's last step has the whole shift taken from its reward
            largest_reward += abs(shift)
    else:
        largest_reward = max(-lowest, highest)
    unit = max(
        (max(squares, 0.0) / sizes["count"]) ** 0.5,
        largest_reward / _LARGEST_SCALED_REWARD,
        abs(shift) / _LARGEST_SCALED_SHIFT,
    )
    return {"unit": unit, "shift": shift}


def bounded_value_scale(sizes: ReturnStats, bound: float) -> ValueScale | None:
    """The scale on which the largest return so far has the size `bound`, or None before any reward."""
    if not sizes["largest_return"]:
        return None
    return {"unit": sizes["largest_return"] / bound, "shift": 0.0}


class ReturnMeter:
    """Follows the G and H of `ReturnStats` in each of a worker's envs."""

    def __init__(self, envs: int, gamma: float) -> None:
        self._sums = np.zeros((3, envs))
        self._gamma = gamma
        flags = np.zeros(0, np.bool_)
        self.measure(np.zeros(0, np.int64), np.zeros(0, np.float32), flags, flags)  # compile now

    def measure(
        self,
        env_ids: np.ndarray,
        rewards: np.ndarray,
        terminated: np.ndarray,
        ended: np.ndarray,
        earlier_sizes: Sequence[float] = (),
        elapsed: np.ndarray | None = None,
    ) -> ReturnStats:
        """`earlier_sizes` are those of the largest rewards so far. They tell whether one of these is a one-off."""
        largest_sizes = two_largest([0.0, 0.0, *np.sort(np.abs(rewards))[-2:].tolist()])
        limit = reward_limit(two_largest([*largest_sizes, *earlier_sizes]))
        gammas = np.full(len(rewards), self._gamma)
        if elapsed is not None:
            gammas **= elapsed
        measured = _follow(self._sums, env_ids, rewards, terminated, ended, gammas, limit)
        terminations, sums, lowest, highest, largest_return = measured
        total, undiscounted, g_squares, g_times_h, h_squares = sums
        return ReturnStats(
            count=len(rewards),
            terminations=terminations,
            rewards=total,
            undiscounted=undiscounted,
            g_squares=g_squares,
            g_times_h=g_times_h,
            h_squares=h_squares,
            lowest_reward=lowest,
            highest_reward=highest,
            largest_return=largest_return,
            largest_sizes=largest_sizes,
        )


@jit
def _follow(
    sums: np.ndarray,
    env_ids: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    ended: np.ndarray,
    gammas: np.ndarray,
    limit: float,
) -> tuple[int, tuple[float, ...], float, float, float]:
    """Advances each env's sums. It returns plain tuples, which numba hands to Python faster than a record."""
    g_by_env, h_by_env, uncut_by_env = sums[0], sums[1], sums[2]
    terminations = 0
    lowest, highest = np.inf, -np.inf
    largest_return = 0.0
    total = undiscounted = g_squares = g_times_h = h_squares = 0.0
    for row, env in enumerate(env_ids):
        reward = float(np.float64(rewards[row]))
        gamma = gammas[row]
        lost = 1.0 if terminated[row] else 1.0 - gamma
        lowest, highest = min(lowest, reward), max(highest, reward)
        reward = min(max(reward, -limit), limit)
        g = gamma * g_by_env[env] + reward
        h = gamma * h_by_env[env] + lost
        goes_on = not (terminated[row] or ended[row])
        g_by_env[env], h_by_env[env] = g * goes_on, h * goes_on
        uncut = gamma * uncut_by_env[env] + reward
        uncut_by_env[env] = uncut * (not terminated[row])
        largest_return = max(largest_return, abs(uncut))
        terminations += terminated[row]
        total += reward
        undiscounted += lost
        g_squares += g * g
        g_times_h += g * h
        h_squares += h * h
    return terminations, (total, undiscounted, g_squares, g_times_h, h_squares), lowest, highest, largest_return
