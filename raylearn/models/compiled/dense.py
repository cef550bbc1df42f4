"""Fully connected layers and layer norm."""

from typing import Any, Protocol

import numpy as np

from raylearn.models.compiled.lanes import load, store, where_positive
from raylearn.models.compiled.layout import Affine, Slot, Vectors
from raylearn.models.compiled.loops import TANH_LIMIT, compiled, f32, limited_tanh, sum_rows, take_rows
from raylearn.models.spec import LANES

LINEAR, RELU, TANH = range(3)
_NORM_EPSILON = f32(1e-5)  # PyTorch's


class Layer(Protocol):
    def forward(self, inputs: Any) -> np.ndarray: ...

    def backward(self, d_outputs: np.ndarray, trains: bool = True) -> np.ndarray:
        """For the latest `forward`: the derivative by its inputs. It may change `d_outputs`, and if it `trains`, it
        overwrites its part of the gradient."""

    def keep_rows(self, rows: np.ndarray) -> None:
        """Of the latest `forward`, for a `backward` that does not train."""


@compiled
def activate(outputs: np.ndarray, bias: np.ndarray, activation: int) -> None:
    lowest = f32(0) if activation == RELU else -TANH_LIMIT if activation == TANH else f32(-np.inf)
    highest = TANH_LIMIT if activation == TANH else f32(np.inf)
    for row in range(outputs.shape[0]):
        for column in range(outputs.shape[1]):
            value = outputs[row, column] + bias[column]
            value = lowest if value < lowest else value
            outputs[row, column] = highest if value > highest else value
    if activation == TANH:
        values = outputs.reshape(-1)
        for i in range(len(values)):
            values[i] = limited_tanh(values[i])


@compiled
def through_activation(d_outputs: np.ndarray, outputs: np.ndarray, activation: int) -> None:
    slopes, values = d_outputs.reshape(-1), outputs.reshape(-1)
    if activation == TANH:
        for i in range(len(values)):
            slopes[i] *= f32(1) - values[i] * values[i]
    elif activation == RELU:
        # A conditional write would become a masked store, which is very slow on some CPUs.
        whole = len(values) - len(values) % LANES
        for i in range(0, whole, LANES):
            store(slopes, i, where_positive(load(values, i), load(slopes, i)))
        for i in range(whole, len(values)):
            slopes[i] *= f32(values[i] > 0)


@compiled
def _forward(inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray, activation: int) -> np.ndarray:
    outputs = np.dot(inputs, weight.T)
    activate(outputs, bias, activation)
    return outputs


@compiled
def _backward(
    inputs: np.ndarray,
    outputs: np.ndarray,
    d_outputs: np.ndarray,
    weight: np.ndarray,
    d_weight: np.ndarray,
    d_bias: np.ndarray,
    activation: int,
    trains: bool,
    passes_back: bool,
) -> np.ndarray:
    through_activation(d_outputs, outputs, activation)
    if trains:
        np.dot(d_outputs.T, inputs, d_weight)
        sum_rows(d_outputs, d_bias)
    return np.dot(d_outputs, weight) if passes_back else d_outputs


class Dense:
    def __init__(self, vectors: Vectors, slots: Affine, activation: int, is_first: bool = False) -> None:
        self._weight, self._d_weight = vectors.of(slots.weight)
        self._bias, self._d_bias = vectors.of(slots.bias)
        self._activation, self._is_first = activation, is_first
        self._inputs = self._outputs = self._weight

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        self._inputs, self._outputs = inputs, _forward(inputs, self._weight, self._bias, self._activation)
        return self._outputs

    def keep_rows(self, rows: np.ndarray) -> None:
        self._outputs = take_rows(self._outputs, rows)

    def backward(self, d_outputs: np.ndarray, trains: bool = True) -> np.ndarray:
        """Nothing comes before a first layer, so it passes nothing back while it trains."""
        return _backward(
            self._inputs,
            self._outputs,
            d_outputs,
            self._weight,
            self._d_weight,
            self._d_bias,
            self._activation,
            trains,
            not (trains and self._is_first),
        )


@compiled
def _normalize(
    inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray, activation: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the outputs and each row's 1/σ. `inputs` become (x − mean)/σ."""
    outputs, precisions, width = np.empty_like(inputs), np.empty(len(inputs), np.float32), inputs.shape[1]
    for row in range(len(inputs)):
        total = squares = f32(0)
        for column in range(width):
            total += inputs[row, column]
        mean = total / f32(width)
        for column in range(width):
            squares += (inputs[row, column] - mean) ** 2
        precision = precisions[row] = f32(1) / np.sqrt(squares / f32(width) + _NORM_EPSILON)
        for column in range(width):
            inputs[row, column] = (inputs[row, column] - mean) * precision
            outputs[row, column] = inputs[row, column] * weight[column]
    activate(outputs, bias, activation)
    return outputs, precisions


@compiled
def _through_norm(normal: np.ndarray, precisions: np.ndarray, weight: np.ndarray, slopes: np.ndarray) -> None:
    width = normal.shape[1]
    for row in range(len(normal)):
        total = along = f32(0)
        for column in range(width):
            slopes[row, column] *= weight[column]
            total += slopes[row, column]
            along += slopes[row, column] * normal[row, column]
        total, along, precision = total / f32(width), along / f32(width), precisions[row]
        for column in range(width):
            slopes[row, column] = precision * (slopes[row, column] - total - along * normal[row, column])


class Norm:
    def __init__(self, vectors: Vectors, slots: Affine, activation: int) -> None:
        self._weight, self._d_weight = vectors.of(slots.weight)
        self._bias, self._d_bias = vectors.of(slots.bias)
        self._activation = activation
        self._normal = self._outputs = self._precisions = self._weight

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        self._normal = inputs
        self._outputs, self._precisions = _normalize(inputs, self._weight, self._bias, self._activation)
        return self._outputs

    def keep_rows(self, rows: np.ndarray) -> None:
        self._normal, self._outputs, self._precisions = self._normal[rows], self._outputs[rows], self._precisions[rows]

    def backward(self, d_outputs: np.ndarray, trains: bool = True) -> np.ndarray:
        through_activation(d_outputs, self._outputs, self._activation)
        if trains:
            sum_rows(d_outputs * self._normal, self._d_weight)
            sum_rows(d_outputs, self._d_bias)
        _through_norm(self._normal, self._precisions, self._weight, d_outputs)
        return d_outputs


class Stack:
    def __init__(self, layers: list[Layer]) -> None:
        self._layers = layers

    def forward(self, inputs: Any) -> np.ndarray:
        for layer in self._layers:
            inputs = layer.forward(inputs)
        return inputs

    def keep_rows(self, rows: np.ndarray) -> None:
        for layer in self._layers:
            layer.keep_rows(rows)

    def backward(self, d_outputs: np.ndarray, trains: bool = True) -> np.ndarray:
        for layer in reversed(self._layers):
            d_outputs = layer.backward(d_outputs, trains)
        return d_outputs


class Streams:
    """A head whose row for the state value reads one stream, and whose other rows read the other."""

    def __init__(self, vectors: Vectors, head: Affine, value_row: int, advantages: Layer, value: Layer) -> None:
        width = head.weight.shape[1]
        row = Affine(Slot(head.weight.offset + value_row * width, (1, width)), Slot(head.bias.offset + value_row, (1,)))
        self._advantages = Stack([advantages, Dense(vectors, head, LINEAR)])
        self._value = Stack([value, Dense(vectors, row, LINEAR)])
        self._column = slice(value_row, value_row + 1)

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        outputs = self._advantages.forward(inputs)
        outputs[:, self._column] = self._value.forward(inputs)
        return outputs

    def keep_rows(self, rows: np.ndarray) -> None:
        raise TypeError("only critics keep rows")

    def backward(self, d_outputs: np.ndarray, trains: bool = True) -> np.ndarray:
        d_value = d_outputs[:, self._column].copy()
        d_outputs[:, self._column] = 0
        # In this order: the first zeroes the gradient of the head's value row, and the second writes it.
        return self._advantages.backward(d_outputs, trains) + self._value.backward(d_value, trains)
