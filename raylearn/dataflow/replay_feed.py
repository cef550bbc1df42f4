"""One policy's replay: its shards take the workers' blocks, and its learner takes draws and returns errors."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from raylearn.dataflow.flow import Flow
from raylearn.dataflow.learner_group import LearnerGroup, actor_name
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.dataflow.rate_limit import RateLimiter
from raylearn.learning.learner import UpdateResult
from raylearn.records.messages import NormalizerStats, State
from raylearn.replay.shard import (
    Errors,
    ExchangeResult,
    Inserts,
    ReplaySample,
    ReplaySettings,
    ReplayShard,
    ShardStatus,
)
from raylearn.rollout.worker import RolloutResult
from raylearn.runtime.calls import Payload

# One call runs while the next waits in the actor's queue, so that no actor idles for a round trip.
_DEPTH = 2
_FULL_ENOUGH = 0.95  # a full replay's size varies a little with the lengths of its episodes


@dataclass(frozen=True)
class ReplaySizes:
    workers: int
    replicas: int
    block_steps: int
    batch_size: int
    item_steps: int
    """All sizes are in steps, and shards draw items of this many."""
    updates_per_call: int
    pin_workers: bool
    """Each worker sends to one shard only, because its blocks refer to frames sent before."""
    inserts_per_step: int = 1
    """The most transitions that a step of an env makes."""


class ReplayPlan(NamedTuple):
    make_shard: Callable[[int], ReplayShard]
    settings: ReplaySettings
    sizes: ReplaySizes


@dataclass(eq=False)
class _Mailbox:
    status: ShardStatus = field(default_factory=lambda: ShardStatus(0, 0.0))
    inserts: list[Payload[Inserts]] = field(default_factory=list)
    errors: list[Payload[list[Errors]]] = field(default_factory=list)
    blocks: int = 0
    """Blocks of items since the last draw or report, including those that a snapshot has taken early."""


@dataclass(eq=False)
class _Draw:
    samples: int
    shards_left: int
    parts: dict[int, Payload[ReplaySample | None]] = field(default_factory=dict)
    """What each shard has drawn, by the shard's index."""


def split_samples(samples: int, masses: np.ndarray, offset: float) -> np.ndarray:
    """How many of `samples` evenly spaced points, shifted by `offset` in [0, 1), fall on each mass."""
    edges = np.floor(np.cumsum(masses) / masses.sum() * samples + offset).astype(np.int64)
    edges[np.flatnonzero(masses)[-1] :] = samples
    return np.diff(np.minimum(edges, samples), prepend=0)


class ReplayFeed:
    """Transitions and errors ride along with a shard's next draw, so a cycle costs three calls."""

    def __init__(
        self, flow: Flow[Inserts, ReplaySample | None], group: LearnerGroup[ReplaySample | None], plan: ReplayPlan
    ) -> None:
        self._flow, self._group, self.actor_group = flow, group, flow.actor_group
        make_shard, replay, sizes = plan
        self._sizes, self._ratio = sizes, replay.samples_per_insert
        self._block_samples = sizes.batch_size * sizes.updates_per_call
        # Each worker may play a block while its last one is still to be learned from.
        inserts = sizes.block_steps * sizes.inserts_per_step * _DEPTH * sizes.workers
        slack = max((self._ratio or 0) * inserts, _DEPTH * self._block_samples)
        self.limiter = RateLimiter(self._ratio, replay.warmup, sizes.batch_size, slack)
        policy = [group.name] if group.name else []
        self._generator = np.random.default_rng(flow.stream("shards", *policy))
        self._mailboxes: dict[ManagedActor[ReplayShard], _Mailbox] = {}
        self._draws: list[_Draw] = []
        self._stats: list[Payload[NormalizerStats]] = []
        self._blocks_arrived = self._last_arrival = 0
        self._capacity, self._stored_at_checkpoint = replay.capacity, 0
        self._refill_deadline: float | None = None
        """While learning waits for a replay that was lost: the run's progress at which it goes on in any case."""

        def constructor(index: int, incarnation: int) -> Callable[[], ReplayShard]:
            return partial(make_shard, flow.stream("replay", index, incarnation, *policy))

        place = partial(flow.placement, "replay", group)
        self.shards: list[ManagedActor[ReplayShard]] = []
        for index in range(replay.shards):
            name = actor_name("replay", group.name, index, replay.shards)
            member = ManagedActor("replay", name, partial(constructor, index), place, self._restore, self._forget)
            self._mailboxes[member] = _Mailbox()
            self.shards.append(self.actor_group.start(member))

    def schedule(self) -> None:
        self._end_refill_if_due()
        while self._draws and not self._draws[0].shards_left:
            self._learn(self._draws.pop(0))
        while len(self._draws) + self._group.first.ordered_calls < _DEPTH and (samples := self._samples_to_draw()):
            self._draw(samples)
        for shard, mailbox in self._mailboxes.items():
            if mailbox.blocks and not shard.ordered_calls and not self._will_draw_soon():
                self._exchange(shard, 0, None)

    def has_room(self, has_busy_workers: bool) -> bool:
        """Whether the workers may play another block."""
        is_starved = self.stored < self._sizes.batch_size and not has_busy_workers
        inserts_in_flight = self._flow.steps_in_flight * self._sizes.inserts_per_step
        return not self._mailboxes_full() and (is_starved or self.limiter.may_insert(inserts_in_flight))

    def take(self, worker_index: int, result: RolloutResult[Inserts]) -> None:
        if result.report.is_empty:
            return
        turn = worker_index if self._sizes.pin_workers else self._blocks_arrived
        mailbox = self._mailboxes[self.shards[turn % len(self.shards)]]
        mailbox.inserts.append(result.block)
        mailbox.blocks += 1
        self._blocks_arrived += 1
        self._last_arrival = result.report.samples
        self.limiter.inserted(result.report.samples)
        if result.report.has_stats:
            self._stats.append(result.stats)

    def deliver(self) -> None:
        # The shard would take these in just before its next draw anyway, so this changes nothing that follows.
        for shard, mailbox in self._mailboxes.items():
            if shard.ready:
                inserts, errors, mailbox.inserts, mailbox.errors = mailbox.inserts, mailbox.errors, [], []
                self.actor_group.call(shard, ReplayShard.exchange, inserts, errors, 0, self._flow.steps, ordered=False)

    def state_dict(self) -> State:
        # The learner's state will include the calls it has queued, but not the draws before them.
        limiter = self.limiter.state_dict()
        limiter["unspent"] += sum(draw.samples for draw in self._draws)
        if self._refill_deadline is None:
            return limiter | {"stored": self.stored}
        return limiter | {"stored": max(self.stored, self._stored_at_checkpoint)}

    def load_state_dict(self, state: State) -> None:
        self.limiter.load_state_dict(state)
        self._stored_at_checkpoint = state["stored"]

    def await_refill(self) -> int:
        """Returns how many inserts learning waits for. Half of the remaining budget is kept for learning."""
        wanted = min(self._stored_at_checkpoint, self._capacity)
        if self.stored >= _FULL_ENOUGH * wanted:
            return 0
        if (missing := wanted - self.stored) > self.limiter.awaited_inserts:
            self.limiter.await_inserts(missing)
            self._refill_deadline = (1 + self._progress) / 2
        return self.limiter.awaited_inserts

    def _end_refill_if_due(self) -> None:
        if self._refill_deadline is None:
            return
        if not self.limiter.awaited_inserts:
            self._refill_deadline = None
        elif self._progress >= self._refill_deadline:
            self._refill_deadline = None
            self.limiter.holds(self.stored)

    @property
    def _progress(self) -> float:
        return self._flow.clock(self._flow.steps).progress

    @property
    def stored(self) -> int:
        return sum(mailbox.status.size for mailbox in self._mailboxes.values())

    def _will_draw_soon(self) -> bool:
        """With a single shard, messages can wait for its next draw. Several must report their masses."""
        is_learning = self._draws or self._group.first.ordered_calls
        is_gathering = self._flow.steps_in_flight and self.stored >= self._sizes.batch_size
        return len(self.shards) == 1 and bool(is_learning or is_gathering) and not self._mailboxes_full()

    def _mailboxes_full(self) -> bool:
        return any(mailbox.blocks > self._sizes.workers for mailbox in self._mailboxes.values())

    def _samples_to_draw(self) -> int:
        if self.stored < self._sizes.batch_size or (
            self._ratio is None and self._flow.steps >= self._flow.context.step_limit
        ):
            return 0
        samples = self.limiter.allowed_samples(self._block_samples)
        # While more is on the way, a draw is worth its calls once about half of the workers have delivered.
        round_samples = (self._ratio or 0) * self._last_arrival * self._sizes.workers
        worthwhile = min(self._block_samples, round_samples) / 2
        return samples if samples >= worthwhile or not self._flow.steps_in_flight else 0

    def _draw(self, samples: int) -> None:
        masses = np.array([mailbox.status.total_priority for mailbox in self._mailboxes.values()])
        counts = split_samples(samples // self._sizes.item_steps, masses, self._generator.random()).tolist()
        draw = _Draw(samples, len(self.shards))
        self._draws.append(draw)
        self.limiter.sampled(samples)
        for shard, count in zip(self.shards, counts):
            self._exchange(shard, count, draw)

    def _exchange(self, shard: ManagedActor[ReplayShard], count: int, draw: _Draw | None) -> None:
        mailbox = self._mailboxes[shard]
        inserts, errors = mailbox.inserts, mailbox.errors
        mailbox.inserts, mailbox.errors, mailbox.blocks = [], [], 0

        def answered(exchanged: ExchangeResult) -> None:
            mailbox.status = exchanged.status
            if draw is not None:
                draw.shards_left -= 1
                draw.parts[self.shards.index(shard)] = exchanged.drawn

        def lost() -> None:
            if draw is not None:
                draw.shards_left -= 1

        self.actor_group.call(
            shard, ReplayShard.exchange, inserts, errors, count, self._flow.steps, then=answered, otherwise=lost
        )

    def _learn(self, draw: _Draw) -> None:
        if len(draw.parts) < len(self.shards):
            self.limiter.sampled(-draw.samples)
            return
        parts = [draw.parts[index] for index in sorted(draw.parts)]
        stats, self._stats = self._stats, []

        def learned(result: UpdateResult) -> None:
            for mailbox in self._mailboxes.values():
                mailbox.errors.append(result.errors)

        clock = self._flow.clock(self._flow.steps)
        self._group.learn(parts, stats, clock, then=learned, otherwise=partial(self.limiter.sampled, -draw.samples))

    def _restore(self, shard: ManagedActor[ReplayShard]) -> None:
        for number, part in enumerate(self._flow.context.replay_snapshot(self._flow.shards.index(shard))):
            self.actor_group.ask(shard, ReplayShard.restore_piece if number else ReplayShard.restore_header, part)
        self._mailboxes[shard].status = self.actor_group.ask(shard, ReplayShard.status)
        shard.ready = True
        if all(other.ready for other in self.shards):
            self.limiter.holds(self.stored)

    def _forget(self, shard: ManagedActor[ReplayShard]) -> None:
        self._mailboxes[shard] = _Mailbox()
