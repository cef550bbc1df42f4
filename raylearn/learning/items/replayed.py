"""What the kinds of item in replay have in common."""

from abc import ABC, abstractmethod

import numpy as np

from raylearn.core import nest
from raylearn.learning.batches import ReplayedBatch
from raylearn.replay.shard import Inserts, ItemLayout
from raylearn.rollout.worker import Adder

FRAME_NUMBER_BYTES = 8


class Items(ABC):
    """One kind of thing that replay stores: how workers make it, and how the learner reads it."""

    layout: ItemLayout

    @abstractmethod
    def make_adder(self, stream: int) -> Adder[Inserts]: ...

    @abstractmethod
    def batch(
        self, items: nest.Nest, weights: np.ndarray, reward_unit: float, generator: np.random.Generator
    ) -> ReplayedBatch:
        """Turns drawn items into a batch that has a sequence for each item."""

    @abstractmethod
    def limited(self, items: nest.Nest, reward_limit: float) -> nest.Nest:
        """Replay keeps a one-off reward as it came, so that it counts in full if it ever recurs."""

    @abstractmethod
    def trial_batch(self) -> ReplayedBatch: ...

    def errors(self, items: nest.Nest, by_row: np.ndarray) -> np.ndarray:
        """Turns the errors of a batch's rows into one error for each item."""
        return by_row

    def minibatch_items(self, batch_size: int) -> int:
        return max(1, batch_size // self.layout.item_steps)
