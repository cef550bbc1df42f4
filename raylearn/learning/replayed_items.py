"""What replay stores."""

from abc import ABC, abstractmethod

import numpy as np

from raylearn.core import nest
from raylearn.core.returns import ONE_OFF_RATIO
from raylearn.learning.batches import Inputs, ReplayedBatch, Transitions
from raylearn.replay.shard import Inserts, ItemLayout
from raylearn.rollout.task import Task
from raylearn.rollout.transitions import TransitionAdder, transition_layout
from raylearn.rollout.worker import Adder


class Items(ABC):
    """One kind of thing that replay stores: how workers make it, and how the learner reads it."""

    layout: ItemLayout

    @abstractmethod
    def make_adder(self, stream: int) -> Adder[Inserts]: ...

    @abstractmethod
    def batch(
        self, items: nest.Nest, weights: np.ndarray, reward_unit: float, generator: np.random.Generator
    ) -> ReplayedBatch:
        """With a sequence for each item."""

    @abstractmethod
    def limited(self, items: nest.Nest, reward_limit: float) -> nest.Nest:
        """Replay keeps a one-off reward as it came, so that it counts in full if it ever recurs."""

    @abstractmethod
    def trial_batch(self) -> ReplayedBatch: ...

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

    def limited(self, items: nest.Nest, reward_limit: float) -> nest.Nest:
        limit = reward_limit * (1 + (self._n_step - 1) / ONE_OFF_RATIO)  # with the window's other rewards
        return {**items, "returns": items["returns"].clip(-limit, limit)}

    def trial_batch(self) -> Transitions:
        model, zeros = self._task.model, np.zeros(3, np.float32)
        items = dict.fromkeys(["observations", "next_observations"], model.observations.blank(3))
        actions = np.zeros((3, model.actions.reals), np.float32) if model.has_critics else np.zeros(3, np.int64)
        numbers = {"actions": actions, "returns": zeros, "discounts": zeros}
        return self.batch({**items, **numbers}, zeros, 1.0, np.random.default_rng(0))
