"""Cancelling the noise that all policies share. Groups of envs meet the same demand, weather or arrivals, so the
others' TD errors show how much of a step's outcome was luck (common random numbers, as a control variate)."""

from collections import deque
from dataclasses import replace

import numpy as np

from raylearn.core.seeding import derive_seed
from raylearn.records.experience import Experience

FEWEST_PAIRED_STEPS = 100_000
"""A shorter run would be over before it had measured whether pairing pays."""
_AGE_BITS = 24
_MOST_KEPT_STEPS = 8192
_MEMORY_STEPS = 4096
_LEAST_GAIN = 0.05
"""The share of the TD errors' variance that pairing must explain, beyond what episodes with other seeds do."""


class Pairing:
    """It chooses the seeds of one worker's episodes, and stops for good once it has measured that this does not pay,
    since a group sees fewer different episodes than its envs would alone."""

    def __init__(self, slots: int, group_size: int, seed: int) -> None:
        self._group_size = group_size
        self._groups = -(-slots // group_size)
        self._seed = seed
        self._newest = [0] * self._groups
        """For each group, the number of its newest episode. Each env's first one is 0, and has a seed of its own."""
        self._issued: list[deque[int]] = [deque() for _ in range(slots)]
        """For each slot, the numbers of the episodes that it has begun, and whose steps have not been seen here."""
        self._latest = [0] * slots
        self._episodes = np.zeros(slots, np.int64)
        self._ages = np.zeros(slots, np.int64)
        self._kept_keys = np.zeros(0, np.int64)
        self._kept_errors = np.zeros(0)
        self._products = np.zeros((3, 3))
        """Recent sums of the products of the own errors, the partners' and the strangers'."""
        self._paired_steps = 0
        self.is_on = True

    def next_seed(self, slot: int) -> int | None:
        """An env joins its group's newest episode, unless it has just played that one."""
        if not self.is_on:
            return None
        group = slot // self._group_size
        if self._latest[slot] == self._newest[group]:
            self._newest[group] += 1
        number = self._latest[slot] = self._newest[group]
        self._issued[slot].append(number)
        return derive_seed(self._seed, group, number)

    def with_luck(self, steps: Experience, errors: np.ndarray) -> Experience:
        """`errors` are the steps' TD errors. Their luck does not depend on their own actions, so it adds no bias."""
        # The critic's worst errors, as at an end that it has not learned to expect, would drown the luck.
        largest = 2 * np.quantile(np.abs(errors), 0.9)
        errors = errors.clip(-largest, largest)
        episodes, ages = self._places(steps)
        keys = ((episodes * self._groups + steps.env_ids // self._group_size) << _AGE_BITS) + ages
        is_paired = episodes > 0
        all_keys = np.concatenate([self._kept_keys, keys[is_paired]])
        all_errors = np.concatenate([self._kept_errors, errors[is_paired]])
        self._kept_keys, self._kept_errors = all_keys[-_MOST_KEPT_STEPS:], all_errors[-_MOST_KEPT_STEPS:]
        luck = np.zeros(len(steps), np.float32)
        if is_paired.any():
            table = _Table(all_keys, all_errors)
            own = errors[is_paired]
            partners = table.mean_at(keys[is_paired], without=own)
            strangers = table.mean_at(keys[is_paired] - (self._groups << _AGE_BITS))
            self._measure(np.stack([own, partners, strangers]))
            luck[is_paired] = self._weight * partners
        return replace(steps, luck=luck)

    @property
    def explained_share(self) -> float:
        return self._explained_by(1)

    @property
    def _weight(self) -> float:
        """The regression of the own errors on the partners'."""
        return float(np.clip(self._products[0, 1] / (self._products[1, 1] or 1.0), 0, 1))

    def _explained_by(self, other: int) -> float:
        products = self._products
        return float(max(0.0, products[0, other]) ** 2 / (products[0, 0] * products[other, other] or 1.0))

    def _measure(self, columns: np.ndarray) -> None:
        """Strangers are the group's episode before. What they explain too is no luck, but the critic's error."""
        count = columns.shape[1]
        self._products = self._products * np.exp(-count / _MEMORY_STEPS) + columns @ columns.T
        self._paired_steps += count
        if self._paired_steps > 8 * _MEMORY_STEPS and self._explained_by(1) - self._explained_by(2) < _LEAST_GAIN:
            self.is_on = False

    def _places(self, steps: Experience) -> tuple[np.ndarray, np.ndarray]:
        """The number of each step's episode, and the step's place in it."""
        episodes = np.empty(len(steps), np.int64)
        ages = np.empty(len(steps), np.int64)
        for slot, issued in enumerate(self._issued):
            rows = np.flatnonzero(steps.env_ids == slot)
            for part in np.split(rows, np.flatnonzero(steps.ended[rows]) + 1):
                episodes[part] = self._episodes[slot]
                ages[part] = self._ages[slot] + np.arange(len(part))
                self._ages[slot] += len(part)
                if len(part) and steps.ended[part[-1]]:
                    self._episodes[slot], self._ages[slot] = issued.popleft(), 0
        return episodes, ages


class _Table:
    def __init__(self, keys: np.ndarray, errors: np.ndarray) -> None:
        self._keys, places, self._counts = np.unique(keys, return_inverse=True, return_counts=True)
        self._sums = np.bincount(places, errors)

    def mean_at(self, keys: np.ndarray, without: np.ndarray | None = None) -> np.ndarray:
        """The mean error under each key, or 0 if there is none. `without` are errors to leave out, one for each."""
        places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        is_there = self._keys[places] == keys
        sums, counts = self._sums[places] * is_there, self._counts[places] * is_there
        if without is not None:
            sums, counts = sums - without, counts - 1
        return np.where(counts > 0, sums / np.maximum(counts, 1), 0.0)
