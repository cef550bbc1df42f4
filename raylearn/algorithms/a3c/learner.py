"""A3C's learner: owns the shared model, and applies the gradients that are sent to it."""

from raylearn.algorithms.a3c.settings import A3CSettings
from raylearn.algorithms.a3c.shared_model import Gradient, SharedModel, VectorShape
from raylearn.algorithms.parts import Plan
from raylearn.learning.learner import Learner, UpdateStats, mean_metrics
from raylearn.learning.objective import Objective, make_engine
from raylearn.process import heartbeat
from raylearn.records.messages import Clock, State


class A3CLearner(Learner[list[Gradient]]):
    def __init__(self, plan: Plan, settings: A3CSettings, objective: Objective) -> None:
        initial = make_engine(plan.task, plan.learner, objective)
        self._model = SharedModel(plan, settings.max_staleness, VectorShape(initial.size, initial.value_slices))
        self._model.parameters()[:] = initial.read("parameters")
        self._in_memory = settings.sharing == "memory"
        super().__init__(plan.task, self._model, initial.buffers(), objective.path(plan.task, plan.learner))

    def learn_from(self, blocks: list[list[Gradient]], clock: Clock) -> UpdateStats:
        self._model.value_scale = self.value_scale
        samples, each = 0, []
        for gradient in (gradient for block in blocks for gradient in block):
            heartbeat.beat()
            each.append(self._model.apply(gradient, clock))
            samples += 0 if each[-1]["dropped_gradients"] else gradient.steps
        return UpdateStats(samples, mean_metrics(each))

    def shared_state(self) -> State:
        return {**super().shared_state(), "memory": self._model.address if self._in_memory else None}

    def close(self) -> None:
        self._model.close()
