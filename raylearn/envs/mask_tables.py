"""Masks over the combinations of an action's parts, which are taken only where their shape leaves no doubt."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from raylearn.core.errors import ContractError
from raylearn.spaces.choices import choice_sizes, is_table
from raylearn.spaces.structure import leaf_spaces


def refuse_unclear_table(mask: Any, space: Any) -> None:
    """Raises ContractError for a table of legal combinations that would be misread once it is flattened."""
    for shape, own_space in _tables(mask, space):
        sizes = choice_sizes(own_space)
        subject = f"the action mask has shape {shape}"
        is_flat = max(shape) == math.prod(shape) == sum(sizes)
        has_row_for_each_part = sizes == (shape[-1],) * math.prod(shape[:-1])
        if shape != sizes and len(shape) == len(sizes) and not is_flat and not has_row_for_each_part:
            cause = f"a table of the legal combinations of {own_space} has shape {sizes}"
            raise ContractError(f"{subject}, but {cause}, however many rows exist")
        if shape != sizes:
            continue
        subject += f", that of a table of the legal combinations of {own_space}"
        if sizes != choice_sizes(space):
            raise ContractError(f"{subject}. Such a table needs an axis for every discrete part of {space}")
        if not is_table(math.prod(sizes), sizes):
            cure = "Give a mask for each part as a tuple of arrays, or make the action one Discrete choice"
            raise ContractError(f"{subject}, but has as many flags as a mask for each part. {cure} of a combination")


def check_first_table(mask: Any, space: Any) -> None:
    """Raises ContractError unless a flag for each combination comes in a table that shows which axis is whose.
    Later masks have the same form."""
    sizes = choice_sizes(space)
    if [shape for shape, _ in _tables(mask, space)] != [sizes]:
        raise ContractError(f"the action mask has a flag for each combination of {space}; give it the shape {sizes}")
    paths = [path for path, leaf in leaf_spaces(space, "action") if choice_sizes(leaf)]
    has_keys = any(isinstance(key, str) for path in paths for key in path)
    if has_keys and len(paths) > 1 and len(set(sizes)) < len(sizes):
        cause = f"Gymnasium may reorder the keys of {space}, so the axes of a mask of shape {sizes} could be mixed up"
        raise ContractError(f"{cause}. Make these parts one MultiDiscrete")


def _tables(mask: Any, space: Any) -> Iterator[tuple[tuple[int, ...], Any]]:
    """The shapes of the mask's parts that have several axes, each with the part of the action that it is for."""
    if isinstance(mask, np.ndarray):
        if mask.ndim > 1:
            yield mask.shape, space
        return
    if isinstance(mask, list) and mask and all(isinstance(row, list) and len(row) == len(mask[0]) for row in mask):
        yield (len(mask), *np.shape(np.array(mask[0], object))), space
    elif isinstance(space, spaces.Dict) and isinstance(mask, dict):
        for key in mask.keys() & space.keys():
            yield from _tables(mask[key], space[key])
    elif isinstance(space, spaces.Tuple) and isinstance(mask, tuple | list) and len(mask) == len(space):
        for own, part in zip(mask, space):
            yield from _tables(own, part)
