"""Where each weight lies in the flat vector."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from raylearn.models.initial import initialize
from raylearn.models.pictures import ConvGeometry, conv_geometries
from raylearn.models.spec import ModelSpec
from raylearn.records.messages import DenseLayer


class Slot(NamedTuple):
    offset: int
    shape: tuple[int, ...]

    def of(self, vector: np.ndarray) -> np.ndarray:
        return vector[self.offset : self.offset + math.prod(self.shape)].reshape(self.shape)


class Affine(NamedTuple):
    weight: Slot
    bias: Slot

    @property
    def located(self) -> DenseLayer:
        return DenseLayer(self.weight.offset, self.weight.shape[1], self.weight.shape[0])


class Hidden(NamedTuple):
    dense: Affine
    norm: Affine | None


class ConvSlots(NamedTuple):
    geometry: ConvGeometry
    affine: Affine


class LstmSlots(NamedTuple):
    from_inputs: Slot
    from_hidden: Slot
    biases: Slot
    """PyTorch has two biases, which add up."""


class ValueSlots(NamedTuple):
    hidden: list[Hidden]
    head: Affine


class Layout:
    """In the order of `Model.parameters()`, and in PyTorch's shapes."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        settings = spec.settings
        self.size = 0
        self.free = self._slot(len(spec.head_shape.free_weights))
        """The temperature's weight, or the log standard deviations."""
        self.convolutions = [
            [self._convolution(geometry) for geometry in conv_geometries(leaf, settings.conv)]
            for leaf in spec.observations.images
        ]
        encoded = sum(math.prod(layers[-1].geometry.after) for layers in self.convolutions)
        widths = [spec.observations.feature_width + encoded, *settings.hidden]
        self.trunk = self._hidden(widths)
        self.core: LstmSlots | None = None
        if settings.lstm:
            self.core = self._lstm(widths[-1], settings.lstm)
        last = settings.lstm or widths[-1]
        stream = spec.head_shape.stream_width
        self.streams: list[list[Hidden]] = []
        if stream:
            self.streams = [self._hidden([last, stream]) for _ in range(2)]
        self.head = self._affine(spec.head_shape.last_width, stream or last)
        value_widths = [widths[0] + spec.head_shape.action_inputs, *settings.hidden]
        self.values = [self._value(value_widths) for _ in range(spec.head_shape.value_networks)]
        """A separate value, or two critics."""

        value_heads = [value.head for value in self.values] or [self.head]
        self.value_slices = spec.value_slices([head.located for head in value_heads])
        to_actions = [layer for stream in self.streams for layer in stream]
        if self.core is None:
            to_actions = [*self.trunk, *to_actions]
        self.last_layers = [*(layer.dense.located for layer in to_actions), self.head.located]

    def initial_parameters(self, seed: int) -> np.ndarray:
        vector = np.zeros(self.size, np.float32)
        stacks = [self.trunk, *self.streams, *(value.hidden for value in self.values)]
        hidden = [layer for stack in stacks for layer in stack]
        convolutions = [layer.affine for layers in self.convolutions for layer in layers]

        def arrays(affines: list[Affine]) -> list[tuple[np.ndarray, np.ndarray]]:
            return [(affine.weight.of(vector), affine.bias.of(vector)) for affine in affines]

        initialize(
            self._spec,
            seed,
            hidden=arrays([*convolutions, *(layer.dense for layer in hidden)]),
            heads=arrays([self.head, *(value.head for value in self.values)]),
            recurrent=[slot.of(vector) for slot in self.core or ()],
        )
        for layer in hidden:
            if layer.norm is not None:
                layer.norm.weight.of(vector)[:] = 1
        self.free.of(vector)[:] = self._spec.head_shape.free_weights
        return vector

    def _slot(self, *shape: int) -> Slot:
        slot = Slot(self.size, shape)
        self.size += math.prod(shape)
        return slot

    def _affine(self, outputs: int, *inputs: int) -> Affine:
        return Affine(self._slot(outputs, *inputs), self._slot(outputs))

    def _convolution(self, geometry: ConvGeometry) -> ConvSlots:
        before, after, kernel = geometry.before, geometry.after, geometry.kernel
        return ConvSlots(geometry, self._affine(after.channels, before.channels, kernel, kernel))

    def _hidden(self, widths: list[int]) -> list[Hidden]:
        layers = []
        for inputs, outputs in pairwise(widths):
            dense = self._affine(outputs, inputs)
            norm = None
            if self._spec.settings.layer_norm:
                norm = self._affine(outputs)
            layers.append(Hidden(dense, norm))
        return layers

    def _lstm(self, inputs: int, width: int) -> LstmSlots:
        return LstmSlots(self._slot(4 * width, inputs), self._slot(4 * width, width), self._slot(2, 4 * width))

    def _value(self, widths: list[int]) -> ValueSlots:
        return ValueSlots(self._hidden(widths), self._affine(1, widths[-1]))


class Vectors:
    """A network's parameters and their gradient. Within its slot, a weight lies in the order that its kernel reads,
    which an optimizer need not know. `write` and `in_model_order` translate."""

    def __init__(self, size: int) -> None:
        self.parameters, self.gradient = aligned_zeros(size), aligned_zeros(size)
        self._order: np.ndarray | None = None
        """For each entry here, its place in the model's vector. None while they are the same."""
        self._inverse: np.ndarray | None = None

    def of(self, slot: Slot) -> tuple[np.ndarray, np.ndarray]:
        return slot.of(self.parameters), slot.of(self.gradient)

    def indices(self, slot: Slot) -> np.ndarray:
        return np.arange(slot.offset, slot.offset + math.prod(slot.shape)).reshape(slot.shape)

    def rearranged(self, offset: int, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Keep the entries with these `indices` from `offset` on, in that array's shape."""
        if self._order is None:
            self._order = np.arange(len(self.parameters))
        slot = Slot(offset, indices.shape)
        slot.of(self._order)[...] = indices
        return self.of(slot)

    def write(self, own: np.ndarray, in_model_order: np.ndarray) -> None:
        if self._order is None:
            own[...] = in_model_order
        else:
            own[...] = in_model_order.take(self._order, -1, mode="clip")

    def in_model_order(self, own: np.ndarray) -> np.ndarray:
        if self._order is None:
            return own
        if self._inverse is None:
            self._inverse = np.empty_like(self._order)
            self._inverse[self._order] = np.arange(len(self._order))
        return own.take(self._inverse, -1, mode="clip")


def aligned_zeros(size: int) -> np.ndarray:
    """Lanes that straddle two cache lines load at half the speed."""
    spare = np.zeros(size + 16, np.float32)
    first = -spare.ctypes.data % 64 // 4
    return spare[first : first + size]
