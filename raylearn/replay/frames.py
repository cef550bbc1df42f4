"""Stacked frames, each compressed, sent and stored once.

A worker numbers its frames and sends stacks as rows of those numbers. The replay keeps the frames in
a ring and rewrites the numbers to its own.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from raylearn.core.compression import compress, expand
from raylearn.core.interfaces import State
from raylearn.replay.storage import require_memory

UNKNOWN = -1


class FrameParcel(NamedTuple):
    stream: int
    """Tells one worker's numbering from another's."""
    first_number: int
    frames: np.ndarray
    """Compressed."""
    still_needed: np.ndarray
    """The numbers that later parcels' stacks may use again."""


class FramePacker:
    def __init__(self, stream: int) -> None:
        self._stream = stream
        self._sent = 0
        self._new: list[np.ndarray] = []
        self._current: dict[int, list[int]] = {}

    def number(
        self, env_ids: np.ndarray, stacks: np.ndarray, next_stacks: np.ndarray, ended: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Frame numbers for the stacks before and after each step."""
        numbers, next_numbers = np.empty((2, *stacks.shape[:2]), np.int64)
        for row, env in enumerate(env_ids.tolist()):
            before = self._current.pop(env, None) or self._add_stack(stacks[row])
            if np.array_equal(stacks[row, 1:], next_stacks[row, :-1]):
                after = [*before[1:], self._add(next_stacks[row, -1])]
            else:
                after = self._add_stack(next_stacks[row])
            numbers[row], next_numbers[row] = before, after
            if not ended[row]:
                self._current[env] = after
        return numbers, next_numbers

    def parcel(self, *unsent_numbers: np.ndarray) -> FrameParcel:
        """The frames numbered since the last parcel."""
        needed = np.unique(
            np.concatenate([np.zeros(0, np.int64), *map(np.ravel, unsent_numbers), *self._current.values()])
        )
        parcel = FrameParcel(self._stream, self._sent, compress(np.stack(self._new), self._new[0].shape), needed)
        self._sent += len(self._new)
        self._new = []
        return parcel

    def _add(self, frame: np.ndarray) -> int:
        self._new.append(frame)
        return self._sent + len(self._new) - 1

    def _add_stack(self, stack: np.ndarray) -> list[int]:
        numbers = [self._add(stack[0])]
        for previous, frame in pairwise(stack):  # an episode's first stack is padded with one frame
            numbers.append(numbers[-1] if np.array_equal(previous, frame) else self._add(frame))
        return numbers


class FrameRing:
    """The newest `capacity` frames, under ids that only grow."""

    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.capacity = capacity
        self.added = 0
        self._shape, self._dtype = shape, dtype
        blank = compress(np.zeros((1, *shape), dtype), shape)
        self._frames = blank.repeat(capacity) if blank.dtype == object else np.zeros((capacity, *shape), dtype)
        # Per stream: the number that its next parcel starts at, and the ids of the numbers it may use.
        self._streams: dict[int, tuple[int, dict[int, int]]] = {}

    @property
    def oldest_id(self) -> int:
        return max(0, self.added - self.capacity)

    def add(self, parcel: FrameParcel, *numbers: np.ndarray) -> list[np.ndarray]:
        """Store the parcel, and return `numbers` as ids: UNKNOWN for frames that never arrived here."""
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
        """Those that are still here. `frames_lost_until` marks the end of those that are not."""
        ids = np.arange(max(wanted.start, self.oldest_id), wanted.stop)
        lost_until = min(wanted.stop, self.oldest_id) if len(ids) < len(wanted) else 0
        return {"frame_ids": ids, "frames": self.read(ids), "frames_lost_until": lost_until}

    def restore(self, part: State) -> None:
        self._write(part["frame_ids"], compress(part["frames"], self._shape))

    def _write(self, ids: np.ndarray, compressed: np.ndarray) -> None:
        first = np.searchsorted(ids, self.oldest_id)
        self._frames[ids[first:] % self.capacity] = compressed[first:]
