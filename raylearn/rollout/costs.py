"""From the numbers that have limits to a cost for each step, which learning can pay for like a negative reward."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from raylearn.core.jit import jit
from raylearn.envs.tallies import Over
from raylearn.records.experience import Experience
from raylearn.records.messages import CostSamples


class Charge(IntEnum):
    """What a step costs, where x is its number and b an upper bound. A lower bound is an upper bound on −x."""

    NUMBER = 0
    """x, for a sum."""
    DEPARTURE = 1
    """x − b, for a mean."""
    EXCESS = 2
    """max(x − b, 0), for the highest x. Unlike a rise of the maximum, this does not depend on the steps before."""
    FALL = 3
    """The change in the lowest x so far."""
    CHANGE = 4
    """The change in x, for the last x."""
    CONTRIBUTION = 5
    """The change in age × (x − b), for the last x of a running mean. Early steps would otherwise count for far more."""


class Bound(NamedTuple):
    """One side of a limit."""

    name: str
    over: Over
    sign: float
    """1 for `at_most`, and −1 for `at_least`."""
    highest: float
    """The most that sign × the number may be."""
    share: float | None
    is_flag: bool
    is_running_mean: bool
    fixed_price: float | None

    @property
    def charge(self) -> Charge:
        if self.over == "sum":
            return Charge.NUMBER
        if self.over == "mean":
            return Charge.DEPARTURE
        if self.over == "last":
            return Charge.CONTRIBUTION if self.is_running_mean else Charge.CHANGE
        is_on_worst_step = (self.over == "max") == (self.sign > 0)
        return Charge.EXCESS if is_on_worst_step else Charge.FALL


class Stretches(NamedTuple):
    """Episodes that are too long to wait for are sampled in stretches, of which each stands for a whole episode."""

    steps: int = 0
    """0 if only whole episodes are sampled."""
    episode_steps: int = 0


# What is kept for each slot and bound. The first two last for an episode, and the others for a sample.
_AGE, _LATEST, _COUNT, _NUMBER, _COST = range(5)
_NUMBER_CHARGE, _DEPARTURE, _EXCESS, _FALL, _CHANGE, _CONTRIBUTION = map(int, Charge)


class CostMeter:
    """Follows the episodes of a worker's slots. The first columns of `Experience.watched` are the bounds' numbers."""

    def __init__(self, bounds: Sequence[Bound], stretches: Stretches, slots: int) -> None:
        self._stretches = stretches
        self._charges = np.array([bound.charge for bound in bounds], np.int64)
        self._signs = np.array([bound.sign for bound in bounds])
        self._highest = np.array([bound.highest for bound in bounds])
        self._missing_is_zero = np.array([bound.is_flag or bound.over == "sum" for bound in bounds])
        self._kept = np.zeros((slots, len(bounds), 5))
        self._played = np.zeros((slots, 2))
        """The steps and the score of each slot's open sample."""
        self._first_numbers = np.zeros((len(bounds), 2))
        """The count and the mean of the numbers that episodes began with."""
        self._samples: list[CostSamples] = []

    def costs_of(self, steps: Experience) -> np.ndarray:
        """Call it with all steps in order, while they have their raw rewards."""
        assert steps.watched is not None
        numbers = steps.watched[:, : len(self._signs)] * self._signs
        numbers[np.isnan(numbers) & self._missing_is_zero] = 0.0
        costs, rows, played, outcomes = _follow(
            (self._kept, self._played, self._first_numbers),
            (self._charges, self._highest),
            (steps.env_ids, numbers, steps.rewards.astype(np.float64), steps.ended),
            *self._stretches,
        )
        if len(rows):
            self._samples.append(
                CostSamples(
                    slots=steps.env_ids[rows],
                    lengths=played[:, 0],
                    scores=played[:, 1],
                    numbers=outcomes[:, :, 0],
                    costs=outcomes[:, :, 1],
                )
            )
        return costs

    def take_samples(self) -> list[CostSamples]:
        samples, self._samples = self._samples, []
        return samples


@jit
def _follow(
    state: tuple[np.ndarray, np.ndarray, np.ndarray],
    bounds: tuple[np.ndarray, np.ndarray],
    steps: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    stretch_steps: int,
    episode_steps: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns the steps' costs. For the samples that they end, it also returns the rows, the lengths and scores, and
    the numbers and costs."""
    kept, played, first_numbers = state
    charges, highest = bounds
    slots, numbers, rewards, ended = steps
    costs = np.zeros(numbers.shape, np.float32)
    is_sampled = np.zeros(len(slots), np.bool_)
    sampled_play = np.zeros((len(slots), 2))
    outcomes = np.zeros((len(slots), len(charges), 2))
    for row, slot in enumerate(slots):
        played[slot, 0] += 1
        played[slot, 1] += rewards[row]
        for bound, charge in enumerate(charges):
            x, b, own = numbers[row, bound], highest[bound], kept[slot, bound]
            if np.isnan(x):
                continue
            if own[_AGE] == 0:  # an episode's first change is counted from the usual first number
                first = first_numbers[bound]
                first[0] += 1
                first[1] += (x - first[1]) / first[0]
                own[_LATEST] = first[1]
            own[_AGE] += 1
            own[_COUNT] += 1
            if charge == _FALL and own[_AGE] > 1:
                x = min(x, own[_LATEST])

            if charge == _NUMBER_CHARGE:
                cost = x
            elif charge == _DEPARTURE:
                cost = x - b
            elif charge == _EXCESS:
                cost = max(x - b, 0.0)
            elif charge == _CONTRIBUTION:
                cost = own[_AGE] * (x - b) - (own[_AGE] - 1) * (own[_LATEST] - b)
            else:
                cost = x - own[_LATEST]
            costs[row, bound] = cost
            own[_COST] += cost
            own[_LATEST] = x

            if charge == _NUMBER_CHARGE:
                own[_NUMBER] = own[_COST]
            elif charge in (_DEPARTURE, _CONTRIBUTION):
                own[_NUMBER] = b + own[_COST] / own[_COUNT]
            elif charge != _EXCESS or own[_COUNT] == 1 or x > own[_NUMBER]:
                own[_NUMBER] = x

        if not ended[row] and played[slot, 0] != stretch_steps:
            continue
        scale = 1.0
        is_sampled[row] = True
        if stretch_steps:
            scale = episode_steps / played[slot, 0]
            is_sampled[row] = 2 * played[slot, 0] >= stretch_steps  # the short rest of an episode says little
        sampled_play[row] = scale * played[slot]
        played[slot] = 0
        for bound, charge in enumerate(charges):
            own = kept[slot, bound]
            number = own[_NUMBER]
            if charge == _NUMBER_CHARGE:
                number *= scale
            elif charge == _CHANGE and stretch_steps:
                number = first_numbers[bound, 1] + scale * own[_COST]
            outcomes[row, bound, 0] = number if own[_COUNT] else np.nan
            outcomes[row, bound, 1] = scale * own[_COST]
            own[_COUNT:] = 0
            if ended[row]:
                own[:_COUNT] = 0
    rows = np.flatnonzero(is_sampled)
    return costs, rows, sampled_play[rows], outcomes[rows]
