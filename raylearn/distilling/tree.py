"""A decision tree over the inputs and one weighted sum of them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raylearn.core.errors import import_extra

_MOST_SUMMED_INPUTS = 12
_LEAST_SHARE_OF_SUM = 0.05
_FEWEST_ROWS_OF_LEAF = 5


class Lessons(NamedTuple):
    """States, with what the policy does in them."""

    inputs: np.ndarray
    actions: np.ndarray
    """[rows, entries]: its reals in the env's units, or the number of its choice."""
    merits: np.ndarray | None
    """For choices, [rows, choices]: 0 for its own, and below that by how much it dislikes each other."""


class Split(NamedTuple):
    column: int
    threshold: float
    at_most: "Node"
    above: "Node"


Node = Split | np.ndarray
"""A leaf holds the reals, or a merit for each choice."""


@dataclass(frozen=True)
class Tree:
    weights: np.ndarray
    """Their sum with the inputs is a further column. Stock on the shelf and on its way matters only as such a sum."""
    root: Node

    def leaf_values(self, inputs: np.ndarray) -> np.ndarray:
        found = []
        for row in _with_sum(inputs, self.weights).tolist():
            node = self.root
            while isinstance(node, Split):
                node = node.at_most if row[node.column] <= node.threshold else node.above
            found.append(node)
        return np.array(found)


def fit_tree(lessons: Lessons, leaves: int, is_ordinal: bool) -> Tree:
    """With `is_ordinal`, the splits take choices with near numbers for alike, as amounts are."""
    trees = import_extra("sklearn.tree", "report", "A readable rule")
    weights = _summing_weights(lessons)
    columns = _with_sum(lessons.inputs, weights)
    if lessons.merits is None or is_ordinal:
        targets = lessons.actions / lessons.actions.std(0).clip(1e-12)
    else:
        targets = lessons.actions == np.arange(lessons.merits.shape[1])
    fitter = trees.DecisionTreeRegressor(max_leaf_nodes=leaves, min_samples_leaf=_FEWEST_ROWS_OF_LEAF, random_state=0)
    shift = columns.mean(0)  # it works in float32
    fitted = fitter.fit(columns - shift, targets).tree_

    def grown(number: int, rows: np.ndarray) -> Node:
        column = fitted.feature[number]
        if column < 0:
            return _leaf(lessons, rows)
        values = columns[rows, column]
        is_low = values <= fitted.threshold[number] + shift[column]
        if is_low.all() or not is_low.any():
            return _leaf(lessons, rows)
        threshold = _round_number_between(values[is_low].max(), values[~is_low].min(), values.std())
        low, high = fitted.children_left[number], fitted.children_right[number]
        return Split(column, threshold, grown(low, rows[is_low]), grown(high, rows[~is_low]))

    return Tree(weights, grown(0, np.arange(len(columns))))


def _leaf(lessons: Lessons, rows: np.ndarray) -> np.ndarray:
    if lessons.merits is not None:
        return lessons.merits[rows].mean(0)
    means = lessons.actions[rows].mean(0)
    return np.array([_rounded(mean, spread / 1000) for mean, spread in zip(means, lessons.actions.std(0))])


def _with_sum(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.column_stack([inputs, inputs @ weights])


def _summing_weights(lessons: Lessons) -> np.ndarray:
    """The least-squares fit of the action's first entry, with the largest weight made 1 and the others rounded."""
    spreads = lessons.inputs.std(0).clip(1e-12)
    standardized = (lessons.inputs - lessons.inputs.mean(0)) / spreads
    effects = np.linalg.lstsq(standardized, lessons.actions[:, 0] - lessons.actions[:, 0].mean(), rcond=1e-6)[0]
    sizes = np.abs(effects)
    is_kept = (sizes > _LEAST_SHARE_OF_SUM * sizes.max()) & (sizes >= np.sort(sizes)[-_MOST_SUMMED_INPUTS:][0])
    if is_kept.sum() < 2:
        return np.zeros_like(effects)
    weights = is_kept * effects / spreads
    return np.array([float(f"{weight:.2g}") for weight in weights / weights[sizes.argmax()]])


def _round_number_between(low: float, high: float, spread: float) -> float:
    """It keeps clear of both, since a sum may be rounded differently where the rule runs."""
    return _rounded((low + high) / 2, max((high - low) / 4, spread / 1000))


def _rounded(value: float, tolerance: float) -> float:
    """The shortest decimal that is so near."""
    for digits in range(1, 17):
        if abs((short := float(f"{value:.{digits}g}")) - value) <= tolerance:
            return short
    return float(value)
