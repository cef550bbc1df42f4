"""A3C's learner: owns the shared model, and applies the gradients that are sent to it."""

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
        super().__init__(plan.task, self._model, initial.buffers(), objective.path(plan.task, plan.learner))

    def learn_from(self, blocks: list[list[Gradient]], clock: Clock) -> UpdateStats:
        self._model.value_scale = self.value_scale
        samples = 0
        all_metrics = []
        for block in blocks:
            for gradient in block:
                heartbeat.beat()
                metrics = self._model.apply(gradient, clock)
                all_metrics.append(metrics)
                if not metrics["dropped_gradients"]:
                    samples += gradient.steps
        return UpdateStats(samples, mean_metrics(all_metrics))

    def shared_state(self) -> State:
        address = None
        if self._in_memory:
            address = self._model.address
        return {**super().shared_state(), "memory": address}

    def close(self) -> None:
        self._model.close()
