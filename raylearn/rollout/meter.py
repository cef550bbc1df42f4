"""Measuring observations and returns, for the normalizers that all workers share."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import repeat

import numpy as np

from raylearn.records.experience import Experience
from raylearn.records.messages import NormalizerStats
from raylearn.rollout.task import Task
from raylearn.units import scales
from raylearn.units.outliers import OutlierFilter
from raylearn.units.returns import ReturnMeter, merge_returns, no_returns

_MEASURED_IMAGES = 4  # pixels are many, and those of a few rows do


class ExperienceMeter:
    def __init__(self, task: Task) -> None:
        self._model, self._mask_restricts_rows = task.model, False
        self._filters = [OutlierFilter() for _ in range(1 + len(task.model.observations.tables))]
        self._images = []
        if task.model.settings.normalize_images:
            self._images = task.model.observations.images
        self._unmeasured: list[list[np.ndarray]] = []
        """For each call of `add`, the rows of its numbers, of each table of a set, and then of each image."""
        self._return_meter = None
        if task.normalizes_returns:
            self._return_meter = ReturnMeter(task.slots, task.gamma)
        self.returns = no_returns()
        """The statistics of the returns since they were last taken."""

    def add(self, experience: Experience, largest_reward_sizes: Sequence[float] = ()) -> None:
        if self._return_meter is not None:
            steps = experience.env_ids, experience.rewards, experience.terminated, experience.ended
            measured = self._return_meter.measure(*steps, largest_reward_sizes, experience.elapsed)
            self.returns = merge_returns(self.returns, measured)
        spec, observations = self._model.observations, experience.observations
        self._mask_restricts_rows = self._mask_restricts_rows or self._model.packer.mask_restricts_rows(observations)
        if self._model.standardizes:
            tables = [table.features_of(rows) for table, rows in spec.rows_of_tables(observations)]
            widths = self._model.standardized_widths
            parts = [features[:, :width] for features, width in zip([spec.features(observations), *tables], widths)]
            for leaf in self._images:
                rows = np.linspace(0, len(experience) - 1, _MEASURED_IMAGES).astype(np.int64)
                parts.append(experience.observations[leaf.name][rows].reshape(len(rows), -1) * np.float32(leaf.scale))
            self._unmeasured.append(parts)

    def take(self, standardizer: scales.Standardizer | None) -> NormalizerStats:
        """Returns the statistics of all that was added since the last call, given the standardizer that is in use."""
        observations = None
        if self._unmeasured:
            parts = [np.concatenate(part) for part in zip(*self._unmeasured)]
            in_use: Iterable[scales.Standardizer | None] = repeat(None)
            if standardizer is not None:
                in_use = scales.split_columns(standardizer, self._model.standardized_widths)
            for outliers, numbers, known in zip(self._filters, parts, in_use):
                if len(numbers):
                    outliers.apply(numbers, known)
            observations = reduce(scales.beside, map(scales.measure_observations, parts))
        returns = None
        if self._return_meter:
            returns = self.returns
        stats = NormalizerStats(observations, returns, None, mask_restricts_rows=self._mask_restricts_rows)
        self._unmeasured, self.returns = [], no_returns()
        return stats
