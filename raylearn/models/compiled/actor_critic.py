"""The gradient of the actor-critic loss."""

import numpy as np

from raylearn.models.compiled.layers import backward, forward, kernel


@kernel
def actor_critic_gradient(
    parameters: np.ndarray,
    model: tuple[np.ndarray, np.ndarray, bool, np.ndarray],
    rollout: tuple[np.ndarray, ...],
    value_weight: float,
    entropy_weight: float,
) -> tuple[np.ndarray, float, float, float]:
    """Returns the gradient of mean(−A·log π(a) + value_weight·(target − V)² − entropy_weight·H), and
    the means of the policy term, the squared value error and the entropy."""
    layout, value_layout, tanh, group_sizes = model
    features, legal, choices, reals, advantages, targets = rollout
    rows, first_mean = len(features), legal.shape[1]
    activations = forward(parameters, layout, tanh, features)
    separate = len(value_layout) > 0
    value_activations = forward(parameters, value_layout, tanh, features) if separate else activations
    outputs, values = activations[-1], value_activations[-1]
    d_outputs = np.zeros(outputs.shape, np.float32)
    d_values = np.zeros(values.shape, np.float32) if separate else d_outputs
    gradient = np.zeros(len(parameters), np.float32)
    policy_loss = value_loss = entropy = 0.0

    for row in range(rows):
        advantage, end = advantages[row], 0
        for group in range(len(group_sizes)):
            start, end = end, end + group_sizes[group]
            highest, total, weighted = -np.inf, 0.0, 0.0
            for column in range(start, end):
                if legal[row, column]:
                    highest = max(highest, outputs[row, column])
            for column in range(start, end):
                if legal[row, column]:
                    mass = np.exp(outputs[row, column] - highest)
                    total += mass
                    weighted += mass * outputs[row, column]
            log_total = highest + np.log(total)
            group_entropy = log_total - weighted / total
            chosen = start + choices[row, group]
            for column in range(start, end):
                if legal[row, column]:
                    log_p = outputs[row, column] - log_total
                    # ∂(−log p_a)/∂z = p − [a], and ∂(−H)/∂z = p·(log p + H)
                    slope = np.exp(log_p) * (advantage + entropy_weight * (log_p + group_entropy))
                    d_outputs[row, column] = (slope - advantage * (column == chosen)) / rows
            policy_loss -= advantage * (outputs[row, chosen] - log_total)
            entropy += group_entropy
        for real in range(reals.shape[1]):
            log_std = parameters[real]
            z = (reals[row, real] - outputs[row, first_mean + real]) * np.exp(-log_std)
            d_outputs[row, first_mean + real] = -advantage * z * np.exp(-log_std) / rows
            gradient[real] -= (advantage * (z * z - 1) + entropy_weight) / rows
            policy_loss += advantage * (0.5 * z * z + log_std + 0.5 * np.log(2 * np.pi))
            entropy += log_std + 0.5 * np.log(2 * np.pi * np.e)
        error = values[row, values.shape[1] - 1] - targets[row]
        d_values[row, values.shape[1] - 1] = 2 * value_weight * error / rows
        value_loss += error * error

    backward(parameters, layout, tanh, activations, d_outputs, gradient)
    if separate:
        backward(parameters, value_layout, tanh, value_activations, d_values, gradient)
    return gradient, policy_loss / rows, value_loss / rows, entropy / rows
