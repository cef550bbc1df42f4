"""A3C's learner: owns the shared model, and applies the gradients that are sent to it."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from raylearn.algorithms.a3c.settings import A3CSettings
from raylearn.algorithms.a3c.shared_model import Gradient, SharedModel, VectorLayout
from raylearn.algorithms.parts import Plan
from raylearn.learning.learner import Learner, UpdateStats, mean_metrics
from raylearn.learning.objective import Objective, make_engine
from raylearn.process import heartbeat
from raylearn.records.messages import Clock, State


class A3CLearner(Learner[list[Gradient]]):
    def __init__(self, plan: Plan, settings: A3CSettings, objective: Objective) -> None:
        initial = make_engine(plan.task, plan.learner, objective)
        self._model = SharedModel(plan, settings.max_staleness, VectorLayout(initial.size, initial.value_slices))
        self._model.parameters()[:] = initial.read("parameters")
        self._in_memory = settings.sharing == "memory"
        self._gradients_per_update = settings.gradients_per_update
        self._waiting: list[Gradient] = []
        """Too few for an update. Like those that are still on their way, they are in no checkpoint."""
        super().__init__(plan.task, self._model, initial.buffers(), objective.path(plan.task, plan.learner))

    def learn_from(self, blocks: list[list[Gradient]], clock: Clock) -> UpdateStats:
        self._model.value_scale = self.value_scale
        samples = 0
        all_metrics = []
        for gradient in self._due_gradients(blocks):
            heartbeat.beat()
            metrics = self._model.apply(gradient, clock)
            all_metrics.append(metrics)
            if not metrics["dropped_gradients"]:
                samples += gradient.steps
        return UpdateStats(samples, mean_metrics(all_metrics))

    def _due_gradients(self, blocks: list[list[Gradient]]) -> Iterator[Gradient]:
        """The mean of each full group. A stale gradient comes alone, so that it is dropped without the others."""
        for gradient in chain.from_iterable(blocks):
            if self._gradients_per_update == 1 or not self._model.accepts(self._model.version - gradient.version):
                yield gradient
                continue
            self._waiting.append(gradient)
            if len(self._waiting) == self._gradients_per_update:
                group, self._waiting = self._waiting, []
                yield _mean_of(group)

    def shared_state(self) -> State:
        address = None
        if self._in_memory:
            address = self._model.address
        return {**super().shared_state(), "memory": address}

    def close(self) -> None:
        self._model.close()


def _mean_of(gradients: list[Gradient]) -> Gradient:
    """It is as old as the oldest."""
    return Gradient(
        values=np.mean([gradient.values for gradient in gradients], axis=0),
        version=min(gradient.version for gradient in gradients),
        steps=sum(gradient.steps for gradient in gradients),
    )
