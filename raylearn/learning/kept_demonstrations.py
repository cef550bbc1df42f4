"""Demonstrations that take a share of every minibatch from replay (Hester et al. 2018)."""

import numpy as np

from raylearn.core import nest
from raylearn.learning.batches import Inputs, TeachingTerms
from raylearn.learning.demonstrations import Demonstrations
from raylearn.learning.items.replayed import Items
from raylearn.replay.shard import ReplaySettings, ReplayShard
from raylearn.rollout.task import Task
from raylearn.runtime.calls import Payload
from raylearn.units.returns import RewardScale

_TEACHING_WEIGHT = 0.1
"""The first weight of teaching, beside half the squared TD error or the value that a policy climbs."""


class KeptDemonstrations:
    """The workers' adder cuts them into items, and an ordinary shard stores those. The learner holds that shard, since
    the run's own would evict them, draw them by priority, and take them along when lost."""

    def __init__(self, task: Task, kind: Items, demonstrations: Demonstrations) -> None:
        self._settings = demonstrations.settings
        self._teaches = "demonstrations.fade_steps" not in task.model.head.unused_settings
        inserts = kind.make_adder(stream=0).add(demonstrations.steps, RewardScale(None)).block
        assert inserts is not None
        capacity = len(inserts.errors) * kind.layout.capacity_steps
        if inserts.frames is not None:
            capacity = max(capacity, len(inserts.frames.frames))
        self._replay = ReplayShard(ReplaySettings(capacity=capacity), kind.layout, key=0)
        self._replay.exchange(inserts=[Payload(inserts)], errors=[], count=0, step=0)

    def mixed_into(
        self, items: nest.Nest, weights: np.ndarray, minibatches: np.ndarray, generator: np.random.Generator
    ) -> tuple[nest.Nest, np.ndarray, np.ndarray]:
        """Appends a uniform draw of demonstrations to the items. They take the first places of each minibatch, with the
        mean weight of its other items."""
        updates, size = minibatches.shape
        places = min(size - 1, max(1, round(self._settings.share * size)))
        if not places:
            return items, weights, minibatches
        _, drawn, _ = self._replay.read(generator.integers(len(self._replay), size=updates * places))
        own = minibatches[:, places:]
        rows = len(weights) + np.arange(updates * places).reshape(updates, places)
        weights = np.concatenate([weights, np.repeat(weights[own].mean(1), places)])
        return nest.concatenate([items, drawn]), weights, np.concatenate([rows, own], 1)

    def teaching(self, inputs: Inputs, own_items: int, step: int) -> TeachingTerms | None:
        """The terms for a batch whose sequences after the first `own_items` are demonstrations, until they fade."""
        weight = _TEACHING_WEIGHT * (1 - step / self._settings.fade_steps)
        if weight <= 0 or not self._teaches:
            return None
        is_demonstration = np.tile(np.arange(inputs.sequences) >= own_items, inputs.sequence_steps)
        return TeachingTerms(
            weights=np.float32(weight) * is_demonstration,
            margins=np.full(inputs.rows, self._settings.margin, np.float32),
        )
