"""Measuring observations and returns, for the normalizers that all workers share."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from raylearn.core import scales
from raylearn.core.experience import Experience
from raylearn.core.interfaces import NormalizerStats
from raylearn.core.outliers import OutlierFilter
from raylearn.core.returns import ReturnMeter, merge_returns, no_returns
from raylearn.rollout.task import Task

_MEASURED_IMAGES = 4  # pixels are many, and those of a few rows do


class ExperienceMeter:
    def __init__(self, task: Task) -> None:
        self._model, self._filter = task.model, OutlierFilter()
        self._images = task.model.observations.images if task.model.settings.normalize_images else []
        self._unmeasured: list[list[np.ndarray]] = []
        """For each call of `add`, the rows of its numbers and then those of each image."""
        self._return_meter = ReturnMeter(task.rollout.envs_per_worker, task.gamma) if task.normalizes_returns else None
        self.returns = no_returns()
        """The statistics of the returns since they were last taken."""

    def add(self, experience: Experience, largest_reward_sizes: Sequence[float] = ()) -> None:
        if self._return_meter is not None:
            steps = experience.env_ids, experience.rewards, experience.terminated, experience.ended
            self.returns = merge_returns(self.returns, self._return_meter.measure(*steps, largest_reward_sizes))
        if self._model.standardizes:
            parts = [
                self._model.observations.features(experience.observations)[:, : self._model.standardized_widths[0]]
            ]
            for leaf in self._images:
                rows = np.linspace(0, len(experience) - 1, _MEASURED_IMAGES).astype(np.int64)
                parts.append(experience.observations[leaf.name][rows].reshape(len(rows), -1) * np.float32(leaf.scale))
            self._unmeasured.append(parts)

    def take(self, standardizer: scales.Standardizer | None) -> NormalizerStats:
        """Returns the statistics of all that was added since the last call, given the standardizer that is in use."""
        observations = None
        if self._unmeasured:
            numbers, *images = (np.concatenate(part) for part in zip(*self._unmeasured))
            self._filter.apply(numbers, standardizer)
            observations = reduce(scales.beside, map(scales.measure_inputs, [numbers, *images]))
        stats = NormalizerStats(observations, self.returns if self._return_meter else None, None)
        self._unmeasured, self.returns = [], no_returns()
        return stats
