"""From the observations that envs give to those that the model reads and training stores."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from raylearn.core.errors import InputError
from raylearn.spaces.leaves import Fault, Leaf
from raylearn.spaces.observations import (
    MASK_KEY,
    NOT_FLAGS,
    STATE_KEY,
    Observations,
    ObservationSpec,
    SetLeaf,
    find_wrong_flag,
)
from raylearn.spaces.padding import PaddedSet, check_choice, find_leaf, own_name, padded_sets, with_leaves
from raylearn.spaces.sets import MOST_ROWS, Rows, Sets
from raylearn.spaces.structure import HasSpaces, PackedSet

_PRESENCE_FLAGS = "it should hold 1 or True for each row that exists, and 0 or False for each other"


class FaultyObservationError(InputError):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.cause)
        self.fault = fault


class Packer:
    """Checks observations, and packs their sets. Where the action picks a row, the mask becomes a set too: that of the
    legal actions. So nothing that is packed grows with the number of rows that there is room for."""

    def __init__(
        self,
        env: HasSpaces,
        images: Collection[str] | None = None,
        presence_names: Mapping[str, str] | None = None,
        choose_from: str | None = None,
        most_rows: int = MOST_ROWS,
        state_size: int = 0,
    ) -> None:
        self._state_size = state_size
        self._most_rows = most_rows
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        given = ObservationSpec(self.observation_space, images=())
        self.row_mask: Leaf | None = None
        """The env's own mask, where the action picks a row."""
        chosen = None
        row_actions = None
        if choose_from is not None:
            chosen = find_leaf(given, choose_from, "model.choose_from")
            check_choice(chosen, given, self.action_space)
            row_actions = int(self.action_space.n)
            if given.masks:
                self.row_mask = given.masks[0]
        self.padded = {each.columns[0].name: each for each in padded_sets(given, presence_names or {}, chosen)}
        """The padded sets, by the name that each has once it is packed."""
        packed_space = self._packed_space(given, picks_row=chosen is not None)
        self.observations = ObservationSpec(packed_space, images, row_actions=row_actions, state_size=state_size)
        """The layout of what `pack` returns."""
        self.chosen = self._packed_set_of(chosen)
        """The set whose rows the action picks from."""
        any_length = self._resizable_leaves(given, picks_row=chosen is not None)
        self.given = ObservationSpec(self.observation_space, images=(), any_length=any_length)
        """The layout of what `pack` takes, at any size."""
        self._given_sets = {leaf.name: leaf for leaf in self.given.sets}

    def _packed_set_of(self, given: Leaf | None) -> SetLeaf | None:
        """The packed set that a leaf of the env's observation becomes, or is a column of."""
        if given is None:
            return None
        set_names = {column.name: name for name, each in self.padded.items() for column in each.columns}
        name = set_names.get(given.name, given.name)
        return next((leaf for leaf in self.observations.sets if leaf.name == name), None)

    def _resizable_leaves(self, given: ObservationSpec, picks_row: bool) -> set[str]:
        """The names of the leaves that may have any number of rows. A set whose presence is the action mask has a row
        for each action, so it keeps its size unless the action picks a row."""
        leaves = [self.row_mask]
        for each in self.padded.values():
            if picks_row or each.presence not in given.masks:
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
        if self.chosen is not None:
            sets[MASK_KEY] = self._legal_actions(self.chosen, sets[self.chosen.name].rows, given, is_any_size)
        packed = {}
        for leaf in self.observations.leaves:
            if isinstance(leaf, SetLeaf):
                packed[leaf.name] = leaf.layout.pack(sets[leaf.name])
            else:
                packed[leaf.name] = given[leaf.name]
        return packed

    def mask_restricts_rows(self, packed: Observations) -> bool:
        """Whether the env's mask says more here than which rows exist."""
        mask = self.observations.legal_rows
        if self.chosen is None or self.row_mask is None or mask is None:
            return False
        rows = self.chosen.layout.unpack(packed[self.chosen.name]).rows
        legal = mask.layout.unpack(packed[mask.name]).rows
        return not (np.array_equal(rows.counts, legal.counts) and np.array_equal(rows.indices, legal.indices))

    def _packed_space(self, given: ObservationSpec, picks_row: bool) -> Any:
        new: dict[tuple[Any, ...], Any] = {leaf.path: PackedSet.of(leaf.space) for leaf in given.sets}
        for each in self.padded.values():
            new |= {leaf.path: None for leaf in (*each.columns, each.presence) if leaf and leaf not in given.masks}
            new[each.columns[0].path] = PackedSet(each.row_space)
        if picks_row:
            new |= {leaf.path: None for leaf in given.masks}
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

    def _legal_actions(self, chosen: SetLeaf, rows: Rows, given: Observations, is_any_size: bool) -> Sets:
        """The rows that exist and that the mask allows. If there are none, then all that it allows, or else any row.
        If that leaves none either, the set is empty, which stands for every action."""
        mask = None
        if self.row_mask is not None and self.row_mask.name in given:
            mask = _flags(self.row_mask, given, NOT_FLAGS)
        if chosen.name in self.padded:
            actions = given[chosen.name].shape[1]
            _require_same_length(self.padded[chosen.name].columns[0], actions, self.row_mask, mask)
        else:
            if not is_any_size:
                actions = int(self.action_space.n)
            elif mask is None:
                actions = rows.longest
            else:
                actions = mask.shape[1]
            _require_at_most(chosen, rows, actions, f"the action space has only {actions:,} actions to pick them with")
        if mask is None:
            return Sets(Rows(rows.counts, rows.indices, columns={}), places=actions)
        present = rows.flags(actions)
        legal = present & mask
        has_any = legal.any(1, keepdims=True)
        if not has_any.all():
            legal = np.where(has_any, legal, np.where(mask.any(1, keepdims=True), mask, present))
            legal[legal.all(1) & ~present.any(1)] = False
        return Sets(Rows.at(legal, {}), places=actions)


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
