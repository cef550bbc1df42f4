"""Stacked frames, each compressed, sent and stored once.

A worker numbers its frames and sends stacks as rows of those numbers. The replay keeps the frames in
a ring and rewrites the numbers to its own.
"""

from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.records.experience import Experience
from raylearn.records.messages import State
from raylearn.replay.compression import compress, expand
from raylearn.replay.storage import require_memory

UNKNOWN = -1


class FrameParcel(NamedTuple):
    stream: int
    """Tells one worker's numbering from another's."""
    first_number: int
    frames: np.ndarray
    """The new frames, compressed."""
    still_needed: np.ndarray
    """The numbers that later parcels' stacks may use again."""


class FramePacker:
    """Numbers a worker's frames, and holds the new ones until they are sent."""

    def __init__(self, stream: int, slots: int, depth: int) -> None:
        self._stream = stream
        self._sent = 0
        self._new: list[np.ndarray] = []
        self._current = np.full((slots, depth), UNKNOWN)
        """The numbers of each slot's latest stack."""

    def number(
        self, env_ids: np.ndarray, stacks: np.ndarray, next_stacks: np.ndarray, ended: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Frame numbers for the stacks before and after each step."""
        count, depth = stacks.shape[:2]
        # Each slot's rows are linked in order. The first links to the stack that it had when the last call ended.
        order = Experience.slot_order(env_ids)
        is_first = np.append(True, np.diff(env_ids[order]) != 0)
        previous = np.empty(count, np.int64)
        previous[order] = np.where(is_first, count + env_ids[order], np.roll(order, 1))
        is_known = np.append(~ended, self._current[:, 0] != UNKNOWN)[previous]
        is_shifted = _are_equal(stacks[:, 1:], next_stacks[:, :-1]).all(1)

        # An episode's first stack is padded with one frame, which is stored once.
        is_new = np.zeros((count, 2, depth), np.bool_)
        for side, (frames, rows) in enumerate(((stacks, ~is_known), (next_stacks, ~is_shifted))):
            is_new[rows, side, 0] = True
            is_new[rows, side, 1:] = ~_are_equal(frames[rows, 1:], frames[rows, :-1])
        is_new[is_shifted, 1, -1] = True
        fresh = self._sent + sum(map(len, self._new)) + np.cumsum(is_new).reshape(is_new.shape) - 1
        rows, sides, layers = is_new.nonzero()
        self._new.append(next_stacks[rows, layers])
        self._new[-1][sides == 0] = stacks[rows[sides == 0], layers[sides == 0]]

        numbers, next_numbers = fresh[:, 0].copy(), fresh[:, 1].copy()
        for layer in reversed(range(depth)):  # each frame of a stack was one place later in the stack before
            if layer < depth - 1:
                next_numbers[is_shifted, layer] = numbers[is_shifted, layer + 1]
            numbers[is_known, layer] = np.append(next_numbers[:, layer], self._current[:, layer])[previous[is_known]]
        last = order[np.roll(is_first, -1)]
        self._current[env_ids[last]] = np.where(ended[last, None], UNKNOWN, next_numbers[last])
        return numbers, next_numbers

    def parcel(self, *unsent_numbers: np.ndarray) -> FrameParcel:
        """The frames numbered since the last parcel."""
        needed = np.unique(np.concatenate([*map(np.ravel, unsent_numbers), self._current[self._current != UNKNOWN]]))
        frames = nest.concatenate(self._new)
        self._new = []
        parcel = FrameParcel(
            stream=self._stream, first_number=self._sent, frames=compress(frames, frames.shape[1:]), still_needed=needed
        )
        self._sent += len(frames)
        return parcel


def _are_equal(frames: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Compares frame by frame, and returns flags of [rows, frames]."""
    return np.asarray((frames == others).all(axis=tuple(range(2, frames.ndim))))


class FrameRing:
    """The newest `capacity` frames, under ids that only grow."""

    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.capacity = capacity
        self.added = 0
        self._shape, self._dtype = shape, dtype
        blank = compress(np.zeros((1, *shape), dtype), shape)
        if blank.dtype == object:
            self._frames = blank.repeat(capacity)
        else:
            self._frames = np.zeros((capacity, *shape), dtype)
        # Per stream: the number that its next parcel starts at, and the ids of the numbers it may use.
        self._streams: dict[int, tuple[int, dict[int, int]]] = {}

    @property
    def oldest_id(self) -> int:
        return max(0, self.added - self.capacity)

    def add(self, parcel: FrameParcel, *numbers: np.ndarray) -> list[np.ndarray]:
        """Stores the parcel, and returns `numbers` as ids: UNKNOWN for frames that never arrived here."""
        if not self._streams and parcel.frames.dtype == object:  # only now is it known how well they compress
            require_memory(self.capacity, sum(map(len, parcel.frames)) // len(parcel.frames))
        expected_number, known = self._streams.get(parcel.stream, (0, {}))
        if parcel.first_number != expected_number:  # a parcel was lost
            known = {}

        def to_ids(stream_numbers: np.ndarray) -> np.ndarray:
            ids = stream_numbers - parcel.first_number + self.added
            earlier = stream_numbers < parcel.first_number
            ids[earlier] = [known.get(number, UNKNOWN) for number in stream_numbers[earlier].tolist()]
            return ids

        translated = [to_ids(part) for part in numbers]
        still_known = dict(zip(parcel.still_needed.tolist(), to_ids(parcel.still_needed).tolist()))
        self._streams[parcel.stream] = (parcel.first_number + len(parcel.frames), still_known)
        new_ids = np.arange(self.added, self.added + len(parcel.frames))
        self.added += len(new_ids)
        self._write(new_ids, parcel.frames)
        return translated

    def read(self, ids: np.ndarray) -> np.ndarray:
        return expand(self._frames.take(ids % self.capacity, axis=0), self._shape, self._dtype)

    def export(self, wanted: range) -> State:
        """Returns the wanted frames that are still here. `frames_lost_until` marks the end of those that are not."""
        ids = np.arange(max(wanted.start, self.oldest_id), wanted.stop)
        lost_until = 0
        if len(ids) < len(wanted):
            lost_until = min(wanted.stop, self.oldest_id)
        return {"frame_ids": ids, "frames": self.read(ids), "frames_lost_until": lost_until}

    def restore(self, part: State) -> None:
        self._write(part["frame_ids"], compress(part["frames"], self._shape))

    def _write(self, ids: np.ndarray, compressed: np.ndarray) -> None:
        first = np.searchsorted(ids, self.oldest_id)
        self._frames[ids[first:] % self.capacity] = compressed[first:]
