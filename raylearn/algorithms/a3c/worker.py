"""From rollouts to gradients."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raylearn.algorithms.a3c.settings import A3CSettings
from raylearn.algorithms.a3c.shared_model import Address, Gradient, SharedModel, VectorLayout
from raylearn.algorithms.parts import Plan
from raylearn.core.errors import require_finite
from raylearn.learning.first_stage import first_stage, trial_steps
from raylearn.learning.items.trajectories import Sequences
from raylearn.learning.learner import mean_metrics
from raylearn.learning.loss import TrajectoryLoss
from raylearn.learning.objective import Objective, make_engine
from raylearn.records.experience import Experience
from raylearn.records.messages import Clock, Weights
from raylearn.rollout.explorer import Explorer
from raylearn.rollout.worker import PolicyOutput, Worker


class _GradientResult(NamedTuple):
    gradient: Gradient
    metrics: dict[str, float]


class A3CWorker(Worker[list[Gradient]]):
    def __init__(
        self, plan: Plan, settings: A3CSettings, objectives: Sequence[Objective], index: int, stream: int
    ) -> None:
        """Each policy has an objective of its own, since a loss's settings follow its scale of returns."""
        super().__init__(plan.tasks, index, stream)
        self._rollout_steps = settings.rollout_steps
        self._sources = [
            _GradientSource(own, settings, objective, explorer, index)
            for own, objective, explorer in zip(plan.by_policy, objectives, self.explorers)
        ]

    def play(self, weights: list[Weights], steps: int, clock: Clock) -> list[PolicyOutput[list[Gradient]]]:
        """A gradient for each rollout that fits in `steps`: to send, or applied at once in shared memory."""
        for source, own in zip(self._sources, weights):
            source.begin(own)
        envs = self.task.rollout.envs_per_worker
        deadline = time.monotonic() + self.task.call_seconds
        played = 0
        while played < steps:
            now = clock._replace(step=clock.step + played)
            for source in self._sources:
                source.load_newest(now)
            quotas = [np.full(envs, self._rollout_steps) for _ in self._sources]
            rollouts = self.collect(envs * self._rollout_steps, now.step, quotas=quotas)
            played += envs * self._rollout_steps
            for source, rollout in zip(self._sources, rollouts):
                if rollout is not None:
                    source.learn_from(rollout, now)
            if time.monotonic() >= deadline:
                break
        return [source.output() for source in self._sources]

    def close(self) -> None:
        super().close()
        for source in self._sources:
            source.close()


class _GradientSource:
    """Differentiates one policy's rollouts."""

    def __init__(self, plan: Plan, settings: A3CSettings, objective: Objective, explorer: Explorer, index: int) -> None:
        assert isinstance(objective.loss, TrajectoryLoss)
        self.task = plan.task
        self.index = index
        self._explorer = explorer
        self._plan = plan
        self._settings = settings
        self._loss = objective.loss
        self._loss_settings = objective.loss.settings
        self._engine = make_engine(plan.task, plan.learner, objective)
        self._layout = VectorLayout(self._engine.size, self._engine.value_slices)
        self._shared: SharedModel | None = None
        self._forecast: SharedModel | None = None
        """Where gradients are sent: a model of the worker's own, which shows what the learner will make of them."""
        trial = trial_steps(plan.task, self._loss)
        self._engine.differentiate(trial, np.arange(trial.observations.sequences), 0)  # compile now

    def begin(self, weights: Weights) -> None:
        self._weights = weights
        self._applied_steps = 0
        self._unsent: list[Gradient] = []
        self._unforecast: Gradient | None = None
        """The latest gradient, until the next rollout's weights have taken it in."""
        self._metrics: list[dict[str, float]] = []
        self._attach(weights["shared"]["memory"])
        self._engine.load_buffers(weights["buffers"])
        self._engine.set_standardizer(weights["standardizer"])

    def load_newest(self, clock: Clock) -> None:
        if self._shared is not None:
            self._weights = _newest(self._weights, self._shared)
        elif self._unforecast is not None:
            self._weights = self._as_if_applied(self._weights, self._unforecast, clock)
            self._unforecast = None
        self._explorer.load(self._weights)
        self._engine.write("parameters", self._weights["parameters"])

    def learn_from(self, rollout: Experience, clock: Clock) -> None:
        if not self._explorer.exploration.covers_policy(clock.step):  # no importance weight could correct a warm-up
            return
        gradient, metrics = self._differentiate(rollout.charged(clock.prices), self._weights, clock)
        if self._shared is None:
            self._unsent.append(gradient)
            self._unforecast = gradient
        else:
            metrics |= self._shared.apply(gradient, clock)
            if not metrics["dropped_gradients"]:
                self._applied_steps += gradient.steps
        self._metrics.append(metrics)

    def output(self) -> PolicyOutput[list[Gradient]]:
        return PolicyOutput(self._unsent, self._applied_steps, mean_metrics(self._metrics))

    def close(self) -> None:
        for model in (self._shared, self._forecast):
            if model is not None:
                model.close()

    def _attach(self, address: Address | None) -> None:
        if address is not None and (self._shared is None or self._shared.address != address):
            self._shared = SharedModel(
                self._plan, self._settings.max_staleness, self._layout, address, writer=self.index + 1
            )

    def _as_if_applied(self, weights: Weights, gradient: Gradient, clock: Clock) -> Weights:
        """A call's next rollout starts from what the learner is about to make of this gradient. Several
        gradients from one point would all push the same way, and overshoot."""
        if self._forecast is None:
            self._forecast = SharedModel(self._plan, max_staleness=0, layout=self._layout)
        forecast = self._forecast
        forecast.parameters()[:] = weights["parameters"]
        forecast.apply(gradient._replace(version=forecast.version), clock)
        return {**weights, "parameters": forecast.parameters()}

    def _differentiate(self, rollout: Experience, weights: Weights, clock: Clock) -> _GradientResult:
        """The weights that played are those that learn, so the values from acting serve."""
        model = self.task.model
        rows, valid = rollout.sequence_rows(self.task.sequence_steps(self._settings.rollout_steps))
        sequences = Sequences.of(self.task, rollout, rows, valid)
        estimated = sequences.trajectories._replace(
            values=model.read(rollout.outputs).value[rows],
            next_values=model.read(rollout.next_outputs).value[rows],
            log_probs=sequences.trajectories.acting_log_probs,
        )
        scale = self._explorer.reward_scale()
        unit = scale.unit or 1.0
        self._loss.settings = self._plan.learner.on_scale(self._loss_settings, unit)
        first = first_stage(model, self._loss, sequences._replace(trajectories=estimated), scale)
        metrics = self._engine.differentiate(first.batch, first.usable, clock.step).metrics | first.metrics
        require_finite("the loss", metrics["loss"], weights["version"])
        gradient = Gradient(values=self._engine.read("gradient").copy(), version=weights["version"], steps=len(rollout))
        return _GradientResult(gradient, self._loss.in_env_units(metrics, unit))


def _newest(weights: Weights, shared: SharedModel) -> Weights:
    parameters = shared.parameters().copy()  # the others go on writing
    return {**weights, "version": shared.version, "parameters": parameters, "value_scale": shared.value_scale}
