"""The activation functions and their derivatives, on lanes."""

from typing import Any

import numpy as np

from raylearn.models.compiled.lanes import clip, where_positive
from raylearn.models.compiled.loops import compiled, f32

LINEAR, RELU, TANH = range(3)
_TANH_LIMIT = f32(7.9053111)


@compiled
def tanh(lanes: Any) -> Any:
    """A 13/6 rational fit, good to float32 rounding (coefficients as in Eigen). Unlike libm it vectorizes."""
    x = clip(lanes, -_TANH_LIMIT, _TANH_LIMIT)
    s = x * x
    odd = (s * f32(-2.76076847742355e-16) + f32(2.00018790482477e-13)) * s + f32(-8.60467152213735e-11)
    odd = (odd * s + f32(5.12229709037114e-08)) * s + f32(1.48572235717979e-05)
    odd = (odd * s + f32(6.37261928875436e-04)) * s + f32(4.89352455891786e-03)
    even = (s * f32(1.19825839466702e-06) + f32(1.18534705686654e-04)) * s + f32(2.26843463243900e-03)
    return x * odd / (even * s + f32(4.89352518554385e-03))


@compiled
def activated(sums: Any, activation: int) -> Any:
    if activation == RELU:
        return clip(sums, f32(0), f32(np.inf))
    if activation == TANH:
        return tanh(sums)
    return sums


@compiled
def through_activation(slopes: Any, outputs: Any, activation: int) -> Any:
    if activation == RELU:
        return where_positive(outputs, slopes)
    if activation == TANH:
        return slopes * (f32(1) - outputs * outputs)
    return slopes
