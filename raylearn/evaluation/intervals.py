"""Confidence intervals for the mean of some episodes."""

import math
from collections.abc import Sequence

import numpy as np

from raylearn.core.logging import number

Interval = tuple[float, float]
MISS_CHANCE = 0.05
_FEWEST_FOR_TWO_OUTCOMES = 10
_GROUP_EFFECT_CHANCE = 0.02


def standard_error(values: Sequence[float]) -> float:
    if len(values) < 2:
        return 0.0
    return float(np.std(values, ddof=1)) / math.sqrt(len(values))


def share_interval(hits: int, count: int, miss_chance: float = MISS_CHANCE) -> Interval:
    """Clopper and Pearson's interval for the chance of an event. It also holds if that never or always happened."""
    from scipy import special  # slow to import, and most processes of a run state no interval

    lowest, highest = 0.0, 1.0
    if hits:
        lowest = special.betaincinv(hits, count - hits + 1, miss_chance / 2)
    if hits < count:
        highest = special.betaincinv(hits + 1, count - hits, 1 - miss_chance / 2)
    return float(lowest), float(highest)


def mean_interval(
    values: Sequence[float], groups: Sequence[int] | None = None, miss_chance: float = MISS_CHANCE
) -> Interval | None:
    """Returns None for a single value. Values of one group count as one where the groups clearly differ."""
    if len(values) < 2:
        return None
    array = np.asarray(values, np.float64)
    lowest, highest = _independent_interval(array, miss_chance)
    if groups is not None and lowest < highest:
        means = _differing_group_means(array, np.asarray(groups))
        if means is not None:
            group_lowest, group_highest = _student_interval(means, miss_chance)
            return min(lowest, group_lowest), max(highest, group_highest)
    return lowest, highest


def interval_in_words(interval: Interval | None) -> str:
    """A clause to follow a figure. Values that were all the same give no width, and so no interval to state."""
    if interval is None or interval[0] == interval[1]:
        return ""
    return ", 95% confidence interval {} to {}".format(*map(number, interval))


def _independent_interval(values: np.ndarray, miss_chance: float) -> Interval:
    outcomes = np.unique(values).tolist()
    if len(outcomes) == 1:
        return outcomes[0], outcomes[0]
    if outcomes == [0, 1] or (len(outcomes) == 2 and len(values) >= _FEWEST_FOR_TWO_OUTCOMES):
        low, high = outcomes
        least, most = share_interval(int((values == high).sum()), len(values), miss_chance)
        return low + least * (high - low), low + most * (high - low)
    return _student_interval(values, miss_chance)


def _student_interval(values: np.ndarray, miss_chance: float) -> Interval:
    """Student's interval falls short on the side of a long tail, as rare disasters make one. So that side is widened by
    the skewness term of the Cornish-Fisher expansion."""
    from scipy import special

    count = len(values)
    mean = float(values.mean())
    error = standard_error(values.tolist())
    if not error:
        return mean, mean
    quantile = float(special.stdtrit(count - 1, 1 - miss_chance / 2))
    skewness = float((((values - mean) / values.std()) ** 3).mean())
    tail = error * skewness * (2 * quantile**2 + 1) / (6 * math.sqrt(count))
    return mean - quantile * error + min(tail, 0.0), mean + quantile * error + max(tail, 0.0)


def _differing_group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray | None:
    """Returns None unless an analysis of variance finds that the groups differ by more than their members do."""
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    between_freedom = len(sizes) - 1
    within_freedom = len(values) - len(sizes)
    if not between_freedom or not within_freedom:
        return None
    from scipy import special

    means = np.bincount(places, values) / sizes
    between = (sizes * (means - values.mean()) ** 2).sum() / between_freedom
    within = ((values - means[places]) ** 2).sum() / within_freedom
    by_chance = within * special.fdtri(between_freedom, within_freedom, 1 - _GROUP_EFFECT_CHANCE)
    if between > by_chance:
        return means
    return None
