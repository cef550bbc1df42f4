"""Convolutions that work only where an image differs from its minibatch's background.

Values have a row for each of some `Places`: the background's own, and then the samples' differences from those.
"""

import math
from typing import NamedTuple

import numpy as np

from raylearn.models.compiled.changes import Places, as_table, find_background, find_changes, table_dtype
from raylearn.models.compiled.lanes import load, store, where_positive
from raylearn.models.compiled.layout import ConvSlots, Vectors
from raylearn.models.compiled.loops import compiled, f32, sum_rows
from raylearn.models.compiled.products import Pairs, add_backward, add_forward, as_panels, set_gradient
from raylearn.models.pictures import ConvGeometry, Planes, channels_first
from raylearn.models.spec import LANES
from raylearn.spaces.leaves import Leaf
from raylearn.units.scales import Standardizer


class _Reach(NamedTuple):
    """Input position i goes through `taps[k]` to `positions[k]`, for k from `starts[i]` to `starts[i + 1]`."""

    starts: np.ndarray
    taps: np.ndarray
    positions: np.ndarray
    tap_count: int
    position_count: int


class _Wiring(NamedTuple):
    pairs: Pairs
    places: Places
    """The places of the outputs."""


class Picture(NamedTuple):
    """All about a minibatch of one image that does not depend on the weights."""

    cells: np.ndarray
    wirings: list[_Wiring]
    pairs_to_samples: Pairs
    """For a fully connected layer after the convolutions, whose taps are the positions."""


def _reach(geometry: ConvGeometry) -> _Reach:
    before, after, side, stride, padding = geometry
    y, x, tap_y, tap_x = np.indices((after.height, after.width, side, side)).reshape(4, -1)
    from_y, from_x = y * stride + tap_y - padding, x * stride + tap_x - padding
    inside = np.flatnonzero((from_y >= 0) & (from_y < before.height) & (from_x >= 0) & (from_x < before.width))
    sources = from_y * before.width + from_x
    order = inside[np.argsort(sources[inside], kind="stable")]
    starts = np.searchsorted(sources[order], np.arange(before.positions + 1))
    taps, positions = (tap_y * side + tap_x).astype(np.uint32), (y * after.width + x).astype(np.uint32)
    return _Reach(starts.astype(np.uint32), taps[order], positions[order], side**2, after.positions)


@compiled
def _wire(inputs: Places, reach: _Reach) -> _Wiring:
    """Finds the outputs that these inputs reach, and the pairs of rows that each tap connects."""
    samples = len(inputs.starts) - 1
    count = reach.position_count
    sources = np.empty((reach.tap_count, min(len(inputs.positions), samples * count)), np.int32)
    targets = np.empty_like(sources)
    counts = np.zeros(reach.tap_count, np.uint32)
    starts = np.zeros(samples + 1, np.int32)
    positions = np.empty(samples * count + 1, np.int32)
    row_of = np.arange(count)  # the latest output row of each position
    found = count
    for position in range(count):
        positions[position] = position
    for sample in range(samples):
        first_row = starts[sample]
        for source in range(inputs.starts[sample], inputs.starts[sample + 1]):
            origin = inputs.positions[source]
            for way in range(reach.starts[origin], reach.starts[origin + 1]):
                tap, position = reach.taps[way], reach.positions[way]
                is_new = row_of[position] < first_row  # no branch, which would often be guessed wrong
                row = row_of[position] = found if is_new else row_of[position]
                positions[found] = position
                found += is_new
                sources[tap, counts[tap]], targets[tap, counts[tap]] = source, row
                counts[tap] += 1
        starts[sample + 1] = found
    return _Wiring(Pairs(sources, targets, counts), Places(starts, positions[:found]))


@compiled
def _wire_to_samples(inputs: Places) -> Pairs:
    samples = len(inputs.starts) - 1
    count = inputs.starts[1]
    sources = np.empty((count, samples), np.int32)
    targets = np.empty_like(sources)
    counts = np.zeros(count, np.uint32)
    for sample in range(samples):
        for source in range(inputs.starts[sample], inputs.starts[sample + 1]):
            tap = inputs.positions[source]
            sources[tap, counts[tap]], targets[tap, counts[tap]] = source, sample
            counts[tap] += 1
    return Pairs(sources, targets, counts)


@compiled
def _gather_cells(
    table: np.ndarray,
    rows: np.ndarray,
    background: np.ndarray,
    places: Places,
    entries: np.ndarray,
    shifts: np.ndarray,
    scales: np.ndarray,
) -> np.ndarray:
    """The standardized background, followed by each sample's differences from it."""
    cells = np.empty((len(places.positions), entries.shape[1]), np.float32)
    levels = np.empty_like(scales)
    for position in range(len(entries)):
        for i in range(entries.shape[1]):
            levels[position, i] = background[entries[position, i]]
            cells[position, i] = (levels[position, i] - shifts[position, i]) * scales[position, i]
    for sample, row in enumerate(rows):
        image = table[row]
        for cell in range(places.starts[sample + 1], places.starts[sample + 2]):
            at = np.uint32(places.positions[cell])
            for i in range(entries.shape[1]):
                cells[cell, i] = (f32(image[entries[at, i]]) - levels[at, i]) * scales[at, i]
    return cells


@compiled
def _forward(
    inputs: np.ndarray, wiring: _Wiring, weights: np.ndarray, bias: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the values after ReLU, and each row's whole value before it."""
    positions = wiring.places.positions
    width = len(bias)
    sums = np.zeros((len(positions), width), np.float32)
    outputs = np.empty((len(positions), width), np.float32)
    add_forward(inputs, wiring.pairs, weights, sums)
    for row, position in enumerate(positions):
        for column in range(0, width, LANES):
            at, behind = row * width + column, position * width + column
            if row == position:  # a row of the background
                total = load(sums, at) + load(bias, column)
                output = where_positive(total, total)
            else:
                total = load(sums, at) + load(sums, behind)
                output = where_positive(total, total) - load(outputs, behind)
            store(sums, at, total)
            store(outputs, at, output)
    return outputs, sums


@compiled
def _through_relu(slopes: np.ndarray, sums: np.ndarray, positions: np.ndarray) -> None:
    """A difference relu(b + x) − relu(b) also depends on the background's b."""
    width = sums.shape[1]
    for row, position in enumerate(positions):
        for column in range(0, width, LANES):
            at, behind = row * width + column, position * width + column
            slope = load(slopes, at)
            own = where_positive(load(sums, at), slope)
            store(slopes, at, own)
            if row != position:
                store(slopes, behind, load(slopes, behind) + (own - where_positive(load(sums, behind), slope)))


class _Convolution:
    """A convolution with ReLU. Where kernel and stride allow it, a square of `cell_side` pixels is one position."""

    def __init__(self, vectors: Vectors, slots: ConvSlots, cell_side: int) -> None:
        before, after, side, stride, padding = slots.geometry
        taps = side // cell_side
        depth = before.channels * cell_side**2
        cells = Planes(depth, before.height // cell_side, before.width // cell_side)
        self.reach = _reach(ConvGeometry(cells, after, taps, stride // cell_side, padding))
        indices = vectors.indices(slots.affine.weight).reshape(-1, before.channels, taps, cell_side, taps, cell_side)
        matrices = indices.transpose(2, 4, 1, 3, 5, 0).reshape(taps**2, depth, after.channels)
        self._weights, self._d_weights = vectors.rearranged(slots.affine.weight.offset, as_panels(matrices))
        self._bias, self._d_bias = vectors.of(slots.affine.bias)
        self._inputs = self._sums = self._bias  # placeholders until the first `forward`

    def forward(self, inputs: np.ndarray, wiring: _Wiring) -> np.ndarray:
        self._inputs = inputs
        outputs, self._sums = _forward(inputs, wiring, self._weights, self._bias)
        return outputs

    def backward(self, d_outputs: np.ndarray, wiring: _Wiring, passes_back: bool) -> np.ndarray:
        _through_relu(d_outputs, self._sums, wiring.places.positions)
        sum_rows(d_outputs[: self.reach.position_count], self._d_bias)
        set_gradient(self._inputs, wiring.pairs, d_outputs, self._d_weights)
        if not passes_back:
            return d_outputs
        d_inputs = np.zeros_like(self._inputs)
        add_backward(d_outputs, wiring.pairs, self._weights, d_inputs)
        return d_inputs


class Convolutions:
    """The convolutions for one image of the observation."""

    def __init__(self, vectors: Vectors, leaf: Leaf, slots: list[ConvSlots]) -> None:
        first = slots[0].geometry
        cell_side = 1 if first.padding else math.gcd(first.kernel, first.stride)
        self._leaf = leaf
        self._layers = [_Convolution(vectors, slots[0], cell_side)]
        self._layers += [_Convolution(vectors, later, cell_side=1) for later in slots[1:]]
        planes = channels_first(np.arange(leaf.size, dtype=np.uint32).reshape(1, *leaf.space.shape))[0]
        height, width = first.before.height // cell_side, first.before.width // cell_side
        squares = planes[:, : height * cell_side, : width * cell_side].reshape(-1, height, cell_side, width, cell_side)
        self._entries = np.ascontiguousarray(squares.transpose(1, 3, 0, 2, 4).reshape(height * width, -1))
        """[cell, entry]: where each entry of each cell lies in a flattened image."""
        self._cell_of = np.full(leaf.size, height * width, np.uint32)
        self._cell_of[self._entries] = np.arange(height * width)[:, None]
        self._shifts = np.zeros(self._entries.shape, np.float32)
        self._scales = np.full(self._entries.shape, leaf.scale, np.float32)

    def set_standardizer(self, standardizer: Standardizer) -> None:
        self._shifts[:] = standardizer["shift"][self._entries] / self._leaf.scale
        self._scales[:] = standardizer["scale"][self._entries] * self._leaf.scale

    def table(self, images: np.ndarray) -> np.ndarray:
        return as_table(images, table_dtype([self._leaf.space.dtype], np.dtype(np.float32)))

    def take(self, table: np.ndarray, rows: np.ndarray) -> Picture:
        background = find_background(table, rows)
        places = find_changes(table, rows, background, self._cell_of, len(self._entries))
        cells = _gather_cells(table, rows, background, places, self._entries, self._shifts, self._scales)
        wirings = []
        for layer in self._layers:
            wirings.append(_wire(places, layer.reach))
            places = wirings[-1].places
        return Picture(cells, wirings, _wire_to_samples(places))

    def forward(self, picture: Picture) -> np.ndarray:
        values = picture.cells
        for layer, wiring in zip(self._layers, picture.wirings):
            values = layer.forward(values, wiring)
        return values

    def backward(self, picture: Picture, d_values: np.ndarray) -> None:
        for index in reversed(range(len(self._layers))):
            d_values = self._layers[index].backward(d_values, picture.wirings[index], passes_back=index > 0)
