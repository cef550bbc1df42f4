"""A copy of replay's frames on the learner's GPU, so that a draw names its frames and need not carry them.

The learner tells each shard how far its copy reaches, and the shard's next draws bring the frames from there on.
"""

import numpy as np
import torch

from raylearn.core import nest
from raylearn.learning.batches import Inputs, Transitions
from raylearn.models.tensors import to_tensor
from raylearn.replay.shard import ReplaySample, StackedFrames


class DeviceFrames:
    """A ring for each shard, as long as the shard's own."""

    def __init__(self, stacked: StackedFrames, shards: int, capacity: int, device: torch.device) -> None:
        self._paths = stacked.paths
        self._capacity = capacity
        dtype = to_tensor(np.zeros(0, stacked.dtype)).dtype
        self._frames = torch.zeros((shards * capacity, *stacked.shape), dtype=dtype, device=device)
        self._keys: list[int | None] = [None] * shards
        self.held_until = [0] * shards
        """For each shard: all its frames below this id are here."""

    def receive(self, shard: int, sample: ReplaySample) -> bool:
        """Stores the frames that came with it. Returns whether all that its items name is here, which it may not be
        just after the learner was replaced."""
        if self._keys[shard] != sample.shard_key:
            self._keys[shard] = sample.shard_key
            self.held_until[shard] = 0
        supply = sample.supply
        if supply is None:
            return True
        if supply.first_id > max(self.held_until[shard], supply.oldest_id):
            return not supply.is_whole
        ids = np.arange(supply.first_id, supply.first_id + len(supply.frames))
        self._frames[self._on_device(self._places(shard, ids))] = self._on_device(supply.frames)
        self.held_until[shard] = max(self.held_until[shard], supply.first_id + len(ids))
        return True

    def items_of(self, shard: int, sample: ReplaySample, stacks_stay_on_device: bool) -> nest.Nest:
        """The items with their stacks. If those stay on the device, the frames' places stand in for them."""
        items = sample.items
        if not sample.names_frames:
            return items
        for path in self._paths:
            places = self._places(shard, nest.at(items, path))
            if stacks_stay_on_device:
                items = nest.replaced(items, path, places)
            else:
                items = nest.replaced(items, path, self._stacks(places).numpy(force=True))
        return items

    def filled(self, batch: Transitions) -> Transitions:
        """Replaces the frames' places in a batch with their stacks."""

        def with_stacks(inputs: Inputs) -> Inputs:
            return inputs._replace(leaves=nest.map_leaves(self._stacks, inputs.leaves))

        return batch._replace(
            observations=with_stacks(batch.observations), next_observations=with_stacks(batch.next_observations)
        )

    def _places(self, shard: int, ids: np.ndarray) -> np.ndarray:
        return shard * self._capacity + ids % self._capacity

    def _stacks(self, places: np.ndarray) -> torch.Tensor:
        return self._frames[self._on_device(places)]

    def _on_device(self, array: np.ndarray) -> torch.Tensor:
        return to_tensor(array, self._frames.device)
