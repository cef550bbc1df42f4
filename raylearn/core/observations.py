"""How observations are laid out between the environment and the model."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import InputError
from raylearn.core.spaces import categories, leaf_spaces, mirror

Observations = dict[str, np.ndarray]
"""A batch of observations: one array per leaf of the space, by the leaf's name, in the leaf's dtype."""

MASK_KEY = "action_mask"
NOT_FLAGS = "a mask should hold 1 or True for each legal action, and 0 or False for each other"
_SMALLEST_PICTURE_SIDE = 20
_SMALLEST_GRID_SIDE = 8
_BRIGHTEST_PIXELS = (1, 255, 65_535)


@dataclass(frozen=True)
class Leaf:
    path: nest.Path
    space: Any
    name: str
    kind: Literal["numbers", "categories", "image"]
    scale: float
    """Brings bytes and pixels to [0, 1]."""

    @property
    def width(self) -> int:
        return int(categories(self.space)[0].sum()) if self.kind == "categories" else self.size

    @property
    def size(self) -> int:
        return math.prod(self.space.shape)

    def conform(self, value: Any, rows: tuple[int, ...] = ()) -> np.ndarray:
        """A copy of one observation's leaf, or a batch's. Lists, scalars, other dtypes and axes of length 1 do."""
        given = np.asarray(value)
        if given.dtype.kind not in "biuf":
            given = np.array([float(entry) for entry in given.flat]).reshape(given.shape)
        with np.errstate(invalid="ignore", over="ignore"):
            array = given.astype(self.space.dtype)
        if array.dtype.kind != "f" and given.dtype != array.dtype and (changed := array != given).any():
            raise ValueError(f"holds {given[changed].flat[0]:g}, which its space's dtype {array.dtype} cannot hold")
        if [n for n in array.shape if n != 1] != [n for n in (*rows, *self.space.shape) if n != 1]:
            raise ValueError(f"has shape {array.shape}, but its space has shape {self.space.shape}")
        return array.reshape((*rows, *self.space.shape))


def looks_like_picture(leaf: Leaf) -> bool:
    """It has an image's axes, is too large to be a game's board, and its entries have the range of pixels."""
    space = leaf.space
    if not _has_image_axes(space) or not isinstance(space, spaces.Box):
        return False
    sides = space.shape[1:3] if len(space.shape) == 4 else sorted(space.shape)[-2:]
    has_pixel_range = (space.low >= -1).all() and (space.high == space.high.flat[0]).all()
    return min(sides) >= _SMALLEST_PICTURE_SIDE and bool(has_pixel_range) and space.high.flat[0] in _BRIGHTEST_PIXELS


def looks_like_grid(leaf: Leaf) -> bool:
    """Planes of flags, with room for the same pattern in many places."""
    space = leaf.space
    if len(space.shape) != 3 or space.dtype.kind == "f":
        return False
    are_flags = isinstance(space, spaces.MultiBinary) or (space.low.min() == 0 and space.high.max() == 1)
    return are_flags and sorted(space.shape)[1] >= _SMALLEST_GRID_SIDE and max(space.shape) < _SMALLEST_PICTURE_SIDE


def _is_bytes(space: Any) -> bool:
    return space.dtype == np.uint8 and isinstance(space, spaces.Box) and space.high.max() == 255


def _has_image_axes(space: Any) -> bool:
    sides = sorted(space.shape)
    return (
        (len(sides) == 2 and _is_bytes(space) and sides[0] >= 8)
        or (len(sides) == 3 and sides[1] >= 3)
        or (len(sides) == 4 and min(space.shape[1:3]) >= 3 and space.shape[3] <= 4)
    )


def _describe_leaf(path: nest.Path, space: Any, images: Collection[str] | None) -> Leaf:
    name = nest.path_name(path, "observation")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Leaf(path, space, name, "categories", 1.0)
    is_image = _has_image_axes(space) if images is None else name in images
    brightest = 255 if _is_bytes(space) else 1
    if images and is_image and isinstance(space, spaces.Box) and space.high.max() in _BRIGHTEST_PIXELS:
        brightest = int(space.high.max())
    return Leaf(path, space, name, "image" if is_image else "numbers", 1 / brightest)


class ObservationSpec:
    """The leaves of an observation space. Those that are no images join into one vector of features:
    the numbers first, then a one-hot code for each category. An action mask is no input to the model,
    unless there is nothing else. `images` names leaves; without it, all that have an image's axes are images."""

    def __init__(self, space: Any, images: Collection[str] | None = None) -> None:
        self.space = space
        self.leaves = [_describe_leaf(path, leaf, images) for path, leaf in leaf_spaces(space, "observation")]
        if not sum(leaf.size for leaf in self.leaves):
            raise InputError("the observation space is empty")
        if len({leaf.name for leaf in self.leaves}) < len(self.leaves):
            raise InputError("two leaves of the observation space have one name; avoid '/' in its keys")
        self.masks = [leaf for leaf in self.leaves if leaf.path[:1] == (MASK_KEY,)]
        inputs = [leaf for leaf in self.leaves if leaf.path[:1] != (MASK_KEY,)] or self.masks
        self.numbers, self.categorical, self.images = (
            [leaf for leaf in inputs if leaf.kind == kind] for kind in ("numbers", "categories", "image")
        )
        self.number_width = self.feature_width = sum(leaf.width for leaf in self.numbers)
        self.feature_dtype = np.result_type(np.float32, *(leaf.space.dtype for leaf in self.numbers))
        """Holds every number exactly, so that a small signal on a large offset lasts until it is standardized."""
        self.hot_columns: dict[str, np.ndarray] = {}
        """For each entry of a categorical leaf: add its value to this, to find its column."""
        for leaf in self.categorical:
            sizes, starts = categories(leaf.space)
            self.hot_columns[leaf.name] = self.feature_width + np.cumsum(sizes) - sizes - starts
            self.feature_width += leaf.width
        self.bytes_each = sum(leaf.size * leaf.space.dtype.itemsize for leaf in self.leaves)

    def flatten(self, batch: nest.Nest) -> Observations:
        return {leaf.name: nest.at(batch, leaf.path) for leaf in self.leaves}

    def unflatten(self, observations: dict[str, Any]) -> nest.Nest:
        if not self.leaves[0].path:
            return observations[self.leaves[0].name]
        return mirror(self.space, (observations[leaf.name] for leaf in self.leaves))

    def blank(self, count: int) -> Observations:
        """A batch of valid observations, for tracing a model."""
        batch = {leaf.name: np.zeros((count, *leaf.space.shape), leaf.space.dtype) for leaf in self.leaves}
        for leaf in self.categorical:
            batch[leaf.name] += leaf.space.start
        return batch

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

    def find_fault(self, observations: Observations) -> tuple[int, str] | None:
        """The first row that the model cannot take, and why."""
        for leaf in self.leaves:
            values = observations[leaf.name]
            if leaf.path[:1] == (MASK_KEY,):
                good, cause = (values == 0) | (values == 1), f"is not made of flags; {NOT_FLAGS}"
            elif leaf.kind == "categories":
                sizes, starts = categories(leaf.space)
                values = values.reshape(len(values), len(sizes))
                good, cause = (values >= starts) & (values < starts + sizes), "is outside its space"
            elif values.dtype.kind == "f":
                good, cause = np.isfinite(values), "holds NaN or infinity"
            else:
                continue
            if np.count_nonzero(good) < good.size:
                return int(np.argwhere(~good)[0, 0]), f"observation leaf {leaf.name!r} {cause}"
        return None

    def features(self, observations: Observations) -> np.ndarray:
        """[batch, feature_width] of `feature_dtype`, writable and contiguous."""
        count = len(observations[self.leaves[0].name])
        if len(self.numbers) == 1 and not self.hot_columns and self.numbers[0].scale == 1:
            values = observations[self.numbers[0].name]
            return values.reshape(count, self.feature_width).astype(self.feature_dtype, "C")
        features = np.zeros((count, self.feature_width), self.feature_dtype)
        column = 0
        for leaf in self.numbers:
            values = observations[leaf.name].reshape(count, -1)
            end = column + values.shape[1]
            features[:, column:end] = values if leaf.scale == 1 else values * np.float32(leaf.scale)
            column = end
        for name, columns in self.hot_columns.items():
            features[np.arange(count)[:, None], observations[name].reshape(count, -1) + columns] = 1
        return features
