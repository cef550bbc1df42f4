"""The weights and optimizer statistics that all of A3C's gradients go into."""

import mmap
import os
from typing import BinaryIO, NamedTuple

import numpy as np

from raylearn.algorithms.base import Plan
from raylearn.algorithms.shared import require_finite
from raylearn.core.machine import nameless_file


class Gradient(NamedTuple):
    values: np.ndarray
    version: int
    """Of the weights it was computed with."""
    steps: int


class Address(NamedTuple):
    path: str
    inode: int
    size: int


class SharedModel:
    """Lives in a file without a name, so nothing is left behind however the run ends. Workers on the
    owner's node open it through the owner's descriptor, and write to it without locks (Hogwild)."""

    def __init__(self, plan: Plan, size: int, address: Address | None = None, slot: int = 0) -> None:
        from raylearn.models.compiled.optimizers import optimize  # the driver need not load numba

        self._optimize, self._plan, self._slot = optimize, plan, slot
        slots = plan.task.rollout.workers + 1
        length = 8 * slots + 3 * 4 * size
        self._file = nameless_file() if address is None else _open(address)
        if address is None:
            self._file.truncate(length)
        descriptor = self._file.fileno()
        self.address = address or Address(f"/proc/{os.getpid()}/fd/{descriptor}", os.fstat(descriptor).st_ino, size)
        memory = mmap.mmap(descriptor, length)
        # Each writer counts in its own slot: racing increments of one counter would get lost.
        self.update_counts = np.ndarray(slots, np.int64, memory)
        vectors = np.ndarray((3, size), np.float32, memory, 8 * slots)
        self.parameters, self.statistics = vectors[0], vectors[1:]
        nothing = np.zeros((2, 0), np.float32)
        optimize(nothing[0], nothing, nothing[0], 1, *plan.learner.optimizer_rule(0))  # compile now

    @property
    def version(self) -> int:
        return sum(self.update_counts.tolist())

    def apply(self, gradient: Gradient, timestep: int) -> dict[str, float]:
        """Update, unless the gradient is stale. Returns metrics."""
        version = self.version
        staleness = version - gradient.version  # negative after a learner went back to a checkpoint
        if not 0 <= staleness <= self._plan.own.max_staleness:
            return {"staleness": abs(staleness), "dropped_gradients": 1.0}
        rule = self._plan.learner.optimizer_rule(timestep)
        values = np.require(gradient.values, np.float32, "W")
        norm = self._optimize(self.parameters, self.statistics, values, version + 1, *rule)
        require_finite("the loss", norm, version)
        self.update_counts[self._slot] += 1
        return {"staleness": staleness, "dropped_gradients": 0.0, "grad_norm": norm, "lr": rule[0]}

    def close(self) -> None:
        self._file.close()


def _open(address: Address) -> BinaryIO:
    if not os.path.exists(address.path) or os.stat(address.path).st_ino != address.inode:
        raise OSError("the learner's shared memory is gone, or is on another node")
    return open(address.path, "r+b")


def mean_metrics(each: list[dict[str, float]]) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for metrics in each:
        for name, value in metrics.items():
            values.setdefault(name, []).append(value)
    return {name: sum(listed) / len(listed) for name, listed in values.items()}
