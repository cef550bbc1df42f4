"""From observations to what a first layer reads."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.models.compiled.activations import activated, through_activation
from raylearn.models.compiled.convolutions import Convolutions, Picture
from raylearn.models.compiled.lanes import load, store
from raylearn.models.compiled.layout import Affine, Layout, Vectors
from raylearn.models.compiled.loops import in_place, side_by_side, standardize, sum_rows, take_rows
from raylearn.models.compiled.matrices import multiply
from raylearn.models.compiled.perceptron import Layer, Perceptron, Stack, Stage
from raylearn.models.compiled.products import add_backward, add_forward, as_panels, set_gradient
from raylearn.models.compiled.sparse import SparseFeatures, SparseRows, add_rows, set_rows_gradient
from raylearn.models.spec import LANES, ModelSpec
from raylearn.spaces.observations import Observations
from raylearn.units.scales import STANDARDIZED_LIMIT, Standardizer

_FEWEST_SPARSE_FEATURES = 128


class InputParts(NamedTuple):
    """A minibatch of observations, for any weights."""

    rows: int
    features: np.ndarray | SparseRows
    pictures: list[Picture]


class _ConvOutputs(NamedTuple):
    picture: Picture
    values: np.ndarray
    d_values: np.ndarray
    """First layers add to it."""


class FeatureParts(NamedTuple):
    rows: int
    features: np.ndarray | SparseRows
    images: list[_ConvOutputs]
    trains_images: bool = True
    actions: np.ndarray | None = None
    """The actions that a critic reads beside the features."""


NetworkInputs = np.ndarray | InputParts
Features = np.ndarray | FeatureParts


class PlainEncoder:
    """A few features, as one matrix."""

    def __init__(self, spec: ModelSpec, vectors: Vectors) -> None:
        self._spec = spec
        self._vectors = vectors
        self._standardizer: Standardizer | None = None

    def set_standardizer(self, standardizer: Standardizer) -> None:
        # Copies, since numba would compile again for read-only arrays.
        self._standardizer = nest.map_leaves(np.array, self._spec.split(standardizer).numbers)

    def reader(self, stages: list[Stage]) -> Layer:
        """Builds these layers, of which the first reads what `forward` gives."""
        return Perceptron(self._vectors, stages, is_first=True)

    def hold(self, observations: Observations) -> Callable[[np.ndarray], NetworkInputs]:
        """Prepares the observations once, and returns a function that takes a minibatch of their rows."""
        return partial(take_rows, self._features(observations))

    def see_all(self, observations: Observations) -> NetworkInputs:
        return self._features(observations)

    def forward(self, seen: Any) -> Features:
        return seen

    def backward(self, encoded: Any) -> None:
        """Call it after the `backward` of every first layer that has read `encoded`."""

    def with_actions(self, encoded: Any, actions: np.ndarray) -> Features:
        return side_by_side(encoded, actions)

    def detached(self, encoded: Any) -> Features:
        """A first layer that reads the result does not train the encoder."""
        return encoded

    def _features(self, observations: Observations) -> np.ndarray:
        features = self._spec.observations.features(observations)
        if self._standardizer is not None:
            standardize(features, self._standardizer["shift"], self._standardizer["scale"], STANDARDIZED_LIMIT)
        return features.astype(np.float32, copy=False)


class PartsEncoder(PlainEncoder):
    """Images, or many features that may be sparse."""

    def __init__(self, spec: ModelSpec, vectors: Vectors, layout: Layout) -> None:
        super().__init__(spec, vectors)
        self._layout = layout
        self._images = {
            leaf.name: Convolutions(vectors, leaf, slots)
            for leaf, slots in zip(spec.observations.images, layout.convolutions)
        }
        self._sparse: SparseFeatures | None = None
        if _may_be_sparse(spec):
            self._sparse = SparseFeatures(spec.observations)

    def set_standardizer(self, standardizer: Standardizer) -> None:
        super().set_standardizer(standardizer)
        if self._sparse is not None and self._standardizer is not None:
            self._sparse.set_standardizer(self._standardizer)
        for name, own in self._spec.split(standardizer).images.items():
            self._images[name].set_standardizer(own)

    def reader(self, stages: list[Stage]) -> Layer:
        first = _FromParts(self._vectors, *stages[0], self._spec.observations.feature_width, self._layout)
        if len(stages) == 1:
            return first
        return Stack([first, Perceptron(self._vectors, stages[1:])])

    def hold(self, observations: Observations) -> Callable[[np.ndarray], NetworkInputs]:
        tables = [(layers, layers.table(observations[name])) for name, layers in self._images.items()]
        take_features = self._hold_features(observations)

        def take(rows: np.ndarray) -> InputParts:
            return InputParts(len(rows), take_features(rows), [layers.take(table, rows) for layers, table in tables])

        return take

    def _hold_features(self, observations: Observations) -> Callable[[np.ndarray], np.ndarray | SparseRows]:
        if self._sparse is not None:
            table = self._sparse.table(observations, _count(observations))
            if table is not None:
                return partial(self._sparse.take, table)
        return partial(take_rows, self._features(observations))

    def see_all(self, observations: Observations) -> NetworkInputs:
        return self.hold(observations)(np.arange(_count(observations)))

    def forward(self, seen: InputParts) -> Features:
        images = []
        for layers, picture in zip(self._images.values(), seen.pictures):
            values = layers.forward(picture)
            images.append(_ConvOutputs(picture, values, np.zeros(values.shape, np.float32)))
        return FeatureParts(seen.rows, seen.features, images)

    def backward(self, encoded: FeatureParts) -> None:
        for layers, image in zip(self._images.values(), encoded.images):
            layers.backward(image.picture, image.d_values)

    def with_actions(self, encoded: FeatureParts, actions: np.ndarray) -> Features:
        return encoded._replace(actions=actions)

    def detached(self, encoded: FeatureParts) -> Features:
        return encoded._replace(trains_images=False)


def make_encoder(spec: ModelSpec, vectors: Vectors, layout: Layout) -> PlainEncoder:
    if spec.observations.images or _may_be_sparse(spec):
        return PartsEncoder(spec, vectors, layout)
    return PlainEncoder(spec, vectors)


def _may_be_sparse(spec: ModelSpec) -> bool:
    hidden = spec.settings.hidden
    return spec.observations.feature_width >= _FEWEST_SPARSE_FEATURES and bool(hidden) and hidden[0] % LANES == 0


def _count(observations: Observations) -> int:
    return len(next(iter(observations.values())))


@in_place
def _activate(sums: np.ndarray, bias: np.ndarray, activation: int) -> None:
    for first in range(0, sums.size, len(bias)):
        for column in range(0, len(bias), LANES):
            store(sums, first + column, activated(load(sums, first + column) + load(bias, column), activation))


@in_place
def _through_activation(slopes: np.ndarray, outputs: np.ndarray, activation: int) -> None:
    for at in range(0, slopes.size, LANES):
        store(slopes, at, through_activation(load(slopes, at), load(outputs, at), activation))


class _FromParts:
    """A first fully connected layer. Its inputs are the features, each image's encoding, and a critic's actions.
    Its width is a multiple of LANES."""

    def __init__(self, vectors: Vectors, slots: Affine, activation: int, features: int, layout: Layout) -> None:
        by_input = vectors.indices(slots.weight).T
        first = slots.weight.offset
        width = by_input.shape[1]
        self._for_features, self._d_for_features = vectors.rearranged(first, by_input[:features])
        self._for_images = []
        column = features
        for layers in layout.convolutions:
            planes = layers[-1].geometry.after
            end = column + planes.positions * planes.channels
            panels = as_panels(by_input[column:end].reshape(planes.positions, planes.channels, width))
            self._for_images.append(vectors.rearranged(first + column * width, panels))
            column = end
        self._for_actions, self._d_for_actions = vectors.rearranged(first + column * width, by_input[column:])
        self._bias, self._d_bias = vectors.of(slots.bias)
        self._activation = activation
        # These are placeholders until the first `forward`.
        self._inputs = FeatureParts(0, self._bias, [])
        self._outputs = self._bias

    def forward(self, inputs: FeatureParts) -> np.ndarray:
        sums = np.zeros((inputs.rows + 1, len(self._bias)), np.float32)  # the background's, then the samples'
        if isinstance(inputs.features, SparseRows):
            add_rows(inputs.features, self._for_features, sums)
        elif len(self._for_features):
            multiply(inputs.features, self._for_features, sums[1:], len(self._bias))
        for image, (weights, _) in zip(inputs.images, self._for_images):
            add_forward(image.values, image.picture.pairs_to_samples, weights, sums)
        if inputs.actions is not None:
            sums[1:] += inputs.actions @ self._for_actions
        self._inputs = inputs
        self._outputs = sums[1:]
        _activate(self._outputs, sums[0] + self._bias, self._activation)
        return self._outputs

    def backward(self, d_outputs: np.ndarray, trains: bool = True) -> np.ndarray:
        """Unless it trains, returns the derivative by the actions."""
        inputs = self._inputs
        _through_activation(d_outputs, self._outputs, self._activation)
        if not trains:
            return d_outputs @ self._for_actions.T
        sum_rows(d_outputs, self._d_bias)
        d_sums = np.concatenate([self._d_bias[None], d_outputs])
        if isinstance(inputs.features, SparseRows):
            set_rows_gradient(inputs.features, d_sums, self._d_for_features)
        elif len(self._for_features):
            multiply(inputs.features.T, d_outputs, self._d_for_features, len(self._bias))
        for image, (weights, d_weights) in zip(inputs.images, self._for_images):
            set_gradient(image.values, image.picture.pairs_to_samples, d_sums, d_weights)
            if inputs.trains_images:
                add_backward(d_sums, image.picture.pairs_to_samples, weights, image.d_values)
        if inputs.actions is not None:
            multiply(inputs.actions.T, d_outputs, self._d_for_actions, len(self._bias))
        return d_outputs
