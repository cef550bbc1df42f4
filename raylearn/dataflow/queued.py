"""Workers play rounds of trajectories; the learner takes the rounds in order."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Generic

from raylearn.dataflow.context import FlowContext
from raylearn.dataflow.flow import Flow, WorkerBlock
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.learning.learner import Learner
from raylearn.rollout.worker import RolloutResult, Worker


@dataclass(frozen=True)
class QueueSizes:
    workers: int
    replicas: int
    envs_per_worker: int
    block_steps: int
    """A round is one such block for each worker."""
    max_lag: int
    """Rounds that may be played ahead of the one that is being learned, or is next."""


@dataclass(eq=False)
class _PlannedBlock(Generic[WorkerBlock]):
    """A round's place for one block. Any free worker may fill it."""

    steps: int
    steps_left: int
    worker: ManagedActor[Worker[WorkerBlock]] | None = None
    incarnation: int = 0
    results: list[list[RolloutResult[WorkerBlock]]] = field(default_factory=list)
    """For each call that has played some of its steps, each policy's result. The last call has the blocks."""

    @property
    def is_played(self) -> bool:
        return self.steps_left <= 0

    def reopen(self) -> None:
        self.worker, self.steps_left = None, self.steps


@dataclass(eq=False)
class _Round(Generic[WorkerBlock]):
    first_step: int
    slots: list[_PlannedBlock[WorkerBlock]]


class QueuedFlow(Flow[WorkerBlock, WorkerBlock]):
    """A block is given its round before it is played, so the lag is bounded and no block is dropped for it."""

    def __init__(
        self,
        context: FlowContext,
        worker: Callable[[int, int], Worker[WorkerBlock]],
        learners: Sequence[Callable[[int], Learner[WorkerBlock]]],
        sizes: QueueSizes,
    ) -> None:
        super().__init__(context)
        self._sizes = sizes
        self.closing_steps = max(self.closing_steps, (sizes.max_lag + 2) * sizes.workers * sizes.block_steps)
        self._rounds: deque[_Round[WorkerBlock]] = deque()
        """The rounds that have not yet gone to the learner."""
        self._start_learners(learners, sizes.replicas)
        self._start_workers(worker, sizes.workers)

    def schedule(self) -> None:
        if not self._is_whole:
            return
        while self._rounds and all(slot.is_played for slot in self._rounds[0].slots):
            self._learn(self._rounds.popleft())
        rounds_at_learners = max(group.first.ordered_calls for group in self.groups)
        while len(self._rounds) + rounds_at_learners <= self._sizes.max_lag and self._open_round():
            pass
        slots = [slot for each in self._rounds for slot in each.slots if not slot.is_played]
        for slot in slots:
            if slot.worker is not None and slot.worker.incarnation != slot.incarnation:
                slot.reopen()  # the steps that it had gathered are gone
        begun = {slot.worker: slot for slot in slots}
        untaken = iter([slot for slot in slots if slot.worker is None])
        for worker in self.workers:
            is_free = worker.ready and not worker.ordered_calls
            if is_free and (own := begun.get(worker) or next(untaken, None)):
                own.worker, own.incarnation = worker, worker.incarnation
                self._work(worker, own.steps_left, partial(self._arrived, own), otherwise=own.reopen)

    def _open_round(self) -> bool:
        """Opens a round, unless the run's steps are all given out. The last one is as short as they allow."""
        sizes = self._sizes
        first_step = self.steps + sum(slot.steps_left for each in self._rounds for slot in each.slots)
        round_steps = min(self.context.step_limit - first_step, sizes.workers * sizes.block_steps)
        if round_steps <= 0:
            return False
        steps_per_env = -(-int(round_steps) // (sizes.workers * sizes.envs_per_worker))
        steps = steps_per_env * sizes.envs_per_worker
        self._rounds.append(_Round(first_step, [_PlannedBlock(steps, steps) for _ in range(sizes.workers)]))
        return True

    def _arrived(self, slot: _PlannedBlock[WorkerBlock], results: list[RolloutResult[WorkerBlock]]) -> None:
        slot.steps_left -= results[0].report.steps
        slot.results.append(results)

    def _learn(self, played: _Round[WorkerBlock]) -> None:
        for policy, group in enumerate(self.groups):
            results = [each[policy] for slot in played.slots for each in slot.results]
            stats = [result.stats for result in results if result.report.has_stats]
            group.learn([slot.results[-1][policy].block for slot in played.slots], stats, self.clock(played.first_step))
