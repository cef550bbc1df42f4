"""Workers compute gradients; the learner takes them as they come."""

from collections.abc import Callable
from functools import partial
from typing import Any

from raylearn.core.interfaces import Report
from raylearn.dataflow.crew import Member
from raylearn.dataflow.flow import Flow, Setting


class GradientFlow(Flow):
    """A worker goes on once its own gradient is applied, and waits for no other worker. When workers
    update `shared_memory` themselves they go on at once, and the learner only takes their notes."""

    def __init__(
        self,
        setting: Setting,
        worker: Callable[[int, int], Any],
        learner: Callable[[int], Any],
        workers: int,
        steps_per_call: int,
        shared_memory: bool,
    ) -> None:
        super().__init__(setting)
        self._steps_per_call, self._shared_memory = steps_per_call, shared_memory
        self._inbox: list[Any] = []
        self._senders: list[Member] = []
        self._waiting: set[Member] = set()
        self._hire_learners(learner)
        self._hire_workers(worker, workers, beside_learner=shared_memory)

    def schedule(self) -> None:
        learner = self.learners[0]
        if not learner.ready:
            return
        if self._senders and not learner.ordered_calls:
            messages, senders, self._inbox, self._senders = self._inbox, self._senders, [], []
            release = partial(self._waiting.difference_update, senders)

            def learned(report: Report, weights: Any) -> None:
                release()
                self._learned(report, weights)

            self.crew.call(
                learner, "learn", self.steps, *messages, payloads=1, then=learned, otherwise=release
            )
        for worker in self.workers:
            held_back = worker in self._waiting or self._senders.count(worker) > 1
            if worker.ready and not worker.ordered_calls and not held_back and self._steps_left > 0:
                self._work(worker, self._steps_per_call, partial(self._arrived, worker))

    def _arrived(self, worker: Member, report: Report, gradient: Any, notes: Any) -> None:
        self.samples += report.samples
        self._senders.append(worker)
        if notes is not None:
            self._inbox.append(notes)
        if not self._shared_memory:
            self._inbox.append(gradient)
            self._waiting.add(worker)
