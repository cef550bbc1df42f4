"""A block of DQN updates in one compiled call."""

import math

import numpy as np

from raylearn.models.compiled.layers import backward, f32, forward, kernel, predict
from raylearn.models.compiled.optimizers import optimize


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
def learn_block(
    parameters: np.ndarray,
    target: np.ndarray,
    statistics: np.ndarray,
    gradient: np.ndarray,
    model: tuple[np.ndarray, bool, bool],
    block: tuple[np.ndarray, ...],
    rule: tuple[int, bool, float, int, float],
    optimizer: tuple[float, bool, float, float],
    updates_before: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Update on each minibatch of `block` in turn. Returns every row's TD error, and the means of the
    loss, Q and the gradient's norm. It stops at the first gradient that is not finite."""
    layout, tanh, dueling = model
    x_tm1, legal_tm1, a_tm1, r_t, discount_t, x_t, legal_t, weights = block
    batch_size, double, huber_delta, target_every, target_tau = rule
    lr, adam, epsilon, max_norm = optimizer
    updates = len(r_t) // batch_size
    errors = np.zeros(len(r_t), np.float32)
    totals = np.zeros(3)
    for update in range(updates):
        start, end = update * batch_size, (update + 1) * batch_size
        legal, next_legal = legal_tm1[start:end], legal_t[start:end]
        evaluator = predict(target, layout, tanh, x_t[start:end])
        selector = predict(parameters, layout, tanh, x_t[start:end]) if double else evaluator
        activations = forward(parameters, layout, tanh, x_tm1[start:end])
        d_outputs = np.zeros(evaluator.shape, np.float32)
        for row in range(batch_size):
            item, action = start + row, a_tm1[start + row]
            q_t = _q_value(evaluator, next_legal, row, _best_action(selector, next_legal, row), dueling)
            q_tm1 = _q_value(activations[-1], legal, row, action, dueling)
            error = errors[item] = r_t[item] + discount_t[item] * q_t - q_tm1
            quadratic = min(abs(error), huber_delta)
            totals[0] += weights[item] * quadratic * (abs(error) - 0.5 * quadratic) / batch_size
            totals[1] += q_tm1 / batch_size
            d_q = -weights[item] * math.copysign(quadratic, error) / batch_size
            d_outputs[row, action] = d_q
            if dueling:
                d_outputs[row, legal.shape[1]] = d_q
                count = 0
                for other in range(legal.shape[1]):
                    count += legal[row, other]
                for other in range(legal.shape[1]):
                    d_outputs[row, other] -= d_q / count * legal[row, other]
        if not math.isfinite(totals[0]):
            break
        backward(parameters, layout, tanh, activations, d_outputs, gradient)
        step = updates_before + update + 1
        totals[2] += optimize(parameters, statistics, gradient, step, lr, adam, epsilon, max_norm)
        if not math.isfinite(totals[2]):
            break
        if step % target_every == 0:
            tau, keep = f32(target_tau), f32(1 - target_tau)
            for i in range(len(target)):
                target[i] = keep * target[i] + tau * parameters[i]
    return errors, totals / updates
