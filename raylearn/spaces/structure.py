"""Walking Gymnasium spaces, and writing them as JSON."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import InputError

_LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class PackedSet(spaces.Space[bytes]):
    """A set of rows as the model gets it, whichever way the env wrote it. With an `edge_space` it is a graph."""

    def __init__(self, row_space: Any, edge_space: Any = None, places: int = 0) -> None:
        super().__init__()
        self.row_space = row_space
        self.edge_space = edge_space
        self.places = places

    @staticmethod
    def of(space: Any) -> "PackedSet":
        if isinstance(space, PackedSet):
            return space
        if not isinstance(space, spaces.Graph):
            return PackedSet(space.feature_space)
        if space.edge_space is None:  # such a graph may still have links
            return PackedSet(space.node_space, spaces.Dict())
        return PackedSet(space.node_space, space.edge_space)


_SET_SPACES = (spaces.Sequence, spaces.Graph, PackedSet)


def leaf_spaces(space: Any, role: str, path: nest.Path = ()) -> Iterator[tuple[nest.Path, Any]]:
    """Yields each leaf with its path. `role` is "observation" or "action", and only the first may hold sets."""
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield from leaf_spaces(child, role, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space):
            yield from leaf_spaces(child, role, (*path, index))
    elif isinstance(space, _LEAF_SPACES) or (role == "observation" and isinstance(space, _SET_SPACES)):
        yield path, space
    else:
        subject = f"the {role} space"
        if path:
            subject += f" at {nest.path_name(path, role)!r}"
        supported = "Box, Discrete, MultiDiscrete, MultiBinary"
        if role == "observation":
            supported += ", Sequence, Graph"
        raise InputError(
            f"{subject} is a {type(space).__name__}, which is not supported; "
            f"use {supported}, and Dict or Tuple of those"
        )


def mirror(space: Any, values: Iterator[Any]) -> nest.Nest:
    """A nest shaped like `space` that holds `values`, given in the order of `leaf_spaces`."""
    if isinstance(space, spaces.Dict):
        return {key: mirror(child, values) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(mirror(child, values) for child in space)
    return next(values)


def categories(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The number of choices and the first choice, for each entry of a discrete leaf space."""
    if isinstance(space, spaces.MultiBinary):
        sizes, starts = np.full(space.shape, 2), np.zeros(space.shape)
    elif isinstance(space, spaces.Discrete):
        sizes, starts = space.n, space.start
    else:
        sizes, starts = space.nvec, space.start
    return np.ravel(sizes).astype(np.int64), np.ravel(starts).astype(np.int64)


def space_to_json(space: Any) -> dict[str, Any]:
    """Also takes the old `gym` package's spaces, whose class names and attributes are the same."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Dict" in kinds:
        return {"type": "Dict", "spaces": [[key, space_to_json(part)] for key, part in space.spaces.items()]}
    if "Tuple" in kinds:
        return {"type": "Tuple", "spaces": [space_to_json(part) for part in space.spaces]}
    if "Sequence" in kinds:
        return {
            "type": "Sequence",
            "space": space_to_json(space.feature_space),
            "stack": getattr(space, "stack", False),
        }
    if "Graph" in kinds:
        edge_space = None
        if space.edge_space is not None:
            edge_space = space_to_json(space.edge_space)
        return {"type": "Graph", "node_space": space_to_json(space.node_space), "edge_space": edge_space}
    if "Box" in kinds:
        low, high = _bound_to_json(space.low), _bound_to_json(space.high)
        return {"type": "Box", "low": low, "high": high, "shape": [*space.shape], "dtype": space.dtype.name}
    if "Discrete" in kinds:
        return {"type": "Discrete", "n": int(space.n), "start": int(getattr(space, "start", 0)), **_odd_dtype(space)}
    if "MultiDiscrete" in kinds:
        start = getattr(space, "start", 0 * space.nvec)
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": start.tolist(), **_odd_dtype(space)}
    if "MultiBinary" in kinds:
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    raise InputError(f"the space {type(space).__name__} is not supported")


def _bound_to_json(bound: np.ndarray) -> Any:
    """A bound that is the same throughout is written as one number."""
    if bound.size and (bound == bound.flat[0]).all():
        return bound.flat[0].item()
    return bound.tolist()


def _odd_dtype(space: Any) -> dict[str, str]:
    if space.dtype == np.int64:
        return {}
    return {"dtype": np.dtype(space.dtype).name}


def space_layout(space: Any, role: str) -> Any:
    """All about a space that a model depends on. That leaves out an observation's bounds and the dtype of choices."""
    if isinstance(space, spaces.Dict):
        return [(key, space_layout(child, role)) for key, child in space.items()]
    if isinstance(space, spaces.Tuple):
        return [space_layout(child, role) for child in space]
    if isinstance(space, spaces.Box) and role == "observation":
        return space.shape, space.dtype
    if isinstance(space, _SET_SPACES):
        packed = PackedSet.of(space)
        return type(space), space_layout(packed.row_space, role), space_layout(packed.edge_space, role)
    if not isinstance(space, _LEAF_SPACES):
        return type(space)
    described = space_to_json(space)
    if isinstance(space, spaces.Box):
        return described
    return {**described, "dtype": None}


class HasSpaces(Protocol):
    @property
    def observation_space(self) -> Any: ...

    @property
    def action_space(self) -> Any: ...


def different_space(
    first: HasSpaces, second: HasSpaces, layout: Callable[[Any, str], Any] = space_layout
) -> tuple[str, Any, Any] | None:
    """If one model could not serve both: whether the `observation` or the `action` space differs, and both of those."""
    for role in ("observation", "action"):
        one, other = (getattr(each, f"{role}_space") for each in (first, second))
        if layout(one, role) != layout(other, role):
            return role, one, other
    return None


def space_from_json(source: dict[str, Any]) -> Any:
    fields = dict(source)
    kind = fields.pop("type")
    if kind == "Dict":
        return spaces.Dict([(key, space_from_json(part)) for key, part in fields["spaces"]])
    if kind == "Tuple":
        return spaces.Tuple([space_from_json(part) for part in fields["spaces"]])
    if kind == "Sequence":
        return spaces.Sequence(space_from_json(fields["space"]), stack=fields["stack"])
    if kind == "Graph":
        edge_space = None
        if fields["edge_space"]:
            edge_space = space_from_json(fields["edge_space"])
        return spaces.Graph(space_from_json(fields["node_space"]), edge_space)
    if kind == "Box":
        low, high = (np.full(fields["shape"], fields[end], fields["dtype"]) for end in ("low", "high"))
        return spaces.Box(low, high, dtype=fields["dtype"])
    by_name: dict[str, Callable[..., Any]] = {leaf.__name__: leaf for leaf in _LEAF_SPACES}
    return by_name[kind](**fields)
