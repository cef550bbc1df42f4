"""The compiled twin of `Model`."""

from itertools import pairwise

import numpy as np

from raylearn.core import nest
from raylearn.core.interfaces import Weights
from raylearn.core.observations import Observations
from raylearn.core.scales import STANDARDIZED_LIMIT, Standardizer
from raylearn.models.compiled.layers import layer_of, predict, predict_joined, standardize
from raylearn.models.initial import initialize
from raylearn.models.spec import ModelSpec


class Perceptron:
    """The vector holds the log standard deviations, the main layers, then a separate value's layers."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.tanh = spec.settings.activation == "tanh"
        widths = [spec.observations.feature_width, *spec.settings.hidden]
        self.size = spec.actions.reals
        self.layout = self._lay_out([*widths, spec.head_width])
        self.value_layout = self._lay_out([*widths, 1] if spec.settings.separate_value else [])
        self.parameters = np.zeros(self.size, np.float32)
        self.value_slices = spec.value_slices(self.size, widths[-1])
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
        main, value = (
            [layer_of(self.parameters, layout, index) for index in range(len(layout))]
            for layout in (self.layout, self.value_layout)
        )
        initialize(self.spec, seed, main[:-1] + value[:-1], main[-1], value[-1] if value else None)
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
        if not reals and not len(self.value_layout):
            return predict(self.parameters, self.layout, self.tanh, features), None
        return predict_joined(self.parameters, self.layout, self.value_layout, self.tanh, reals, features), None
