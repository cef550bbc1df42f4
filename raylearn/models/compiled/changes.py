"""A minibatch as one background and each sample's few differences from it.

A layer is linear up to its activation, so it can work on the background once, and then only where a sample differs.
That is exact for any background; a typical one only makes it fast. Throughout, sample 0 is the background, which
differs from zero everywhere.
"""

from typing import NamedTuple

import numpy as np

from raylearn.models.compiled.loops import compiled


class Places(NamedTuple):
    """Sample i differs at `positions[starts[i] : starts[i + 1]]`."""

    starts: np.ndarray
    positions: np.ndarray


def as_table(leaf: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A row for each observation. Always read-only, as Ray's arrays are, so that numba compiles for one kind."""
    if leaf.dtype == np.bool_:
        leaf = leaf.view(np.uint8)
    table = np.ascontiguousarray(leaf, dtype).reshape(len(leaf), -1)
    table.flags.writeable = False
    return table


def table_dtype(dtypes: list[np.dtype], otherwise: np.dtype) -> np.dtype:
    """Bytes and flags stay bytes, which compare fastest."""
    if np.result_type(np.uint8, *dtypes) == np.uint8:
        return np.dtype(np.uint8)
    return otherwise


@compiled
def find_background(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each entry's median over five of the rows."""
    count = len(rows)
    background = np.empty(table.shape[1], table.dtype)
    a, b, c = table[rows[0]], table[rows[count // 5]], table[rows[2 * count // 5]]
    d, e = table[rows[3 * count // 5]], table[rows[4 * count // 5]]
    for i in range(len(background)):
        first, second = max(min(a[i], b[i]), min(c[i], d[i])), min(max(a[i], b[i]), max(c[i], d[i]))
        background[i] = max(min(first, second), min(max(first, second), e[i]))
    return background


@compiled
def find_changes(
    table: np.ndarray, rows: np.ndarray, background: np.ndarray, position_of: np.ndarray, count: int
) -> Places:
    """`position_of` maps each entry of a row to one of `count` positions, or to `count` if nothing reads it."""
    starts = np.zeros(len(rows) + 2, np.int32)
    positions = np.empty((len(rows) + 1) * count + 1, np.int32)
    for position in range(count):
        positions[position] = position
    starts[1] = found = count
    differs = np.zeros((len(background) + 7) // 8 * 8, np.uint8)
    words = differs.view(np.uint64)  # one test of a word skips eight entries that are the same
    seen_in = np.full(count + 1, -1, np.int32)  # the latest sample that differed at each position
    unread = np.uint32(count)
    for sample, row in enumerate(rows):
        values = table[row]
        seen_in[count] = sample  # so that the unread position never counts as found
        for i in range(len(values)):
            differs[i] = values[i] != background[i]
        for word in range(len(words)):
            if words[word]:
                for byte in range(8):  # no branches, which would often be guessed wrong
                    entry = np.uint64(8 * word + byte)
                    place = position_of[entry] if differs[entry] else unread
                    positions[np.uint64(found)] = place
                    found += seen_in[place] != sample
                    seen_in[place] = sample
        starts[sample + 2] = found
    return Places(starts, positions[:found])
