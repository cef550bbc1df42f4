"""Workers compute gradients; the learner takes them as they come."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from raylearn.dataflow.flow import Flow, FlowContext, WorkerBlock
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.learning.learner import Learner, UpdateResult
from raylearn.rollout.worker import RolloutResult, Worker


@dataclass(frozen=True)
class GradientSizes:
    workers: int
    block_steps: int
    lead: int
    """A worker goes on while at most this many of its results are still on their way into the weights."""
    shares_memory: bool
    """The workers update the learner's memory themselves, and it only takes their statistics."""


class GradientFlow(Flow[WorkerBlock, WorkerBlock]):
    """No worker waits for another. The learner takes all that arrived while it was busy in one call."""

    def __init__(
        self,
        context: FlowContext,
        worker: Callable[[int, int], Worker[WorkerBlock]],
        learner: Callable[[int], Learner[WorkerBlock]],
        sizes: GradientSizes,
    ) -> None:
        super().__init__(context)
        self._sizes = sizes
        self._inbox: list[RolloutResult[WorkerBlock]] = []
        self._senders: list[str] = []
        self._unlearned: Counter[str] = Counter()
        self._start_learners(learner)
        self._start_workers(worker, sizes.workers, beside_learner=sizes.shares_memory)

    def schedule(self) -> None:
        if not self.learners[0].ready:
            return
        if self._inbox and not self.learners[0].ordered_calls:
            self._learn()
        for worker in self.workers:
            is_free = worker.ready and not worker.ordered_calls and self._unlearned[worker.name] <= self._sizes.lead
            if is_free and self._steps_left > 0:
                steps = int(min(self._sizes.block_steps, self._steps_left))
                self._work(worker, steps, partial(self._arrived, worker))

    def _arrived(self, worker: ManagedActor[Worker[WorkerBlock]], result: RolloutResult[WorkerBlock]) -> None:
        self._note_lag(result.report)
        self.samples += result.report.samples
        self._unlearned[worker.name] += 1
        self._inbox.append(result)
        self._senders.append(worker.name)

    def _learn(self) -> None:
        blocks = [result.block for result in self._inbox]
        stats = [result.stats for result in self._inbox if result.report.has_stats]
        release = partial(self._unlearned.subtract, self._senders)
        self._inbox, self._senders = [], []

        def learned(result: UpdateResult) -> None:
            release()
            self._learned(result)

        clock = self._clock(self.steps)
        self.actor_group.call(self.learners[0], Learner.learn, blocks, stats, clock, then=learned, otherwise=release)
