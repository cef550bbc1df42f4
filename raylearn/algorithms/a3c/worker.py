"""From rollouts to gradients."""

import time
from typing import NamedTuple

import numpy as np

from raylearn.algorithms.a3c.settings import A3CSettings
from raylearn.algorithms.a3c.shared_model import Address, Gradient, SharedModel, VectorShape
from raylearn.algorithms.parts import Plan
from raylearn.core.calls import Payload
from raylearn.core.errors import require_finite
from raylearn.core.experience import Experience
from raylearn.core.interfaces import Clock, Weights
from raylearn.learning.items.trajectories import CurrentEstimates, Sequences, first_stage, trial_steps
from raylearn.learning.learner import mean_metrics
from raylearn.learning.loss import TrajectoryLoss
from raylearn.learning.objective import Objective, make_engine
from raylearn.rollout.worker import RolloutResult, Worker


class _GradientResult(NamedTuple):
    gradient: Gradient
    metrics: dict[str, float]


class A3CWorker(Worker[list[Gradient]]):
    def __init__(self, plan: Plan, settings: A3CSettings, objective: Objective, index: int, stream: int) -> None:
        super().__init__(plan.task, index, stream)
        assert isinstance(objective.loss, TrajectoryLoss)
        self._plan, self._settings, self._loss = plan, settings, objective.loss
        self._loss_settings = objective.loss.settings
        self._engine = make_engine(plan.task, plan.learner, objective)
        self._layout = VectorShape(self._engine.size, self._engine.value_slices)
        self._shared: SharedModel | None = None
        self._forecast: SharedModel | None = None
        trial = trial_steps(plan.task, self._loss)
        self._engine.differentiate(trial, np.arange(trial.observations.sequences), 0)  # compile now

    def work(self, weights: Payload[Weights], steps: int, clock: Clock) -> RolloutResult[list[Gradient]]:
        """A gradient for each rollout that fits in `steps`: to send, or applied at once in shared memory."""
        self.follow(clock)
        current = weights.content
        shared = self._attach(current["shared"]["memory"])
        self._engine.load_buffers(current["buffers"])
        self._engine.set_standardizer(current["standardizer"])
        deadline = time.monotonic() + self.task.call_seconds
        played = applied_steps = 0
        unsent: list[Gradient] = []
        each: list[dict[str, float]] = []
        while played < steps and (not played or time.monotonic() < deadline):
            now = clock._replace(step=clock.step + played)
            if shared is not None:
                current = _newest(current, shared)
            elif unsent:
                current = self._as_if_applied(current, unsent[-1], now)
            rollout = self._play_rollout(current, now)
            played += self.slots * self._settings.rollout_steps
            if not self.exploration.covers_policy(now.step):  # a warm-up that no importance weight could correct
                continue
            gradient, metrics = self._differentiate(rollout, current, now)
            if shared is None:
                unsent.append(gradient)
            else:
                metrics |= shared.apply(gradient, now)
                applied_steps += 0 if metrics["dropped_gradients"] else gradient.steps
            each.append(metrics)
        report, stats = self.take_report(clock.step)
        report.samples = applied_steps
        report.metrics |= mean_metrics(each)
        return RolloutResult(report, Payload(unsent), Payload(stats))

    def close(self) -> None:
        super().close()
        for model in filter(None, (self._shared, self._forecast)):
            model.close()

    def _attach(self, address: Address | None) -> SharedModel | None:
        if address is not None and (self._shared is None or self._shared.address != address):
            self._shared = SharedModel(self._plan, self._settings.max_staleness, self._layout, address, self.index + 1)
        return self._shared

    def _as_if_applied(self, weights: Weights, gradient: Gradient, clock: Clock) -> Weights:
        """A call's next rollout starts from what the learner is about to make of this gradient. Several
        gradients from one point would all push the same way, and overshoot."""
        forecast = self._forecast = self._forecast or SharedModel(self._plan, 0, self._layout)
        forecast.parameters()[:] = weights["parameters"]
        forecast.apply(gradient._replace(version=forecast.version), clock)
        return {**weights, "parameters": forecast.parameters()}

    def _play_rollout(self, weights: Weights, clock: Clock) -> Experience:
        self.load(weights)
        self._engine.write("parameters", weights["parameters"])
        quotas = np.full(self.slots, self._settings.rollout_steps)
        return self.collect(self.slots * self._settings.rollout_steps, clock.step, quotas=quotas)

    def _differentiate(self, rollout: Experience, weights: Weights, clock: Clock) -> _GradientResult:
        """The weights that played are those that learn, so the values from acting serve."""
        model, scale = self.task.model, self.reward_scale()
        table = rollout.by_slot(self._settings.rollout_steps)
        sequences, unit = Sequences.of(model, rollout, table), scale.unit or 1.0
        values, next_values = (model.read(each).value[table.rows] for each in (rollout.outputs, rollout.next_outputs))
        self._loss.settings = self._plan.learner.on_scale(self._loss_settings, unit)
        estimates = CurrentEstimates(values, next_values, sequences.acting_log_probs)
        first = first_stage(self.task, self._loss, sequences, estimates, scale)
        metrics = self._engine.differentiate(first.batch, first.usable, clock.step).metrics | first.metrics
        require_finite("the loss", metrics["loss"], weights["version"])
        gradient = Gradient(self._engine.read("gradient").copy(), weights["version"], len(rollout))
        return _GradientResult(gradient, self._loss.in_env_units(metrics, unit))


def _newest(weights: Weights, shared: SharedModel) -> Weights:
    parameters = shared.parameters().copy()  # the others go on writing
    return {**weights, "version": shared.version, "parameters": parameters, "value_scale": shared.value_scale}
