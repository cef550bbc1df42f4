"""Demonstrations as a replay of their own, from which nothing is evicted (Hester et al. 2018)."""

from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.compression import expand
from raylearn.core.returns import PLAIN
from raylearn.learning.batches import Inputs, MarginTerms
from raylearn.learning.demonstrations import Demonstrations
from raylearn.learning.replayed_items import Items
from raylearn.rollout.collector import Units
from raylearn.rollout.task import Task

_MARGIN_WEIGHT = 0.1  # beside half the squared TD error


class Mixed(NamedTuple):
    items: nest.Nest
    weights: np.ndarray
    minibatches: np.ndarray


class KeptDemonstrations:
    """They are held by the learner, so that no lost shard takes them along, and are drawn uniformly."""

    def __init__(self, task: Task, kind: Items, demonstrations: Demonstrations) -> None:
        self._settings, self._stacked = demonstrations.settings, kind.layout.stacked
        self._has_margin = not task.model.head.has_policy
        rollout = demonstrations.steps.as_rollout(task.model)
        self._inserts = kind.make_adder(stream=0).add(rollout, 0, Units(None, PLAIN)).block

    def mixed_into(
        self, items: nest.Nest, weights: np.ndarray, minibatches: np.ndarray, generator: np.random.Generator
    ) -> Mixed:
        """They are appended, and take the first places of each minibatch, with the mean weight of the others."""
        updates, size = minibatches.shape
        places = min(size - 1, max(1, round(self._settings.share * size)))
        if not places:
            return Mixed(items, weights, minibatches)
        drawn = self._read(generator.integers(len(self._inserts.errors), size=updates * places))
        own = minibatches[:, places:]
        rows = len(weights) + np.arange(updates * places).reshape(updates, places)
        return Mixed(
            items=nest.concatenate([items, drawn]),
            weights=np.concatenate([weights, np.repeat(weights[own].mean(1), places)]),
            minibatches=np.concatenate([rows, own], 1),
        )

    def teaching(self, inputs: Inputs, own_items: int, step: int) -> MarginTerms | None:
        weight = _MARGIN_WEIGHT * (1 - step / self._settings.fade_steps)
        if weight <= 0 or not self._has_margin:
            return None
        is_demonstration = np.tile(np.arange(inputs.sequences) >= own_items, inputs.sequence_steps)
        return MarginTerms(
            np.float32(weight) * is_demonstration, np.full(inputs.rows, self._settings.margin, np.float32)
        )

    def _read(self, rows: np.ndarray) -> nest.Nest:
        items, parcel = nest.take(self._inserts.items, rows), self._inserts.frames
        if self._stacked is not None and parcel is not None:
            for path in self._stacked.paths:
                stacks = expand(parcel.frames[nest.at(items, path)], self._stacked.shape, self._stacked.dtype)
                items = nest.replaced(items, path, stacks)
        return items
