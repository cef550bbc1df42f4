"""The replay as a component of a run."""

from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.interfaces import State
from raylearn.core.observations import ObservationSpec
from raylearn.core.schedules import ScheduledFraction, constant
from raylearn.core.settings import Count, NonNegative, Positive, PositiveCount, Settings
from raylearn.replay.frames import FrameParcel, FrameRing
from raylearn.replay.prioritized import PrioritizedReplay
from raylearn.replay.storage import require_memory

PIECE_BYTES = 32 << 20
_OBSERVATION_FIELDS = ("observations", "next_observations")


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
    """Transitions learned from for each one stored after the warm-up (8 with images). Null lets workers
    and learner each run at their own pace."""
    shards: PositiveCount = 1
    """Replay actors. Together they sample like one buffer."""


class Transitions(NamedTuple):
    items: nest.Nest
    errors: np.ndarray
    frames: FrameParcel | None


class Drawn(NamedTuple):
    shard_key: int
    ids: np.ndarray
    items: nest.Nest
    weights: np.ndarray
    """priority^−β. It differs from (N·P)^−β by a factor that all shards share and normalizing removes."""


Errors = dict[int, tuple[np.ndarray, np.ndarray]]
"""Ids and their new TD errors, by shard key."""


class ShardStatus(NamedTuple):
    size: int
    total_priority: float


def bytes_per_transition(observations: ObservationSpec, stacked: bool) -> int:
    if not stacked:
        return 2 * observations.bytes_each + 16
    depth = observations.leaves[0].space.shape[0]
    return observations.bytes_each // depth + 16 * depth + 16


class ReplayShard(PrioritizedReplay):
    """`key` is new for every shard ever started, so that errors meant for a lost one are ignored."""

    def __init__(self, settings: ReplaySettings, observations: ObservationSpec, stacked: bool, key: int) -> None:
        capacity = -(-settings.capacity // settings.shards)
        self._bytes_each = bytes_per_transition(observations, stacked)
        require_memory(capacity, self._bytes_each)
        super().__init__(capacity, settings.alpha, settings.beta, settings.epsilon, seed=key)
        self._key = key
        self._leaf = observations.leaves[0]
        self._frames: FrameRing | None = None
        if stacked:
            # Each episode brings a frame or two more than it has steps.
            spare = capacity // 50 + 1024
            self._frames = FrameRing(capacity + spare, self._leaf.space.shape[1:], self._leaf.space.dtype)
        rehearsal = PrioritizedReplay(1)  # compile now, not during the first call
        rehearsal.add(np.zeros(1))
        rehearsal.update_priorities(rehearsal.sample(1).ids, [0.0])

    def exchange(self, count: int, step: int, *messages: Transitions | Errors) -> tuple[ShardStatus, Drawn | None]:
        """Take in transitions and errors, then draw `count` items: stratified, in random order."""
        for message in messages:
            if isinstance(message, Transitions):
                self._insert(message)
            elif self._key in message:
                self.update_priorities(*message[self._key])
        status = ShardStatus(len(self), self._tree.total)
        if not count or not len(self):
            return status, None
        ids, items, priorities = self._read(self._generator.permutation(self._draw(count)))
        if self._frames is not None:
            for field in _OBSERVATION_FIELDS:
                items[field][self._leaf.name] = self._frames.read(items[field][self._leaf.name])
        return status, Drawn(self._key, ids, items, priorities ** -self._beta(step))

    def _insert(self, transitions: Transitions) -> None:
        items, errors, parcel = transitions
        if self._frames is None or parcel is None:
            self.add(items, errors)
            return
        name = self._leaf.name
        ids = self._frames.add(parcel, *(items[field][name] for field in _OBSERVATION_FIELDS))
        self.add({**items, **{field: {name: part} for field, part in zip(_OBSERVATION_FIELDS, ids)}}, errors)
        self._drop_frameless()

    def _drop_frameless(self) -> None:
        if self._frames is not None and self._storage is not None:
            # A transition's oldest frame is the first of its observation.
            first_frames = self._storage.column(("observations", self._leaf.name))[:, 0]
            self._remove(first_frames < self._frames.oldest_id)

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
