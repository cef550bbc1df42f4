"""The derivative of `DQNLoss`, for the compiled path."""

import math
from typing import NamedTuple

import numpy as np

from raylearn.algorithms.dqn.loss import LOWEST_LOG_POLICY
from raylearn.learning.batches import Teaching, Transitions
from raylearn.learning.compiled.engine import Kernel
from raylearn.models.compiled.layers import backward, f32, forward, kernel, predict, take_rows
from raylearn.models.heads import QHead


class _Batch(NamedTuple):
    """The model's shape, arrays with a row for each transition, and the loss's settings."""

    layout: np.ndarray
    tanh: bool
    dueling: bool
    x_tm1: np.ndarray
    legal_tm1: np.ndarray
    a_tm1: np.ndarray
    r_t: np.ndarray
    discount_t: np.ndarray
    x_t: np.ndarray
    legal_t: np.ndarray
    weights: np.ndarray
    teaching_weights: np.ndarray
    margins: np.ndarray
    double: bool
    huber_delta: float
    quantiles: int
    munchausen: bool
    tau: float
    alpha: float
    lowest_log_policy: float


@kernel
def _q_value(outputs: np.ndarray, legal: np.ndarray, row: int, action: int, dueling: bool) -> float:
    if not dueling:
        return outputs[row, action]
    total, count = f32(0), f32(0)
    for other in range(legal.shape[1]):
        total += outputs[row, other] * legal[row, other]
        count += legal[row, other]
    return outputs[row, action] + outputs[row, legal.shape[1]] - total / count


@kernel
def _best_action(outputs: np.ndarray, legal: np.ndarray, row: int) -> int:
    best, highest = 0, f32(-np.inf)
    for action in range(legal.shape[1]):
        if legal[row, action] and outputs[row, action] > highest:
            best, highest = action, outputs[row, action]
    return best


@kernel
def _soft_margin(outputs: np.ndarray, legal: np.ndarray, row: int, best: int, tau: float) -> float:
    """The soft value, less the best Q-value."""
    total = 0.0
    for action in range(legal.shape[1]):
        if legal[row, action]:
            total += math.exp((outputs[row, action] - outputs[row, best]) / tau)
    return tau * math.log(total)


@kernel
def _munchausen_bonus(outputs: np.ndarray, legal: np.ndarray, row: int, action: int, batch: _Batch) -> float:
    best = _best_action(outputs, legal, row)
    gap = outputs[row, action] - outputs[row, best] - _soft_margin(outputs, legal, row, best, batch.tau)
    return batch.alpha * max(gap, batch.tau * batch.lowest_log_policy)


@kernel
def _margin_loss(
    outputs: np.ndarray, legal: np.ndarray, action: int, margin: float, share: float, d_outputs: np.ndarray
) -> float:
    """Of one row. A difference of Q-values is that of the advantages."""
    rival, excess = action, 0.0
    for other in range(len(legal)):
        if legal[other] and other != action and outputs[other] + margin - outputs[action] > excess:
            rival, excess = other, outputs[other] + margin - outputs[action]
    d_outputs[rival] += share
    d_outputs[action] -= share
    return share * excess


@kernel
def _pinball(quantiles: np.ndarray, samples: np.ndarray, share: float, d_quantiles: np.ndarray) -> float:
    count, loss = len(quantiles), f32(0)
    for i in range(count):
        level, slope = f32((i + 0.5) / count), f32(0)
        for j in range(count):
            error = samples[j] - quantiles[i]
            weight = level - f32(error < 0)
            loss += weight * error
            slope += weight
        d_quantiles[i] = -share * slope / count**2
    return share * float(loss) / count**2


@kernel
def _differentiate(
    parameters: np.ndarray,
    target: np.ndarray,
    batch: _Batch,
    rows: np.ndarray,
    gradient: np.ndarray,
    errors: np.ndarray,
) -> tuple[float, float]:
    layout, tanh, dueling = batch.layout, batch.tanh, batch.dueling
    x_t, legal, next_legal = (
        take_rows(batch.x_t, rows),
        take_rows(batch.legal_tm1, rows),
        take_rows(batch.legal_t, rows),
    )
    evaluator = predict(target, layout, tanh, x_t)
    selector = predict(parameters, layout, tanh, x_t) if batch.double else evaluator
    x_tm1 = take_rows(batch.x_tm1, rows)
    previous = predict(target, layout, tanh, x_tm1) if batch.munchausen else evaluator
    activations = forward(parameters, layout, tanh, x_tm1)
    samples = np.empty(batch.quantiles, np.float32)
    d_outputs = np.zeros(evaluator.shape, np.float32)
    loss = mean_q = 0.0
    for row, item in enumerate(rows):
        action, share = batch.a_tm1[item], batch.weights[item] / len(rows)
        a_t, r_t, discount_t = _best_action(selector, next_legal, row), batch.r_t[item], batch.discount_t[item]
        goal = r_t + discount_t * _q_value(evaluator, next_legal, row, a_t, dueling)
        if batch.munchausen:
            goal += discount_t * _soft_margin(evaluator, next_legal, row, a_t, batch.tau)
            goal += _munchausen_bonus(previous, legal, row, action, batch)
        q_tm1 = _q_value(activations[-1], legal, row, action, dueling)
        error = errors[item] = goal - q_tm1
        quadratic = min(abs(error), batch.huber_delta)
        loss += share * quadratic * (abs(error) - 0.5 * quadratic)
        mean_q += q_tm1 / len(rows)
        d_q = d_outputs[row, action] = -share * math.copysign(quadratic, error)
        if dueling:
            d_outputs[row, legal.shape[1]] = d_q
            count = 0
            for other in range(legal.shape[1]):
                count += legal[row, other]
            for other in range(legal.shape[1]):
                d_outputs[row, other] -= d_q / count * legal[row, other]
        teaching_share = share * batch.teaching_weights[item]
        if teaching_share > 0:
            loss += _margin_loss(
                activations[-1][row], legal[row], action, batch.margins[item], teaching_share, d_outputs[row]
            )
        if batch.quantiles:
            first = legal.shape[1] + dueling
            for j in range(batch.quantiles):
                samples[j] = r_t + discount_t * evaluator[row, first + a_t * batch.quantiles + j]
            own = slice(first + action * batch.quantiles, first + (action + 1) * batch.quantiles)
            loss += _pinball(activations[-1][row][own], samples, share, d_outputs[row][own])
    backward(parameters, layout, tanh, activations, d_outputs, gradient)
    return loss, mean_q


class DQNKernel(Kernel):
    METRICS = ("loss", "q")

    def hold(self, batch: Transitions, step: int) -> None:
        perceptron, before, after = self.perceptron, batch.observations, batch.next_observations
        head, settings = perceptron.spec.head, self.settings
        assert isinstance(head, QHead)
        teaching = batch.teaching or Teaching(*np.zeros((2, before.rows)))
        self.batch = _Batch(
            layout=perceptron.layout,
            tanh=perceptron.tanh,
            dueling=head.dueling,
            x_tm1=perceptron.features(before.leaves),
            legal_tm1=perceptron.legal(before.mask, before.rows),
            # Copies, since numba would compile again for read-only arrays.
            a_tm1=batch.actions.astype(np.int64),
            r_t=batch.returns.astype(np.float32),
            discount_t=batch.discounts.astype(np.float32),
            x_t=perceptron.features(after.leaves),
            legal_t=perceptron.legal(after.mask, after.rows),
            weights=batch.weights.astype(np.float32),
            teaching_weights=teaching.weights.astype(np.float32),
            margins=teaching.margins.astype(np.float32),
            double=settings.double and not settings.munchausen,
            huber_delta=settings.huber_delta or math.inf,
            quantiles=head.quantiles or 0,
            munchausen=settings.munchausen,
            tau=settings.munchausen_temperature,
            alpha=settings.munchausen_share,
            lowest_log_policy=LOWEST_LOG_POLICY,
        )

    def differentiate(self, rows: np.ndarray) -> tuple[float, ...]:
        return _differentiate(self.perceptron.parameters, self.target, self.batch, rows, self.gradient, self.errors)
