"""Workers fill each policy's replay, as fast as its learner's draws allow."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from raylearn.dataflow.context import FlowContext
from raylearn.dataflow.flow import Flow
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.dataflow.replay_feed import ReplayFeed, ReplayPlan
from raylearn.learning.learner import Learner
from raylearn.records.messages import State
from raylearn.replay.shard import Inserts, ReplaySample
from raylearn.rollout.worker import RolloutResult, Worker


class ReplayFlow(Flow[Inserts, ReplaySample | None]):
    def __init__(
        self,
        context: FlowContext,
        worker: Callable[[int, int], Worker[Inserts]],
        learners: Sequence[Callable[[int], Learner[ReplaySample | None]]],
        replays: Sequence[ReplayPlan],
    ) -> None:
        super().__init__(context)
        self._sizes = replays[0].sizes
        self._start_learners(learners, self._sizes.replicas)
        self._feeds = [ReplayFeed(self, group, replay) for group, replay in zip(self.groups, replays)]
        self.shards = [shard for feed in self._feeds for shard in feed.shards]
        if context.saved:
            for feed, saved in zip(self._feeds, context.saved["flow"]["limiters"]):
                feed.load_state_dict(saved)
        self._start_workers(worker, self._sizes.workers)
        self._turns = list(self.workers)
        """The workers, beginning with the one that has waited longest for a call."""

    def schedule(self) -> None:
        if not self._is_whole:
            return
        for feed in self._feeds:
            feed.schedule()
        for worker in self._workers_due():
            self._turns.remove(worker)
            self._turns.append(worker)
            steps = int(min(self._sizes.block_steps, self._steps_left))
            self._work(worker, steps, partial(self._arrived, worker))

    def metrics(self) -> dict[str, float]:
        ratio = self.samples / max(1, sum(feed.limiter.inserts_after_warmup for feed in self._feeds))
        return super().metrics() | {
            "replay_size": sum(feed.stored for feed in self._feeds),
            "samples_per_insert": ratio,
        }

    def deliver(self) -> None:
        for feed in self._feeds:
            feed.deliver()

    def await_refill(self) -> int:
        return sum(feed.await_refill() for feed in self._feeds)

    def _own_state(self) -> State:
        return {"limiters": [feed.state_dict() for feed in self._feeds]}

    def _workers_due(self) -> Iterator[ManagedActor[Worker[Inserts]]]:
        """Yields the worker that should play the next block, for as long as one should be played."""
        if not self._has_room():  # which is quick to see, however many workers there are
            return
        ready = [worker for worker in self._turns if worker.ready]
        calls = [worker.ordered_calls for worker in ready]
        while ready and sum(calls) / len(self.groups) <= len(ready) and self._has_room():
            place = calls.index(min(calls))
            ready.append(ready.pop(place))
            calls.append(calls.pop(place) + 1)
            yield ready[-1]

    def _has_room(self) -> bool:
        has_busy_workers = self.steps_in_flight > 0
        return self._steps_left > 0 and all(feed.has_room(has_busy_workers) for feed in self._feeds)

    def _arrived(self, worker: ManagedActor[Worker[Inserts]], results: list[RolloutResult[Inserts]]) -> None:
        self._note_lag(results)
        for feed, result in zip(self._feeds, results):
            feed.take(self.workers.index(worker), result)
