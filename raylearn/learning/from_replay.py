"""Learning from blocks that replay has drawn."""

import numpy as np

from raylearn.core import nest
from raylearn.core.interfaces import Clock
from raylearn.learning.batches import Inputs, Transitions
from raylearn.learning.learner import Gains, UpdatingLearner
from raylearn.replay.shard import Drawn, Errors
from raylearn.rollout.task import Task


class ReplayLearner(UpdatingLearner[Drawn | None]):
    def learn_from(self, blocks: list[Drawn | None], clock: Clock) -> Gains:
        parts = [part for part in blocks if part is not None]
        sizes = [len(part.ids) for part in parts]
        count = sum(sizes)
        if not count or count % self.settings.batch_size:  # a shard was emptied after the draw was planned
            return Gains()
        # Each part is shuffled already, but a minibatch should mix the shards.
        order = self.generator.permutation(count) if len(parts) > 1 else np.arange(count)
        minibatches = order.reshape(-1, self.settings.batch_size)

        weights = np.concatenate([part.weights for part in parts])
        weights[minibatches] /= weights[minibatches].max(1, keepdims=True)
        items = nest.concatenate([part.items for part in parts])
        updated = self.updater.update(_transitions(self.task, items, weights, self.reward_unit), minibatches, clock)

        by_part = np.split(updated.errors, np.cumsum(sizes)[:-1])
        unit = self.reward_unit if self.value_scale else None
        errors = [Errors(part.shard_key, part.ids, own, unit) for part, own in zip(parts, by_part)]
        return Gains(updated.samples, updated.metrics, errors)

    def trial_batch(self) -> Transitions:
        return trial_transitions(self.task)


def trial_transitions(task: Task) -> Transitions:
    observations, zeros = task.model.observations.blank(3), np.zeros(3, np.float32)
    items = {"observations": observations, "next_observations": observations, "actions": np.zeros(3, np.int64)}
    return _transitions(task, {**items, "returns": zeros, "discounts": zeros}, zeros, 1.0)


def _transitions(task: Task, items: nest.Nest, weights: np.ndarray, reward_unit: float) -> Transitions:
    return Transitions(
        observations=Inputs.of(task.model, items["observations"]),
        actions=items["actions"],
        returns=items["returns"] / np.float32(reward_unit),
        discounts=items["discounts"],
        next_observations=Inputs.of(task.model, items["next_observations"]),
        weights=weights.astype(np.float32),
    )
