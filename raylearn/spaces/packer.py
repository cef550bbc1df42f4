"""From the observations that envs give to those that the model reads and training stores."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from raylearn.core.errors import InputError
from raylearn.spaces.choices import (
    ChooseFrom,
    Part,
    any_if_none,
    combined,
    find_parts,
    in_order_of_parts,
    is_table,
    table_of,
)
from raylearn.spaces.leaves import MASK_KEY, Fault, Leaf
from raylearn.spaces.observations import NOT_FLAGS, STATE_KEY, Observations, ObservationSpec, SetLeaf, find_wrong_flag
from raylearn.spaces.padding import PaddedSet, own_name, padded_sets, with_leaves
from raylearn.spaces.sets import MOST_ROWS, Rows, Sets, place_count
from raylearn.spaces.structure import HasSpaces, PackedSet

_PRESENCE_FLAGS = "it should hold 1 or True for each row that exists, and 0 or False for each other"


class FaultyObservationError(InputError):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.cause)
        self.fault = fault


class Packer:
    """Checks observations, and packs their sets. Where the action picks a row, the mask becomes a set too: that of the
    legal actions. So nothing that is packed grows with the number of rows that there is room for. An action of several
    parts is then one choice among their combinations."""

    def __init__(
        self,
        env: HasSpaces,
        images: Collection[str] | None = None,
        presence_names: Mapping[str, str] | None = None,
        choose_from: ChooseFrom | None = None,
        most_rows: int = MOST_ROWS,
        state_size: int = 0,
    ) -> None:
        self._state_size = state_size
        self._most_rows = most_rows
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        given = ObservationSpec(self.observation_space, images=())
        parts = []
        if choose_from is not None:
            parts = find_parts(choose_from, given, self.action_space)
        self.row_masks: list[Leaf] = []
        """The leaves of the env's own mask, where the action picks rows."""
        if parts:
            self.row_masks = in_order_of_parts(self.action_space, given.masks)
        self.mask_is_table = is_table(sum(leaf.size for leaf in self.row_masks), [part.size for part in parts])
        presence = None
        if len(parts) == 1:  # of several parts, a row may exist though no legal combination has it
            presence = next(iter(self.row_masks), None)
        sources = [part.source for part in parts if part.source is not None]
        self.padded = {
            each.columns[0].name: each for each in padded_sets(given, presence_names or {}, sources, presence)
        }
        """The padded sets, by the name that each has once it is packed."""
        parts = [part._replace(source=self._first_column(part.source)) for part in parts]
        row_actions = math.prod(part.size for part in parts) if parts else None
        packed_space = self._packed_space(given, parts)
        self.observations = ObservationSpec(packed_space, images, row_actions=row_actions, state_size=state_size)
        """The layout of what `pack` returns."""
        packed_sets = {leaf.name: leaf for leaf in self.observations.sets}
        self.parts = [Part(size, source and packed_sets[source.name]) for size, source in parts]
        """The action's discrete parts, with the packed sets that they pick from. It is empty if none picks a row."""
        self.given = ObservationSpec(self.observation_space, images=(), any_length=self._resizable_leaves(given))
        """The layout of what `pack` takes, at any size."""
        self._given_sets = {leaf.name: leaf for leaf in self.given.sets}

    def _first_column(self, leaf: Leaf | None) -> Leaf | None:
        """The leaf whose name this one's set has once it is packed."""
        return next((each.columns[0] for each in self.padded.values() if leaf in each.columns), leaf)

    def _resizable_leaves(self, given: ObservationSpec) -> set[str]:
        """The names of the leaves that may have any number of rows. A set whose presence is the action mask has a row
        for each action, so it keeps its size unless the action picks a row."""
        leaves: list[Leaf | None] = [*self.row_masks]
        for each in self.padded.values():
            if self.parts or each.presence not in given.masks:
                leaves += [*each.columns, each.presence]
        return {leaf.name for leaf in leaves if leaf is not None}

    @property
    def needs_mask_for_presence(self) -> bool:
        return any(each.presence and each.presence.path[0] == MASK_KEY for each in self.padded.values())

    def pack(self, given: Observations, is_any_size: bool = False) -> Observations:
        """Raises FaultyObservationError. With `is_any_size` the data says how many actions there are, not the space."""
        if self._state_size and STATE_KEY not in given:  # only the critic reads it, and acting needs no critic
            given = {**given, STATE_KEY: np.zeros((len(next(iter(given.values()))), self._state_size), np.float32)}
        packed = given
        if self.observations.sets:
            packed = self._pack_sets(given, is_any_size)
        _refuse(self.observations.find_fault(packed))
        return packed

    def _pack_sets(self, given: Observations, is_any_size: bool) -> Observations:
        sets = {leaf.name: self._read(leaf, given) for leaf in self.observations.sets}
        if self.parts:
            sizes, mask = self._sizes_and_mask(sets, given, is_any_size)
            sets[MASK_KEY] = Sets(self._legal_rows(sets, sizes, mask), places=math.prod(sizes))
            if len(sizes) > 1:  # a combination's number means nothing without these
                for part, size in zip(self.parts, sizes):
                    if part.source is not None:
                        sets[part.source.name] = sets[part.source.name]._replace(places=size)
        packed = {}
        for leaf in self.observations.leaves:
            if isinstance(leaf, SetLeaf):
                packed[leaf.name] = leaf.layout.pack(sets[leaf.name])
            else:
                packed[leaf.name] = given[leaf.name]
        return packed

    def sizes_in(self, packed: Observations) -> list[int]:
        """How many choices each part has in this batch."""
        if len(self.parts) == 1:
            return [place_count(packed[MASK_KEY])]
        return [size if source is None else place_count(packed[source.name]) for size, source in self.parts]

    def mask_restricts_rows(self, packed: Observations) -> bool:
        """Whether the env's mask says more here than which rows exist."""
        if not self.row_masks:
            return False
        leaves = [leaf for leaf in self.observations.leaves if isinstance(leaf, SetLeaf)]
        sets = {leaf.name: leaf.layout.unpack(packed[leaf.name]) for leaf in leaves}
        present = self._legal_rows(sets, self.sizes_in(packed), mask=None)
        legal = sets[MASK_KEY].rows
        return not (np.array_equal(present.counts, legal.counts) and np.array_equal(present.indices, legal.indices))

    def _packed_space(self, given: ObservationSpec, parts: list[Part]) -> Any:
        new: dict[tuple[Any, ...], Any] = {leaf.path: PackedSet.of(leaf.space) for leaf in given.sets}
        for each in self.padded.values():
            new |= {leaf.path: None for leaf in (*each.columns, each.presence) if leaf and leaf not in given.masks}
            new[each.columns[0].path] = PackedSet(each.row_space)
        if parts:
            new |= {leaf.path: None for leaf in given.masks}
        if len(parts) > 1:
            for size, source in parts:
                if source is not None:
                    new[source.path].places = size
        if not new:
            return self.observation_space
        return with_leaves(self.observation_space, new)

    def _read(self, leaf: SetLeaf, given: Observations) -> Sets:
        if leaf.name in self.padded:
            sets: Sets | Fault = _present_rows(self.padded[leaf.name], leaf, given)
        else:
            sets = self._given_sets[leaf.name].layout.read(given[leaf.name])
        if isinstance(sets, Fault):
            raise FaultyObservationError(sets)
        _refuse(leaf.layout.find_fault(sets))
        _require_at_most(leaf, sets.rows, self._most_rows, f"the limit is {self._most_rows:,}")
        return sets

    def _sizes_and_mask(
        self, sets: dict[str, Sets], given: Observations, is_any_size: bool
    ) -> tuple[list[int], np.ndarray | None]:
        """How many choices each part has, and the env's mask over their combinations."""
        table = self._mask_table(given, is_any_size)
        sizes = []
        for axis, (size, source) in enumerate(self.parts, start=1):
            flag_count = None if table is None else table.shape[axis]
            if source is not None and source.name in self.padded:
                size = given[source.name].shape[1]
            elif source is not None:
                rows = sets[source.name].rows
                if is_any_size:
                    size = flag_count or rows.longest
                _require_at_most(source, rows, size, f"the action space has only {size:,} actions to pick them with")
            if flag_count not in (None, size):
                subject = f"part {axis} of the action has {size} choices"
                if source is not None:
                    subject = f"observation leaf {own_name(source)!r} has {size} rows"
                _refuse(Fault(0, f"{subject}, but {MASK_KEY!r} has {flag_count} flags", breaks_contract=True))
            sizes.append(size)
        if table is None:
            return sizes, None
        return sizes, table.reshape(len(table), -1)

    def _mask_table(self, given: Observations, is_any_size: bool) -> np.ndarray | None:
        """The env's mask with an axis for the batch and one for each part, however it was written."""
        leaves = [leaf for leaf in self.row_masks if leaf.name in given]
        if not leaves:
            return None
        groups = [_flags(leaf, given, NOT_FLAGS) for leaf in leaves]
        if len(self.parts) == 1:
            return groups[0]
        flat = np.concatenate(groups, 1)
        shape = given[leaves[0].name].shape
        is_stacked = len(leaves[0].shape) > 1 and not self.mask_is_table
        if len(leaves) == 1 and len(shape) == 1 + len(self.parts) and not is_stacked:
            return flat.reshape(shape)
        sizes = [part.size for part in self.parts]
        if len(groups) == len(sizes):
            sizes = [group.shape[1] for group in groups]
        elif is_stacked:
            sizes = [flat.shape[1] // len(sizes)] * len(sizes)
        if self.mask_is_table and is_any_size:
            _refuse(Fault(0, f"{MASK_KEY!r} should be a table with an axis for each part", breaks_contract=True))
        if self.mask_is_table:
            return flat.reshape(len(flat), *sizes)
        if flat.shape[1] != sum(sizes):
            cure = "give a tuple with an array for each part of the action"
            _refuse(Fault(0, f"{MASK_KEY!r} has {flat.shape[1]} flags; at another size, {cure}", breaks_contract=True))
        return table_of(np.split(flat, np.cumsum(sizes)[:-1], axis=1))

    def _legal_rows(self, sets: dict[str, Sets], sizes: list[int], mask: np.ndarray | None) -> Rows:
        """The rows, or combinations of rows, that exist and that the mask allows. If there are none, then all that it
        allows, or else all that exist. If that leaves none either, the set is empty, which stands for every action."""
        each = [None if source is None else sets[source.name].rows for _, source in self.parts]
        if len(each) == 1:
            (rows,) = each
            assert rows is not None
            if mask is None:
                return Rows(rows.counts, rows.indices, columns={})
            present = rows.flags(sizes[0])
        else:
            count = len(next(iter(sets.values())).rows.counts)
            groups = [np.ones((count, n), np.bool_) if rows is None else rows.flags(n) for rows, n in zip(each, sizes)]
            present = combined([any_if_none(group) for group in groups])
            if mask is None:
                return Rows.at(present, {})
        legal = present & mask
        has_any = legal.any(1, keepdims=True)
        if not has_any.all():
            legal = np.where(has_any, legal, np.where(mask.any(1, keepdims=True), mask, present))
            legal[legal.all(1) & ~present.any(1)] = False
        return Rows.at(legal, {})


def _present_rows(padded: PaddedSet, packed: SetLeaf, given: Observations) -> Sets:
    first = given[padded.columns[0].name]
    flags = np.ones(first.shape[:2], np.bool_)
    if padded.presence is not None:
        flags = _flags(padded.presence, given, _PRESENCE_FLAGS)
    for column in padded.columns:
        _require_same_length(column, given[column.name].shape[1], padded.presence, flags)
    columns = {own.name: given[column.name] for own, column in zip(packed.layout.rows.leaves, padded.columns)}
    return Sets(Rows.at(flags, columns))


def _flags(leaf: Leaf, given: Observations, rule: str) -> np.ndarray:
    values = given[leaf.name]
    _refuse(find_wrong_flag(leaf, values, rule))
    return values.reshape(len(values), -1) != 0


def _require_same_length(column: Leaf, rows: int, flags_leaf: Leaf | None, flags: np.ndarray | None) -> None:
    if flags_leaf is not None and flags is not None and flags.shape[1] != rows:
        cause = f"{own_name(column)!r} has {rows} rows, but {own_name(flags_leaf)!r} has {flags.shape[1]} flags"
        _refuse(Fault(0, f"observation leaf {cause}", breaks_contract=True))


def _require_at_most(leaf: Leaf, rows: Rows, limit: int, reason: str) -> None:
    longest = int(rows.counts.argmax())
    if rows.counts[longest] > limit:
        cause = f"observation leaf {own_name(leaf)!r} has {rows.counts[longest]:,} rows, and {reason}"
        _refuse(Fault(longest, cause, breaks_contract=True))


def _refuse(fault: Fault | None) -> None:
    if fault is not None:
        raise FaultyObservationError(fault)
