"""Fully connected layers, with layer norms between them, as one compiled call each way, and the ways to combine them.

Inside, each feature is a row and each sample a column. A vector of lanes then holds one feature of sixteen samples, so
layers of any width fill the registers, and a norm needs no sum across lanes.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from raylearn.models.compiled.activations import LINEAR, activated, through_activation
from raylearn.models.compiled.lanes import load, square_root, store, total, zeros
from raylearn.models.compiled.layout import Affine, Slot, Vectors, aligned_zeros
from raylearn.models.compiled.loops import f32, in_place, without_gil
from raylearn.models.compiled.matrices import multiply, transpose
from raylearn.models.spec import LANES

_NORM_EPSILON = f32(1e-5)  # PyTorch's


class Stage(NamedTuple):
    """A matrix, or a layer norm if the weight is a vector, and the activation after it."""

    slots: Affine
    activation: int = LINEAR


@in_place
def _add_bias(sums: np.ndarray, bias: np.ndarray, activation: int, columns: int) -> None:
    for feature in range(len(sums)):
        first = feature * sums.shape[1]
        offset = bias[feature]
        for at in range(first, first + columns, LANES):
            store(sums, at, activated(load(sums, at) + offset, activation))


@in_place
def _through_bias(slopes: np.ndarray, outputs: np.ndarray, d_bias: np.ndarray, activation: int, columns: int) -> None:
    for feature in range(len(slopes)):
        first = feature * slopes.shape[1]
        sums = zeros()
        for at in range(first, first + columns, LANES):
            slope = through_activation(load(slopes, at), load(outputs, at), activation)
            store(slopes, at, slope)
            sums += slope
        d_bias[feature] = total(sums)


@in_place
def _normalize(
    inputs: np.ndarray, weight: np.ndarray, precisions: np.ndarray, outputs: np.ndarray, columns: int
) -> None:
    """`inputs` become (x − mean)/σ, and `precisions` each sample's 1/σ."""
    pitch = inputs.shape[1]
    share = f32(1 / len(inputs))
    for column in range(0, columns, LANES):
        sums = squares = zeros()
        for at in range(column, inputs.size, pitch):
            sums += load(inputs, at)
        mean = sums * share
        for at in range(column, inputs.size, pitch):
            deviation = load(inputs, at) - mean
            squares += deviation * deviation
        precision = f32(1) / square_root(squares * share + _NORM_EPSILON)
        store(precisions, column, precision)
        for feature in range(len(inputs)):
            at = feature * pitch + column
            normal = (load(inputs, at) - mean) * precision
            store(inputs, at, normal)
            store(outputs, at, normal * weight[feature])


@in_place
def _through_norm(
    slopes: np.ndarray,
    normal: np.ndarray,
    precisions: np.ndarray,
    weight: np.ndarray,
    d_weight: np.ndarray,
    columns: int,
) -> None:
    pitch = normal.shape[1]
    share = f32(1 / len(normal))
    for feature in range(len(normal)):
        sums = zeros()
        for at in range(feature * pitch, feature * pitch + columns, LANES):
            sums += load(slopes, at) * load(normal, at)
            store(slopes, at, load(slopes, at) * weight[feature])
        d_weight[feature] = total(sums)
    for column in range(0, columns, LANES):
        sums = along = zeros()
        for at in range(column, normal.size, pitch):
            sums += load(slopes, at)
            along += load(slopes, at) * load(normal, at)
        mean = sums * share
        along = along * share
        precision = load(precisions, column)
        for at in range(column, normal.size, pitch):
            store(slopes, at, precision * (load(slopes, at) - mean - along * load(normal, at)))


@without_gil
def _forward(stages: np.ndarray, parameters: np.ndarray, tape: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The tape gets the inputs and each stage's outputs, one beneath the other. A spare row follows each, in which a
    norm keeps its precisions."""
    samples, width = inputs.shape
    columns = -(-samples // LANES) * LANES  # rounded up to whole vectors
    top = 0
    transpose(inputs, tape, samples, width)
    for index in range(len(stages)):
        weight_at, bias_at, after, activation, is_norm = stages[index]
        before = tape[top : top + width]
        outputs = tape[top + width + 1 : top + width + 1 + after]
        if is_norm:
            _normalize(before, parameters[weight_at:], tape[top + width], outputs, columns)
        else:
            multiply(parameters[weight_at : weight_at + after * width].reshape(after, width), before, outputs, columns)
        _add_bias(outputs, parameters[bias_at:], activation, columns)
        top += width + 1
        width = after
    by_sample = np.empty((samples, width), np.float32)
    transpose(tape[top:], by_sample, width, samples)
    return by_sample


@without_gil
def _backward(
    stages: np.ndarray,
    parameters: np.ndarray,
    gradient: np.ndarray,
    tape: np.ndarray,
    scratch: np.ndarray,
    d_outputs: np.ndarray,
    input_width: int,
    trains: bool,
    passes_back: bool,
) -> np.ndarray:
    """`scratch` has three parts with room for any stage's outputs: two for slopes, and one for samples as rows."""
    samples, width = d_outputs.shape
    columns = -(-samples // LANES) * LANES  # rounded up to whole vectors
    top = len(tape) - width - 1
    slopes, earlier_slopes = scratch[0], scratch[1]
    by_sample = scratch[2].reshape(tape.shape[1], -1)
    discarded = by_sample[0]  # takes the small gradients of a pass that does not train
    slopes[:width, samples:columns] = 0
    transpose(d_outputs, slopes, samples, width)
    for index in range(len(stages) - 1, -1, -1):
        weight_at, bias_at, after, activation, is_norm = stages[index]
        width = stages[index - 1, 2] if index else input_width
        d_bias = gradient[bias_at:] if trains else discarded
        _through_bias(slopes[:after], tape[top:], d_bias, activation, columns)
        top -= width + 1
        before = tape[top : top + width]
        if is_norm:
            d_weight = gradient[weight_at:] if trains else discarded
            _through_norm(slopes, before, tape[top + width], parameters[weight_at:], d_weight, columns)
            continue
        own = slice(weight_at, weight_at + after * width)
        if trains:
            transpose(before, by_sample, width, samples)
            multiply(slopes[:after, :samples], by_sample, gradient[own].reshape(after, width), width)
        if index or passes_back:
            multiply(parameters[own].reshape(after, width).T, slopes, earlier_slopes, columns)
            slopes, earlier_slopes = earlier_slopes, slopes
    if not passes_back:
        return d_outputs
    d_inputs = np.empty((samples, width), np.float32)
    transpose(slopes, d_inputs, width, samples)
    return d_inputs


def _pitch(count: int) -> int:
    """Room for so many floats in an odd number of cache lines, so that a column spreads over the whole cache."""
    return (-(-count // LANES) | 1) * LANES


class Perceptron:
    def __init__(self, vectors: Vectors, stages: list[Stage], is_first: bool = False) -> None:
        """Nothing comes before a first one, so it passes nothing back while it trains."""
        self._parameters = vectors.parameters
        self._gradient = vectors.gradient
        self._is_first = is_first
        self._widths = [stages[0].slots.weight.shape[-1], *(stage.slots.bias.shape[0] for stage in stages)]
        self._stages = np.array(
            [
                (weight.offset, bias.offset, bias.shape[0], activation, len(weight.shape) == 1)
                for (weight, bias), activation in stages
            ]
        )
        self._room = np.zeros(0, np.float32)
        self._lay_out(0)

    def _lay_out(self, samples: int) -> None:
        pitch = _pitch(samples)
        tape_rows = sum(self._widths) + len(self._widths)
        widest = _pitch(max(self._widths))
        size = (tape_rows + 3 * widest) * pitch
        if len(self._room) < size:
            self._room = aligned_zeros(size)
        rows = self._room[:size].reshape(-1, pitch)
        self._samples = samples
        self._tape = rows[:tape_rows]
        self._scratch = rows[tape_rows:].reshape(3, -1, pitch)
        self._tape[: self._widths[0], samples:] = 0  # an earlier NaN in a spare lane would reach the gradient

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        if len(inputs) != self._samples:
            self._lay_out(len(inputs))
        return _forward(self._stages, self._parameters, self._tape, inputs)

    def backward(self, d_outputs: np.ndarray, trains: bool = True) -> np.ndarray:
        return _backward(
            self._stages,
            self._parameters,
            self._gradient,
            self._tape,
            self._scratch,
            d_outputs,
            self._widths[0],
            trains,
            not (trains and self._is_first),
        )


class Layer(Protocol):
    def forward(self, inputs: Any) -> np.ndarray: ...

    def backward(self, d_outputs: np.ndarray, trains: bool = True) -> np.ndarray:
        """For the latest `forward`: the derivative by its inputs. It may change `d_outputs`, and if it `trains`, it
        overwrites its part of the gradient."""


class Stack:
    def __init__(self, layers: list[Layer]) -> None:
        self._layers = layers

    def forward(self, inputs: Any) -> np.ndarray:
        for layer in self._layers:
            inputs = layer.forward(inputs)
        return inputs

    def backward(self, d_outputs: np.ndarray, trains: bool = True) -> np.ndarray:
        for layer in reversed(self._layers):
            d_outputs = layer.backward(d_outputs, trains)
        return d_outputs


class Streams:
    """A head whose row for the state value reads one stream, and whose other rows read the other."""

    def __init__(
        self, vectors: Vectors, head: Affine, value_row: int, advantages: list[Stage], value: list[Stage]
    ) -> None:
        width = head.weight.shape[1]
        row = Affine(Slot(head.weight.offset + value_row * width, (1, width)), Slot(head.bias.offset + value_row, (1,)))
        self._advantages = Perceptron(vectors, [*advantages, Stage(head)])
        self._value = Perceptron(vectors, [*value, Stage(row)])
        self._column = slice(value_row, value_row + 1)

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        outputs = self._advantages.forward(inputs)
        outputs[:, self._column] = self._value.forward(inputs)
        return outputs

    def backward(self, d_outputs: np.ndarray, trains: bool = True) -> np.ndarray:
        d_value = d_outputs[:, self._column].copy()
        d_outputs[:, self._column] = 0
        # In this order: the first zeroes the gradient of the head's value row, and the second writes it.
        return self._advantages.backward(d_outputs, trains) + self._value.backward(d_value, trains)
