"""Taking the env's units out of returns."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, cast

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

    @property
    def unit(self) -> float | None:
        return self.values["unit"] if self.values else None


def in_reward_units(values: Values, scale: ValueScale | None) -> Values:
    """A model's values are in learned units, and are converted only where a user sees them."""
    return values if scale is None else scale["shift"] + scale["unit"] * values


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


_SUMS = ("rewards", "undiscounted", "g_squares", "g_times_h", "h_squares")


def _stats(
    count: int,
    terminations: int,
    sums: Iterable[float],
    lowest: float,
    highest: float,
    largest_return: float,
    largest_sizes: list[float],
) -> ReturnStats:
    counts = {"count": count, "terminations": terminations}
    extremes = {"lowest_reward": lowest, "highest_reward": highest, "largest_return": largest_return}
    return cast(ReturnStats, {**counts, **dict(zip(_SUMS, sums)), **extremes, "largest_sizes": largest_sizes})


def _sums(stats: Mapping[str, Any]) -> list[float]:
    return [stats[name] for name in _SUMS]


def no_returns() -> ReturnStats:
    return _stats(0, 0, [0.0] * len(_SUMS), np.inf, -np.inf, 0.0, [0.0, 0.0])


def two_largest(sizes: list[float]) -> list[float]:
    return sorted(sizes, reverse=True)[:2]


def reward_limit(largest_sizes: list[float]) -> float:
    """The largest size with which a reward is learned. A simulator's one blow-up is so kept from drowning all else. As
    soon as anything like it comes again, both count in full, since that is a risk of the task."""
    return ONE_OFF_RATIO * largest_sizes[1] or math.inf


def reweighted(sizes: ReturnStats, count: int) -> ReturnStats:
    """The same scale, with the weight of `count` steps."""
    share = count / max(sizes["count"], 1)
    sums = {name: share * each for name, each in zip(_SUMS, _sums(sizes))}
    return cast(ReturnStats, {**sizes, **sums, "count": count})


def merge_returns(first: ReturnStats, second: ReturnStats) -> ReturnStats:
    return _stats(
        first["count"] + second["count"],
        first["terminations"] + second["terminations"],
        (one + other for one, other in zip(_sums(first), _sums(second))),
        min(first["lowest_reward"], second["lowest_reward"]),
        max(first["highest_reward"], second["highest_reward"]),
        max(first["largest_return"], second["largest_return"]),
        two_largest([*first["largest_sizes"], *second["largest_sizes"]]),
    )


def value_scale(sizes: ReturnStats, is_centred: bool) -> ValueScale | None:
    """None before any reward. The unit is the root mean square of the discounted sums. A rare reward would be huge on
    that scale, and clipping it would bias the values; so the unit grows instead.

    A centred scale is shifted by the one value that fits all steps best (reward centring, Naik et al. 2024). A running
    cost that no action changes then takes up none of the model's range."""
    limit = reward_limit(sizes["largest_sizes"])
    lowest, highest = max(sizes["lowest_reward"], -limit), min(sizes["highest_reward"], limit)
    if not sizes["count"] or lowest == highest == 0:
        return None
    shift = sizes["rewards"] / sizes["undiscounted"] if is_centred and sizes["undiscounted"] else 0.0
    squares = sizes["g_squares"] - 2 * shift * sizes["g_times_h"] + shift**2 * sizes["h_squares"]
    shifted_at_end = abs(shift) if sizes["terminations"] else 0.0
    largest_reward = highest - lowest + shifted_at_end if shift else max(-lowest, highest)
    unit = max(
        (max(squares, 0.0) / sizes["count"]) ** 0.5,
        largest_reward / _LARGEST_SCALED_REWARD,
        abs(shift) / _LARGEST_SCALED_SHIFT,
    )
    return {"unit": unit, "shift": shift}


def bounded_value_scale(sizes: ReturnStats, bound: float) -> ValueScale | None:
    """The scale on which the largest return so far has the size `bound`. None before any reward."""
    return {"unit": sizes["largest_return"] / bound, "shift": 0.0} if sizes["largest_return"] else None


class ReturnMeter:
    """Follows G and H in each of a worker's envs."""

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
    ) -> ReturnStats:
        """`earlier_sizes` are those of the largest rewards so far. They tell whether one of these is a one-off."""
        largest_sizes = two_largest([0.0, 0.0, *np.sort(np.abs(rewards))[-2:].tolist()])
        limit = reward_limit(two_largest([*largest_sizes, *earlier_sizes]))
        measured = _follow(self._sums, env_ids, rewards, terminated, ended, self._gamma, limit)
        return _stats(len(rewards), *measured, largest_sizes)


@jit
def _follow(
    sums: np.ndarray,
    env_ids: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    ended: np.ndarray,
    gamma: float,
    limit: float,
) -> tuple[int, tuple[float, ...], float, float, float]:
    g_by_env, h_by_env, uncut_by_env = sums[0], sums[1], sums[2]
    terminations, lowest, highest, largest_return = 0, np.inf, -np.inf, 0.0
    total = undiscounted = g_squares = g_times_h = h_squares = 0.0
    for row, env in enumerate(env_ids):
        reward, lost = float(np.float64(rewards[row])), 1.0 if terminated[row] else 1.0 - gamma
        lowest, highest = min(lowest, reward), max(highest, reward)
        reward = min(max(reward, -limit), limit)
        g, h = gamma * g_by_env[env] + reward, gamma * h_by_env[env] + lost
        goes_on = not (terminated[row] or ended[row])
        g_by_env[env], h_by_env[env] = g * goes_on, h * goes_on
        uncut = gamma * uncut_by_env[env] + reward
        uncut_by_env[env], largest_return = uncut * (not terminated[row]), max(largest_return, abs(uncut))
        terminations += terminated[row]
        total += reward
        undiscounted += lost
        g_squares += g * g
        g_times_h += g * h
        h_squares += h * h
    return terminations, (total, undiscounted, g_squares, g_times_h, h_squares), lowest, highest, largest_return
