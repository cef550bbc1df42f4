"""Small loops that the layers and the losses' kernels share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from raylearn.core.jit import compile_loop

f32 = np.float32


def compiled(function: Callable[..., Any], **options: bool) -> Any:
    """Reordering sums lets loops vectorize. NaN and infinity keep their meaning."""
    return compile_loop(function, fastmath={"contract", "reassoc", "arcp", "nsz"}, error_model="numpy", **options)


def in_place(function: Callable[..., Any]) -> Any:
    """For a loop that makes no array. It then counts no references, which costs more than a short loop's arithmetic."""
    return compiled(function, _nrt=False)


def without_gil(function: Callable[..., Any]) -> Any:
    """For a long loop, beside which another thread may run."""
    return compiled(function, nogil=True)


@in_place
def sum_rows(rows: np.ndarray, sums: np.ndarray) -> None:
    for column in range(len(sums)):
        sums[column] = 0
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            sums[column] += rows[row, column]


@in_place
def standardize(features: np.ndarray, shift: np.ndarray, scale: np.ndarray, limit: float) -> None:
    """Standardizes the first columns in place."""
    for row in range(len(features)):
        for column in range(len(shift)):
            value = (features[row, column] - shift[column]) * scale[column]
            features[row, column] = min(max(value, f32(-limit)), f32(limit))


@compiled
def take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, which NumPy does slowly for short rows."""
    taken = np.empty((len(rows), array.shape[1]), array.dtype)
    for row in range(len(rows)):
        for column in range(array.shape[1]):
            taken[row, column] = array[np.uint64(rows[row]), column]
    return taken


@compiled
def side_by_side(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    joined = np.empty((len(left), left.shape[1] + right.shape[1]), np.float32)
    for row in range(len(left)):
        for column in range(left.shape[1]):
            joined[row, column] = left[row, column]
        for column in range(right.shape[1]):
            joined[row, left.shape[1] + column] = right[row, column]
    return joined
