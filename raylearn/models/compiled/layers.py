"""Forward and backward passes. A `layout` has a row per layer: offset, inputs, outputs. From the
offset the vector holds the weight [outputs, inputs] and then the bias, as PyTorch orders them."""

import numpy as np
from numba import njit

# Reordering sums lets loops vectorize. NaN and infinity keep their meaning.
kernel = njit(cache=True, fastmath={"contract", "reassoc", "arcp", "nsz"}, error_model="numpy")
f32 = np.float32


@kernel
def _tanh_in_place(values: np.ndarray) -> None:
    # A 13/6 rational fit, good to float32 rounding (coefficients as in Eigen). Unlike libm it vectorizes.
    for i in range(len(values)):
        x = values[i]
        x = f32(7.9053111) if x > f32(7.9053111) else x
        x = f32(-7.9053111) if x < f32(-7.9053111) else x
        s = x * x
        odd = (s * f32(-2.76076847742355e-16) + f32(2.00018790482477e-13)) * s + f32(-8.60467152213735e-11)
        odd = (odd * s + f32(5.12229709037114e-08)) * s + f32(1.48572235717979e-05)
        odd = (odd * s + f32(6.37261928875436e-04)) * s + f32(4.89352455891786e-03)
        even = (s * f32(1.19825839466702e-06) + f32(1.18534705686654e-04)) * s + f32(2.26843463243900e-03)
        values[i] = x * odd / (even * s + f32(4.89352518554385e-03))


@kernel
def _layer(vector: np.ndarray, layout: np.ndarray, layer: int) -> tuple[np.ndarray, np.ndarray]:
    offset, inputs, outputs = layout[layer, 0], layout[layer, 1], layout[layer, 2]
    middle = offset + inputs * outputs
    return vector[offset:middle].reshape(outputs, inputs), vector[middle : middle + outputs]


@kernel
def forward(parameters: np.ndarray, layout: np.ndarray, tanh: bool, inputs: np.ndarray) -> list[np.ndarray]:
    """The inputs and every layer's outputs. The last layer has no activation."""
    activations = [inputs]
    for layer in range(len(layout)):
        weight, bias = _layer(parameters, layout, layer)
        outputs = np.dot(activations[-1], weight.T)
        for row in range(outputs.shape[0]):
            for column in range(outputs.shape[1]):
                outputs[row, column] += bias[column]
        if layer < len(layout) - 1:
            values = outputs.reshape(-1)
            if tanh:
                _tanh_in_place(values)
            else:
                for i in range(len(values)):
                    values[i] = f32(0) if values[i] < 0 else values[i]
        activations.append(outputs)
    return activations


@kernel
def predict(parameters: np.ndarray, layout: np.ndarray, tanh: bool, inputs: np.ndarray) -> np.ndarray:
    return forward(parameters, layout, tanh, inputs)[-1]


@kernel
def backward(
    parameters: np.ndarray,
    layout: np.ndarray,
    tanh: bool,
    activations: list[np.ndarray],
    d_outputs: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Overwrite these layers' part of `gradient`, given the loss's derivative by their outputs."""
    for layer in range(len(layout) - 1, -1, -1):
        d_weight, d_bias = _layer(gradient, layout, layer)
        np.dot(d_outputs.T, activations[layer], d_weight)
        for column in range(len(d_bias)):
            d_bias[column] = 0
        for row in range(d_outputs.shape[0]):
            for column in range(d_outputs.shape[1]):
                d_bias[column] += d_outputs[row, column]
        if layer:
            d_outputs = np.dot(d_outputs, _layer(parameters, layout, layer)[0])
            slopes, values = d_outputs.reshape(-1), activations[layer].reshape(-1)
            if tanh:
                for i in range(len(values)):
                    slopes[i] *= f32(1) - values[i] * values[i]
            else:
                for i in range(len(values)):
                    slopes[i] = slopes[i] if values[i] > 0 else f32(0)
