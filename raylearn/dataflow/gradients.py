"""Workers compute gradients; the learner takes them as they come."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from raylearn.dataflow.context import FlowContext
from raylearn.dataflow.flow import Flow, WorkerBlock
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.learning.learner import Learner
from raylearn.rollout.worker import RolloutResult, Worker


@dataclass(frozen=True)
class GradientSizes:
    workers: int
    block_steps: int
    max_unlearned: int
    """A worker goes on while at most this many of its results are still on their way into the weights."""
    shares_memory: bool
    """The workers update the learner's memory themselves, and it only takes their statistics."""


class GradientFlow(Flow[WorkerBlock, WorkerBlock]):
    """No worker waits for another. The learner takes all that arrived while it was busy in one call."""

    def __init__(
        self,
        context: FlowContext,
        worker: Callable[[int, int], Worker[WorkerBlock]],
        learners: Sequence[Callable[[int], Learner[WorkerBlock]]],
        sizes: GradientSizes,
    ) -> None:
        super().__init__(context)
        self._sizes = sizes
        self._start_learners(learners, on_one_node=sizes.shares_memory)
        self._inboxes: list[list[tuple[str, RolloutResult[WorkerBlock]]]] = [[] for _ in self.groups]
        """For each policy, the results that its learner has not been sent yet, with their workers' names."""
        self._unlearned: list[Counter[str]] = [Counter() for _ in self.groups]
        """For each policy, by a worker's name: how many of its results have not reached the weights yet."""
        self._start_workers(worker, sizes.workers, beside_learner=sizes.shares_memory)

    def schedule(self) -> None:
        if not self._is_whole:
            return
        for policy, group in enumerate(self.groups):
            if self._inboxes[policy] and not group.first.ordered_calls:
                self._learn(policy)
        for worker in self.workers:
            is_ahead = any(unlearned[worker.name] > self._sizes.max_unlearned for unlearned in self._unlearned)
            if worker.is_free and not is_ahead and self._steps_left > 0:
                steps = int(min(self._sizes.block_steps, self._steps_left))
                self._work(worker, steps, partial(self._arrived, worker))

    def _arrived(self, worker: ManagedActor[Worker[WorkerBlock]], results: list[RolloutResult[WorkerBlock]]) -> None:
        self._note_lag(results)
        for inbox, unlearned, result in zip(self._inboxes, self._unlearned, results):
            self._other_samples += result.report.samples
            unlearned[worker.name] += 1
            inbox.append((worker.name, result))

    def _learn(self, policy: int) -> None:
        senders, results = zip(*self._inboxes[policy])
        self._inboxes[policy] = []
        blocks = [result.block for result in results]
        stats = [result.stats for result in results if result.report.has_stats]
        release = partial(self._unlearned[policy].subtract, senders)
        self.groups[policy].learn(blocks, stats, self.clock(self.steps), then=lambda _: release(), otherwise=release)
