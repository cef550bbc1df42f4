"""Keeping wild readings, such as a sensor's 9999, out of the statistics that standardize observations."""

import numpy as np

from raylearn.units.scales import STANDARDIZED_LIMIT, Standardizer

_SAMPLE_ROWS = 64
_FAR_RANGES = 10.0
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly, and never fall in step with the number of envs


class OutlierFilter:
    """A feature's usual range is that of its recent distinct values, without the outer tenth. Counting each value once
    makes a sentinel stand out however often it comes, while a flag or a mostly zero feature keeps its rare values.

    A reading is far if it lies ten such ranges beyond that. Far readings are outliers if they are all one value, or if
    the model clips them anyway. Others belong to a feature that was only quiet for a while."""

    def __init__(self) -> None:
        self._sample: np.ndarray | None = None

    def apply(self, rows: np.ndarray, known: Standardizer | None) -> None:
        """Moves each outlier in [rows, features] to the end of its feature's usual range, in place."""
        picks = (np.arange(_SAMPLE_ROWS) * _GOLDEN_RATIO % 1 * len(rows)).astype(np.int64)
        if self._sample is None or len(rows) >= _SAMPLE_ROWS:
            self._sample = rows[picks]
        else:
            self._sample = np.concatenate([self._sample[len(rows) :], rows])
        values = np.sort(np.vstack([self._sample, rows.min(0), rows.max(0)]).astype(np.float64), axis=0)
        for sign, ascending in ((1, values), (-1, -values[::-1])):
            top, fence = _usual_top_and_fence(ascending)
            for column in np.flatnonzero(ascending[-1] > fence):
                is_outlier = sign * rows[:, column].astype(np.float64) > fence[column]
                are_several_values = len(np.unique(rows[is_outlier, column])) > 1
                if known is not None and known["scale"][column] and are_several_values:
                    distances = np.abs(rows[:, column] - known["shift"][column], dtype=np.float64)
                    is_outlier &= distances * known["scale"][column] > STANDARDIZED_LIMIT
                rows[is_outlier, column] = sign * top[column]


def _usual_top_and_fence(ascending: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the top of its usual range, and the value beyond which a reading is far."""
    ranks = np.cumsum(np.diff(ascending, axis=0, prepend=ascending[:1]) > 0, axis=0)
    outer_count = (ranks[-1] + 1) // 10
    columns = np.arange(ascending.shape[1])
    bottom = ascending[(ranks >= outer_count).argmax(0), columns]
    top = ascending[(ranks >= ranks[-1] - outer_count - 1).argmax(0), columns]
    return top, np.where(top > bottom, top + _FAR_RANGES * (top - bottom), np.inf)
