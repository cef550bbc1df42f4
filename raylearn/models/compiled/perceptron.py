"""The compiled twin of `Model`."""

from itertools import pairwise

import numpy as np

from raylearn.core import nest
from raylearn.core.interfaces import DenseLayer, Weights
from raylearn.core.observations import Observations
from raylearn.core.scales import STANDARDIZED_LIMIT, Standardizer
from raylearn.models.compiled.layers import layer_of, predict, predict_joined, predict_with_critics, standardize
from raylearn.models.initial import initialize
from raylearn.models.spec import ModelSpec


class Perceptron:
    """The vector holds the log standard deviations or the temperature's weight, the main layers, and then the
    layers of a separate value or of two critics."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.tanh = spec.settings.activation == "tanh"
        widths = [spec.observations.feature_width, *spec.settings.hidden]
        self.size = 1 if spec.has_critics else spec.actions.reals
        self.layout = self._lay_out([*widths, spec.head_width])
        self.value_layout = self._lay_out([*widths, 1] if spec.settings.separate_value else [])
        with_action = [widths[0] + spec.actions.reals, *spec.settings.hidden, 1]
        self.critic_layouts = tuple(self._lay_out(with_action) for _ in range(2 * spec.has_critics))
        self.parameters = np.zeros(self.size, np.float32)
        self._networks = [layout for layout in (self.layout, self.value_layout, *self.critic_layouts) if len(layout)]
        value_networks = self._networks[1:] or self._networks
        self.value_slices = spec.value_slices([DenseLayer(*layout[-1].tolist()) for layout in value_networks])
        self.last_layers = [DenseLayer(*row) for row in self.layout.tolist()]
        self._standardizer: Standardizer | None = None
        self.forward(spec.observations.blank(1), None)  # compile now
        if spec.settings.normalize_observations:
            nothing = np.zeros((1, 0), spec.observations.feature_dtype)
            standardize(nothing, nothing[0], np.zeros(0, np.float32), STANDARDIZED_LIMIT)

    def _lay_out(self, widths: list[int]) -> np.ndarray:
        rows = []
        for inputs, outputs in pairwise(widths):
            rows.append((self.size, inputs, outputs))
            self.size += (inputs + 1) * outputs
        return np.array(rows, np.int64).reshape(-1, 3)

    def initialize(self, seed: int) -> None:
        networks = [[layer_of(self.parameters, each, index) for index in range(len(each))] for each in self._networks]
        hidden = [layer for layers in networks for layer in layers[:-1]]
        initialize(self.spec, seed, hidden, [layers[-1] for layers in networks])
        if not self.critic_layouts:
            self.parameters[: self.spec.actions.reals] = np.log(self.spec.settings.initial_std)

    def set_standardizer(self, standardizer: Standardizer | None) -> None:
        self._standardizer = nest.map_leaves(np.array, standardizer)  # numba would compile again for read-only arrays

    def load(self, weights: Weights) -> None:
        self.parameters[:] = weights["parameters"]
        self.set_standardizer(weights["standardizer"])
        if scale := weights["value_scale"]:
            for part in self.value_slices:
                self.parameters[part] *= scale["unit"]
            self.parameters[self.value_slices[-1]] += scale["shift"]

    def features(self, observations: Observations) -> np.ndarray:
        features = self.spec.observations.features(observations)
        if self._standardizer is not None:
            standardize(features, self._standardizer["shift"], self._standardizer["scale"], STANDARDIZED_LIMIT)
        return features.astype(np.float32, copy=False)

    def legal(self, mask: np.ndarray | None, count: int) -> np.ndarray:
        """The kernels always take a mask."""
        return np.ones((count, self.spec.actions.logits), np.bool_) if mask is None else mask

    def forward(self, observations: Observations, state: np.ndarray | None) -> tuple[np.ndarray, None]:
        features, reals = self.features(observations), self.spec.actions.reals
        if self.critic_layouts:
            return predict_with_critics(self.parameters, self.layout, self.critic_layouts, self.tanh, features), None
        if not reals and not len(self.value_layout):
            return predict(self.parameters, self.layout, self.tanh, features), None
        return predict_joined(self.parameters, self.layout, self.value_layout, self.tanh, reals, features), None
