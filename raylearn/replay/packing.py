"""Observations as the frames that overlapping sequences share."""

import numpy as np

from raylearn.core import nest
from raylearn.spaces.leaves import Leaf
from raylearn.spaces.observations import Observations


class ObservationPacking:
    """A frame is the bytes of the `shared` leaves at one step. Those leaves are stacks of `depth` frames, or with a
    depth of 1 have no such axis."""

    def __init__(self, shared: list[Leaf], depth: int) -> None:
        self.depth = depth
        self._shared = shared
        self._widths = [leaf.size * leaf.space.dtype.itemsize // depth for leaf in shared]
        self.frame_bytes = max(1, sum(self._widths))  # replay counts steps by their frames, even if those hold nothing

    def stacks(self, observations: Observations) -> np.ndarray:
        """Packs the shared leaves into bytes of [rows, depth, frame_bytes]."""
        if not self._shared:
            rows = len(next(iter(observations.values())))
            return np.zeros((rows, 1, 1), np.uint8)
        parts = []
        for leaf in self._shared:
            values = np.ascontiguousarray(observations[leaf.name], leaf.space.dtype)
            parts.append(values.reshape(len(values), self.depth, -1).view(np.uint8))
        return nest.concatenate(parts, axis=2)

    def rest(self, observations: Observations) -> Observations:
        """The leaves that are no part of a frame."""
        names = {leaf.name for leaf in self._shared}
        return {name: values for name, values in observations.items() if name not in names}

    def leaves(self, stacks: np.ndarray) -> Observations:
        """Unpacks the leaves from bytes of [..., depth, frame_bytes]."""
        parts = np.split(stacks, np.cumsum(self._widths)[:-1], -1)
        return {
            leaf.name: np.ascontiguousarray(part).view(leaf.space.dtype).reshape(*stacks.shape[:-2], *leaf.space.shape)
            for leaf, part in zip(self._shared, parts)
        }
