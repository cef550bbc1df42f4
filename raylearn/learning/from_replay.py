"""Learning from blocks that replay has drawn."""

from abc import ABC, abstractmethod

import numpy as np

from raylearn.core import nest
from raylearn.core.interfaces import Clock
from raylearn.learning.batches import Batch, Inputs, Transitions
from raylearn.learning.engine import Objective
from raylearn.learning.learner import Gains, UpdatingLearner
from raylearn.learning.settings import LearnerSettings
from raylearn.replay.shard import Drawn, Errors, Inserts, ItemLayout
from raylearn.rollout.task import Task
from raylearn.rollout.transitions import TransitionAdder, transition_layout
from raylearn.rollout.worker import Adder


class Items(ABC):
    """One kind of thing that replay stores: how workers make it, and how the learner reads it."""

    layout: ItemLayout

    @abstractmethod
    def make_adder(self, stream: int) -> Adder[Inserts]: ...

    @abstractmethod
    def batch(self, items: nest.Nest, weights: np.ndarray, reward_unit: float, generator: np.random.Generator) -> Batch:
        """With a sequence for each item."""

    @abstractmethod
    def trial_batch(self) -> Batch: ...

    def errors(self, items: nest.Nest, by_row: np.ndarray) -> np.ndarray:
        """One for each item."""
        return by_row

    def minibatch_items(self, batch_size: int) -> int:
        return max(1, batch_size // self.layout.item_steps)


class SingleTransitions(Items):
    def __init__(self, task: Task, n_step: int) -> None:
        self._task, self._n_step = task, n_step
        self.layout = transition_layout(task)

    def make_adder(self, stream: int) -> TransitionAdder:
        return TransitionAdder(self._task, self._n_step, stream)

    def batch(
        self, items: nest.Nest, weights: np.ndarray, reward_unit: float, generator: np.random.Generator
    ) -> Transitions:
        model = self._task.model
        noise_shape = (len(weights), 2, model.actions.reals)
        return Transitions(
            observations=Inputs.of(model, items["observations"]),
            actions=items["actions"],
            returns=items["returns"] / np.float32(reward_unit),
            discounts=items["discounts"],
            next_observations=Inputs.of(model, items["next_observations"]),
            weights=weights.astype(np.float32),
            noise=generator.standard_normal(noise_shape, np.float32) if model.has_critics else None,
        )

    def trial_batch(self) -> Transitions:
        model, zeros = self._task.model, np.zeros(3, np.float32)
        items = dict.fromkeys(["observations", "next_observations"], model.observations.blank(3))
        actions = np.zeros((3, model.actions.reals), np.float32) if model.has_critics else np.zeros(3, np.int64)
        numbers = {"actions": actions, "returns": zeros, "discounts": zeros}
        return self.batch({**items, **numbers}, zeros, 1.0, np.random.default_rng(0))


class ReplayLearner(UpdatingLearner[Drawn | None]):
    def __init__(self, task: Task, settings: LearnerSettings, objective: Objective, kind: Items, rank: int) -> None:
        self._kind = kind
        super().__init__(task, settings, objective, rank)

    def learn_from(self, blocks: list[Drawn | None], clock: Clock) -> Gains:
        parts = [part for part in blocks if part is not None]
        sizes = [len(part.ids) for part in parts]
        count, minibatch_items = sum(sizes), self._kind.minibatch_items(self.settings.batch_size)
        if not count or count % minibatch_items:  # a shard was emptied after the draw was planned
            return Gains()
        # Each part is shuffled already, but a minibatch should mix the shards.
        order = self.generator.permutation(count) if len(parts) > 1 else np.arange(count)
        minibatches = order.reshape(-1, minibatch_items)

        weights = np.concatenate([part.weights for part in parts])
        weights[minibatches] /= weights[minibatches].max(1, keepdims=True)
        items = nest.concatenate([part.items for part in parts])
        batch = self._kind.batch(items, weights, self.reward_unit, self.generator)
        updated = self.updater.update(batch, minibatches, clock)

        by_part = np.split(self._kind.errors(items, updated.errors), np.cumsum(sizes)[:-1])
        unit = self.reward_unit if self.value_scale else None
        errors = [Errors(part.shard_key, part.ids, own, unit) for part, own in zip(parts, by_part)]
        return Gains(count * self._kind.layout.item_steps, updated.metrics, errors)

    def trial_batch(self) -> Batch:
        return self._kind.trial_batch()
