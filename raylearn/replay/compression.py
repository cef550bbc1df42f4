"""Arrays of pictures, each compressed on its own with LZ4, so that any of them can be read quickly."""

import math

import numpy as np
from lz4 import block

_SMALLEST_BYTES = 1024
BEST_RATIO = 20
"""About what a plain game's frames reach."""


def is_worth_compressing(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    return math.prod(shape) * np.dtype(dtype).itemsize >= _SMALLEST_BYTES


def compress(pictures: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The last axes, of this `shape`, become one `bytes` object. Small pictures stay as they are."""
    if not is_worth_compressing(shape, pictures.dtype):
        return pictures
    rows = np.ascontiguousarray(pictures).reshape(-1, math.prod(shape))
    return np.fromiter(map(block.compress, rows), object, len(rows)).reshape(pictures.shape[: -len(shape)])


def expand(stored: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if stored.dtype != object:
        return stored
    rows = np.empty((stored.size, math.prod(shape)), dtype)
    for index, compressed in enumerate(stored.flat):
        rows[index] = np.frombuffer(block.decompress(compressed), dtype)
    return rows.reshape(*stored.shape, *shape)
