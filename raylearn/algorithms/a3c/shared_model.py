"""The weights and optimizer statistics that all of A3C's gradients go into."""

import mmap
import os
from typing import BinaryIO, NamedTuple

import numpy as np

from raylearn.algorithms.parts import Plan
from raylearn.core.errors import require_finite
from raylearn.process.machine import nameless_file
from raylearn.records.messages import Clock, State
from raylearn.units.returns import ValueScale
from raylearn.units.scales import Standardizer


class Gradient(NamedTuple):
    values: np.ndarray
    version: int
    """The version of the weights that it was computed with."""
    steps: int


class VectorLayout(NamedTuple):
    """The layout of the flat parameter vector."""

    size: int
    value_slices: list[slice]


class Address(NamedTuple):
    path: str
    inode: int


class SharedModel:
    """Lives in a file without a name, so nothing is left behind however the run ends. Workers on the
    owner's node open it through the owner's descriptor, and write to it without locks (Hogwild)."""

    def __init__(
        self, plan: Plan, max_staleness: int, layout: VectorLayout, address: Address | None = None, writer: int = 0
    ) -> None:
        """Without an `address` it makes a new model, as its owner. The owner is writer 0, and the workers follow."""
        from raylearn.learning.optimizer_kernels import optimize  # the driver need not load numba

        self._optimize = optimize
        self._settings = plan.learner
        self._max_staleness = max_staleness
        self._value_slices = layout.value_slices
        self._writer = writer
        writers = plan.task.rollout.workers + 1
        header_bytes = 8 * (writers + 2)
        total_bytes = header_bytes + 3 * 4 * layout.size
        if address is None:
            self._file = nameless_file()
            self._file.truncate(total_bytes)
        else:
            self._file = _open(address)
        descriptor = self._file.fileno()
        self.address = address or Address(f"/proc/{os.getpid()}/fd/{descriptor}", os.fstat(descriptor).st_ino)
        memory = mmap.mmap(descriptor, total_bytes)
        # Each writer has a counter of its own: racing increments of one counter would get lost.
        self._update_counts = np.ndarray(writers, np.int64, memory)
        self._unit_and_shift = np.ndarray(2, np.float64, memory, 8 * writers)
        vectors = np.ndarray((3, layout.size), np.float32, memory, header_bytes)
        self._parameters = vectors[0]
        self._statistics = vectors[1:]
        nothing = np.zeros((2, 0), np.float32)
        optimize(nothing[0], nothing, nothing[0], 1, *plan.learner.rule(Clock(0)))  # compile now

    @property
    def version(self) -> int:
        return sum(self._update_counts.tolist())

    @property
    def value_scale(self) -> ValueScale | None:
        """It lies beside the parameters, since the two change together."""
        unit, shift = self._unit_and_shift.tolist()
        if not unit:
            return None
        return {"unit": unit, "shift": shift}

    @value_scale.setter
    def value_scale(self, scale: ValueScale | None) -> None:
        if scale is None:
            self._unit_and_shift[:] = 0
        else:
            self._unit_and_shift[:] = scale["unit"], scale["shift"]

    def parameters(self) -> np.ndarray:
        return self._parameters

    def accepts(self, staleness: int) -> bool:
        """A gradient's staleness is negative after a learner went back to a checkpoint."""
        return 0 <= staleness <= self._max_staleness

    def apply(self, gradient: Gradient, clock: Clock) -> dict[str, float]:
        """Makes an update, unless the gradient is stale. Returns metrics."""
        version = self.version
        staleness = version - gradient.version
        if not self.accepts(staleness):
            return {"staleness": abs(staleness), "dropped_gradients": 1.0}
        rule = self._settings.rule(clock)
        values = np.require(gradient.values, np.float32, "W")
        norm = self._optimize(self._parameters, self._statistics, values, version + 1, *rule)
        require_finite("the loss", norm, version)
        self._update_counts[self._writer] += 1
        return {"staleness": staleness, "dropped_gradients": 0.0, "grad_norm": norm, "lr": rule.lr}

    def set_standardizer(self, standardizer: Standardizer | None) -> None:
        """This model reads no observations."""

    def rescale_values(self, factor: float) -> None:
        for part in self._value_slices:
            self._parameters[part] *= factor

    def state_dict(self) -> State:
        return {"statistics": self._statistics.copy()}

    def load_state_dict(self, state: State) -> None:
        self._parameters[:] = state["weights"]["parameters"]
        self._statistics[:] = state["statistics"]
        self._update_counts[:] = 0
        self._update_counts[0] = state["weights"]["version"]
        self.value_scale = state["weights"]["value_scale"]

    def close(self) -> None:
        self._file.close()


def _open(address: Address) -> BinaryIO:
    if not os.path.exists(address.path) or os.stat(address.path).st_ino != address.inode:
        raise OSError("the learner's shared memory is gone, or is on another node")
    return open(address.path, "r+b")
