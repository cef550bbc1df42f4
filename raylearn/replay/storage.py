"""Preallocated rows of nested arrays."""

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import InputError
from raylearn.process.machine import usable_memory_bytes

BOOKKEEPING_BYTES = 11  # per item: a flag, and its share of the sum tree


def require_memory(capacity: int, bytes_each: int) -> None:
    needed_bytes = capacity * (bytes_each + BOOKKEEPING_BYTES)
    usable_bytes = usable_memory_bytes()
    if needed_bytes > usable_bytes:
        raise InputError(
            f"a replay capacity of {capacity:,} at {bytes_each + BOOKKEEPING_BYTES:,} bytes each needs "
            f"{needed_bytes / 1e9:,.1f} GB of memory, and this machine has {usable_bytes / 1e9:,.1f} GB"
        )


def batch_length(batch: nest.Nest) -> int:
    shapes = {nest.path_name(path, "batch"): np.shape(leaf) for path, leaf in nest.leaves(batch)}
    lengths = {shape[:1] for shape in shapes.values()}
    if len(lengths) != 1 or lengths == {()}:
        raise ValueError(f"a batch's arrays should have one leading length, got shapes {shapes}")
    return lengths.pop()[0]


class Storage:
    """Each item is one packed record, so reading it costs one cache miss rather than one per field. Fields that hold
    strings of bytes, as packed sets do, stand beside the records and take only the room that they need."""

    def __init__(self, capacity: int, example: nest.Nest) -> None:
        arrays = {path: np.asarray(leaf) for path, leaf in nest.leaves(example)}
        self._paths = list(arrays)
        objects = {path: array for path, array in arrays.items() if array.dtype.hasobject}
        strings = {id(entry): entry for array in objects.values() for entry in array.flat}.values()
        if any(type(entry) is not bytes for entry in strings):
            raise ValueError("replay stores arrays of numbers or of bytes, not other Python objects")
        self.string_bytes = sum(map(len, strings)) // batch_length(example)
        """What each of the first items took in strings of bytes. One that several items share counts once."""
        arrays = {path: array for path, array in arrays.items() if path not in objects}
        self._fields = {path: f"f{number}" for number, path in enumerate(arrays)}
        self._structure = nest.map_leaves(lambda _: np.empty(0), example)
        record = np.dtype([(self._fields[path], a.dtype, a.shape[1:]) for path, a in arrays.items()])
        require_memory(capacity, record.itemsize + self.string_bytes)
        self._strings = {path: np.empty((capacity, *array.shape[1:]), object) for path, array in objects.items()}
        self._records = np.zeros(capacity, record)
        self._bytes = self._records.view(np.uint8).reshape(capacity, -1)
        # NumPy copies a field much faster as one opaque value than as a short array.
        self._opaque = np.dtype([(name, f"V{record[name].itemsize}") for name in self._fields.values()])

    def write(self, slots: np.ndarray, batch: nest.Nest) -> None:
        arrays = {path: np.asarray(leaf) for path, leaf in nest.leaves(batch)}
        if arrays.keys() != set(self._paths):
            raise ValueError(f"this batch has the fields {[*arrays]}, the first had {self._paths}")
        records = np.empty(len(slots), self._records.dtype)
        for path, name in self._fields.items():
            array, column = arrays[path], records[name]
            if array.shape != column.shape or not np.can_cast(array.dtype, column.dtype, "same_kind"):
                raise ValueError(
                    f"{nest.path_name(path, 'batch')!r} holds {array.dtype} items of shape "
                    f"{array.shape[1:]}, but the first batch's were {column.dtype} of {column.shape[1:]}"
                )
            column[...] = array
        self._bytes[slots] = records.view(np.uint8).reshape(len(slots), self._records.itemsize)
        for path, strings in self._strings.items():
            strings[slots] = arrays[path]

    def read(self, slots: np.ndarray) -> nest.Nest:
        records = self._bytes.take(slots, axis=0).view(self._opaque)[:, 0]
        columns = []
        for path in self._paths:
            name = self._fields.get(path)
            if name is None:
                columns.append(self._strings[path][slots])
            else:
                columns.append(np.ndarray(len(slots), self._records.dtype[name], records[name].copy()))
        in_order = iter(columns)
        return nest.map_leaves(lambda _: next(in_order), self._structure)

    def column(self, path: nest.Path) -> np.ndarray:
        """A view of one field, for every slot."""
        return self._records[self._fields[path]]
