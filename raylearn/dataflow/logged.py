"""A log fills replay before the run starts, and the learner draws from it until it has made its updates."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.dataflow.context import FlowContext
from raylearn.dataflow.flow import Flow
from raylearn.dataflow.learner_group import LearnerGroup
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.dataflow.rate_limit import RateLimiter
from raylearn.dataflow.replay_feed import ReplayFeed, ReplayPlan
from raylearn.learning.learner import Learner
from raylearn.records.messages import NormalizerStats
from raylearn.replay.shard import Inserts, ReplaySample, ReplayShard


class LogBlock(NamedTuple):
    inserts: Inserts
    stats: NormalizerStats


class LoggedFlow(Flow[Inserts, ReplaySample | None]):
    def __init__(
        self,
        context: FlowContext,
        learners: Sequence[Callable[[int], Learner[ReplaySample | None]]],
        replay: ReplayPlan,
        blocks: Callable[[], Iterator[LogBlock]],
    ) -> None:
        super().__init__(context)
        self._batch_size = replay.sizes.batch_size
        self._start_learners(learners, replay.sizes.replicas)
        self._feed = _LogFeed(self, self.groups[0], replay, blocks)
        self.shards = self._feed.shards

    @property
    def played_steps(self) -> int:
        return 0

    def schedule(self) -> None:
        self.steps = self._first_step + self.groups[0].samples // self._batch_size
        if self._is_whole:
            self._feed.schedule()

    def metrics(self) -> dict[str, float]:
        return {"replay_size": self._feed.stored}


class _LogFeed(ReplayFeed):
    """A shard that is lost is filled again from the log."""

    def __init__(
        self,
        flow: LoggedFlow,
        group: LearnerGroup[ReplaySample | None],
        plan: ReplayPlan,
        blocks: Callable[[], Iterator[LogBlock]],
    ) -> None:
        self._blocks = blocks
        self._log_stats: list[NormalizerStats] = []
        self._informed_incarnation: int | None = None
        super().__init__(flow, group, plan)
        batch_size = plan.sizes.batch_size
        updates_left = max(0, flow.context.step_limit - flow.steps)
        # The limiter is given the run's updates as inserts, each of which earns a minibatch.
        self._ratio = batch_size if math.isfinite(updates_left) else None
        self.limiter = RateLimiter(self._ratio, warmup=0, batch_size=batch_size, slack_samples=batch_size)
        if self._ratio is not None:
            self.limiter.inserted(int(updates_left))

    def schedule(self) -> None:
        incarnation = self._group.first.incarnation
        if not self._group.updates and incarnation != self._informed_incarnation:
            self._informed_incarnation = incarnation
            for learner in self._group.members:
                self._actor_group.call(learner, Learner.take_statistics, self._log_stats)
        super().schedule()

    def _restore(self, shard: ManagedActor[ReplayShard]) -> None:
        all_stats = []
        first_row = 0
        for inserts, stats in self._blocks():
            rows = np.arange(len(inserts.errors))
            own = rows[(first_row + rows) % len(self.shards) == self.shards.index(shard)]
            first_row += len(rows)
            part = Inserts(nest.take(inserts.items, own), inserts.errors[own])
            self._actor_group.ask(shard, ReplayShard.insert, part)
            all_stats.append(stats)
        self._log_stats = all_stats
        self._mailboxes[shard].status = self._actor_group.ask(shard, ReplayShard.status)
        shard.ready = True
