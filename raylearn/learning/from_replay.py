"""Learning from blocks that replay has drawn."""

import numpy as np

from raylearn.core import nest
from raylearn.core.interfaces import Clock
from raylearn.learning.batches import Batch, Transitions
from raylearn.learning.demonstrations import Demonstrations
from raylearn.learning.items.replayed import Items
from raylearn.learning.kept_demonstrations import KeptDemonstrations
from raylearn.learning.learner import UpdateStats, UpdatingLearner
from raylearn.learning.objective import Objective
from raylearn.learning.settings import LearnerSettings
from raylearn.replay.shard import Errors, ReplaySample
from raylearn.rollout.task import Task


class ReplayLearner(UpdatingLearner[ReplaySample | None]):
    """The policy of a head with critics is not trained before the run's step `hold_steps`."""

    def __init__(
        self, task: Task, settings: LearnerSettings, objective: Objective, kind: Items, rank: int, hold_steps: int = 0
    ) -> None:
        self._kind, self._hold_steps = kind, hold_steps
        self._kept: KeptDemonstrations | None = None
        super().__init__(task, settings, objective, rank)

    def keep(self, demonstrations: Demonstrations) -> None:
        self._kept = KeptDemonstrations(self.task, self._kind, demonstrations)

    def learn_from(self, blocks: list[ReplaySample | None], clock: Clock) -> UpdateStats:
        parts = [part for part in blocks if part is not None]
        sizes = [len(part.ids) for part in parts]
        count, minibatch_items = sum(sizes), self._kind.minibatch_items(self.settings.batch_size)
        if not count or count % minibatch_items:  # a shard was emptied after the draw was planned
            return UpdateStats()
        # Each part is shuffled already, but a minibatch should mix the shards.
        order = self.generator.permutation(count) if len(parts) > 1 else np.arange(count)
        minibatches = order.reshape(-1, minibatch_items)

        weights = np.concatenate([part.weights for part in parts])
        weights[minibatches] /= weights[minibatches].max(1, keepdims=True)
        items = nest.concatenate([part.items for part in parts])
        if self._kept is not None:
            items, weights, minibatches = self._kept.mixed_into(items, weights, minibatches, self.generator)
        items = self._kind.limited(items, self.normalizers.reward_limit)
        batch = self._kind.batch(items, weights, self.reward_unit, self.generator)
        batch = batch._replace(value_limit=np.array(self.normalizers.value_limit / self.reward_unit, np.float32))
        if self._kept is not None:
            batch = batch._replace(teaching=self._kept.teaching(batch.observations, count, clock.step))
        if clock.step < self._hold_steps and isinstance(batch, Transitions):
            batch = batch._replace(policy_weight=np.zeros((), np.float32))
        updated = self._update(batch, minibatches, clock)

        is_used = np.bincount(minibatches.ravel(), minlength=count)[:count] > 0
        new_errors, unit = self._kind.errors(items, updated.errors), self.reward_unit if self.value_scale else None
        errors = []
        for part, rows in zip(parts, np.split(np.arange(count), np.cumsum(sizes)[:-1])):
            errors.append(Errors(part.shard_key, part.ids[is_used[rows]], new_errors[rows[is_used[rows]]], unit))
        return UpdateStats(count * self._kind.layout.item_steps, updated.metrics, errors)

    def trial_batch(self) -> Batch:
        return self._kind.trial_batch()
