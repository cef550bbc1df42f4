"""The LSTM, with PyTorch's order of gates: input, forget, candidate, output. Rows are [time, sequence], flattened."""

from typing import Any, NamedTuple

import numpy as np

from raylearn.models.compiled.activations import tanh
from raylearn.models.compiled.lanes import load, store
from raylearn.models.compiled.layout import Affine, LstmSlots, Slot, Vectors
from raylearn.models.compiled.loops import compiled, f32
from raylearn.models.compiled.perceptron import Perceptron, Stage
from raylearn.models.compiled.products import add_product, as_panels, set_outer_product, transpose
from raylearn.models.spec import LANES


class _Tape(NamedTuple):
    gates: np.ndarray
    hiddens: np.ndarray
    """The state before each step, with one more time for the state after the last."""
    cells: np.ndarray
    squashed_cells: np.ndarray
    """The tanh of the cells after each step."""


@compiled
def _sigmoid(x: Any) -> Any:
    return tanh(x * f32(0.5)) * f32(0.5) + f32(0.5)


@compiled
def _unroll(tape: _Tape, weights: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """`tape.gates` comes with the inputs' share, and `hiddens` and `cells` with their first time."""
    gates, hiddens, cells, squashed_cells = tape
    count, width = ended.shape[1], cells.shape[1]
    outputs = np.empty_like(squashed_cells)
    rows = np.arange(len(gates), dtype=np.int32)
    for time in range(len(ended)):
        now = rows[time * count : (time + 1) * count]
        add_product(hiddens, now, weights, gates, now)
        for sequence, row in enumerate(now):
            kept = f32(not ended[time, sequence])
            for column in range(0, width, LANES):
                at, first = row * width + column, row * 4 * width + column
                taken, remembered = _sigmoid(load(gates, first)), _sigmoid(load(gates, first + width))
                candidate, shown = tanh(load(gates, first + 2 * width)), _sigmoid(load(gates, first + 3 * width))
                cell = remembered * load(cells, at) + taken * candidate
                squashed = tanh(cell)
                store(gates, first, taken)
                store(gates, first + width, remembered)
                store(gates, first + 2 * width, candidate)
                store(gates, first + 3 * width, shown)
                store(squashed_cells, at, squashed)
                store(outputs, at, shown * squashed)
                store(hiddens, at + count * width, shown * squashed * kept)
                store(cells, at + count * width, cell * kept)
    return outputs


@compiled
def _unroll_back(
    tape: _Tape, weights: np.ndarray, ended: np.ndarray, d_outputs: np.ndarray, d_weights: np.ndarray
) -> None:
    """`tape.gates` becomes the derivative by the gates' inputs."""
    gates, hiddens, cells, squashed_cells = tape
    count, width = ended.shape[1], cells.shape[1]
    one = f32(1)
    transposed = np.empty((width // LANES, 4 * width, LANES), np.float32)
    transpose(weights, transposed)
    d_hiddens = np.zeros_like(cells)
    d_cells = np.zeros((count, width), np.float32)
    rows = np.arange(len(gates), dtype=np.int32)
    for time in range(len(ended) - 1, -1, -1):
        now = rows[time * count : (time + 1) * count]
        for sequence, row in enumerate(now):
            kept = f32(not ended[time, sequence])
            for column in range(0, width, LANES):
                at, first = row * width + column, row * 4 * width + column
                taken, remembered = load(gates, first), load(gates, first + width)
                candidate, shown = load(gates, first + 2 * width), load(gates, first + 3 * width)
                squashed = load(squashed_cells, at)
                d_hidden = load(d_outputs, at) + load(d_hiddens, at + count * width) * kept
                d_cell = load(d_cells, sequence * width + column) * kept + d_hidden * shown * (
                    one - squashed * squashed
                )
                store(gates, first, d_cell * candidate * taken * (one - taken))
                store(gates, first + width, d_cell * load(cells, at) * remembered * (one - remembered))
                store(gates, first + 2 * width, d_cell * taken * (one - candidate * candidate))
                store(gates, first + 3 * width, d_hidden * squashed * shown * (one - shown))
                store(d_cells, sequence * width + column, d_cell * remembered)
        add_product(gates, now, transposed, d_hiddens, now)
    set_outer_product(hiddens, rows, gates, rows, d_weights)


class Lstm:
    def __init__(self, vectors: Vectors, slots: LstmSlots) -> None:
        first_bias = Slot(slots.biases.offset, slots.biases.shape[1:])
        self._from_inputs = Perceptron(vectors, [Stage(Affine(slots.from_inputs, first_bias))])
        panels = as_panels(vectors.indices(slots.from_hidden).T[None])[0]
        self._from_hidden, self._d_from_hidden = vectors.rearranged(slots.from_hidden.offset, panels)
        self._biases, self._d_biases = vectors.of(slots.biases)
        # These are placeholders until the first `forward`.
        self._inputs = self._ended = self._biases
        self._tape = _Tape(*[self._biases] * 4)

    def forward(self, inputs: np.ndarray, states: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """A sequence's state is zeroed after each step that `ended` [time, sequence] marks."""
        count, _, width = states.shape
        hiddens, cells, squashed_cells = np.empty((3, len(inputs) + count, width), np.float32)
        hiddens[:count], cells[:count] = states[:, 0], states[:, 1]
        gates = self._from_inputs.forward(inputs)
        gates += self._biases[1]
        self._inputs = inputs
        self._ended = np.array(ended, order="C")
        self._tape = _Tape(gates, hiddens, cells, squashed_cells[: len(inputs)])
        return _unroll(self._tape, self._from_hidden, self._ended)

    def last_states(self) -> np.ndarray:
        after = slice(len(self._inputs), None)
        return np.stack([self._tape.hiddens[after], self._tape.cells[after]], 1)

    def backward(self, d_outputs: np.ndarray) -> np.ndarray:
        _unroll_back(self._tape, self._from_hidden, self._ended, d_outputs, self._d_from_hidden)
        d_inputs = self._from_inputs.backward(self._tape.gates)
        self._d_biases[1] = self._d_biases[0]
        return d_inputs
