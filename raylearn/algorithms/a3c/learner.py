"""A3C's learner: owns the shared model, and applies the gradients that are sent to it."""

from typing import Any

from raylearn.algorithms.a3c.shared_model import SharedModel, mean_metrics
from raylearn.algorithms.base import Plan
from raylearn.algorithms.shared import SharedState
from raylearn.core.interfaces import Report, State, Weights
from raylearn.core.seeding import derive_seed
from raylearn.models.network import initial_weights


class A3CLearner:
    def __init__(self, plan: Plan, rank: int) -> None:
        parameters, buffers = initial_weights(plan.task.model, derive_seed(plan.task.seed, "model"))
        self._model = SharedModel(plan, len(parameters))
        self._model.parameters[:] = parameters
        self._shared = SharedState(plan.task, buffers)
        self._in_memory = plan.own.sharing == "memory"

    def weights(self) -> tuple[Report, Weights]:
        weights = self._shared.weights(self._model.version, self._model.parameters)
        if self._in_memory:
            weights["shared"]["memory"] = self._model.address
        return Report(version=weights["version"]), weights

    def learn(self, timestep: int, *messages: Any) -> tuple[Report, Weights]:
        gradients = [gradient for sent in self._shared.take_notes(messages, timestep) for gradient in sent]
        outcomes = [self._model.apply(gradient, timestep) for gradient in gradients]
        report, weights = self.weights()
        report.samples = sum(g.steps for g, outcome in zip(gradients, outcomes) if not outcome["dropped_gradients"])
        report.metrics = mean_metrics(outcomes)
        return report, weights

    def state_dict(self) -> State:
        state = self._shared.state_dict(self._model.version, self._model.parameters)
        return {**state, "statistics": self._model.statistics.copy()}

    def load_state_dict(self, state: State) -> None:
        self._shared.load_state_dict(state)
        self._model.parameters[:], self._model.statistics[:] = (state["weights"]["parameters"], state["statistics"])
        self._model.update_counts[:] = 0
        self._model.update_counts[0] = state["weights"]["version"]

    def close(self) -> None:
        self._model.close()
