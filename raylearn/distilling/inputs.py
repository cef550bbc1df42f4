"""The observation's entries as a table with a name for each column."""

from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.models.spec import ModelSpec
from raylearn.policy.familiarity import entry_names
from raylearn.records.messages import State
from raylearn.spaces.observations import Observations


class Entry(NamedTuple):
    name: str
    path: nest.Path
    """Of its leaf, in the observation that the env itself gives."""
    place: int
    """In the flattened leaf."""


class Inputs:
    """The numbers and categories that the policy reads, in the env's own units."""

    def __init__(self, spec: ModelSpec, policy: State) -> None:
        self._leaves = [
            leaf
            for leaf in spec.observations.leaves
            if leaf in (*spec.observations.numbers, *spec.observations.categorical) and leaf not in spec.critic_leaves
        ]
        added_levels = int(policy["info_mask_width"] > 0)
        self.entries = [
            Entry(name, leaf.path[added_levels:], place)
            for leaf in self._leaves
            for place, name in enumerate(entry_names(leaf, policy | {"columns": None}))
        ]

    def table(self, observations: Observations) -> np.ndarray:
        rows = len(next(iter(observations.values())))
        columns = [observations[leaf.name].reshape(rows, -1) for leaf in self._leaves]
        return np.concatenate([np.empty((rows, 0)), *columns], axis=1, dtype=np.float64)
