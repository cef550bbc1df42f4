"""A tree of partial sums, to draw indices in proportion to their priorities."""

import operator

import numpy as np
from numpy.typing import ArrayLike

from raylearn.core.jit import jit

# Eight float64 children fill one cache line, and a million leaves are seven levels deep.
_FAN_BITS = 3
_FAN_OUT = 1 << _FAN_BITS
_SMALLEST_MASS = float(np.finfo(np.float64).tiny)


# The loops index by np.uint64, which spares numba its check for a negative index.
@jit
def _set(nodes: np.ndarray, level_starts: np.ndarray, indices: np.ndarray, priorities: np.ndarray) -> None:
    for item in range(len(indices)):
        nodes[level_starts[-1] + indices[item]] = priorities[item]
    positions = indices.copy()
    for level in range(len(level_starts) - 1, 0, -1):
        previous = -1
        for item in range(len(positions)):
            parent = positions[item] >> _FAN_BITS
            positions[item] = parent
            if parent != previous:
                # Summed afresh: adding differences would let rounding errors pile up.
                first = np.uint64(level_starts[level] + parent * _FAN_OUT)
                total = 0.0
                for child in range(_FAN_OUT):
                    total += nodes[first + np.uint64(child)]
                nodes[level_starts[level - 1] + parent] = total
                previous = parent


@jit
def _find(nodes: np.ndarray, level_starts: np.ndarray, masses: np.ndarray) -> np.ndarray:
    # The whole batch descends a level at a time. Children are counted by sums of flags, since no CPU could predict
    # a branch on them.
    positions = np.zeros(len(masses), np.int64)
    remaining = np.maximum(masses, _SMALLEST_MASS)
    first_children = np.empty(len(masses))
    sums_before = np.zeros(_FAN_OUT + 1)
    for level in range(1, len(level_starts)):
        for item in range(len(masses)):  # only a load each, so that many cache misses overlap
            first_children[item] = nodes[np.uint64(level_starts[level] + positions[item] * _FAN_OUT)]
        for item in range(len(masses)):
            first = np.uint64(level_starts[level] + positions[item] * _FAN_OUT)
            mass = remaining[item]
            running = first_children[item]
            passed = int(running < mass)
            for child in range(1, _FAN_OUT):
                sums_before[child] = running
                running += nodes[first + np.uint64(child)]
                passed += running < mass
            remaining[item] = mass - sums_before[np.uint64(passed)]
            if passed == _FAN_OUT:  # beyond this subtree's total: take its last leaf with any priority
                passed -= 1
                while nodes[first + np.uint64(passed)] == 0:
                    passed -= 1
                remaining[item] = np.inf
            positions[item] = positions[item] * _FAN_OUT + passed
    return positions


class SumTree:
    """`capacity` priorities, all zero at first."""

    def __init__(self, capacity: int) -> None:
        self.capacity = operator.index(capacity)
        if self.capacity < 1:
            raise ValueError(f"capacity should be at least 1, got {capacity}")
        groups = [-(-self.capacity // _FAN_OUT)]
        while groups[0] > 1:
            groups.insert(0, -(-groups[0] // _FAN_OUT))
        ends = np.cumsum([1, *groups]) * _FAN_OUT
        self._level_starts = np.array([0, *ends[:-1]], np.int64)
        memory = np.zeros(ends[-1] + _FAN_OUT)
        self._nodes = memory[-memory.ctypes.data % 64 // memory.itemsize :]  # aligned to cache lines
        self._leaves = self._nodes[self._level_starts[-1] :][: self.capacity]

    @property
    def total(self) -> float:
        return float(self._nodes[0])

    def get(self, indices: ArrayLike) -> np.ndarray:
        return self._leaves.take(np.asarray(indices))

    def set(self, indices: ArrayLike, priorities: ArrayLike) -> None:
        """If an index is repeated, its last priority wins. Bad input changes nothing."""
        slots = np.ravel(indices)
        values = np.array(priorities, np.float64)
        if values.ndim == 0:
            values = np.full(len(slots), values)
        values = values.ravel()
        if len(slots) != len(values):
            raise ValueError(f"got {len(slots)} indices but {len(values)} priorities")
        if not len(slots):
            return
        if slots.dtype.kind not in "iu" or slots.min() < 0 or slots.max() >= self.capacity:
            raise IndexError(f"indices should be integers from 0 to {self.capacity - 1}")
        # The upper bound keeps the total finite; NaN fails both comparisons.
        if not (values.min() >= 0 and values.max() <= np.finfo(np.float64).max / self.capacity):
            raise ValueError("priorities should be finite and not negative")
        self._set_unchecked(slots.astype(np.int64), values)

    def _set_unchecked(self, slots: np.ndarray, values: np.ndarray) -> None:
        _set(self._nodes, self._level_starts, slots, values)

    def find(self, masses: ArrayLike) -> np.ndarray:
        """For each mass, the first index with any priority at which the running sum reaches it, or
        else the last index with any priority."""
        wanted = np.array(masses, np.float64)
        if self.total == 0:
            raise ValueError("nothing can be found in a tree whose priorities are all zero")
        if np.isnan(wanted).any():
            raise ValueError("masses should not be NaN")
        return self._find_unchecked(wanted.ravel()).reshape(wanted.shape)

    def _find_unchecked(self, masses: np.ndarray) -> np.ndarray:
        return _find(self._nodes, self._level_starts, masses)
