"""Whether inputs are like those of training, by the lowest and highest value that each number had there."""

from typing import NamedTuple

import numpy as np

from raylearn.core.logging import number
from raylearn.logs.columns import Columns
from raylearn.models.spec import ModelSpec
from raylearn.records.messages import State
from raylearn.spaces.leaves import Leaf
from raylearn.spaces.observations import Observations
from raylearn.spaces.padding import own_name

_ROOM = 0.5
"""A number is familiar up to this share of its range beyond either end."""
_ROUNDING = 1e-6


class InputRange(NamedTuple):
    name: str
    lowest: float
    highest: float


class LeafRanges(NamedTuple):
    """In the leaf's own units and shape."""

    leaf: Leaf
    middle: np.ndarray
    reach: np.ndarray
    entries: list[InputRange]


class Familiarity:
    """It covers the numbers that the policy standardizes outside sets and pictures. An earlier release's checkpoint has
    none."""

    def __init__(self, spec: ModelSpec, policy: State) -> None:
        self.leaves: list[LeafRanges] = []
        seen = policy["learner"]["observations"]
        if not (policy["has_ranges"] and spec.settings.normalize_observations and seen and np.any(seen["count"])):
            return
        first = 0
        for leaf in spec.observations.numbers:
            own = slice(first, first + leaf.width)
            first = own.stop
            if leaf in spec.critic_leaves:
                continue
            lowest, highest = (np.asarray(seen[end][own], np.float64) / leaf.scale for end in ("lowest", "highest"))
            middle = (lowest + highest) / 2
            reach = (0.5 + _ROOM) * (highest - lowest) + _ROUNDING * (1 + np.abs(middle))
            entries = list(map(InputRange, entry_names(leaf, policy), lowest.tolist(), highest.tolist()))
            dtype = np.promote_types(leaf.dtype, np.float32)  # NumPy takes twice as long over mixed types
            middle, reach = (values.astype(dtype).reshape(1, *leaf.shape) for values in (middle, reach))
            self.leaves.append(LeafRanges(leaf, middle, reach, entries))

    def holds(self, observations: Observations) -> bool:
        for leaf, middle, reach, _ in self.leaves:
            is_strange = abs(observations[leaf.name] - middle) > reach
            if b"\1" in is_strange.tobytes():  # `any` takes as long as the rest together
                return False
        return True

    def strangers(self, observations: Observations) -> dict[str, str]:
        """For each unfamiliar input of one observation, its name and a sentence about it."""
        found = {}
        for leaf, middle, reach, entries in self.leaves:
            values = observations[leaf.name]
            for place in np.flatnonzero(abs(values - middle) > reach).tolist():
                name, lowest, highest = entries[place]
                usual = f"training saw only {number(lowest)} to {number(highest)}"
                found[name] = f"{name} is {number(float(values.flat[place]))}, and {usual}"
        return found


def entry_names(leaf: Leaf, policy: State) -> list[str]:
    """The user's name for each entry of a leaf."""
    if policy["columns"] and not leaf.path:
        return [column.name for column in Columns.from_json(policy["columns"]).observation]
    name = own_name(leaf)
    if leaf.size == 1:
        return [name]
    return [f"{name}[{', '.join(map(str, index))}]" for index in np.ndindex(leaf.shape)]
