"""The shapes of an image on its way through convolutions, for PyTorch and the compiled path alike."""

from typing import NamedTuple

import numpy as np

from raylearn.core.errors import SettingError
from raylearn.exploration.frameworks import Tensor
from raylearn.spaces.leaves import Leaf

ConvShape = tuple[int, int, int]
"""Channels, kernel and stride."""
_NATURE_CONV = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
_SMALL_SIDE = 36


class Planes(NamedTuple):
    channels: int
    height: int
    width: int

    @property
    def positions(self) -> int:
        return self.height * self.width


class ConvGeometry(NamedTuple):
    before: Planes
    after: Planes
    kernel: int
    stride: int
    padding: int


def channels_first(images: Tensor) -> Tensor:
    """Makes [batch, C, H, W] of images that are [H, W], [C, H, W], [H, W, C] or [stack, H, W, C]. Of three axes, the
    shorter of the first and the last is taken for the channels."""
    shape = images.shape[1:]
    if len(shape) == 2:
        return images[:, None]
    if len(shape) == 3 and shape[2] >= shape[0]:
        return images
    moved = images.swapaxes(-1, -2).swapaxes(-2, -3)
    if len(shape) == 3:
        return moved
    return moved.reshape(-1, shape[0] * shape[3], shape[1], shape[2])


def planes_of(leaf: Leaf) -> Planes:
    return Planes(*channels_first(np.empty((1, *leaf.space.shape), np.bool_)).shape[1:])


def _default_shapes(side: int) -> list[ConvShape]:
    if side >= _SMALL_SIDE:
        return _NATURE_CONV
    stride = 2 if side >= 12 else 1
    return [(16, 3, stride), (32, 3, stride)]


def conv_geometries(leaf: Leaf, shapes: list[ConvShape] | None) -> list[ConvGeometry]:
    before = planes_of(leaf)
    side = min(before.height, before.width)
    if shapes is None:
        shapes = _default_shapes(side)
    geometries = []
    for channels, kernel, stride in shapes:
        padding = kernel // 2 if side < _SMALL_SIDE else 0  # a small grid's edges matter
        height, width = ((each + 2 * padding - kernel) // stride + 1 for each in (before.height, before.width))
        if min(height, width) < 1:
            raise SettingError("model.conv", f"shrinks {leaf.name!r} of shape {leaf.space.shape} to nothing")
        geometries.append(ConvGeometry(before, Planes(channels, height, width), kernel, stride, padding))
        before = geometries[-1].after
    return geometries
