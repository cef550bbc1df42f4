"""A policy and a value, forward and backward. A loss's kernel adds its derivative between the two."""

from typing import ClassVar, NamedTuple

import numpy as np

from raylearn.learning.batches import Steps
from raylearn.learning.compiled.engine import Kernel
from raylearn.learning.equations import Estimates
from raylearn.models.compiled.layers import backward, f32, forward, kernel, take_rows

_HALF_LOG_TWO_PI = f32(0.5 * np.log(2 * np.pi))


class PolicyBatch(NamedTuple):
    """The model's shape, and arrays with a row for each step."""

    layout: np.ndarray
    value_layout: np.ndarray
    tanh: bool
    group_sizes: np.ndarray
    features: np.ndarray
    legal: np.ndarray
    choices: np.ndarray
    reals: np.ndarray
    acting_log_probs: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    value_weight: float
    entropy_weight: float


class Pass(NamedTuple):
    """A forward pass over a minibatch. The slopes are derivatives by the main layers' outputs."""

    activations: list[np.ndarray]
    value_activations: list[np.ndarray]
    log_probs: np.ndarray
    log_prob_slopes: np.ndarray
    log_std_slopes: np.ndarray
    """Of the log-probabilities."""
    entropy: float
    entropy_slopes: np.ndarray


@kernel
def evaluate(parameters: np.ndarray, batch: PolicyBatch, rows: np.ndarray) -> Pass:
    features = take_rows(batch.features, rows)
    activations = forward(parameters, batch.layout, batch.tanh, features)
    is_separate = len(batch.value_layout) > 0
    value_activations = forward(parameters, batch.value_layout, batch.tanh, features) if is_separate else activations
    outputs, legal, first_mean = activations[-1], batch.legal, batch.legal.shape[1]
    log_stds = parameters[: batch.reals.shape[1]]
    precisions = np.exp(-log_stds)
    log_probs = np.zeros(len(rows), np.float32)
    log_prob_slopes, entropy_slopes = np.zeros(outputs.shape, np.float32), np.zeros(outputs.shape, np.float32)
    log_std_slopes = np.zeros((len(rows), len(log_stds)), np.float32)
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
                    mass = log_prob_slopes[row, column] = np.exp(outputs[row, column] - highest)
                    total += mass
                    weighted += mass * (outputs[row, column] - highest)
            log_total = np.log(total)
            group_entropy = log_total - weighted / total
            for column in range(start, end):
                if legal[item, column]:
                    p, log_p = log_prob_slopes[row, column] / total, outputs[row, column] - highest - log_total
                    log_prob_slopes[row, column] = -p  # ∂log p_a/∂z = [a] − p
                    entropy_slopes[row, column] = -p * (log_p + group_entropy)
            chosen = start + batch.choices[item, group]
            log_prob_slopes[row, chosen] += 1
            log_probs[row] += outputs[row, chosen] - highest - log_total
            entropy += group_entropy
        for real, log_std in enumerate(log_stds):
            z = (batch.reals[item, real] - outputs[row, first_mean + real]) * precisions[real]
            log_prob_slopes[row, first_mean + real] = z * precisions[real]
            log_std_slopes[row, real] = z * z - 1
            log_probs[row] -= f32(0.5) * z * z + log_std + _HALF_LOG_TWO_PI
            entropy += log_std + 0.5 + _HALF_LOG_TWO_PI
    return Pass(
        activations, value_activations, log_probs, log_prob_slopes, log_std_slopes, entropy / len(rows), entropy_slopes
    )


@kernel
def backpropagate(
    parameters: np.ndarray,
    batch: PolicyBatch,
    rows: np.ndarray,
    evaluated: Pass,
    d_log_probs: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """The gradient of mean(policy term + value_weight·(R − V)² − entropy_weight·H), given the policy term's
    derivative by each log-probability. Returns the mean of (R − V)²."""
    is_separate, share = len(batch.value_layout) > 0, f32(1 / len(rows))
    values = evaluated.value_activations[-1]
    d_outputs = np.empty_like(evaluated.log_prob_slopes)
    d_values = np.empty(values.shape, np.float32) if is_separate else d_outputs
    gradient[: batch.reals.shape[1]] = -batch.entropy_weight
    value_loss = 0.0
    for row, item in enumerate(rows):
        for column in range(d_outputs.shape[1]):
            from_policy = d_log_probs[row] * evaluated.log_prob_slopes[row, column]
            d_outputs[row, column] = share * (
                from_policy - batch.entropy_weight * evaluated.entropy_slopes[row, column]
            )
        for real in range(batch.reals.shape[1]):
            gradient[real] += share * d_log_probs[row] * evaluated.log_std_slopes[row, real]
        error = values[row, -1] - batch.returns[item]
        d_values[row, -1] = share * 2 * batch.value_weight * error
        value_loss += share * error * error
    backward(parameters, batch.layout, batch.tanh, evaluated.activations, d_outputs, gradient)
    if is_separate:
        backward(parameters, batch.value_layout, batch.tanh, evaluated.value_activations, d_values, gradient)
    return value_loss


@kernel
def _policy_gradient(
    parameters: np.ndarray, batch: PolicyBatch, rows: np.ndarray, gradient: np.ndarray
) -> tuple[float, float, float, float]:
    evaluated = evaluate(parameters, batch, rows)
    d_log_probs = np.empty(len(rows), np.float32)
    policy_loss = 0.0
    for row, item in enumerate(rows):
        d_log_probs[row] = -batch.advantages[item]
        policy_loss -= batch.advantages[item] * evaluated.log_probs[row] / len(rows)
    value_loss = backpropagate(parameters, batch, rows, evaluated, d_log_probs, gradient)
    loss = policy_loss + batch.value_weight * value_loss - batch.entropy_weight * evaluated.entropy
    return loss, policy_loss, value_loss, evaluated.entropy


class PolicyGradientKernel(Kernel):
    """Of `PolicyGradientLoss`."""

    METRICS: ClassVar[tuple[str, ...]] = ("loss", "policy_loss", "value_loss", "entropy")

    def hold(self, batch: Steps[Estimates], step: int) -> None:
        perceptron, inputs = self.perceptron, batch.observations
        choices, reals = perceptron.spec.actions.split(batch.actions)
        self.batch = PolicyBatch(
            layout=perceptron.layout,
            value_layout=perceptron.value_layout,
            tanh=perceptron.tanh,
            group_sizes=np.array(perceptron.spec.actions.sizes, np.int64),
            features=perceptron.features(inputs.leaves),
            legal=perceptron.legal(inputs.mask, inputs.rows),
            # Copies, since numba would compile again for read-only arrays.
            choices=choices.copy(),
            reals=reals.copy(),
            acting_log_probs=batch.acting_log_probs.astype(np.float32),
            advantages=batch.targets.advantages.astype(np.float32),
            returns=batch.targets.returns.astype(np.float32),
            value_weight=self.settings.value_weight,
            entropy_weight=self.settings.entropy_weight(step),
        )

    def differentiate(self, rows: np.ndarray) -> tuple[float, ...]:
        return _policy_gradient(self.perceptron.parameters, self.batch, rows, self.gradient)
