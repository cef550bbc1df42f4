"""Which leaves of an observation are the rows of a padded set."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import SettingError, suggest
from raylearn.spaces.leaves import Leaf
from raylearn.spaces.observations import ObservationSpec, SetLeaf
from raylearn.spaces.sets import MOST_ROWS
from raylearn.spaces.structure import categories

_ADDED_LEVEL = "observation/"  # where a mask or the previous reward has been put beside the env's own observation


class PaddedSet(NamedTuple):
    """Leaves of [places, ...] that share their rows."""

    columns: list[Leaf]
    presence: Leaf | None
    """The flags of the rows that exist. Without them, all do."""

    @property
    def row_space(self) -> Any:
        each = [_row_space(leaf) for leaf in self.columns]
        if len(each) == 1:
            return each[0]
        return spaces.Tuple(each)


def own_name(leaf: Leaf) -> str:
    """The leaf's name in the observation that the env itself gives."""
    return leaf.name.replace(_ADDED_LEVEL, "")


def find_leaf(observations: ObservationSpec, name: str, key: str) -> Leaf:
    by_name = {own_name(leaf): leaf for leaf in observations.leaves} | {leaf.name: leaf for leaf in observations.leaves}
    if name not in by_name:
        names = [own_name(leaf) for leaf in observations.leaves]
        hint = suggest(name, names) or f"; it has {names}"
        raise SettingError(key, f"the observation has no leaf {name!r}{hint}")
    return by_name[name]


def padded_sets(
    observations: ObservationSpec, presence_names: Mapping[str, str], chosen: Collection[Leaf], mask: Leaf | None
) -> list[PaddedSet]:
    """Leaves that have the same presence leaf are columns of one set. For a `chosen` leaf without one, `mask` says
    which rows exist."""
    by_presence: dict[str | Leaf, PaddedSet] = {}

    def add(leaf: Leaf, presence: Leaf | None, key: str) -> None:
        _check_rows(leaf, presence, key)
        owner = presence.name if presence else leaf
        by_presence.setdefault(owner, PaddedSet([], presence)).columns.append(leaf)

    presence_of = {
        find_leaf(observations, name, "model.sets").name: find_leaf(observations, presence, "model.sets")
        for name, presence in presence_names.items()
    }
    for leaf in observations.leaves:  # in the space's order, which a stored config cannot change
        if leaf.name in presence_of:
            add(leaf, presence_of[leaf.name], "model.sets")
        elif leaf in chosen and not isinstance(leaf, SetLeaf):
            add(leaf, mask, "model.choose_from")
    shared = {leaf.name for padded in by_presence.values() for leaf in padded.columns if leaf.name in by_presence}
    if shared:
        raise SettingError("model.sets", f"{shared.pop()!r} cannot be both a set and the flags of a set's rows")
    return list(by_presence.values())


def with_leaves(space: Any, new: Mapping[nest.Path, Any], path: nest.Path = ()) -> Any:
    """The space with other leaves at these paths. None drops one, and an empty Dict keeps its place in a Tuple."""
    if path in new:
        if new[path] is None:
            return spaces.Dict()
        return new[path]
    if isinstance(space, spaces.Dict):
        dropped = {at for at, leaf in new.items() if leaf is None}
        kept = [key for key in space if (*path, key) not in dropped]
        return spaces.Dict([(key, with_leaves(space[key], new, (*path, key))) for key in kept])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(with_leaves(child, new, (*path, index)) for index, child in enumerate(space))
    return space


def _check_rows(leaf: Leaf, presence: Leaf | None, key: str) -> None:
    name = own_name(leaf)
    if isinstance(leaf, SetLeaf):
        raise SettingError(key, f"{name!r} is a {type(leaf.space).__name__}, which is a set already; leave it out")
    if not leaf.shape:
        raise SettingError(key, f"{name!r} is a single value, and has no rows")
    if leaf.shape[0] > MOST_ROWS:
        raise SettingError(key, f"{name!r} has {leaf.shape[0]:,} rows, and the limit is {MOST_ROWS:,}")
    if presence is not None and (isinstance(presence, SetLeaf) or presence.size != leaf.shape[0]):
        raise SettingError(
            key, f"{own_name(presence)!r} should have a flag for each of the {leaf.shape[0]} rows of {name!r}"
        )
    if leaf.kind == "categories":
        sizes_and_starts = [part.reshape(leaf.shape[0], -1) for part in categories(leaf.space)]
        if any(by_row.std(0).any() for by_row in sizes_and_starts):
            raise SettingError(key, f"the rows of {name!r} have different numbers of categories")


def _row_space(leaf: Leaf) -> Any:
    space = leaf.space
    if isinstance(space, spaces.Box):
        return spaces.Box(space.low.min(0), space.high.max(0), leaf.shape[1:], space.dtype)
    if isinstance(space, spaces.MultiBinary):
        return spaces.Box(0, 1, leaf.shape[1:], space.dtype)
    if len(leaf.shape) == 1:
        return spaces.Discrete(int(space.nvec[0]), start=int(space.start[0]))
    return spaces.MultiDiscrete(space.nvec[0], space.dtype, start=space.start[0])
