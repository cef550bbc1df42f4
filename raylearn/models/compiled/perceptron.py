"""The compiled twin of `Model`."""

from itertools import pairwise

import numpy as np

from raylearn.core.interfaces import Weights
from raylearn.core.moments import NORMALIZED_LIMIT, Moments, shift_and_scale
from raylearn.core.observations import Observations
from raylearn.models.compiled.layers import layer_of, predict
from raylearn.models.initial import initialize
from raylearn.models.spec import ModelSpec


class Perceptron:
    """The vector holds the log standard deviations, the main layers, then a separate value's layers."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self.tanh = spec.settings.activation == "tanh"
        widths = [spec.observations.feature_width, *spec.settings.hidden]
        self.size = spec.actions.reals
        self.layout = self._lay_out([*widths, spec.head_width])
        self.value_layout = self._lay_out([*widths, 1] if spec.settings.separate_value else [])
        self.parameters = np.zeros(self.size, np.float32)
        self._standardizer: tuple[np.ndarray, np.ndarray] | None = None
        predict(self.parameters, self.layout, self.tanh, np.zeros((1, widths[0]), np.float32))  # compile now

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
        initialize(self._spec, seed, main[:-1] + value[:-1], main[-1], value[-1] if value else None)

    def set_normalizer(self, normalizer: Moments | None) -> None:
        self._standardizer = None if normalizer is None else shift_and_scale(normalizer)

    def load(self, weights: Weights) -> None:
        self.parameters[:] = weights["parameters"]
        self.set_normalizer(weights["normalizer"])

    def features(self, observations: Observations) -> np.ndarray:
        features = self._spec.observations.features(observations)
        if self._standardizer is not None:
            shift, scale = self._standardizer
            numbers = features[:, : len(shift)]
            ((numbers - shift) * scale).clip(-NORMALIZED_LIMIT, NORMALIZED_LIMIT, out=numbers)
        return features

    def legal(self, observations: Observations) -> np.ndarray:
        """The action mask, which the kernels always take."""
        mask = self._spec.actions.mask(observations)
        count = len(next(iter(observations.values())))
        return np.ones((count, self._spec.actions.logits), np.bool_) if mask is None else mask

    def forward(self, observations: Observations, state: np.ndarray | None) -> tuple[np.ndarray, None]:
        features, actions = self.features(observations), self._spec.actions
        main = predict(self.parameters, self.layout, self.tanh, features)
        if not actions.reals and not len(self.value_layout):
            return main, None
        policy_width = actions.logits + actions.reals
        outputs = np.empty((len(main), policy_width + actions.reals + 1), np.float32)
        outputs[:, :policy_width] = main[:, :policy_width]
        outputs[:, policy_width:-1] = self.parameters[: actions.reals]
        separate = len(self.value_layout)
        outputs[:, -1] = (predict(self.parameters, self.value_layout, self.tanh, features) if separate else main)[:, -1]
        return outputs, None
