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
        self._paths, self._capacity = stacked.paths, capacity
        dtype = to_tensor(np.zeros(0, stacked.dtype)).dtype
        self._frames = torch.zeros((shards * capacity, *stacked.shape), dtype=dtype, device=device)
        self._keys: list[int | None] = [None] * shards
        self.held_until = [0] * shards
        """For each shard: all its frames below this id are here."""

    def receive(self, shard: int, sample: ReplaySample) -> bool:
        """Stores the frames that came with it. Returns whether all that its items name is here, which it may not be
        just after the learner was replaced."""
        if self._keys[shard] != sample.shard_key:
            self._keys[shard], self.held_until[shard] = sample.shard_key, 0
        if (supply := sample.supply) is None:
            return True
        if supply.first_id > max(self.held_until[shard], supply.oldest_id):
            return not supply.is_whole
        ids = np.arange(supply.first_id, supply.first_id + len(supply.frames))
        self._frames[self._on_device(self._slots(shard, ids))] = self._on_device(supply.frames)
        self.held_until[shard] = max(self.held_until[shard], supply.first_id + len(ids))
        return True

    def items_of(self, shard: int, sample: ReplaySample, by_slot: bool) -> nest.Nest:
        """With slots in place of the stacks, for `filled`, or else with the stacks themselves."""
        items = sample.items
        for path in self._paths if sample.names_frames else ():
            slots = self._slots(shard, nest.at(items, path))
            items = nest.replaced(items, path, slots if by_slot else self._stacks(slots).numpy(force=True))
        return items

    def filled(self, batch: Transitions) -> Transitions:
        def with_stacks(inputs: Inputs) -> Inputs:
            return inputs._replace(leaves=nest.map_leaves(self._stacks, inputs.leaves))

        return batch._replace(
            observations=with_stacks(batch.observations), next_observations=with_stacks(batch.next_observations)
        )

    def _slots(self, shard: int, ids: np.ndarray) -> np.ndarray:
        return shard * self._capacity + ids % self._capacity

    def _stacks(self, slots: np.ndarray) -> torch.Tensor:
        return self._frames[self._on_device(slots)]

    def _on_device(self, array: np.ndarray) -> torch.Tensor:
        return to_tensor(array, self._frames.device)
