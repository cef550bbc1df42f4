"""Multiplying and transposing matrices, in tiles that stay in the CPU's registers.

At the sizes of an MLP, a BLAS call spends as long on packing its operands as on multiplying them. A matrix may be the
first columns of a wider array, so each function is told how many columns count.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from raylearn.models.compiled.lanes import VECTOR, spread
from raylearn.models.compiled.loops import in_place
from raylearn.models.spec import LANES

_INDEX, _LANE = ir.IntType(64), ir.IntType(32)
_LANE_NUMBERS = ir.VectorType(_LANE, LANES)
_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
# A tile's sums take 16 of AVX-512's 32 registers, and a tall tile reads the right matrix less often than a broad one.
# Elsewhere a vector of lanes fills two registers or four.
if "+avx512f" in _FEATURES:
    _ROWS, _WIDE_VECTORS = 8, 2
else:
    _ROWS, _WIDE_VECTORS = 4, 1
_FLAT_ROWS = 4


class _Matrix:
    """Addresses the entries of a two-dimensional array, in the code that is being generated."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self._builder = builder
        self._data = array.data
        self._strides = [builder.ashr(size, _INDEX(2)) for size in cgutils.unpack_tuple(builder, array.strides)]
        if kind.layout == "C":
            self._strides[1] = _INDEX(1)
        self.rows, self.columns = cgutils.unpack_tuple(builder, array.shape)

    def entry(self, row: Any, column: Any) -> Any:
        builder = self._builder
        start = builder.gep(self._data, [builder.mul(row, self._strides[0])])
        return builder.gep(start, [builder.mul(column, self._strides[1])])

    def load(self, row: Any, column: Any, mask: Any = None) -> Any:
        address = self._builder.bitcast(self.entry(row, column), VECTOR.as_pointer())
        if mask is None:
            return self._builder.load(address, align=4)
        return self._call("llvm.masked.load", VECTOR, address, _LANE(4), mask, VECTOR(None))

    def store(self, row: Any, column: Any, lanes: Any, mask: Any = None) -> None:
        address = self._builder.bitcast(self.entry(row, column), VECTOR.as_pointer())
        if mask is None:
            self._builder.store(lanes, address, align=4)
        else:
            self._call("llvm.masked.store", ir.VoidType(), lanes, address, _LANE(4), mask)

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self._builder.module, kind, f"{name}.v{LANES}f32.p0")
        return self._builder.call(function, arguments)


def _tile(height: int, vectors: int, is_partial: bool) -> Any:
    """Makes a function that sets a tile of `product`, from `top` and `first` on. Below the last row it repeats that
    row, and a partial tile leaves out the columns from `end` on."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right, product = (_Matrix(context, builder, *each) for each in zip(signature.args[:3], arguments))
        top, first, end = arguments[3:]
        last_row = builder.sub(left.rows, _INDEX(1))
        rows = [builder.add(top, _INDEX(offset)) for offset in range(height)]
        rows = [builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in rows]
        columns = [builder.add(first, _INDEX(vector * LANES)) for vector in range(vectors)]
        mask = None
        if is_partial:
            count = spread(builder, builder.trunc(builder.sub(end, first), _LANE))
            mask = builder.icmp_signed("<", _LANE_NUMBERS(list(range(LANES))), count)
        sums = [[cgutils.alloca_once_value(builder, VECTOR(None)) for _ in columns] for _ in rows]
        with cgutils.for_range(builder, left.columns) as loop:
            factors = [right.load(loop.index, column, mask) for column in columns]
            for row, row_sums in zip(rows, sums):
                weight = spread(builder, builder.load(left.entry(row, loop.index)))
                for factor, total in zip(factors, row_sums):
                    term = builder.fmul(weight, factor, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for row, row_sums in zip(rows, sums):
            for column, total in zip(columns, row_sums):
                product.store(row, column, builder.load(total), mask)
        return context.get_dummy_value()

    @intrinsic
    def tile(typing: Any, left: Any, right: Any, product: Any, top: Any, first: Any, end: Any) -> Any:
        if right.layout == product.layout == "C" and left.dtype == right.dtype == product.dtype == types.float32:
            return types.none(left, right, product, types.intp, types.intp, types.intp), lower
        return None

    return tile


_wide_tile = _tile(_ROWS, _WIDE_VECTORS, is_partial=False)
_flat_tile = _tile(_FLAT_ROWS, _WIDE_VECTORS, is_partial=False)
_narrow_tile = _tile(_ROWS, 1, is_partial=False)
_partial_tile = _tile(_ROWS, 1, is_partial=True)


@in_place
def multiply(left: np.ndarray, right: np.ndarray, product: np.ndarray, columns: int) -> None:
    """Sets product[:, :columns] to left @ right[:, :columns]. Only `left` may be transposed or sliced."""
    wide, whole = columns - columns % (_WIDE_VECTORS * LANES), columns - columns % LANES
    for first in range(0, wide, _WIDE_VECTORS * LANES):
        for top in range(0, len(left), _ROWS):
            if len(left) - top > _FLAT_ROWS:
                _wide_tile(left, right, product, top, first, columns)
            else:
                _flat_tile(left, right, product, top, first, columns)
    for top in range(0, len(left), _ROWS):
        for first in range(wide, whole, LANES):
            _narrow_tile(left, right, product, top, first, columns)
        if whole < columns:
            _partial_tile(left, right, product, top, whole, columns)


@intrinsic
def _transpose_square(typing: Any, source: Any, target: Any, top: Any, first: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, target = (_Matrix(context, builder, *each) for each in zip(signature.args[:2], arguments))
        top, first = arguments[2:]
        half = LANES // 2
        rows = [source.load(builder.add(top, _INDEX(row)), first) for row in range(LANES)]
        zips = [[start + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for start in (0, half)]
        # Interleaving the upper rows with the lower ones moves one bit of the row's number into the column's.
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:])
            rows = [builder.shuffle_vector(*pair, _LANE_NUMBERS(lanes)) for pair in pairs for lanes in zips]
        for row, lanes in enumerate(rows):
            target.store(builder.add(first, _INDEX(row)), top, lanes)
        return context.get_dummy_value()

    if source.layout == target.layout == "C" and source.dtype == target.dtype == types.float32:
        return types.none(source, target, types.intp, types.intp), lower
    return None


@in_place
def transpose(source: np.ndarray, target: np.ndarray, rows: int, columns: int) -> None:
    """Sets target[:columns, :rows] to the transpose of source[:rows, :columns]."""
    whole_rows, whole_columns = rows - rows % LANES, columns - columns % LANES
    for top in range(0, whole_rows, LANES):
        for first in range(0, whole_columns, LANES):
            _transpose_square(source, target, top, first)
    for column in range(np.uint64(columns)):
        first_left = whole_rows if column < whole_columns else 0  # the squares have covered the rows above
        for row in range(np.uint64(first_left), np.uint64(rows)):
            target[column, row] = source[row, column]
