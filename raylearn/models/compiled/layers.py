"""What a layer is, and the ways in which layers combine."""

from typing import Any, Protocol

import numpy as np

from raylearn.models.compiled.layout import Affine, Slot, Vectors
from raylearn.models.compiled.perceptron import Perceptron, Stage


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
