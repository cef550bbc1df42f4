"""The derivative of `SACLoss`, for the compiled path."""

import math
from typing import NamedTuple

import numpy as np

from raylearn.exploration.distributions import HIGHEST_LOG_STD, LOWEST_LOG_STD
from raylearn.learning.batches import Transitions
from raylearn.learning.compiled.engine import Kernel
from raylearn.models.compiled.layers import (
    backward,
    backward_to_inputs,
    f32,
    forward,
    kernel,
    predict,
    side_by_side,
    take_rows,
)
from raylearn.models.heads import TEMPERATURE_SPEED

_LOG_STD_RANGE = HIGHEST_LOG_STD - LOWEST_LOG_STD
_LOG_PROB_OFFSET = 0.5 * math.log(2 * math.pi) + 2 * math.log(2)


class _Batch(NamedTuple):
    """The model's shape, arrays with a row for each transition, and the loss's settings."""

    layout: np.ndarray
    critics: tuple[np.ndarray, ...]
    tanh: bool
    x_tm1: np.ndarray
    a_tm1: np.ndarray
    noise_tm1: np.ndarray
    r_t: np.ndarray
    discount_t: np.ndarray
    x_t: np.ndarray
    noise_t: np.ndarray
    weights: np.ndarray
    target_entropy: float


class _Draw(NamedTuple):
    actions: np.ndarray
    log_probs: np.ndarray
    shifts: np.ndarray
    """σ·noise."""


class _Sums(NamedTuple):
    """A part of the loss, and the means that are logged with it."""

    loss: float
    q: float = 0.0
    value_loss: float = 0.0
    entropy: float = 0.0


@kernel
def _odds(output: float) -> float:
    return -HIGHEST_LOG_STD / LOWEST_LOG_STD * np.exp(min(max(-output, -60.0), 60.0))


@kernel
def _draw(outputs: np.ndarray, noise: np.ndarray) -> _Draw:
    count, reals = noise.shape
    actions, shifts, log_probs = np.empty_like(noise), np.empty_like(noise), np.zeros(count, np.float32)
    for row in range(count):
        for real in range(reals):
            log_std = f32(LOWEST_LOG_STD + _LOG_STD_RANGE / (1 + _odds(outputs[row, reals + real])))
            shifts[row, real] = np.exp(log_std) * noise[row, real]
            u = outputs[row, real] + shifts[row, real]
            decay = np.exp(f32(-2) * abs(u))
            actions[row, real] = math.copysign((1 - decay) / (1 + decay), u)
            log_probs[row] += 2 * (abs(u) + np.log(f32(1) + decay)) - 0.5 * noise[row, real] ** 2 - log_std
        log_probs[row] -= reals * _LOG_PROB_OFFSET
    return _Draw(actions, log_probs, shifts)


@kernel
def _goals(parameters: np.ndarray, target: np.ndarray, batch: _Batch, rows: np.ndarray, alpha: float) -> np.ndarray:
    x_t = take_rows(batch.x_t, rows)
    drawn = _draw(predict(parameters, batch.layout, batch.tanh, x_t), take_rows(batch.noise_t, rows))
    judged = side_by_side(x_t, drawn.actions)
    first = predict(target, batch.critics[0], batch.tanh, judged)
    second = predict(target, batch.critics[1], batch.tanh, judged)
    goals = np.empty(len(rows), np.float32)
    for row, item in enumerate(rows):
        v_t = min(first[row, 0], second[row, 0]) - alpha * (drawn.log_probs[row] + batch.target_entropy)
        goals[row] = batch.r_t[item] + batch.discount_t[item] * v_t
    return goals


@kernel
def _train_critics(
    parameters: np.ndarray, batch: _Batch, rows: np.ndarray, goals: np.ndarray, gradient: np.ndarray, errors: np.ndarray
) -> _Sums:
    judged = side_by_side(take_rows(batch.x_tm1, rows), take_rows(batch.a_tm1, rows))
    loss = mean_q = value_loss = 0.0
    for item in rows:
        errors[item] = 0
    for layout in batch.critics:
        activations = forward(parameters, layout, batch.tanh, judged)
        q_tm1, d_q = activations[-1], np.empty((len(rows), 1), np.float32)
        for row, item in enumerate(rows):
            error = goals[row] - q_tm1[row, 0]
            errors[item] += abs(error) / 2
            d_q[row, 0] = -batch.weights[item] * error / len(rows)
            loss += 0.5 * batch.weights[item] * error**2 / len(rows)
            value_loss += 0.5 * error**2 / len(rows)
            mean_q += q_tm1[row, 0] / (2 * len(rows))
        backward(parameters, layout, batch.tanh, activations, d_q, gradient)
    return _Sums(loss, mean_q, value_loss, 0.0)


@kernel
def _lower_value(parameters: np.ndarray, batch: _Batch, judged: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Also fills `slopes` with its derivative by the last inputs. A row goes back through its lower critic only."""
    first = forward(parameters, batch.critics[0], batch.tanh, judged)
    second = forward(parameters, batch.critics[1], batch.tanh, judged)
    is_first_lower = first[-1][:, 0] <= second[-1][:, 0]
    for critic in range(2):
        own = np.flatnonzero(is_first_lower == (critic == 0))
        if len(own):
            activations = [take_rows(layer, own) for layer in (second if critic else first)]
            ones = np.ones((len(own), 1), np.float32)
            d_inputs = backward_to_inputs(parameters, batch.critics[critic], batch.tanh, activations, ones)
            for index, row in enumerate(own):
                for real in range(slopes.shape[1]):
                    slopes[row, real] = d_inputs[index, judged.shape[1] - slopes.shape[1] + real]
    return np.minimum(first[-1], second[-1])


@kernel
def _train_policy(parameters: np.ndarray, batch: _Batch, rows: np.ndarray, alpha: float, gradient: np.ndarray) -> _Sums:
    """And the temperature."""
    x_tm1, reals = take_rows(batch.x_tm1, rows), batch.a_tm1.shape[1]
    activations = forward(parameters, batch.layout, batch.tanh, x_tm1)
    outputs, slopes = activations[-1], np.empty((len(rows), reals), np.float32)
    drawn = _draw(outputs, take_rows(batch.noise_tm1, rows))
    q = _lower_value(parameters, batch, side_by_side(x_tm1, drawn.actions), slopes)
    d_outputs = np.empty_like(outputs)
    policy_loss = temperature_loss = entropy = 0.0
    for row, item in enumerate(rows):
        share, log_prob = batch.weights[item] / len(rows), drawn.log_probs[row]
        policy_loss += share * (alpha * log_prob - q[row, 0])
        temperature_loss -= share * alpha * (log_prob + batch.target_entropy)
        entropy -= log_prob / len(rows)
        for real in range(reals):
            action = drawn.actions[row, real]
            d_u = share * (2 * alpha * action - slopes[row, real] * (1 - action * action))
            d_log_std, odds = d_u * drawn.shifts[row, real] - share * alpha, _odds(outputs[row, reals + real])
            d_outputs[row, real] = d_u
            d_outputs[row, reals + real] = d_log_std * _LOG_STD_RANGE * odds / (1 + odds) ** 2
    backward(parameters, batch.layout, batch.tanh, activations, d_outputs, gradient)
    gradient[0] = TEMPERATURE_SPEED * temperature_loss
    return _Sums(policy_loss + temperature_loss, 0.0, 0.0, entropy)


class SACKernel(Kernel):
    METRICS = ("loss", "q", "value_loss", "entropy", "entropy_weight")

    def hold(self, batch: Transitions, step: int) -> None:
        perceptron = self.perceptron
        assert batch.noise is not None
        self.batch = _Batch(
            layout=perceptron.layout,
            critics=perceptron.critic_layouts,
            tanh=perceptron.tanh,
            x_tm1=perceptron.features(batch.observations.leaves),
            # Copies, since numba would compile again for read-only or strided arrays.
            a_tm1=batch.actions.astype(np.float32, "C"),
            noise_tm1=batch.noise[:, 0].copy(),
            r_t=batch.returns.astype(np.float32),
            discount_t=batch.discounts.astype(np.float32),
            x_t=perceptron.features(batch.next_observations.leaves),
            noise_t=batch.noise[:, 1].copy(),
            weights=batch.weights.astype(np.float32),
            target_entropy=self.settings.target_entropy * batch.actions.shape[1],
        )

    def differentiate(self, rows: np.ndarray) -> tuple[float, ...]:
        parameters = self.perceptron.parameters
        alpha = self.settings.initial_temperature * float(np.exp(TEMPERATURE_SPEED * parameters[0]))
        goals = _goals(parameters, self.target, self.batch, rows, alpha)
        critics = _train_critics(parameters, self.batch, rows, goals, self.gradient, self.errors)
        policy = _train_policy(parameters, self.batch, rows, alpha, self.gradient)
        return critics.loss + policy.loss, critics.q, critics.value_loss, policy.entropy, alpha
