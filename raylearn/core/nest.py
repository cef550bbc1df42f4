"""Nests: dicts and tuples, to any depth, with arrays at the leaves."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

Nest = Any
Path = tuple[Any, ...]


def _is_sequence(node: Nest) -> bool:
    """Tuples always hold further nests; a list does unless it is just numbers."""
    if isinstance(node, list):
        return any(isinstance(child, dict | tuple) or getattr(child, "ndim", 0) for child in node)
    return isinstance(node, tuple)


def map_leaves(function: Callable[..., Any], first: Nest, *others: Nest) -> Nest:
    """Calls the function on the matching leaves of the nests. None stands for an absent part, and stays None."""
    if isinstance(first, np.ndarray):
        return function(first, *others)
    if first is None:
        return None
    if isinstance(first, dict):
        return {key: map_leaves(function, first[key], *[other[key] for other in others]) for key in first}
    if _is_sequence(first):
        children = [map_leaves(function, *group) for group in zip(first, *others)]
        if hasattr(first, "_make"):  # a named tuple
            return first._make(children)
        return type(first)(children)
    return function(first, *others)


def leaves(node: Nest, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(node, dict):
        for key, child in node.items():
            yield from leaves(child, (*path, key))
    elif _is_sequence(node):
        for index, child in enumerate(node):
            yield from leaves(child, (*path, index))
    else:
        yield path, node


def at(node: Nest, path: Path) -> Any:
    for key in path:
        node = node[key]
    return node


def replaced(node: Nest, path: Path, leaf: Any) -> Nest:
    """A copy of nested dicts, with another leaf at `path`."""
    if not path:
        return leaf
    return {**node, path[0]: replaced(node[path[0]], path[1:], leaf)}


def take(node: Nest, rows: Any) -> Nest:
    if isinstance(node, np.ndarray):
        return node[rows]
    if node is None:
        return None
    return map_leaves(lambda leaf: leaf[rows], node)


def concatenate(nodes: Sequence[Nest], axis: int = 0) -> Nest:
    first = nodes[0]
    if len(nodes) == 1 or first is None:
        return first
    if isinstance(first, np.ndarray):
        return np.concatenate(nodes, axis)
    if isinstance(first, tuple) and hasattr(first, "_make"):
        return first._make([concatenate(group, axis) for group in zip(*nodes)])
    return map_leaves(lambda *parts: np.concatenate(parts, axis), *nodes)


def path_name(path: Path, root: str) -> str:
    return "/".join(map(str, path)) or root
