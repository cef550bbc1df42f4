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
_CALLS_IN_FLIGHT = 2
_FULL_ENOUGH = 0.95  # a full replay's size varies a little with the lengths of its episodes


@dataclass(frozen=True)
class ReplaySizes:
    workers: int
    replicas: int
    block_steps: int
    batch_size: int
    item_steps: int
    """The steps in each item that a shard draws. The other sizes count steps, not items."""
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
    """What waits for a shard's next call, and what the shard last said of itself."""

    status: ShardStatus = field(default_factory=lambda: ShardStatus(0, 0.0))
    inserts: list[Payload[Inserts]] = field(default_factory=list)
    errors: list[Payload[list[Errors]]] = field(default_factory=list)
    blocks: int = 0
    """Blocks of items since the last draw or report, including those that a snapshot has taken early."""

    def take_all(self) -> tuple[list[Payload[Inserts]], list[Payload[list[Errors]]]]:
        contents = self.inserts, self.errors
        self.inserts = []
        self.errors = []
        return contents


@dataclass(eq=False)
class _Draw:
    """The samples for one call to the learner, while the shards draw them."""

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
        make_shard, replay, sizes = plan
        self._flow = flow
        self._group = group
        self._actor_group = flow.actor_group
        self._sizes = sizes
        self._ratio = replay.samples_per_insert
        self._capacity = replay.capacity
        self._block_samples = sizes.batch_size * sizes.updates_per_call
        self.limiter = RateLimiter(self._ratio, replay.warmup, sizes.batch_size, self._slack_samples())
        self._generator = np.random.default_rng(self._stream("shards"))
        self._mailboxes: dict[ManagedActor[ReplayShard], _Mailbox] = {}
        self._draws: list[_Draw] = []
        self._stats: list[Payload[NormalizerStats]] = []
        self._blocks_arrived = 0
        self._last_block_inserts = 0
        self._stored_at_checkpoint = 0
        self._refill_deadline: float | None = None
        """While learning waits for a replay that was lost: the run's progress at which it goes on in any case."""

        def constructor(index: int, incarnation: int) -> Callable[[], ReplayShard]:
            return partial(make_shard, self._stream("replay", index, incarnation))

        place = partial(flow.placement, "replay", group)
        self.shards: list[ManagedActor[ReplayShard]] = []
        for index in range(replay.shards):
            member = ManagedActor(
                role="replay",
                name=actor_name("replay", group.name, index, replay.shards),
                build=partial(constructor, index),
                place=place,
                on_built=self._restore,
                on_lost=self._forget,
            )
            self._mailboxes[member] = _Mailbox()
            self.shards.append(self._actor_group.start(member))

    def _slack_samples(self) -> float:
        """Each worker may play a block while its last one is still to be learned from."""
        least_samples = _CALLS_IN_FLIGHT * self._block_samples
        if self._ratio is None:
            return least_samples
        inserts = self._sizes.block_steps * self._sizes.inserts_per_step * _CALLS_IN_FLIGHT * self._sizes.workers
        return max(self._ratio * inserts, least_samples)

    def _stream(self, *names: str | int) -> int:
        if self._group.name:
            return self._flow.stream(*names, self._group.name)
        return self._flow.stream(*names)

    def schedule(self) -> None:
        self._end_refill_if_due()
        while self._draws and not self._draws[0].shards_left:
            self._learn(self._draws.pop(0))
        while len(self._draws) + self._group.first.ordered_calls < _CALLS_IN_FLIGHT:
            samples = self._samples_to_draw()
            if not samples:
                break
            self._draw(samples)
        for shard, mailbox in self._mailboxes.items():
            if mailbox.blocks and not shard.ordered_calls and not self._will_draw_soon():
                self._exchange(shard, count=0, draw=None)

    def has_room(self, has_busy_workers: bool) -> bool:
        """Whether the workers may play another block."""
        if self._mailboxes_full():
            return False
        if self.stored < self._sizes.batch_size and not has_busy_workers:  # nothing else could fill a minibatch
            return True
        return self.limiter.may_insert(self._flow.steps_in_flight * self._sizes.inserts_per_step)

    def take(self, worker_index: int, result: RolloutResult[Inserts]) -> None:
        """Puts a worker's block into a shard's mailbox."""
        if result.report.is_empty:
            return
        if self._sizes.pin_workers:
            turn = worker_index
        else:
            turn = self._blocks_arrived
        mailbox = self._mailboxes[self.shards[turn % len(self.shards)]]
        mailbox.inserts.append(result.block)
        mailbox.blocks += 1
        self._blocks_arrived += 1
        self._last_block_inserts = result.report.samples
        self.limiter.inserted(result.report.samples)
        if result.report.has_stats:
            self._stats.append(result.stats)

    def deliver(self) -> None:
        # The shard would take these in just before its next draw anyway, so this changes nothing that follows.
        for shard, mailbox in self._mailboxes.items():
            if shard.ready:
                inserts, errors = mailbox.take_all()
                self._actor_group.call(shard, ReplayShard.exchange, inserts, errors, 0, self._flow.steps, ordered=False)

    def state_dict(self) -> State:
        # The learner's state will include the calls it has queued, but not the draws before them.
        limiter = self.limiter.state_dict()
        limiter["unspent"] += sum(draw.samples for draw in self._draws)
        if self._refill_deadline is None:
            return limiter | {"stored": self.stored}
        return limiter | {"stored": max(self.stored, self._stored_at_checkpoint)}

    def load_state_dict(self, state: State) -> None:
        self.limiter.load_state_dict(state)
        self._stored_at_checkpoint = state["stored"] or 0

    def await_refill(self) -> int:
        """Returns how many inserts learning waits for. Half of the remaining budget is kept for learning."""
        wanted = min(self._stored_at_checkpoint, self._capacity)
        if self.stored >= _FULL_ENOUGH * wanted:
            return 0
        missing = wanted - self.stored
        if missing > self.limiter.awaited_inserts:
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
            self.limiter.restart_warmup(self.stored)

    @property
    def _progress(self) -> float:
        return self._flow.clock(self._flow.steps).progress

    @property
    def stored(self) -> int:
        return sum(mailbox.status.size for mailbox in self._mailboxes.values())

    def _will_draw_soon(self) -> bool:
        """With a single shard, messages can wait for its next draw. Several must report their masses."""
        if len(self.shards) > 1 or self._mailboxes_full():
            return False
        if self._draws or self._group.first.ordered_calls:
            return True
        return self._flow.steps_in_flight > 0 and self.stored >= self._sizes.batch_size

    def _mailboxes_full(self) -> bool:
        return any(mailbox.blocks > self._sizes.workers for mailbox in self._mailboxes.values())

    def _samples_to_draw(self) -> int:
        if self.stored < self._sizes.batch_size:
            return 0
        if self._ratio is None and self._flow.steps >= self._flow.context.step_limit:  # no samples are owed
            return 0
        samples = self.limiter.allowed_samples(self._block_samples)
        if self._ratio is None or not self._flow.steps_in_flight:
            return samples
        # While more is on the way, a draw is worth its calls once about half of the workers have delivered.
        round_samples = self._ratio * self._last_block_inserts * self._sizes.workers
        if samples < min(self._block_samples, round_samples) / 2:
            return 0
        return samples

    def _draw(self, samples: int) -> None:
        masses = np.array([mailbox.status.total_priority for mailbox in self._mailboxes.values()])
        counts = split_samples(samples // self._sizes.item_steps, masses, self._generator.random()).tolist()
        draw = _Draw(samples, shards_left=len(self.shards))
        self._draws.append(draw)
        self.limiter.sampled(samples)
        for shard, count in zip(self.shards, counts):
            self._exchange(shard, count, draw)

    def _exchange(self, shard: ManagedActor[ReplayShard], count: int, draw: _Draw | None) -> None:
        """Sends a shard its mail, and has it draw `count` items for `draw`."""
        mailbox = self._mailboxes[shard]
        inserts, errors = mailbox.take_all()
        mailbox.blocks = 0

        def answered(exchanged: ExchangeResult) -> None:
            mailbox.status = exchanged.status
            if draw is not None:
                draw.shards_left -= 1
                draw.parts[self.shards.index(shard)] = exchanged.drawn

        def lost() -> None:
            if draw is not None:
                draw.shards_left -= 1

        self._actor_group.call(
            shard, ReplayShard.exchange, inserts, errors, count, self._flow.steps, then=answered, otherwise=lost
        )

    def _learn(self, draw: _Draw) -> None:
        if len(draw.parts) < len(self.shards):  # a shard was lost, so the samples are drawn again
            self.limiter.sampled(-draw.samples)
            return
        parts = [draw.parts[index] for index in sorted(draw.parts)]
        stats = self._stats
        self._stats = []

        def learned(result: UpdateResult) -> None:
            for mailbox in self._mailboxes.values():
                mailbox.errors.append(result.errors)

        clock = self._flow.clock(self._flow.steps)
        self._group.learn(parts, stats, clock, then=learned, otherwise=partial(self.limiter.sampled, -draw.samples))

    def _restore(self, shard: ManagedActor[ReplayShard]) -> None:
        snapshot = self._flow.context.replay_snapshot(self._flow.shards.index(shard))
        for number, part in enumerate(snapshot):
            if number == 0:
                self._actor_group.ask(shard, ReplayShard.restore_header, part)
            else:
                self._actor_group.ask(shard, ReplayShard.restore_piece, part)
        self._mailboxes[shard].status = self._actor_group.ask(shard, ReplayShard.status)
        shard.ready = True
        if all(other.ready for other in self.shards):
            self.limiter.restart_warmup(self.stored)

    def _forget(self, shard: ManagedActor[ReplayShard]) -> None:
        self._mailboxes[shard] = _Mailbox()
