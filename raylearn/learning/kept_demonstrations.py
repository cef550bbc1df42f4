"""Demonstrations as a replay of their own, from which nothing is evicted (Hester et al. 2018)."""

import numpy as np

from raylearn.core import nest
from raylearn.learning.batches import Inputs, TeachingTerms
from raylearn.learning.demonstrations import Demonstrations
from raylearn.learning.items.replayed import Items
from raylearn.replay.shard import ReplaySettings, ReplayShard
from raylearn.rollout.task import Task
from raylearn.runtime.calls import Payload
from raylearn.units.returns import RewardScale

_TEACHING_WEIGHT = 0.1  # beside half the squared TD error, or beside the value that a policy climbs


class KeptDemonstrations:
    """They are held by the learner, so that no lost shard takes them along, and are drawn uniformly."""

    def __init__(self, task: Task, kind: Items, demonstrations: Demonstrations) -> None:
        self._settings = demonstrations.settings
        self._teaches = "demonstrations.fade_steps" not in task.model.head.unused_settings
        inserts = kind.make_adder(stream=0).add(demonstrations.steps, RewardScale(None)).block
        assert inserts is not None
        capacity = max(
            len(inserts.errors) * kind.layout.capacity_steps, len(inserts.frames.frames) if inserts.frames else 0
        )
        self._replay = ReplayShard(ReplaySettings(capacity=capacity), kind.layout, key=0)
        self._replay.exchange([Payload(inserts)], [], 0, 0)

    def mixed_into(
        self, items: nest.Nest, weights: np.ndarray, minibatches: np.ndarray, generator: np.random.Generator
    ) -> tuple[nest.Nest, np.ndarray, np.ndarray]:
        """They are appended, and take the first places of each minibatch, with the mean weight of the others."""
        updates, size = minibatches.shape
        places = min(size - 1, max(1, round(self._settings.share * size)))
        if not places:
            return items, weights, minibatches
        drawn = self._replay.read(generator.integers(len(self._replay), size=updates * places))[1]
        own = minibatches[:, places:]
        rows = len(weights) + np.arange(updates * places).reshape(updates, places)
        weights = np.concatenate([weights, np.repeat(weights[own].mean(1), places)])
        return nest.concatenate([items, drawn]), weights, np.concatenate([rows, own], 1)

    def teaching(self, inputs: Inputs, own_items: int, step: int) -> TeachingTerms | None:
        weight = _TEACHING_WEIGHT * (1 - step / self._settings.fade_steps)
        if weight <= 0 or not self._teaches:
            return None
        is_demonstration = np.tile(np.arange(inputs.sequences) >= own_items, inputs.sequence_steps)
        return TeachingTerms(
            np.float32(weight) * is_demonstration, np.full(inputs.rows, self._settings.margin, np.float32)
        )
