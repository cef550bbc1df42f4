"""Measuring the observations that a worker sees, for the standardizer that all workers share."""

from functools import reduce

import numpy as np

from raylearn.core import scales
from raylearn.core.observations import Observations
from raylearn.core.outliers import OutlierFilter
from raylearn.models.spec import ModelSpec

_MEASURED_IMAGES = 4  # pixels are many, and those of a few rows do


class InputMeter:
    def __init__(self, model: ModelSpec) -> None:
        self._model, self._filter = model, OutlierFilter()
        self._images = model.observations.images if model.settings.normalize_images else []
        self._unmeasured: list[list[np.ndarray]] = []
        """For each rollout, the rows of its numbers and then those of each image."""

    def add(self, observations: Observations) -> None:
        if not self._model.standardizes:
            return
        parts = [self._model.observations.features(observations)[:, : self._model.standardized_widths[0]]]
        for leaf in self._images:
            images = observations[leaf.name]
            rows = np.linspace(0, len(images) - 1, _MEASURED_IMAGES).astype(np.int64)
            parts.append(images[rows].reshape(len(rows), -1) * np.float32(leaf.scale))
        self._unmeasured.append(parts)

    def take(self, known: scales.Standardizer | None) -> scales.ObservationStats | None:
        """The statistics of all that was added since the last call. `known` is the standardizer in use."""
        if not self._unmeasured:
            return None
        numbers, *images = (np.concatenate(part) for part in zip(*self._unmeasured))
        self._unmeasured = []
        self._filter.apply(numbers, known)
        return reduce(scales.beside, map(scales.measure_inputs, [numbers, *images]))
