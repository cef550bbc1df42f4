"""From rollouts to gradients."""

import time

import numpy as np

from raylearn.algorithms.a3c.loss import Lesson, gradient_function
from raylearn.algorithms.a3c.shared_model import Address, Gradient, SharedModel, mean_metrics
from raylearn.algorithms.base import Plan
from raylearn.core.interfaces import Report, Rollout, State, Weights
from raylearn.core.returns import advantages_and_targets
from raylearn.exploration.distributions import from_outputs
from raylearn.rollout.worker import RolloutWorker


class A3CWorker(RolloutWorker):
    def __init__(self, plan: Plan, index: int, stream: int) -> None:
        super().__init__(plan.task, index, stream)
        self._plan, self._a3c = plan, plan.own
        nothing = np.zeros(0, np.float32)
        advantages_and_targets(nothing, nothing, nothing, nothing, nothing > 0, nothing, 1, 1.0)  # compile now
        self._differentiate = gradient_function(plan.task.model, self.network)
        self._shared: SharedModel | None = None
        self._forecast: SharedModel | None = None

    def work(self, weights: Weights, steps: int, timestep: int) -> tuple[Report, list[Gradient], State | None]:
        """A gradient for each rollout that fits in `steps`: to send, or applied at once in shared memory."""
        shared = self._attach(weights["shared"].get("memory"))
        deadline = time.monotonic() + self.task.call_seconds
        played, samples, outcomes, unsent = 0, 0, [], []
        while played < steps and (not played or time.monotonic() < deadline):
            if shared is not None:
                weights = {**weights, "version": shared.version, "parameters": shared.parameters}
            gradient, metrics = self._compute(weights, timestep + played)
            if gradient is not None and shared is not None:
                metrics |= shared.apply(gradient, timestep + played)
                samples += 0 if metrics["dropped_gradients"] else gradient.steps
            elif gradient is not None:
                unsent.append(gradient)
            played += self._a3c.rollout_steps * self.envs_count
            if gradient is not None and shared is None and played < steps:
                weights = self._as_if_applied(weights, gradient, timestep + played)
            outcomes.append(metrics)
        report, notes = self.take_report(timestep, **mean_metrics(outcomes))
        report.samples = samples
        return report, unsent, notes

    def _as_if_applied(self, weights: Weights, gradient: Gradient, timestep: int) -> Weights:
        """A call's next rollout starts from what the learner is about to make of this gradient. Several
        gradients from one point would all push the same way, and overshoot."""
        forecast = self._forecast = self._forecast or SharedModel(self._plan, len(gradient.values))
        forecast.parameters[:] = weights["parameters"]
        forecast.apply(gradient._replace(version=forecast.version), timestep)
        return {**weights, "parameters": forecast.parameters}

    def _attach(self, address: Address | None) -> SharedModel | None:
        if address is not None and (self._shared is None or self._shared.address != address):
            self._shared = SharedModel(self._plan, address.size, address, self.index + 1)
        return self._shared

    def _compute(self, weights: Weights, timestep: int) -> tuple[Gradient | None, dict[str, float]]:
        self.load(weights)
        first_state = self.state
        rollout = self.play(self._a3c.rollout_steps * self.envs_count, timestep)
        if not self.exploration.covers_policy(timestep):  # a warm-up that no importance weight could correct
            return None, {}
        values = np.ascontiguousarray(rollout.outputs[:, -1])
        advantages, targets = advantages_and_targets(
            values,
            rollout.rewards.astype(np.float32, copy=False),
            np.float32(self._plan.learner.gamma) * ~rollout.terminated,
            np.ascontiguousarray(rollout.next_outputs[:, -1]),
            rollout.ended,
            self._importance_weights(rollout),
            self.envs_count,
            self._a3c.gae_lambda,
        )
        weighting = self._a3c.value_weight, self._a3c.entropy_weight(timestep)
        gradient, *losses = self._differentiate(Lesson(rollout, first_state, advantages, targets, *weighting))
        metrics = dict(zip(("policy_loss", "value_loss", "entropy"), losses))
        metrics["loss"] = losses[0] + weighting[0] * losses[1] - weighting[1] * losses[2]
        if (variance := _variance(targets)) > 0:
            metrics["explained_variance"] = 1 - _variance(targets - values) / variance
        return Gradient(gradient, weights["version"], len(rollout)), metrics

    def _importance_weights(self, rollout: Rollout) -> np.ndarray:
        """π(a) / μ(a), which is 1 when the strategy samples from the policy itself."""
        actions = self.task.model.actions
        policy = from_outputs(actions.model_space, rollout.outputs, actions.mask(rollout.observations))
        log_ratios = policy.log_prob(rollout.actions) - rollout.log_probs
        return np.exp(np.minimum(log_ratios, np.log(self._a3c.max_importance_weight)), dtype=np.float32)

    def close(self) -> None:
        super().close()
        for model in filter(None, (self._shared, self._forecast)):
            model.close()


def _variance(values: np.ndarray) -> float:
    centred = values - values.sum() / len(values)  # ndarray.var costs several times this on a short array
    return float(centred @ centred) / len(values)
