"""Adam and RMSProp as PyTorch defines them, after clipping the gradient's norm."""

import math

import numpy as np

from raylearn.learning.settings import ADAM_BETAS, RMSPROP_DECAY
from raylearn.models.compiled.loops import f32, in_place

# A dead unit's statistics decay into denormal numbers, on which many CPUs are a hundred times slower.
# Smaller ones become 0, by expressions that compile without a branch, so that the loops stay vectorized.
_NEGLIGIBLE = f32(1e-30)


@in_place
def optimize(
    parameters: np.ndarray,
    statistics: np.ndarray,
    gradient: np.ndarray,
    number: int,
    lr: float,
    adam: bool,
    epsilon: float,
    max_norm: float,
) -> float:
    """Makes the update of this `number`, counted from 1. `statistics` is [2, size]: the running mean of the
    gradient and of its square. Returns the gradient's norm; unless that is finite, nothing changes."""
    squares = f32(0)
    for i in range(len(gradient)):
        squares += gradient[i] * gradient[i]
    norm = math.sqrt(squares)
    if not math.isfinite(norm):
        return norm
    clip = f32(min(1.0, max_norm / (norm + 1e-6)))
    offset = f32(epsilon)
    first, second = statistics[0], statistics[1]
    if adam:
        rate = f32(lr / (1 - ADAM_BETAS[0] ** float(number)))
        unbias = f32((1 - ADAM_BETAS[1] ** float(number)) ** -0.5)
        for i in range(len(gradient)):
            g = gradient[i] * clip
            mean = first[i] + f32(1 - ADAM_BETAS[0]) * (g - first[i])
            square = second[i] + f32(1 - ADAM_BETAS[1]) * (g * g - second[i])
            first[i] = mean if abs(mean) > _NEGLIGIBLE else f32(0)
            second[i] = square if square > _NEGLIGIBLE else f32(0)
            parameters[i] -= rate * mean / (np.sqrt(square) * unbias + offset)
    else:
        rate = f32(lr)
        for i in range(len(gradient)):
            g = gradient[i] * clip
            square = second[i] + f32(1 - RMSPROP_DECAY) * (g * g - second[i])
            second[i] = square if square > _NEGLIGIBLE else f32(0)
            parameters[i] -= rate * g / (np.sqrt(square) + offset)
    return norm


@in_place
def move_towards(slow: np.ndarray, fast: np.ndarray, tau: float) -> None:
    for i in range(len(slow)):
        slow[i] = f32(1 - tau) * slow[i] + f32(tau) * fast[i]
