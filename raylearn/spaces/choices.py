"""The discrete parts of an action, the masks over them, and the sets whose rows they pick."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import SettingError, suggest
from raylearn.spaces.leaves import Leaf
from raylearn.spaces.observations import ObservationSpec, SetLeaf
from raylearn.spaces.padding import find_leaf, own_name
from raylearn.spaces.structure import categories, leaf_spaces, space_layout

MOST_ROW_COMBINATIONS = 100_000
_KEY = "model.choose_from"

LeafNames = str | list[str | None]
"""The observation's leaf for each discrete part of an action. None is a part that picks no row."""
ChooseFrom = LeafNames | dict[str, LeafNames]
Flags = TypeVar("Flags", bound=Any)
"""Booleans in NumPy or PyTorch."""


class Part(NamedTuple):
    """One discrete part of an action."""

    size: int
    source: Leaf | None
    """The leaf whose rows it picks from, if it does."""


def choice_sizes(action_space: Any) -> tuple[int, ...]:
    """How many choices each discrete part has."""
    leaves = [leaf for _, leaf in leaf_spaces(action_space, "action") if not isinstance(leaf, spaces.Box)]
    return tuple(int(size) for leaf in leaves for size in categories(leaf)[0])


def is_table(width: int, sizes: Sequence[int]) -> bool:
    """Whether a mask of so many flags has one for each combination, and not for each choice of each part."""
    return width == math.prod(sizes) != sum(sizes)


def in_order_of_parts(action_space: Any, masks: list[Leaf]) -> list[Leaf]:
    """A Dict of masks may have the keys of a Dict of actions in another order."""
    by_path = {leaf.path[1:]: leaf for leaf in masks}
    ordered = [by_path[path] for path, _ in leaf_spaces(action_space, "action") if path in by_path]
    if len(ordered) != len(masks):
        return masks
    return ordered


def combined(groups: Sequence[Flags]) -> Flags:
    """From flags of [batch, choices] for each part, those of [batch, combinations]. The last part changes fastest."""

    def pairs(first: Flags, second: Flags) -> Flags:
        return (first[:, :, None] & second[:, None, :]).reshape(first.shape[0], -1)

    return reduce(pairs, groups)


def any_if_none(flags: Flags) -> Flags:
    """Where a row of flags allows nothing, it allows everything."""
    return flags | ~flags.any(1)[:, None]


def table_of(groups: Sequence[np.ndarray]) -> np.ndarray:
    """The `combined` flags, with an axis for each part."""
    legal = combined([any_if_none(group) for group in groups])
    return legal.reshape(len(legal), *(group.shape[1] for group in groups))


def unravelled(combinations: Any, sizes: Sequence[Any]) -> list[Any]:
    """Each part's choice in these combinations. Unlike `unravel_index`, it can be traced with sizes that vary."""
    choices = []
    for size in reversed(sizes[1:]):
        earlier = combinations // size
        choices.append(combinations - earlier * size)
        combinations = earlier
    return [combinations, *reversed(choices)]


def source_names(choose_from: ChooseFrom | None) -> set[str]:
    """The names of all the leaves that are chosen from."""
    if isinstance(choose_from, dict):
        return {name for names in choose_from.values() for name in source_names(names)}
    return {name for name in _listed(choose_from) if name is not None}


def find_parts(choose_from: ChooseFrom, observations: ObservationSpec, action_space: Any) -> list[Part]:
    """Raises SettingError unless the setting fits these spaces."""
    sizes = choice_sizes(action_space)
    if not sizes:
        raise SettingError(_KEY, f"needs a Discrete action, which picks a row, but the env has {action_space}")
    names = _name_for_each_part(choose_from, action_space)
    if len(names) != len(sizes) or not any(names):
        cure = "Name a leaf for each, such as [jobs, machines], with null for one that picks no row"
        raise SettingError(_KEY, f"does not fit {action_space}, whose discrete parts number {len(sizes)}. {cure}")
    if len(sizes) > 1 and math.prod(sizes) > MOST_ROW_COMBINATIONS:
        cause = f"{action_space} has {math.prod(sizes):,} combinations, and each needs a score"
        raise SettingError(_KEY, f"{cause}; the limit is {MOST_ROW_COMBINATIONS:,}")
    parts: list[Part] = []
    for size, name in zip(sizes, names):
        source = None
        if name is not None:
            source = find_leaf(observations, name, _KEY)
            _check_source(source, size, observations)
            if any(earlier.source is source and earlier.size != size for earlier in parts):
                raise SettingError(_KEY, f"the parts that pick from {name!r} should have equally many choices")
        parts.append(Part(size, source))
    return parts


def layout_at_any_size(action_space: Any, parts: Sequence[Part]) -> list[Any]:
    """What two action spaces must share for one policy to play both."""
    layouts: list[Any] = [part.size for part in parts if part.source is None]
    for path, leaf in leaf_spaces(action_space, "action"):
        if isinstance(leaf, spaces.Box):
            layouts.append((path, space_layout(leaf, "action")))
        else:
            layouts.append((path, leaf.shape))
    return layouts


def choosable_leaves(observations: ObservationSpec, action_space: Any) -> list[Leaf]:
    """The leaves whose rows a Discrete action may stand for."""
    if not isinstance(action_space, spaces.Discrete):
        return []
    tables = [leaf for leaf in observations.numbers if len(leaf.shape) == 2 and leaf.shape[0] == action_space.n]
    return [*observations.sets, *tables]


def _listed(names: LeafNames | None) -> list[str | None]:
    if isinstance(names, list):
        return names
    return [names]


def _name_for_each_part(choose_from: ChooseFrom, action_space: Any) -> list[str | None]:
    if not isinstance(choose_from, dict):
        return _listed(choose_from)
    counts = {
        nest.path_name(path, "action"): len(choice_sizes(leaf))
        for path, leaf in leaf_spaces(action_space, "action")
        if not isinstance(leaf, spaces.Box)
    }
    for key, names in choose_from.items():
        if key not in counts:
            hint = suggest(key, counts) or f"; it has {list(counts)}"
            raise SettingError(_KEY, f"the action has no discrete leaf {key!r}{hint}")
        if len(_listed(names)) != counts[key]:
            raise SettingError(_KEY, f"needs a name for each part of the action's {key!r}, which has {counts[key]}")
    return [name for key, count in counts.items() for name in _listed(choose_from.get(key, [None] * count))]


def _check_source(source: Leaf, size: int, observations: ObservationSpec) -> None:
    if source in observations.masks:
        raise SettingError(_KEY, "names the action mask; name the leaf that has a row of features for each action")
    if not isinstance(source, SetLeaf) and source.shape[:1] != (size,):
        cause = f"{own_name(source)!r} has the shape {source.shape}, and needs a row for each of {size} actions"
        raise SettingError(_KEY, f"{cause}. An action such as waiting needs a row too, with a feature that marks it")
