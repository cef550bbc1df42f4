"""Workers play rounds of trajectories; the learner takes the rounds in order."""

import math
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
    round_blocks: int
    """A round is so many blocks, usually one for each worker."""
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
        self.worker = None
        self.steps_left = self.steps


@dataclass(eq=False)
class _Round(Generic[WorkerBlock]):
    first_step: int
    blocks: list[_PlannedBlock[WorkerBlock]]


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
        self.closing_steps = max(self.closing_steps, (sizes.max_lag + 2) * sizes.round_blocks * sizes.block_steps)
        self._rounds: deque[_Round[WorkerBlock]] = deque()
        """The rounds that have not yet gone to the learner."""
        self._start_learners(learners, sizes.replicas)
        self._start_workers(worker, sizes.workers)

    def schedule(self) -> None:
        if not self._is_whole:
            return
        while self._rounds and all(block.is_played for block in self._rounds[0].blocks):
            self._learn(self._rounds.popleft())
        rounds_at_learners = max(group.first.ordered_calls for group in self.groups)
        while len(self._rounds) + rounds_at_learners <= self._sizes.max_lag:
            new_round = self._plan_round()
            if new_round is None:
                break
            self._rounds.append(new_round)
        self._assign_blocks()

    def _assign_blocks(self) -> None:
        """Each free worker goes on with the block that it has begun, or else takes the oldest that has no worker."""
        unplayed = [block for each in self._rounds for block in each.blocks if not block.is_played]
        for block in unplayed:
            if block.worker is not None and block.worker.incarnation != block.incarnation:
                block.reopen()  # the worker was replaced, and the steps that it had gathered are gone
        begun = {block.worker: block for block in unplayed}
        untaken = deque(block for block in unplayed if block.worker is None)
        for worker in self.workers:
            if not worker.is_free:
                continue
            if worker in begun:
                self._play(worker, begun[worker])
            elif untaken:
                self._play(worker, untaken.popleft())

    def _play(self, worker: ManagedActor[Worker[WorkerBlock]], block: _PlannedBlock[WorkerBlock]) -> None:
        block.worker = worker
        block.incarnation = worker.incarnation
        self._work(worker, block.steps_left, partial(self._arrived, block), otherwise=block.reopen)

    def _plan_round(self) -> _Round[WorkerBlock] | None:
        """The next round, or None if the run's steps are all given out. The last one is as short as they allow."""
        sizes = self._sizes
        first_step = self.steps + sum(block.steps_left for each in self._rounds for block in each.blocks)
        round_steps = min(self.context.step_limit - first_step, sizes.round_blocks * sizes.block_steps)
        if round_steps <= 0:
            return None
        steps_per_env = math.ceil(int(round_steps) / (sizes.round_blocks * sizes.envs_per_worker))
        steps = steps_per_env * sizes.envs_per_worker
        return _Round(first_step, [_PlannedBlock(steps, steps_left=steps) for _ in range(sizes.round_blocks)])

    def _arrived(self, block: _PlannedBlock[WorkerBlock], results: list[RolloutResult[WorkerBlock]]) -> None:
        block.steps_left -= results[0].report.steps
        block.results.append(results)

    def _learn(self, played: _Round[WorkerBlock]) -> None:
        for policy, group in enumerate(self.groups):
            results = [each[policy] for block in played.blocks for each in block.results]
            stats = [result.stats for result in results if result.report.has_stats]
            payloads = [block.results[-1][policy].block for block in played.blocks]
            group.learn(payloads, stats, self.clock(played.first_step))
