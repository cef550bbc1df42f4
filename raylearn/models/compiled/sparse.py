"""Wide features that are one-hot or mostly the same, whose product with a matrix is a sum of a few of its rows."""

from typing import NamedTuple

import numpy as np

from raylearn.models.compiled.changes import Places, as_table, find_background, find_changes, table_dtype
from raylearn.models.compiled.lanes import load, store
from raylearn.models.compiled.loops import compiled, f32
from raylearn.models.spec import LANES
from raylearn.spaces.observations import Observations, ObservationSpec
from raylearn.units.scales import STANDARDIZED_LIMIT, Standardizer

_DENSEST_SHARE = 0.2  # above it, a dense product is about as fast
_TRIED_ROWS = 16


class SparseRows(NamedTuple):
    """The positions are columns. As in `changes`, sample 0 is the background."""

    places: Places
    values: np.ndarray


class _Scaling(NamedTuple):
    factors: np.ndarray
    shift: np.ndarray
    scale: np.ndarray
    limit: float


class SparseTable(NamedTuple):
    numbers: np.ndarray
    hot_columns: np.ndarray


@compiled
def _feature(number: float, factor: float, shift: float, scale: float, limit: float) -> np.float32:
    return f32(min(max((number * factor - shift) * scale, -limit), limit))


@compiled
def _take(table: SparseTable, rows: np.ndarray, columns: np.ndarray, scaling: _Scaling) -> SparseRows:
    numbers, hot_columns = table
    factors, shift, scale, limit = scaling
    background = find_background(numbers, rows)
    changes = find_changes(numbers, rows, background, columns, len(columns))
    starts = np.zeros_like(changes.starts)
    positions = np.empty(len(changes.positions) + len(rows) * hot_columns.shape[1], np.int32)
    values = np.empty(len(positions), np.float32)
    for i in range(len(columns)):
        positions[i], values[i] = i, _feature(background[i], factors[i], shift[i], scale[i], limit)
    starts[1] = found = len(columns)
    for sample, row in enumerate(rows):
        for i in changes.positions[changes.starts[sample + 1] : changes.starts[sample + 2]]:
            feature = _feature(numbers[row, i], factors[i], shift[i], scale[i], limit)
            positions[found], values[found] = i, feature - values[i]
            found += 1
        for column in hot_columns[row]:
            positions[found], values[found] = column, 1
            found += 1
        starts[sample + 2] = found
    return SparseRows(Places(starts, positions), values)


@compiled
def add_rows(inputs: SparseRows, weights: np.ndarray, sums: np.ndarray) -> None:
    """`weights` is [input, output]."""
    starts, positions = inputs.places
    width = sums.shape[1]
    for sample in range(len(sums)):
        for index in range(starts[sample], starts[sample + 1]):
            value, row = inputs.values[index], positions[index]
            if value == 0:
                continue
            for column in range(0, width, LANES):
                at = sample * width + column
                store(sums, at, load(sums, at) + value * load(weights, row * width + column))


@compiled
def set_rows_gradient(inputs: SparseRows, d_sums: np.ndarray, d_weights: np.ndarray) -> None:
    starts, positions = inputs.places
    width = d_sums.shape[1]
    d_weights.reshape(-1)[:] = 0
    for sample in range(len(d_sums)):
        for index in range(starts[sample], starts[sample + 1]):
            value, row = inputs.values[index], positions[index]
            if value == 0:
                continue
            for column in range(0, width, LANES):
                at = row * width + column
                store(d_weights, at, load(d_weights, at) + value * load(d_sums, sample * width + column))


class SparseFeatures:
    """The twin of `ObservationSpec.features` and its standardizing."""

    def __init__(self, spec: ObservationSpec) -> None:
        self._spec = spec
        width = spec.number_width
        self._dtype = table_dtype([leaf.space.dtype for leaf in spec.numbers], spec.feature_dtype)
        self._columns = np.arange(width, dtype=np.uint32)
        factors = np.repeat([leaf.scale for leaf in spec.numbers], [leaf.size for leaf in spec.numbers])
        self._scaling = _Scaling(
            factors=factors.astype(np.float32),
            shift=np.zeros(width, spec.feature_dtype),
            scale=np.ones(width, f32),
            limit=np.inf,
        )

    def set_standardizer(self, standardizer: Standardizer) -> None:
        self._scaling.shift[:] = standardizer["shift"]
        self._scaling.scale[:] = standardizer["scale"]
        self._scaling = self._scaling._replace(limit=STANDARDIZED_LIMIT)

    def table(self, observations: Observations, count: int) -> SparseTable | None:
        """Returns None if these observations differ too much from each other."""
        spec = self._spec
        parts = [as_table(observations[leaf.name], self._dtype) for leaf in spec.numbers]
        numbers = as_table(_joined(parts, count), self._dtype)
        hot = [observations[name].reshape(count, -1) + first for name, first in spec.hot_columns.items()]
        table = SparseTable(numbers, _joined(hot, count).astype(np.int64, "C"))
        trial = numbers[:: -(-count // _TRIED_ROWS)]
        changed = np.count_nonzero(trial[1:] != trial[:-1]) / max(1, len(trial) - 1)
        if changed + table.hot_columns.shape[1] > _DENSEST_SHARE * spec.feature_width:
            return None
        return table

    def take(self, table: SparseTable, rows: np.ndarray) -> SparseRows:
        return _take(table, rows, self._columns, self._scaling)


def _joined(parts: list[np.ndarray], count: int) -> np.ndarray:
    if not parts:
        return np.zeros((count, 0))
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts, 1)
