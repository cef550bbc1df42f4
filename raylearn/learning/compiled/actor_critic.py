"""What the losses of a policy and a value share. Each adds its derivative by the log-probabilities."""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from raylearn.learning.batches import Steps, StepSequences
from raylearn.learning.compiled.engine import Kernel
from raylearn.learning.compiled.minibatches import HeldInputs, legal_actions
from raylearn.learning.equations import Estimates
from raylearn.learning.first_stage import fresh_targets
from raylearn.learning.loss import TrajectoryLoss
from raylearn.models.compiled.loops import compiled, f32, in_place

_HALF_LOG_TWO_PI = f32(0.5 * np.log(2 * np.pi))


class PolicyBatch(NamedTuple):
    """Arrays with a row for each step, and the loss's settings."""

    group_sizes: np.ndarray
    legal: np.ndarray
    choices: np.ndarray
    reals: np.ndarray
    acting_log_probs: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    value_weight: float
    entropy_weight: float


class PolicyOutputs(NamedTuple):
    """The policy on a minibatch. The slopes are derivatives by the network's outputs."""

    log_probs: np.ndarray
    log_prob_slopes: np.ndarray
    entropy: float
    entropy_slopes: np.ndarray


@compiled
def evaluate(outputs: np.ndarray, batch: PolicyBatch, rows: np.ndarray) -> PolicyOutputs:
    """A row of outputs has the logits of each group of choices, the reals' means, their log σ, and the value."""
    legal = batch.legal
    first_mean = legal.shape[1]
    reals = batch.reals.shape[1]
    first_log_std = first_mean + reals
    log_stds = outputs[0, first_log_std : first_log_std + reals]  # the same in every row
    precisions = np.exp(-log_stds)
    log_probs = np.zeros(len(rows), np.float32)
    log_prob_slopes = np.zeros(outputs.shape, np.float32)
    entropy_slopes = np.zeros(outputs.shape, np.float32)
    entropy = 0.0
    for row, item in enumerate(rows):
        end = 0
        for group, size in enumerate(batch.group_sizes):
            start, end = end, end + size
            highest, total, weighted = f32(-np.inf), f32(0), f32(0)
            for column in range(start, end):
                if legal[item, column]:
                    highest = max(highest, outputs[row, column])
            for column in range(start, end):
                if legal[item, column]:
                    mass = np.exp(outputs[row, column] - highest)
                    log_prob_slopes[row, column] = mass  # kept here for the next loop, to spare an array
                    total += mass
                    weighted += mass * (outputs[row, column] - highest)
            log_total = np.log(total)
            group_entropy = log_total - weighted / total
            for column in range(start, end):
                if legal[item, column]:
                    p = log_prob_slopes[row, column] / total
                    log_p = outputs[row, column] - highest - log_total
                    log_prob_slopes[row, column] = -p  # ∂log p_a/∂z = [a] − p
                    entropy_slopes[row, column] = -p * (log_p + group_entropy)
            chosen = start + batch.choices[item, group]
            log_prob_slopes[row, chosen] += 1
            log_probs[row] += outputs[row, chosen] - highest - log_total
            entropy += group_entropy
        for real, log_std in enumerate(log_stds):
            z = (batch.reals[item, real] - outputs[row, first_mean + real]) * precisions[real]
            log_prob_slopes[row, first_mean + real] = z * precisions[real]
            log_prob_slopes[row, first_log_std + real] = z * z - 1
            entropy_slopes[row, first_log_std + real] = 1
            log_probs[row] -= f32(0.5) * z * z + log_std + _HALF_LOG_TWO_PI
            entropy += log_std + 0.5 + _HALF_LOG_TWO_PI
    return PolicyOutputs(log_probs, log_prob_slopes, entropy / len(rows), entropy_slopes)


@in_place
def to_slopes(
    outputs: np.ndarray, batch: PolicyBatch, rows: np.ndarray, evaluated: PolicyOutputs, d_log_probs: np.ndarray
) -> float:
    """Replaces the outputs with the derivative of mean(policy term + value_weight·(R − V)² − entropy_weight·H), given
    the policy term's derivative by each log-probability. Returns the mean of (R − V)²."""
    share = f32(1 / len(rows))
    value_loss = 0.0
    for row, item in enumerate(rows):
        for column in range(outputs.shape[1] - 1):
            from_policy = d_log_probs[row] * evaluated.log_prob_slopes[row, column]
            outputs[row, column] = share * (from_policy - batch.entropy_weight * evaluated.entropy_slopes[row, column])
        error = outputs[row, -1] - batch.returns[item]
        outputs[row, -1] = share * 2 * batch.value_weight * error
        value_loss += share * error * error
    return value_loss


@compiled
def _policy_gradient(outputs: np.ndarray, batch: PolicyBatch, rows: np.ndarray) -> tuple[float, float, float, float]:
    evaluated = evaluate(outputs, batch, rows)
    d_log_probs = np.empty(len(rows), np.float32)
    policy_loss = 0.0
    for row, item in enumerate(rows):
        d_log_probs[row] = -batch.advantages[item]
        policy_loss -= batch.advantages[item] * evaluated.log_probs[row] / len(rows)
    value_loss = to_slopes(outputs, batch, rows, evaluated, d_log_probs)
    loss = policy_loss + batch.value_weight * value_loss - batch.entropy_weight * evaluated.entropy
    return loss, policy_loss, value_loss, evaluated.entropy


class PolicyGradientKernel(Kernel):
    """The derivative of `PolicyGradientLoss`."""

    METRICS: ClassVar[tuple[str, ...]] = ("loss", "policy_loss", "value_loss", "entropy")
    batch: PolicyBatch
    _inputs: HeldInputs
    _sequences: StepSequences | None

    def hold(self, batch: Steps[Any] | StepSequences, step: int) -> None:
        actions = self.online.spec.actions
        self._sequences = None
        if isinstance(batch, StepSequences):
            self._sequences = batch
            zeros = np.zeros(batch.observations.rows)  # each minibatch writes its own targets over these
            batch = batch.steps(Estimates(advantages=zeros, returns=zeros))
        choices, reals = actions.split(batch.actions)
        self._inputs = HeldInputs(self.online, batch.observations)
        self._valid = batch.observations.valid
        self.batch = PolicyBatch(
            group_sizes=np.array(actions.sizes, np.int64),
            legal=legal_actions(self.online, batch.observations),
            # Copies, since numba would compile again for read-only arrays.
            choices=choices.copy(),
            reals=reals.copy(),
            acting_log_probs=batch.acting_log_probs.astype(np.float32),
            advantages=batch.targets.advantages.astype(np.float32),
            returns=batch.targets.returns.astype(np.float32),
            value_weight=self.settings.value_weight,
            entropy_weight=self.settings.entropy_weight(step),
        )

    def differentiate(self, sequences: np.ndarray) -> tuple[float, ...]:
        minibatch = self._inputs.take(sequences)
        outputs = minibatch.through(self.online)
        if self._sequences is not None:
            assert isinstance(self._loss, TrajectoryLoss)
            fresh = fresh_targets(self.online.spec, self._loss, self._sequences, minibatch.rows, outputs)
            self.batch.advantages[minibatch.rows] = fresh.advantages
            self.batch.returns[minibatch.rows] = fresh.returns
        if self._valid is None:
            metrics = self.replace_with_slopes(outputs, minibatch.rows)
        else:
            is_valid = self._valid[minibatch.rows]
            slopes = outputs[is_valid]
            metrics = self.replace_with_slopes(slopes, minibatch.rows[is_valid])
            outputs[is_valid] = slopes
            outputs[~is_valid] = 0
        self.online.backward(outputs)
        return metrics

    def replace_with_slopes(self, outputs: np.ndarray, rows: np.ndarray) -> tuple[float, ...]:
        """Overwrites the outputs with the loss's derivative by them. Returns the values of METRICS."""
        return _policy_gradient(outputs, self.batch, rows)
