"""Workers compute gradients; the learner takes them as they come."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from raylearn.core.interfaces import Report
from raylearn.dataflow.crew import Member
from raylearn.dataflow.flow import Flow, Setting

_UNSENT_PER_WORKER = 2


class GradientFlow(Flow):
    """A worker goes on at once with the newest weights, and waits for no other. The learner takes all
    that arrived while it was busy in one call. When workers update `shared_memory` themselves, it only
    takes their notes."""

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
        self._steps_per_call = steps_per_call
        self._inbox: list[Any] = []
        self._unsent: Counter[Member] = Counter()
        self._hire_learners(learner)
        self._hire_workers(worker, workers, beside_learner=shared_memory)

    def schedule(self) -> None:
        learner = self.learners[0]
        if not learner.ready:
            return
        if self._unsent and not learner.ordered_calls:
            messages, self._inbox = self._inbox, []
            self._unsent.clear()
            self.crew.call(learner, "learn", self.steps, *messages, payloads=1, then=self._learned)
        for worker in self.workers:
            is_free = worker.ready and not worker.ordered_calls and self._unsent[worker] < _UNSENT_PER_WORKER
            if is_free and self._steps_left > 0:
                self._work(worker, self._steps_per_call, partial(self._arrived, worker))

    def _arrived(self, worker: Member, report: Report, gradient: Any, notes: Any) -> None:
        self.samples += report.samples
        self._unsent[worker] += 1
        self._inbox += [gradient, notes]
