"""The leaves of an observation space that have a fixed shape, and the features that they make."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.spaces.structure import categories

MASK_KEY = "action_mask"
_SMALLEST_PICTURE_SIDE = 20
_SMALLEST_GRID_SIDE = 8
_BRIGHTEST_PIXELS = (1, 255, 65_535)


class Fault(NamedTuple):
    """The first row of a batch that the model cannot take."""

    row: int
    cause: str
    breaks_contract: bool = False
    """It is a mistake in the env's code, which another episode would show again, and no accident such as a NaN."""


@dataclass(frozen=True, eq=False)
class Leaf:
    path: nest.Path
    space: Any
    name: str
    kind: Literal["numbers", "categories", "image", "set"]
    scale: float = 1.0
    """Brings bytes and pixels to [0, 1]."""
    has_any_length: bool = False
    """Its first axis may have another length than in its space. All axes of an action mask may."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.space.shape

    @property
    def dtype(self) -> np.dtype:
        return self.space.dtype

    @property
    def width(self) -> int:
        """The number of features that it makes."""
        if self.kind == "categories":
            return int(categories(self.space)[0].sum())
        return self.size

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes_each(self) -> int:
        return self.size * self.dtype.itemsize

    def blank(self, count: int) -> np.ndarray:
        zeros = np.zeros((count, *self.shape), self.dtype)
        if self.kind == "categories":
            return zeros + np.asarray(self.space.start, self.dtype)
        return zeros

    def conform(self, value: Any, rows: tuple[int, ...] = ()) -> np.ndarray:
        """Copies one observation's leaf, or a batch's, in the space's dtype and shape. It accepts lists, scalars, other
        dtypes and axes of length 1, and raises ValueError for the rest."""
        given = np.asarray(value)
        shape = self.shape
        if given.dtype == self.dtype and given.shape == (*rows, *shape):
            return given.copy()
        if given.dtype.kind not in "biuf":
            given = np.array([float(entry) for entry in given.flat]).reshape(given.shape)
        with np.errstate(invalid="ignore", over="ignore"):
            array = given.astype(self.dtype)
        if array.dtype.kind != "f" and given.dtype != array.dtype:
            changed = given[array != given]
            if changed.size:
                raise ValueError(f"holds {changed[0]:g}, which its space's dtype {array.dtype} cannot hold")
        if self.has_any_length and self.path[:1] == (MASK_KEY,) and array.ndim > len(rows):
            shape = array.shape[len(rows) :]
        elif self.has_any_length:
            shape = (array.size // math.prod((*rows, *shape[1:])), *shape[1:])
        if [n for n in array.shape if n != 1] != [n for n in (*rows, *shape) if n != 1]:
            raise ValueError(f"has shape {array.shape}, but its space has shape {self.shape}")
        return array.reshape((*rows, *shape))

    def find_fault(self, values: np.ndarray) -> Fault | None:
        if self.kind == "categories":
            sizes, starts = categories(self.space)
            values = values.reshape(len(values), len(sizes))
            return self.first_failure((values >= starts) & (values < starts + sizes), "is outside its space")
        if values.dtype.kind == "f":
            return self.first_failure(np.isfinite(values), "holds NaN or infinity")
        return None

    def first_failure(self, is_good: np.ndarray, cause: str, breaks_contract: bool = False) -> Fault | None:
        if np.count_nonzero(is_good) == is_good.size:
            return None
        return Fault(int(np.argwhere(~is_good)[0, 0]), f"observation leaf {self.name!r} {cause}", breaks_contract)


def looks_like_picture(leaf: Leaf) -> bool:
    """It has an image's axes, is too large to be a game's board, and its entries have the range of pixels."""
    space = leaf.space
    if not _has_image_axes(space) or not isinstance(space, spaces.Box):
        return False
    if len(space.shape) == 4:
        sides = list(space.shape[1:3])
    else:
        sides = sorted(space.shape)[-2:]
    has_pixel_range = (space.low >= -1).all() and (space.high == space.high.flat[0]).all()
    return min(sides) >= _SMALLEST_PICTURE_SIDE and bool(has_pixel_range) and space.high.flat[0] in _BRIGHTEST_PIXELS


def looks_like_grid(leaf: Leaf) -> bool:
    """It consists of planes of flags, with room for the same pattern in many places."""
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


def describe_leaf(path: nest.Path, space: Any, name: str, images: Collection[str] | None) -> Leaf:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Leaf(path, space, name, "categories")
    if images is None:
        is_image = _has_image_axes(space)
    else:
        is_image = name in images
    brightest = 255 if _is_bytes(space) else 1
    if images and is_image and isinstance(space, spaces.Box) and space.high.max() in _BRIGHTEST_PIXELS:
        brightest = int(space.high.max())
    if is_image:
        return Leaf(path, space, name, "image", scale=1 / brightest)
    return Leaf(path, space, name, "numbers", scale=1 / brightest)


class FeatureSpec:
    """Joins leaves into one vector of features: the numbers first, then a one-hot code for each category."""

    def __init__(self, leaves: list[Leaf]) -> None:
        self.numbers = [leaf for leaf in leaves if leaf.kind == "numbers"]
        self.categorical = [leaf for leaf in leaves if leaf.kind == "categories"]
        self.number_width = self.feature_width = sum(leaf.width for leaf in self.numbers)
        self.feature_dtype = np.result_type(np.float32, *(leaf.space.dtype for leaf in self.numbers))
        """Holds every number exactly, so that a small signal on a large offset lasts until it is standardized."""
        self.hot_columns: dict[str, np.ndarray] = {}
        """For each entry of a categorical leaf: add its value to this, to find its column."""
        for leaf in self.categorical:
            sizes, starts = categories(leaf.space)
            self.hot_columns[leaf.name] = self.feature_width + np.cumsum(sizes) - sizes - starts
            self.feature_width += leaf.width

    def columns_of(self, leaves: Collection[Leaf]) -> np.ndarray:
        """Flags the features that come from these leaves."""
        in_order = [*self.numbers, *self.categorical]
        return np.repeat([leaf in leaves for leaf in in_order], [leaf.width for leaf in in_order]).astype(np.bool_)

    def features(self, observations: dict[str, np.ndarray]) -> np.ndarray:
        """[batch, feature_width] of `feature_dtype`, writable and contiguous."""
        count = len(next(iter(observations.values())))
        if len(self.numbers) == 1 and not self.hot_columns and self.numbers[0].scale == 1:
            values = observations[self.numbers[0].name]
            return values.reshape(count, self.feature_width).astype(self.feature_dtype, "C")
        features = np.zeros((count, self.feature_width), self.feature_dtype)
        column = 0
        for leaf in self.numbers:
            values = observations[leaf.name].reshape(count, leaf.size)
            end = column + values.shape[1]
            if leaf.scale != 1:
                values = values * np.float32(leaf.scale)
            features[:, column:end] = values
            column = end
        for name, columns in self.hot_columns.items():
            values = observations[name].reshape(count, len(columns)).astype(np.int64, copy=False)
            features[np.arange(count)[:, None], values + columns] = 1
        return features
