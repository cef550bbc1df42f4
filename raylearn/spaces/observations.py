"""How observations are laid out between the environment and the model."""

import copy
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import InputError
from raylearn.spaces.leaves import MASK_KEY, Fault, FeatureSpec, Leaf, describe_leaf
from raylearn.spaces.sets import Rows, SetLayout, Table
from raylearn.spaces.structure import PackedSet, leaf_spaces, mirror

Observations = dict[str, np.ndarray]
"""A batch of observations: one array per leaf of the space, by the leaf's name, in the leaf's dtype. For a set or a
graph that is an array of objects: the env's own values at first, and bytes once a `Packer` has packed them."""

STATE_KEY = "(state)"
NOT_FLAGS = "a mask should hold 1 or True for each legal action, and 0 or False for each other"


class SetSizes(NamedTuple):
    """How large the sets and graphs of one observation are, taken together."""

    packed_bytes: int = 0
    rows: int = 0
    """The nodes of a graph count as rows."""
    edges: int = 0

    def at_least(self, other: "SetSizes") -> "SetSizes":
        return SetSizes(*map(max, self, other))


@dataclass(frozen=True, eq=False)
class SetLeaf(Leaf):
    """A `Sequence`, a `Graph` or a `PackedSet`."""

    @cached_property
    def layout(self) -> SetLayout:
        return SetLayout(self.space, self.name)

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(object)

    @property
    def bytes_each(self) -> int:
        """The least that a set with a row takes."""
        return super().bytes_each + self.layout.rows.record.itemsize

    def blank(self, count: int) -> np.ndarray:
        if isinstance(self.space, PackedSet):
            return self.layout.pack_empty(count, self.space.places)
        return np.fromiter([self.layout.empty_value()] * count, object, count)

    def conform(self, value: Any, rows: tuple[int, ...] = ()) -> Any:
        """A copy of the value, or an array of copies. What is in them is checked when they are packed."""
        if not rows:
            return copy.deepcopy(value)
        if len(value) != rows[0] or isinstance(value, dict | spaces.GraphInstance):
            raise ValueError(f"should be a tuple with a {type(self.space).__name__}'s value for each of the batch")
        return np.fromiter(map(copy.deepcopy, value), object, rows[0])

    def find_fault(self, values: np.ndarray) -> Fault | None:
        if isinstance(self.space, PackedSet):
            return None
        sets = self.layout.read(values)
        if isinstance(sets, Fault):
            return sets
        return self.layout.find_fault(sets)


def _describe(path: nest.Path, space: Any, images: Collection[str] | None, any_length: Collection[str]) -> Leaf:
    name = nest.path_name(path, "observation")
    if isinstance(space, spaces.Sequence | spaces.Graph | PackedSet):
        return SetLeaf(path, space, name, "set")
    return replace(describe_leaf(path, space, name, images), has_any_length=name in any_length)


class ObservationSpec(FeatureSpec):
    """The leaves of an observation space. Those that are neither images nor sets join into one vector of features.
    An action mask is no input to the model, unless there is nothing else.

    `images` names the leaves that are images; without it, all that have an image's axes are.
    `any_length` names the leaves whose first axis may have any length.
    `row_actions` is the number of actions that each pick a row of a set. It adds a leaf that holds the legal ones.
    `state_size` adds a leaf for the env's global state, which gives the last of the numbers."""

    def __init__(
        self,
        space: Any,
        images: Collection[str] | None = None,
        any_length: Collection[str] = (),
        row_actions: int | None = None,
        state_size: int = 0,
    ) -> None:
        self.space = space
        self.leaves = [_describe(path, leaf, images, any_length) for path, leaf in leaf_spaces(space, "observation")]
        self.legal_rows: SetLeaf | None = None
        if row_actions is not None:
            self.legal_rows = SetLeaf((MASK_KEY,), PackedSet(spaces.Dict(), places=row_actions), MASK_KEY, "set")
            self.leaves.append(self.legal_rows)
        if state_size:
            self.leaves.append(Leaf((STATE_KEY,), spaces.Box(-np.inf, np.inf, (state_size,)), STATE_KEY, "numbers"))
        if not sum(leaf.size for leaf in self.leaves):
            raise InputError("the observation space is empty")
        if len({leaf.name for leaf in self.leaves}) < len(self.leaves):
            raise InputError("two leaves of the observation space have one name; avoid '/' in its keys")
        self.masks = [leaf for leaf in self.leaves if leaf.path[:1] == (MASK_KEY,)]
        inputs = [leaf for leaf in self.leaves if leaf.path[:1] != (MASK_KEY,)] or self.masks
        super().__init__(inputs)
        self.images = [leaf for leaf in inputs if leaf.kind == "image"]
        self.sets = [leaf for leaf in inputs if isinstance(leaf, SetLeaf)]
        self.tables = [table for leaf in self.sets for table in leaf.layout.tables]
        """The rows of each set, and the nodes and edges of each graph."""
        if empty := [leaf.name for leaf in self.sets if not leaf.layout.rows.feature_width]:
            raise InputError(f"the rows of {empty[0]!r} have no features")
        self.bytes_each = sum(leaf.bytes_each for leaf in self.leaves)

    @property
    def has_numbers(self) -> bool:
        """Whether there is anything to standardize but images."""
        return any(part.numbers for part in (self, *self.tables))

    @property
    def summary_width(self) -> int:
        return self.feature_width + sum(1 + table.feature_width for table in self.tables)

    def summary(self, packed: Observations) -> np.ndarray:
        """A fixed number of features without a model: each set's size and its mean row, and then the features."""
        parts = []
        for table, rows in self.rows_of_tables(packed):
            sums = np.zeros((len(rows.counts), table.feature_width))
            np.add.at(sums, rows.owners, table.features_of(rows))
            parts += [rows.counts[:, None], sums / np.maximum(rows.counts, 1)[:, None]]
        if not parts:
            return self.features(packed)
        return np.concatenate([*parts, self.features(packed)], 1)

    def rows_of_tables(self, packed: Observations) -> Iterator[tuple[Table, Rows]]:
        for leaf in self.sets:
            rows, edges, _ = leaf.layout.unpack(packed[leaf.name])
            yield leaf.layout.rows, rows
            if leaf.layout.edges is not None and edges is not None:
                yield leaf.layout.edges, edges

    def largest_sets(self, packed: Observations) -> SetSizes:
        """The most that any observation of the batch has."""
        if not self.sets:
            return SetSizes()
        count = len(packed[self.sets[0].name])
        sizes, rows, edges = np.zeros((3, count), np.int64)
        for leaf in self.leaves:
            if isinstance(leaf, SetLeaf):  # the set of legal actions takes room too, though no layer reads it
                sizes += [len(one) for one in packed[leaf.name]]
        for leaf in self.sets:
            sets = leaf.layout.unpack(packed[leaf.name])
            rows += sets.rows.counts
            if sets.edges is not None:
                edges += sets.edges.counts
        if self.legal_rows is not None:  # combinations of several rows pass through layers too
            rows = np.maximum(rows, self.legal_rows.layout.unpack(packed[MASK_KEY]).rows.counts)
        return SetSizes(packed_bytes=int(sizes.max()), rows=int(rows.max()), edges=int(edges.max()))

    def flatten(self, batch: nest.Nest) -> Observations:
        return {leaf.name: nest.at(batch, leaf.path) for leaf in self.leaves}

    def unflatten(self, observations: dict[str, Any]) -> nest.Nest:
        if not self.leaves[0].path:
            return observations[self.leaves[0].name]
        return mirror(self.space, (observations[leaf.name] for leaf in self.leaves))

    def blank(self, count: int) -> Observations:
        """A batch of valid observations, for tracing a model."""
        return {leaf.name: leaf.blank(count) for leaf in self.leaves}

    def conform(self, observation: Any, rows: tuple[int, ...] = ()) -> Observations:
        """Copies the leaves of one observation, or of a batch of `rows`. Raises ValueError that names the leaf."""
        conformed = {}
        for leaf in self.leaves:
            try:
                conformed[leaf.name] = leaf.conform(nest.at(observation, leaf.path), rows)
            except LookupError:
                raise ValueError(f"observation leaf {leaf.name!r} is missing") from None
            except (TypeError, ValueError, OverflowError) as error:
                raise ValueError(f"observation leaf {leaf.name!r} {error}") from None
        return conformed

    def conform_each(self, observations: Collection[Any]) -> Observations:
        """Makes a batch of single observations. Raises ValueError as `conform` does."""
        each = [self.conform(observation) for observation in observations]
        batch = {}
        for leaf in self.leaves:
            values = [one[leaf.name] for one in each]
            if isinstance(leaf, SetLeaf):
                batch[leaf.name] = np.fromiter(values, object, len(values))
            else:
                batch[leaf.name] = np.array(values)
        return batch

    def find_fault(self, observations: Observations) -> Fault | None:
        for leaf in self.leaves:
            values = observations[leaf.name]
            if leaf.path[:1] == (MASK_KEY,) and leaf.kind != "set":
                fault = find_wrong_flag(leaf, values, NOT_FLAGS)
            else:
                fault = leaf.find_fault(values)
            if fault:
                return fault
        return None


def find_wrong_flag(leaf: Leaf, values: np.ndarray, rule: str) -> Fault | None:
    return leaf.first_failure((values == 0) | (values == 1), f"is not made of flags; {rule}", breaks_contract=True)


def packed_bytes(observations: Observations) -> int:
    """The memory that the sets of a packed batch take."""
    return sum(sum(map(len, values.flat)) for values in observations.values() if values.dtype == object)
