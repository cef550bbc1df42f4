"""Workers compute gradients; the learner takes them as they come."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from raylearn.core.interfaces import Report
from raylearn.dataflow.crew import Member
from raylearn.dataflow.flow import Flow, Setting


class GradientFlow(Flow):
    """No worker waits for another. One goes on with the newest weights while at most `lead` of its results
    are still on their way into them. The learner takes all that arrived while it was busy in one call. When
    workers update `shared_memory` themselves, it only takes their notes."""

    def __init__(
        self,
        setting: Setting,
        worker: Callable[[int, int], Any],
        learner: Callable[[int], Any],
        workers: int,
        steps_per_call: int,
        shared_memory: bool,
        lead: int,
    ) -> None:
        super().__init__(setting)
        self._steps_per_call = steps_per_call
        self._inbox: list[tuple[Member, Any, Any]] = []
        self._unlearned: Counter[Member] = Counter()
        self._lead = lead
        self._hire_learners(learner)
        self._hire_workers(worker, workers, beside_learner=shared_memory)

    def schedule(self) -> None:
        learner = self.learners[0]
        if not learner.ready:
            return
        if self._inbox and not learner.ordered_calls:
            arrived, self._inbox = self._inbox, []
            messages = [message for _, *sent in arrived for message in sent]

            def release() -> None:
                self._unlearned.subtract(sender for sender, _, _ in arrived)

            def learned(report: Report, weights: Any) -> None:
                release()
                self._learned(report, weights)

            self.crew.call(learner, "learn", self.steps, *messages, payloads=1, then=learned, otherwise=release)
        for worker in self.workers:
            is_free = worker.ready and not worker.ordered_calls and self._unlearned[worker] <= self._lead
            if is_free and self._steps_left > 0:
                self._work(worker, self._steps_per_call, partial(self._arrived, worker))

    def _arrived(self, worker: Member, report: Report, gradient: Any, notes: Any) -> None:
        self.samples += report.samples
        self._unlearned[worker] += 1
        self._inbox.append((worker, gradient, notes))
