"""What the kinds of item in replay have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from raylearn.core import nest
from raylearn.learning.batches import Transitions
from raylearn.replay.shard import Inserts, ItemLayout
from raylearn.rollout.worker import Adder

FRAME_NUMBER_BYTES = 8


class Items(ABC):
    """One kind of thing that replay stores: how workers make it, and how the learner reads it."""

    layout: ItemLayout

    @abstractmethod
    def make_adder(self, stream: int) -> Adder[Inserts]:
        """`stream` tells this worker's frames from those of every other."""

    @abstractmethod
    def batch(
        self, items: nest.Nest, weights: np.ndarray, reward_unit: float, generator: np.random.Generator
    ) -> Transitions:
        """Turns drawn items into a batch that has a sequence for each item."""

    @abstractmethod
    def as_learned(self, items: nest.Nest, prices: Sequence[float], reward_limit: float) -> nest.Nest:
        """Charges the costs and clips the rewards of drawn items. Stored ones stay as they are, so that old steps are
        learned at today's prices, and a one-off reward counts in full if it recurs."""

    @abstractmethod
    def trial_batch(self) -> Transitions:
        """A few blank transitions, on which a loss can be tried."""

    def errors(self, items: nest.Nest, by_row: np.ndarray) -> np.ndarray:
        """Turns the errors of a batch's rows into one error for each item."""
        return by_row

    def minibatch_items(self, batch_size: int) -> int:
        return max(1, batch_size // self.layout.item_steps)
