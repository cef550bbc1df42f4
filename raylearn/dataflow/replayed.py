"""Workers fill replay shards; the learner takes blocks of minibatches from them and returns errors."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from raylearn.core.interfaces import Report, State
from raylearn.dataflow.crew import Member
from raylearn.dataflow.flow import Flow, Setting
from raylearn.dataflow.rate_limit import RateLimiter
from raylearn.replay.shard import ReplaySettings, ShardStatus

# One call runs while the next waits in the actor's queue, so that no actor idles for a round trip.
_DEPTH = 2


@dataclass(frozen=True)
class Sizes:
    workers: int
    replicas: int
    block_steps: int
    batch_size: int
    updates_per_call: int
    pin_workers: bool
    """Each worker sends to one shard only, because its blocks refer to frames sent before."""


@dataclass(eq=False)
class _Mailbox:
    status: ShardStatus = field(default_factory=lambda: ShardStatus(0, 0.0))
    messages: list[Any] = field(default_factory=list)
    blocks: int = 0
    """Blocks of transitions among the messages."""


@dataclass(eq=False)
class _Draw:
    samples: int
    shards_left: int
    parts: list[Any] = field(default_factory=list)


def split_samples(samples: int, masses: np.ndarray, offset: float) -> np.ndarray:
    """How many of `samples` evenly spaced points, shifted by `offset` in [0, 1), fall on each mass."""
    edges = np.floor(np.cumsum(masses) / masses.sum() * samples + offset).astype(np.int64)
    edges[np.flatnonzero(masses)[-1] :] = samples
    return np.diff(np.minimum(edges, samples), prepend=0)


class ReplayFlow(Flow):
    """Transitions and errors ride along with a shard's next draw, so a cycle costs three calls."""

    def __init__(
        self,
        setting: Setting,
        worker: Callable[[int, int], Any],
        learner: Callable[[int], Any],
        shard: Callable[[int], Any],
        replay: ReplaySettings,
        sizes: Sizes,
    ) -> None:
        super().__init__(setting)
        self._sizes, self._ratio = sizes, replay.samples_per_insert
        self._block_samples = sizes.batch_size * sizes.updates_per_call
        # Each worker may play a block while its last one is still to be learned from.
        slack = max((self._ratio or 0) * sizes.block_steps * _DEPTH * sizes.workers, _DEPTH * self._block_samples)
        self._limiter = RateLimiter(self._ratio, replay.warmup, sizes.batch_size, slack)
        if saved := setting.last_saved():
            self._limiter.load_state_dict(saved["flow"]["limiter"])
        self._generator = np.random.default_rng(self._stream("shards"))
        self._mailboxes: dict[Member, _Mailbox] = {}
        self._draws: list[_Draw] = []
        self._samples_at_learner = 0
        self._notes: list[Any] = []
        self._blocks_arrived = self._last_arrival = 0

        def constructor(index: int, incarnation: int) -> Callable[[], Any]:
            return partial(shard, self._stream("replay", index, incarnation))

        self._hire_learners(learner, sizes.replicas)
        place = partial(self._placement, "replay", near_learner=True)
        for index in range(replay.shards):
            name = "replay" if replay.shards == 1 else f"replay-{index}"
            member = Member("replay", name, partial(constructor, index), place, self._restore, self._forget)
            self._mailboxes[member] = _Mailbox()
            self.shards.append(self.crew.hire(member))
        self._hire_workers(worker, sizes.workers)
        self._turns = list(self.workers)

    def schedule(self) -> None:
        if not all(member.ready for member in (*self.learners, *self.shards)):
            return
        while self._draws and not self._draws[0].shards_left:
            self._learn(self._draws.pop(0))
        while len(self._draws) + self.learners[0].ordered_calls < _DEPTH and (samples := self._samples_to_draw()):
            self._draw(samples)
        for shard, mailbox in self._mailboxes.items():
            if mailbox.blocks and not shard.ordered_calls and not self._will_draw_soon():
                self._exchange(shard, 0, None)
        while (worker := self._next_worker()) is not None:
            self._turns.remove(worker)
            self._turns.append(worker)
            self._work(worker, self._sizes.block_steps, partial(self._arrived, worker))

    def metrics(self) -> dict[str, float]:
        ratio = self.samples / max(1, self._limiter.inserts_after_warmup)
        return {"replay_size": self._stored, "samples_per_insert": ratio}

    def deliver(self) -> None:
        # The shard would take these in just before its next draw anyway, so this changes nothing that follows.
        for shard, mailbox in self._mailboxes.items():
            messages, mailbox.messages = mailbox.messages, []
            self.crew.call(shard, "exchange", 0, self.steps, *messages, payloads=1, ordered=False)

    def _counters(self) -> State:
        # The learner's state will include the calls it has queued, but not the draws before them.
        limiter = self._limiter.state_dict()
        limiter["unspent"] += sum(draw.samples for draw in self._draws)
        return {**super()._counters(), "samples": self.samples + self._samples_at_learner, "limiter": limiter}

    @property
    def _stored(self) -> int:
        return sum(mailbox.status.size for mailbox in self._mailboxes.values())

    def _will_draw_soon(self) -> bool:
        """With a single shard, messages can wait for its next draw. Several must report their masses."""
        is_learning = self._draws or self.learners[0].ordered_calls
        is_gathering = self._steps_in_flight and self._stored >= self._sizes.batch_size
        return len(self.shards) == 1 and bool(is_learning or is_gathering) and not self._mailboxes_full()

    def _mailboxes_full(self) -> bool:
        return any(mailbox.blocks > self._sizes.workers for mailbox in self._mailboxes.values())

    def _next_worker(self) -> Member | None:
        ready = [worker for worker in self._turns if worker.ready]
        calls = sum(worker.ordered_calls for worker in ready)
        if not ready or calls > len(ready) or self._steps_left <= 0 or self._mailboxes_full():
            return None
        starved = self._stored < self._sizes.batch_size and not calls
        if not starved and not self._limiter.may_insert(self._steps_in_flight):
            return None
        return min(ready, key=lambda worker: worker.ordered_calls)

    def _arrived(self, worker: Member, report: Report, transitions: Any, notes: Any) -> None:
        turn = self.workers.index(worker) if self._sizes.pin_workers else self._blocks_arrived
        mailbox = self._mailboxes[self.shards[turn % len(self.shards)]]
        mailbox.messages.append(transitions)
        mailbox.blocks += 1
        self._blocks_arrived += 1
        self._last_arrival = report.samples
        self._limiter.inserted(report.samples)
        if notes is not None:
            self._notes.append(notes)

    def _samples_to_draw(self) -> int:
        if self._stored < self._sizes.batch_size or (self._ratio is None and self.steps >= self.setting.step_limit):
            return 0
        samples = self._limiter.allowed_samples(self._block_samples)
        # While more is on the way, a draw is worth its calls once about half of the workers have delivered.
        round_samples = (self._ratio or 0) * self._last_arrival * self._sizes.workers
        worthwhile = min(self._block_samples, round_samples) / 2
        return samples if samples >= worthwhile or not self._steps_in_flight else 0

    def _draw(self, samples: int) -> None:
        masses = np.array([mailbox.status.total_priority for mailbox in self._mailboxes.values()])
        counts = split_samples(samples, masses, self._generator.random()).tolist()
        draw = _Draw(samples, len(self.shards))
        self._draws.append(draw)
        self._limiter.sampled(samples)
        for shard, count in zip(self.shards, counts):
            self._exchange(shard, count, draw)

    def _exchange(self, shard: Member, count: int, draw: _Draw | None) -> None:
        mailbox = self._mailboxes[shard]
        messages, mailbox.messages, mailbox.blocks = mailbox.messages, [], 0

        def answered(status: ShardStatus, drawn: Any) -> None:
            mailbox.status = status
            if draw is not None:
                draw.shards_left -= 1
                draw.parts.append((self.shards.index(shard), drawn))

        def lost() -> None:
            if draw is not None:
                draw.shards_left -= 1

        self.crew.call(shard, "exchange", count, self.steps, *messages, payloads=1, then=answered, otherwise=lost)

    def _learn(self, draw: _Draw) -> None:
        if len(draw.parts) < len(self.shards):
            self._limiter.sampled(-draw.samples)
            return
        messages = [*(part for _, part in sorted(draw.parts, key=lambda entry: entry[0])), *self._notes]
        self._notes = []
        self._samples_at_learner += draw.samples

        def lost() -> None:
            self._samples_at_learner -= draw.samples
            self._limiter.sampled(-draw.samples)

        def learned(report: Report, weights: Any, errors: Any) -> None:
            self._samples_at_learner -= draw.samples
            self._learned(report, weights)
            for mailbox in self._mailboxes.values():
                mailbox.messages.append(errors)

        first, *others = self.learners
        self.crew.call(first, "learn", self.steps, *messages, payloads=2, then=learned, otherwise=lost)
        for other in others:
            self.crew.call(other, "learn", self.steps, *messages, payloads=2)

    def _restore(self, shard: Member) -> None:
        for number, part in enumerate(self.setting.replay_snapshot(self.shards.index(shard))):
            self.crew.ask(shard, "restore_piece" if number else "restore_header", part)
        self._mailboxes[shard].status, _ = self.crew.ask(shard, "exchange", 0, self.steps, payloads=1)
        shard.ready = True
        if all(other.ready for other in self.shards):
            self._limiter.holds(self._stored)

    def _forget(self, shard: Member) -> None:
        self._mailboxes[shard] = _Mailbox()
