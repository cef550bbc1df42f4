"""Forward and backward passes. A `layout` has a row per layer: offset, inputs, outputs. From the
offset the vector holds the weight [outputs, inputs] and then the bias, as PyTorch orders them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from raylearn.core.jit import compile_loop

f32 = np.float32


def kernel(function: Callable[..., Any]) -> Any:
    """Reordering sums lets loops vectorize. NaN and infinity keep their meaning."""
    return compile_loop(function, fastmath={"contract", "reassoc", "arcp", "nsz"}, error_model="numpy")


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
def _add_bias(outputs: np.ndarray, bias: np.ndarray, floor: float) -> None:
    """A floor of 0 applies ReLU in the same pass."""
    for row in range(outputs.shape[0]):
        for column in range(outputs.shape[1]):
            value = outputs[row, column] + bias[column]
            outputs[row, column] = floor if value < floor else value


@kernel
def _sum_rows(rows: np.ndarray, sums: np.ndarray) -> None:
    for column in range(len(sums)):
        sums[column] = 0
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            sums[column] += rows[row, column]


@kernel
def _through_activation(slopes: np.ndarray, values: np.ndarray, tanh: bool) -> None:
    # A product, since a conditional write becomes a masked store, which is very slow on some CPUs.
    for i in range(len(values)):
        slopes[i] *= f32(1) - values[i] * values[i] if tanh else min(np.ceil(values[i]), f32(1))


@kernel
def standardize(features: np.ndarray, shift: np.ndarray, scale: np.ndarray, limit: float) -> None:
    """In place, on the first columns."""
    for row in range(len(features)):
        for column in range(len(shift)):
            value = (features[row, column] - shift[column]) * scale[column]
            features[row, column] = min(max(value, f32(-limit)), f32(limit))


@kernel
def take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, which numba itself does slowly."""
    taken = np.empty((len(rows), array.shape[1]), array.dtype)
    for row in range(len(rows)):
        for column in range(array.shape[1]):
            taken[row, column] = array[rows[row], column]
    return taken


@kernel
def layer_of(vector: np.ndarray, layout: np.ndarray, layer: int) -> tuple[np.ndarray, np.ndarray]:
    offset, inputs, outputs = layout[layer, 0], layout[layer, 1], layout[layer, 2]
    middle = offset + inputs * outputs
    return vector[offset:middle].reshape(outputs, inputs), vector[middle : middle + outputs]


@kernel
def forward(parameters: np.ndarray, layout: np.ndarray, tanh: bool, inputs: np.ndarray) -> list[np.ndarray]:
    """The inputs and every layer's outputs. The last layer has no activation."""
    activations = [inputs]
    for layer in range(len(layout)):
        weight, bias = layer_of(parameters, layout, layer)
        outputs = np.dot(activations[-1], weight.T)
        is_hidden = layer < len(layout) - 1
        _add_bias(outputs, bias, f32(0) if is_hidden and not tanh else f32(-np.inf))
        if is_hidden and tanh:
            _tanh_in_place(outputs.reshape(-1))
        activations.append(outputs)
    return activations


@kernel
def predict(parameters: np.ndarray, layout: np.ndarray, tanh: bool, inputs: np.ndarray) -> np.ndarray:
    return forward(parameters, layout, tanh, inputs)[-1]


@kernel
def predict_joined(
    parameters: np.ndarray, layout: np.ndarray, value_layout: np.ndarray, tanh: bool, reals: int, inputs: np.ndarray
) -> np.ndarray:
    """The policy's outputs, the log standard deviations that the vector begins with, and the value."""
    main = predict(parameters, layout, tanh, inputs)
    is_separate = len(value_layout) > 0
    values = predict(parameters, value_layout, tanh, inputs) if is_separate else main
    policy_width = main.shape[1] if is_separate else main.shape[1] - 1
    outputs = np.empty((len(main), policy_width + reals + 1), np.float32)
    for row in range(len(main)):
        for column in range(policy_width):
            outputs[row, column] = main[row, column]
        for real in range(reals):
            outputs[row, policy_width + real] = parameters[real]
        outputs[row, -1] = values[row, -1]
    return outputs


@kernel
def side_by_side(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    joined = np.empty((len(left), left.shape[1] + right.shape[1]), np.float32)
    for row in range(len(left)):
        for column in range(left.shape[1]):
            joined[row, column] = left[row, column]
        for column in range(right.shape[1]):
            joined[row, left.shape[1] + column] = right[row, column]
    return joined


@kernel
def predict_with_critics(
    parameters: np.ndarray, layout: np.ndarray, critics: tuple[np.ndarray, np.ndarray], tanh: bool, inputs: np.ndarray
) -> np.ndarray:
    """The policy's outputs, and the lower of the critics' values for its mode."""
    outputs = predict(parameters, layout, tanh, inputs)
    judged = side_by_side(inputs, np.tanh(outputs[:, : outputs.shape[1] // 2]))
    first, second = predict(parameters, critics[0], tanh, judged), predict(parameters, critics[1], tanh, judged)
    return side_by_side(outputs, np.minimum(first, second))


@kernel
def backward_to_inputs(
    parameters: np.ndarray, layout: np.ndarray, tanh: bool, activations: list[np.ndarray], d_outputs: np.ndarray
) -> np.ndarray:
    """The derivative by the first layer's inputs, and none by the weights."""
    for layer in range(len(layout) - 1, -1, -1):
        d_outputs = np.dot(d_outputs, layer_of(parameters, layout, layer)[0])
        if layer:
            _through_activation(d_outputs.reshape(-1), activations[layer].reshape(-1), tanh)
    return d_outputs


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
        d_weight, d_bias = layer_of(gradient, layout, layer)
        np.dot(d_outputs.T, activations[layer], d_weight)
        _sum_rows(d_outputs, d_bias)
        if layer:
            d_outputs = np.dot(d_outputs, layer_of(parameters, layout, layer)[0])
            _through_activation(d_outputs.reshape(-1), activations[layer].reshape(-1), tanh)
