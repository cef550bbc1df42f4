"""Matrix products over chosen pairs of rows: what convolutions, the layer after them and the LSTM are made of.

Weights are [tap, panel, input, lane], where output = panel × LANES + lane, so that each product reads them in order.
"""

from typing import NamedTuple

import numpy as np

from raylearn.models.compiled.lanes import entry, load, store, zeros
from raylearn.models.compiled.loops import compiled
from raylearn.models.spec import LANES

_CHUNK = 64  # pairs whose rows fit in the first cache


class Pairs(NamedTuple):
    """Each tap's matrix takes the input rows `sources[tap, :count]` to the output rows `targets[tap, :count]`.
    Within a tap, no row occurs twice."""

    sources: np.ndarray
    targets: np.ndarray
    counts: np.ndarray


def as_panels(matrices: np.ndarray) -> np.ndarray:
    """Rearranges weights that are given as [tap, input, output]."""
    return matrices.reshape(*matrices.shape[:2], -1, LANES).swapaxes(1, 2)


@compiled
def add_product(
    inputs: np.ndarray, sources: np.ndarray, panels: np.ndarray, outputs: np.ndarray, targets: np.ndarray
) -> None:
    """outputs[targets] += inputs[sources] @ one tap's matrix. Four rows at a time; a short last group repeats a row."""
    depth, width = inputs.shape[1], outputs.shape[1]
    last = len(sources) - 1
    for first in range(0, len(sources), 4):
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        in_0, in_1 = sources[first] * depth, sources[second] * depth
        in_2, in_3 = sources[third] * depth, sources[fourth] * depth
        out_0, out_1 = targets[first] * width, targets[second] * width
        out_2, out_3 = targets[third] * width, targets[fourth] * width
        for column in range(0, width, LANES):
            sum_0, sum_1 = load(outputs, out_0 + column), load(outputs, out_1 + column)
            sum_2, sum_3 = load(outputs, out_2 + column), load(outputs, out_3 + column)
            for index in range(depth):
                weights = load(panels, column * depth + index * LANES)
                sum_0 += entry(inputs, in_0 + index) * weights
                sum_1 += entry(inputs, in_1 + index) * weights
                sum_2 += entry(inputs, in_2 + index) * weights
                sum_3 += entry(inputs, in_3 + index) * weights
            store(outputs, out_0 + column, sum_0)
            store(outputs, out_1 + column, sum_1)
            store(outputs, out_2 + column, sum_2)
            store(outputs, out_3 + column, sum_3)


@compiled
def transpose(panels: np.ndarray, transposed: np.ndarray) -> None:
    """Transposes one tap's matrix, for the product that runs backwards."""
    for block in range(len(transposed)):
        for panel in range(len(panels)):
            for output in range(LANES):
                for lane in range(LANES):
                    index = (panel * panels.shape[1] + block * LANES + lane) * LANES + output
                    transposed[block, panel * LANES + output, lane] = entry(panels, index)


@compiled
def set_outer_product(
    inputs: np.ndarray, sources: np.ndarray, d_outputs: np.ndarray, targets: np.ndarray, d_panels: np.ndarray
) -> None:
    """One tap's gradient = inputs[sources]ᵀ @ d_outputs[targets]."""
    depth, width = inputs.shape[1], d_outputs.shape[1]
    gathered = np.empty(_CHUNK * LANES, np.float32)
    for start in range(0, max(len(sources), 1), _CHUNK):
        count = min(_CHUNK, len(sources) - start)
        for column in range(0, width, LANES):
            for pair in range(count):
                store(gathered, pair * LANES, load(d_outputs, targets[start + pair] * width + column))
            for first in range(0, depth, 4):
                second, third, fourth = min(first + 1, depth - 1), min(first + 2, depth - 1), min(first + 3, depth - 1)
                at_0, at_1 = column * depth + first * LANES, column * depth + second * LANES
                at_2, at_3 = column * depth + third * LANES, column * depth + fourth * LANES
                sum_0 = sum_1 = sum_2 = sum_3 = zeros()
                if start:
                    sum_0, sum_1 = load(d_panels, at_0), load(d_panels, at_1)
                    sum_2, sum_3 = load(d_panels, at_2), load(d_panels, at_3)
                for pair in range(count):
                    slopes = load(gathered, pair * LANES)
                    row = sources[np.uint64(start + pair)] * depth
                    sum_0 += entry(inputs, row + first) * slopes
                    sum_1 += entry(inputs, row + second) * slopes
                    sum_2 += entry(inputs, row + third) * slopes
                    sum_3 += entry(inputs, row + fourth) * slopes
                store(d_panels, at_0, sum_0)
                store(d_panels, at_1, sum_1)
                store(d_panels, at_2, sum_2)
                store(d_panels, at_3, sum_3)


@compiled
def add_forward(inputs: np.ndarray, pairs: Pairs, weights: np.ndarray, outputs: np.ndarray) -> None:
    for tap, count in enumerate(pairs.counts):
        add_product(inputs, pairs.sources[tap, :count], weights[tap], outputs, pairs.targets[tap, :count])


@compiled
def add_backward(d_outputs: np.ndarray, pairs: Pairs, weights: np.ndarray, d_inputs: np.ndarray) -> None:
    transposed = np.empty((d_inputs.shape[1] // LANES, d_outputs.shape[1], LANES), np.float32)
    for tap, count in enumerate(pairs.counts):
        transpose(weights[tap], transposed)
        add_product(d_outputs, pairs.targets[tap, :count], transposed, d_inputs, pairs.sources[tap, :count])


@compiled
def set_gradient(inputs: np.ndarray, pairs: Pairs, d_outputs: np.ndarray, d_weights: np.ndarray) -> None:
    for tap, count in enumerate(pairs.counts):
        set_outer_product(inputs, pairs.sources[tap, :count], d_outputs, pairs.targets[tap, :count], d_weights[tap])
