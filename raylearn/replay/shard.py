"""The replay as a component of a run."""

import heapq
import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.records.messages import State
from raylearn.replay.compression import BEST_RATIO, is_worth_compressing
from raylearn.replay.frames import UNKNOWN, FrameParcel, FrameRing
from raylearn.replay.prioritized import PrioritizedReplay
from raylearn.replay.storage import require_memory
from raylearn.runtime.calls import Payload
from raylearn.settings.base import IN_REWARD_UNITS, Count, NonNegative, Positive, PositiveCount, Settings, at_most
from raylearn.settings.schedules import ScheduledFraction, constant

PIECE_BYTES = 4 << 20
_SUPPLY_BYTES = 128 << 20


class ReplaySettings(Settings):
    capacity: Annotated[PositiveCount, at_most(10**11)] = 100_000
    """Steps kept, over all shards."""
    alpha: NonNegative = 0.6
    """Priority is (|TD error| + epsilon)^alpha; 0 is uniform replay."""
    beta: ScheduledFraction = constant(1)
    """Exponent of the importance weights. Below 1, values lean towards surprising outcomes. May be a schedule."""
    epsilon: Annotated[Positive, IN_REWARD_UNITS] = 1e-3
    """Keeps a transition without error from never being drawn again."""
    warmup: Count = 1000
    """Transitions stored before learning starts. The default is at most `capacity`."""
    samples_per_insert: Annotated[Positive | None, at_most(100_000)] = 16.0
    """Transitions learned from for each one stored after the warm-up. Null lets workers
    and learner each run at their own pace."""
    shards: Annotated[PositiveCount, at_most(1024)] = 1
    """Replay actors. Together they sample like one buffer."""
    hindsight_goals: Annotated[Count, at_most(100)] = 0
    """Store each step so many more times, with goals that its episode reached later. It is 4 for an env with
    `achieved_goal`, `desired_goal` and `compute_reward`."""

    @property
    def shard_capacity(self) -> int:
        return -(-self.capacity // self.shards)

    @property
    def shard_frames(self) -> int:
        """Each episode brings a frame or two more than it has steps."""
        return self.shard_capacity + self.shard_capacity // 50 + 1024


class StackedFrames(NamedTuple):
    paths: Sequence[nest.Path]
    """The leaves of an item that hold frame numbers in place of stacks. The first begins with the oldest frame."""
    shape: tuple[int, ...]
    dtype: np.dtype


class ItemLayout(NamedTuple):
    """All that a shard knows about what it stores."""

    bytes_each: int
    """For each step of the capacity, before compression, as in a snapshot."""
    stacked: StackedFrames | None = None
    item_steps: int = 1
    """The most steps that an item may span."""
    capacity_steps: int = 1
    """How many steps of the capacity make room for one item."""

    @property
    def least_bytes_each(self) -> int:
        """The memory that a step takes if the frames compress well."""
        if self.stacked is None or not is_worth_compressing(self.stacked.shape, self.stacked.dtype):
            return self.bytes_each
        frame_bytes = math.prod(self.stacked.shape) * np.dtype(self.stacked.dtype).itemsize
        return self.bytes_each - frame_bytes + frame_bytes // BEST_RATIO


class Inserts(NamedTuple):
    items: nest.Nest
    errors: np.ndarray
    unit: float | None = None
    """The reward that an error of 1 stands for, so that priorities from different times can be compared. None while
    there is no scale."""
    frames: FrameParcel | None = None


class Errors(NamedTuple):
    """New errors for items that one shard gave out."""

    shard_key: int
    ids: np.ndarray
    errors: np.ndarray
    unit: float | None = None
    frames_held_until: int | None = None
    """If the learner keeps a copy of the shard's frames: the first id that it lacks."""


class FrameSupply(NamedTuple):
    """Frames with consecutive ids, for a learner that keeps a copy."""

    first_id: int
    frames: np.ndarray
    oldest_id: int
    """The shard has none before this."""
    is_whole: bool
    """They reach to the shard's newest frame, so the items name their frames by id."""


class ReplaySample(NamedTuple):
    shard_key: int
    ids: np.ndarray
    items: nest.Nest
    weights: np.ndarray
    """priority^−β. It differs from (N·P)^−β by a factor that all shards share and normalizing removes."""
    supply: FrameSupply | None = None

    @property
    def names_frames(self) -> bool:
        return self.supply is not None and self.supply.is_whole


class ShardStatus(NamedTuple):
    size: int
    """The steps that the shard holds."""
    total_priority: float


class ExchangeResult(NamedTuple):
    status: ShardStatus
    drawn: Payload[ReplaySample | None]


class _IdRange(NamedTuple):
    """Items with consecutive ids, which need not be looked at until this frame is gone."""

    oldest_frame: int
    first_id: int
    end_id: int


class ReplayShard(PrioritizedReplay):
    """`key` is new for every shard ever started, so that errors meant for a lost one are ignored."""

    def __init__(
        self, settings: ReplaySettings, layout: ItemLayout, key: int, epsilon_in_reward_units: bool = False
    ) -> None:
        capacity = settings.shard_capacity
        require_memory(capacity, layout.least_bytes_each)
        items = -(-capacity // layout.capacity_steps)
        super().__init__(items, settings.alpha, settings.beta, settings.epsilon, seed=key)
        self._key = key
        self._unit: float | None = None
        self._epsilon_in_reward_units: float | None = None
        if epsilon_in_reward_units:
            self._epsilon_in_reward_units = settings.epsilon
        self._item_bytes = layout.bytes_each * layout.capacity_steps
        self._item_steps = layout.item_steps
        self._frames: FrameRing | None = None
        self._frame_paths: Sequence[nest.Path] = ()
        self._expiring: list[_IdRange] = []
        """A heap of items, by the oldest frame that they need."""
        self._frames_lost_until = 0
        self._learner_holds_until: int | None = None
        if layout.stacked is not None:
            self._frames = FrameRing(settings.shard_frames, layout.stacked.shape, layout.stacked.dtype)
            self._frame_paths = layout.stacked.paths
        rehearsal = PrioritizedReplay(1)  # compile now, not during the first call
        rehearsal.add(np.zeros(1))
        rehearsal.update_priorities(rehearsal.sample(1).ids, [0.0])

    def exchange(
        self, inserts: list[Payload[Inserts]], errors: list[Payload[list[Errors]]], count: int, step: int
    ) -> ExchangeResult:
        """Takes in new items and errors, then draws `count` items: stratified, in random order."""
        for message in inserts:
            self.insert(message.content)
        for update in errors:
            for new in update.content:
                if new.shard_key == self._key:
                    self._update(new.ids, self._priorities(new.errors, new.unit))
                    self._learner_holds_until = new.frames_held_until
        if not count or not len(self):
            return ExchangeResult(self.status(), Payload(None))
        slots = self._generator.permutation(self._draw(count))
        supply = self._supply()
        if supply is not None and supply.is_whole:  # the items name their frames, which the learner then has
            ids, items, priorities = self._read(slots)
        else:
            ids, items, priorities = self.read(slots)
        weights = priorities ** -self._beta(step)
        sample = ReplaySample(shard_key=self._key, ids=ids, items=items, weights=weights, supply=supply)
        return ExchangeResult(self.status(), Payload(sample))

    def _supply(self) -> FrameSupply | None:
        """A learner that is far behind, as after a resume, catches up over several draws."""
        ring = self._frames
        if ring is None or self._learner_holds_until is None:
            return None
        first = max(self._learner_holds_until, ring.oldest_id)
        end = min(ring.added, first + max(1, _SUPPLY_BYTES // self._item_bytes))
        frames = ring.read(np.arange(first, end))
        return FrameSupply(first_id=first, frames=frames, oldest_id=ring.oldest_id, is_whole=end == ring.added)

    def read(self, slots: np.ndarray) -> tuple[np.ndarray, nest.Nest, np.ndarray]:
        """Returns the ids, the items with their frames, and the priorities."""
        ids, items, priorities = self._read(slots)
        if self._frames is not None:
            for path in self._frame_paths:
                items = nest.replaced(items, path, self._frames.read(nest.at(items, path)))
        return ids, items, priorities

    def status(self) -> ShardStatus:
        steps = len(self) * self._item_steps
        if self._frames is not None:  # sequences overlap, and may be short
            steps = min(steps, self._frames.added - self._frames.oldest_id)
        return ShardStatus(steps, self._tree.total)

    def _priorities(self, errors: np.ndarray, unit: float | None) -> np.ndarray:
        if unit is not None and self._unit is None and self._epsilon_in_reward_units is None:
            # What came before the first reward gets its scale now.
            slots = np.flatnonzero(self._filled)
            self._tree.set(slots, self._tree.get(slots) * unit**self._alpha)
        if unit:
            self._unit = unit
        if self._epsilon_in_reward_units is not None:
            self._epsilon = self._epsilon_in_reward_units / (self._unit or 1.0)
        return self._from_errors(errors, len(errors), self._unit or 1.0)

    def insert(self, inserts: Inserts) -> None:
        items = inserts.items
        if self._frames is not None and inserts.frames is not None:
            ids = self._frames.add(inserts.frames, *(nest.at(items, path) for path in self._frame_paths))
            for path, own_ids in zip(self._frame_paths, ids):
                items = nest.replaced(items, path, own_ids)
        new_ids = self._add(items, self._priorities(inserts.errors, inserts.unit))
        self._follow_frames(new_ids)

    def _follow_frames(self, new_ids: np.ndarray) -> None:
        """Drops the items whose frames are gone, and notes the new ones for when theirs will be."""
        if self._frames is None or self._storage is None:
            return
        if len(new_ids):
            heapq.heappush(self._expiring, _IdRange(UNKNOWN, int(new_ids.min()), int(new_ids.max()) + 1))
        first_kept = max(self._frames.oldest_id, self._frames_lost_until)
        while self._expiring and self._expiring[0].oldest_frame < first_kept:
            expiring = heapq.heappop(self._expiring)
            slots = self._present(np.arange(expiring.first_id, expiring.end_id)) % self.capacity
            oldest_frames = self._storage.column(self._frame_paths[0])[slots, 0]
            is_kept = oldest_frames >= first_kept
            self._remove(slots[~is_kept])
            if is_kept.any():
                heapq.heappush(self._expiring, expiring._replace(oldest_frame=int(oldest_frames[is_kept].min())))

    def snapshot_header(self) -> State:
        """A snapshot is this header and its `pieces`, each small, so that saving never doubles memory."""
        rows = min(self._added, self.capacity)
        frames_added = 0
        if self._frames is not None:
            frames_added = self._frames.added
            rows = max(rows, frames_added - self._frames.oldest_id)
        string_bytes = 0
        if self._storage is not None:
            string_bytes = self._storage.string_bytes
        piece_rows = max(1, PIECE_BYTES // (self._item_bytes + 2 * string_bytes))
        sizes = {"frames_added": frames_added, "pieces": -(-rows // piece_rows), "piece_rows": piece_rows}
        return {**self._counters(), "unit": self._unit, **sizes}

    def snapshot_piece(self, header: State, index: int) -> State:
        """A part of what was here at the header's time, oldest first, less what has been overwritten since."""
        part = slice(index * header["piece_rows"], (index + 1) * header["piece_rows"])
        ids = _newest(header["added"], self.capacity)[part]
        piece = self._export(self._present(np.arange(ids.start, ids.stop)) % self.capacity)
        if self._frames is not None:
            piece |= self._frames.export(_newest(header["frames_added"], self._frames.capacity)[part])
        return piece

    def restore_header(self, header: State) -> None:
        self._restore_counters(header)
        self._unit = header["unit"]
        if self._frames is not None:
            self._frames.added = header["frames_added"]

    def restore_piece(self, piece: State) -> None:
        if "discard" in piece:  # the rest is damaged, and may hold frames that earlier pieces refer to
            self._remove(np.flatnonzero(self._filled))
            return
        self._import(piece)
        if self._frames is not None:
            self._frames.restore(piece)
            self._frames_lost_until = max(self._frames_lost_until, piece["frames_lost_until"])
            self._follow_frames(piece.get("ids", np.zeros(0, np.int64)))

    def state_dict(self) -> State:
        """The whole snapshot at once. The inherited one would leave out the frames."""
        header = self.snapshot_header()
        return {"header": header, "pieces": [self.snapshot_piece(header, index) for index in range(header["pieces"])]}

    def load_state_dict(self, state: State) -> None:
        self.restore_header(state["header"])
        for piece in state["pieces"]:
            self.restore_piece(piece)


def _newest(added: int, capacity: int) -> range:
    return range(max(0, added - capacity), added)
