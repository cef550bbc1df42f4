"""The prioritized buffer."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from raylearn.core import nest
from raylearn.core.jit import jit
from raylearn.records.messages import State
from raylearn.replay.storage import Storage, batch_length, require_memory
from raylearn.replay.sum_tree import SumTree
from raylearn.settings.schedules import Schedule


class Sample(NamedTuple):
    ids: np.ndarray
    batch: nest.Nest
    weights: np.ndarray
    """Importance weights (N·P)^−β, divided by the largest in this sample."""


# For a minibatch, each of these loops costs less than the calls of the NumPy operations that it stands for.
@jit
def _to_priorities(errors: np.ndarray, alpha: float, epsilon: float, unit: float) -> None:
    for item in range(len(errors)):
        magnitude = abs(errors[item])
        errors[item] = ((magnitude + epsilon) * unit) ** alpha
        if not (math.isfinite(magnitude) and errors[item] < 1e290):
            raise ValueError("priorities should be finite, got NaN or infinity")


@jit
def _keep_present(ids: np.ndarray, values: np.ndarray, added: int, filled: np.ndarray) -> int:
    """Moves the items that are still stored to the front, with slots for their ids, and counts them."""
    capacity = len(filled)
    kept = 0
    lap_start = added - added % capacity
    for item in range(len(ids)):
        if not 0 <= ids[item] < added:
            raise ValueError("ids should be ones that add or sample returned")
        slot = ids[item] - lap_start  # a modulo for each item would be slower
        if slot < 0:
            slot += capacity
        if ids[item] >= added - capacity and filled[slot]:
            ids[kept], values[kept] = slot, values[item]
            kept += 1
    return kept


class PrioritizedReplay:
    """Draws items with probability proportional to (|error| + epsilon)^alpha. The oldest is overwritten.

    Ids only grow, so an update that arrives after its item was overwritten is recognized and dropped.
    `beta` is a number or a schedule such as `{"type": "linear", "start": 0.4, "end": 1, "steps": 1e6}`.
    The first batch added fixes the fields, shapes and dtypes.
    """

    def __init__(
        self, capacity: int, alpha: float = 0.6, beta: Any = 0.4, epsilon: float = 1e-3, seed: int = 0
    ) -> None:
        self._beta = Schedule.parse(beta)
        if not (0 <= alpha < math.inf and 0 <= epsilon < math.inf):
            raise ValueError(f"alpha and epsilon should be finite and at least 0, got {alpha} and {epsilon}")
        if min(self._beta.values) < 0 or max(self._beta.values) > 1:
            raise ValueError(f"beta should be between 0 and 1, got {beta}")
        self.capacity = operator.index(capacity)
        require_memory(self.capacity, 0)
        self._alpha, self._epsilon = float(alpha), float(epsilon)
        self._tree = SumTree(self.capacity)
        self._filled = np.zeros(self.capacity, np.bool_)
        self._storage: Storage | None = None
        self._generator = np.random.default_rng(seed)
        self._added = 0
        self._size = 0
        self._highest_priority = 0.0

    def __len__(self) -> int:
        return self._size

    def add(self, batch: nest.Nest, priorities: ArrayLike | None = None) -> np.ndarray:
        """Stores a nest of arrays with one leading length, and returns the items' ids. `priorities` are
        errors, as in `update_priorities`; without them the items get the highest priority seen."""
        count = batch_length(batch)
        if priorities is None:
            return self._add(batch, np.full(count, self._highest_priority or 1.0))
        return self._add(batch, self._from_errors(priorities, count))

    def _add(self, batch: nest.Nest, values: np.ndarray) -> np.ndarray:
        count = len(values)
        ids = np.arange(self._added, self._added + count)
        if count > self.capacity:
            kept = slice(-self.capacity, None)
            self._put(ids[kept], nest.take(batch, kept), values[kept])
        elif count:
            self._put(ids, batch, values)
        self._added += count
        return ids

    def sample(self, n: int, step: float | None = None) -> Sample:
        """One item from each of `n` equal slices of the total priority. A scheduled beta is read at
        `step`, by default the number of items added so far."""
        if not 1 <= n <= self._size:
            raise ValueError(f"cannot sample {n} items: the replay holds {self._size}")
        slots = self._draw(n)
        ids, batch, priorities = self._read(slots)
        if step is None:
            step = self._added
        beta = self._beta(step)
        return Sample(ids, batch, ((priorities.min() / priorities) ** beta).astype(np.float32))

    def update_priorities(self, ids: ArrayLike, errors: ArrayLike) -> None:
        items = np.ravel(ids)
        values = self._from_errors(errors, len(items))
        if not len(items):
            return
        if items.dtype.kind not in "iu":
            raise ValueError("ids should be ones that add or sample returned")
        self._update(items, values)

    def _update(self, ids: np.ndarray, values: np.ndarray) -> None:
        slots = ids.astype(np.int64)
        count = _keep_present(slots, values, self._added, self._filled)
        self._set_priorities(slots[:count], values[:count])

    def state_dict(self) -> State:
        return {**self._counters(), **self._export(np.flatnonzero(self._filled))}

    def load_state_dict(self, state: State) -> None:
        """Loads into an empty replay."""
        self._restore_counters(state)
        self._import(state)

    def _from_errors(self, errors: ArrayLike, count: int, unit: float = 1.0) -> np.ndarray:
        values = np.array(errors, np.float64).ravel()
        if len(values) != count:
            raise ValueError(f"got {count} items but {len(values)} priorities")
        _to_priorities(values, self._alpha, self._epsilon, unit)
        return values

    def _set_priorities(self, slots: np.ndarray, values: np.ndarray) -> None:
        self._tree._set_unchecked(slots, values)
        self._highest_priority = float(values.max(initial=self._highest_priority))

    def _put(self, ids: np.ndarray, batch: nest.Nest, values: np.ndarray) -> None:
        if self._storage is None:
            self._storage = Storage(self.capacity, batch)
        slots = ids % self.capacity
        self._storage.write(slots, batch)
        self._size += int(np.count_nonzero(~self._filled[slots]))
        self._filled[slots] = True
        self._set_priorities(slots, values)

    def _present(self, ids: np.ndarray) -> np.ndarray:
        """Returns the ids of the items that are still stored."""
        return ids[(ids >= self._added - self.capacity) & self._filled[ids % self.capacity]]

    def _remove(self, slots: np.ndarray) -> None:
        """Empties these slots, which are filled."""
        self._filled[slots] = False
        self._size -= len(slots)
        self._tree.set(slots, 0.0)

    def _draw(self, n: int) -> np.ndarray:
        if self._tree.total == 0:
            raise ValueError("cannot sample: every priority is zero; use an epsilon above 0")
        return self._tree._find_unchecked((np.arange(n) + self._generator.random(n)) * (self._tree.total / n))

    def _read(self, slots: np.ndarray) -> tuple[np.ndarray, nest.Nest, np.ndarray]:
        assert self._storage is not None
        laps, next_slot = divmod(self._added, self.capacity)
        ids = slots + np.where(slots < next_slot, laps * self.capacity, (laps - 1) * self.capacity)
        return ids, self._storage.read(slots), self._tree.get(slots)

    def _counters(self) -> State:
        generator = self._generator.bit_generator.state
        return {"added": self._added, "highest_priority": self._highest_priority, "generator": generator}

    def _restore_counters(self, state: State) -> None:
        self._added = state["added"]
        self._highest_priority = state["highest_priority"]
        self._generator.bit_generator.state = state["generator"]

    def _export(self, slots: np.ndarray) -> State:
        if not len(slots):
            return {}
        ids, items, priorities = self._read(slots)
        return {"ids": ids, "items": items, "priorities": priorities}

    def _import(self, part: State) -> None:
        if "ids" in part:
            kept = part["ids"] >= self._added - self.capacity
            if kept.any():
                self._put(part["ids"][kept], nest.take(part["items"], kept), part["priorities"][kept])
