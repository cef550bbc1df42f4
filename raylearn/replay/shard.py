"""The replay as a component of a run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.calls import Payload
from raylearn.core.interfaces import State
from raylearn.core.schedules import ScheduledFraction, constant
from raylearn.core.settings import Count, NonNegative, Positive, PositiveCount, Settings
from raylearn.replay.frames import FrameParcel, FrameRing
from raylearn.replay.prioritized import PrioritizedReplay
from raylearn.replay.storage import require_memory

PIECE_BYTES = 32 << 20


class ReplaySettings(Settings):
    capacity: PositiveCount = 100_000
    """Transitions kept, over all shards."""
    alpha: NonNegative = 0.6
    """Priority is (|TD error| + epsilon)^alpha; 0 is uniform replay."""
    beta: ScheduledFraction = constant(0.4)
    """Exponent of the importance weights. May be a schedule."""
    epsilon: Positive = 1e-3
    """Keeps a transition without error from never being drawn again."""
    warmup: Count = 1000
    """Transitions stored before learning starts. The default is at most `capacity`."""
    samples_per_insert: Positive | None = 16.0
    """Transitions learned from for each one stored after the warm-up. Null lets workers
    and learner each run at their own pace."""
    shards: PositiveCount = 1
    """Replay actors. Together they sample like one buffer."""


class StackedFrames(NamedTuple):
    paths: Sequence[nest.Path]
    """The leaves of an item that hold frame numbers in place of stacks. The first begins with the oldest frame."""
    shape: tuple[int, ...]
    dtype: np.dtype


class ItemLayout(NamedTuple):
    """All that a shard knows about what it stores."""

    bytes_each: int
    stacked: StackedFrames | None = None


class Inserts(NamedTuple):
    items: nest.Nest
    errors: np.ndarray
    unit: float = 1.0
    """The reward that an error of 1 stands for, so that priorities from different times can be compared."""
    frames: FrameParcel | None = None


class Errors(NamedTuple):
    """New errors for items that one shard gave out."""

    shard_key: int
    ids: np.ndarray
    errors: np.ndarray
    unit: float = 1.0


class Drawn(NamedTuple):
    shard_key: int
    ids: np.ndarray
    items: nest.Nest
    weights: np.ndarray
    """priority^−β. It differs from (N·P)^−β by a factor that all shards share and normalizing removes."""


class ShardStatus(NamedTuple):
    size: int
    total_priority: float


class Exchanged(NamedTuple):
    status: ShardStatus
    drawn: Payload[Drawn | None]


class ReplayShard(PrioritizedReplay):
    """`key` is new for every shard ever started, so that errors meant for a lost one are ignored."""

    def __init__(self, settings: ReplaySettings, layout: ItemLayout, key: int) -> None:
        capacity = -(-settings.capacity // settings.shards)
        require_memory(capacity, layout.bytes_each)
        super().__init__(capacity, settings.alpha, settings.beta, settings.epsilon, seed=key)
        self._key = key
        self._bytes_each = layout.bytes_each
        self._frames: FrameRing | None = None
        self._frame_paths: Sequence[nest.Path] = ()
        if layout.stacked is not None:
            # Each episode brings a frame or two more than it has steps.
            spare = capacity // 50 + 1024
            self._frames = FrameRing(capacity + spare, layout.stacked.shape, layout.stacked.dtype)
            self._frame_paths = layout.stacked.paths
        rehearsal = PrioritizedReplay(1)  # compile now, not during the first call
        rehearsal.add(np.zeros(1))
        rehearsal.update_priorities(rehearsal.sample(1).ids, [0.0])

    def exchange(
        self, inserts: list[Payload[Inserts]], errors: list[Payload[list[Errors]]], count: int, step: int
    ) -> Exchanged:
        """Take in new items and errors, then draw `count` items: stratified, in random order."""
        for message in inserts:
            self._insert(message.content)
        for new in (new for message in errors for new in message.content if new.shard_key == self._key):
            self._update(new.ids, self._from_errors(new.errors, len(new.ids), new.unit))
        if not count or not len(self):
            return Exchanged(self.status(), Payload(None))
        ids, items, priorities = self._read(self._generator.permutation(self._draw(count)))
        if self._frames is not None:
            for path in self._frame_paths:
                items = nest.replaced(items, path, self._frames.read(nest.at(items, path)))
        return Exchanged(self.status(), Payload(Drawn(self._key, ids, items, priorities ** -self._beta(step))))

    def status(self) -> ShardStatus:
        return ShardStatus(len(self), self._tree.total)

    def _insert(self, inserts: Inserts) -> None:
        items = inserts.items
        if self._frames is not None and inserts.frames is not None:
            ids = self._frames.add(inserts.frames, *(nest.at(items, path) for path in self._frame_paths))
            for path, own_ids in zip(self._frame_paths, ids):
                items = nest.replaced(items, path, own_ids)
        self._add(items, self._from_errors(inserts.errors, len(inserts.errors), inserts.unit))
        self._drop_frameless()

    def _drop_frameless(self) -> None:
        if self._frames is not None and self._storage is not None:
            oldest_frames = self._storage.column(self._frame_paths[0])[:, 0]
            self._remove(oldest_frames < self._frames.oldest_id)

    def snapshot_header(self) -> State:
        """A snapshot is this header and its `pieces`, each small, so that saving never doubles memory."""
        rows = max(self.capacity, self._frames.capacity if self._frames else 0)
        return {
            **self._counters(),
            "frames_added": self._frames.added if self._frames else 0,
            "pieces": -(-min(rows, max(self._added, self._frames.added if self._frames else 0)) // self._rows),
        }

    def snapshot_piece(self, index: int) -> State:
        part = slice(index * self._rows, (index + 1) * self._rows)
        return {**self._export(part), **(self._frames.export(part) if self._frames else {})}

    def restore_header(self, header: State) -> None:
        self._restore_counters(header)
        if self._frames is not None:
            self._frames.added = header["frames_added"]

    def restore_piece(self, piece: State) -> None:
        if "discard" in piece:  # the rest is damaged, and may hold frames that earlier pieces refer to
            self._remove(np.ones(self.capacity, np.bool_))
            return
        self._import(piece)
        if self._frames is not None:
            self._frames.restore(piece)
            self._drop_frameless()

    def state_dict(self) -> State:
        header = self.snapshot_header()
        return {"header": header, "pieces": [self.snapshot_piece(index) for index in range(header["pieces"])]}

    def load_state_dict(self, state: State) -> None:
        self.restore_header(state["header"])
        for piece in state["pieces"]:
            self.restore_piece(piece)

    @property
    def _rows(self) -> int:
        return max(1, PIECE_BYTES // self._bytes_each)
