"""From raw observation leaves to one vector of features."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn

from raylearn.core import plugins
from raylearn.core.arguments import own_copy
from raylearn.core.errors import SettingError, describe
from raylearn.core.observations import Leaf
from raylearn.core.scales import STANDARDIZED_LIMIT
from raylearn.models.spec import ModelSettings, ModelSpec

Tensors = dict[str, torch.Tensor]
_NATURE_CONV = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.layers = nn.Sequential(nn.ReLU(), first, nn.ReLU(inplace=True), second)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs + self.layers(inputs)


def _residual_layers(channels: int, widths: list[int]) -> nn.Sequential:
    """Espeholt et al. 2018, figure 3. Each stage halves the sides, rounding up."""
    layers = nn.Sequential()
    for before, width in pairwise([channels, *widths]):
        layers.extend([nn.Conv2d(before, width, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)])
        layers.extend([_ResidualBlock(width), _ResidualBlock(width)])
    return layers.append(nn.ReLU())


def _plain_layers(
    leaf: Leaf, channels: int, sides: list[int], shapes: list[tuple[int, int, int]] | None
) -> nn.Sequential:
    is_small = min(sides) < 36
    if shapes is None:
        stride = 2 if min(sides) >= 12 else 1
        shapes = [(16, 3, stride), (32, 3, stride)] if is_small else _NATURE_CONV
    layers = nn.Sequential()
    for width, kernel, stride in shapes:
        padding = kernel // 2 if is_small else 0  # a small grid's edges matter
        sides = [(side + 2 * padding - kernel) // stride + 1 for side in sides]
        if min(sides) < 1:
            raise SettingError("model.conv", f"shrinks {leaf.name!r} of shape {leaf.space.shape} to nothing")
        layers.extend([nn.Conv2d(channels, width, kernel, stride, padding), nn.ReLU(inplace=True)])
        channels = width
    return layers


class ImageEncoder(nn.Module):
    """Takes [H, W], [C, H, W], [H, W, C] or [stack, H, W, C]; the shorter end axis is the channels."""

    def __init__(self, leaf: Leaf, settings: ModelSettings) -> None:
        super().__init__()
        self._shape, self._scale = leaf.space.shape, leaf.scale
        _, channels, *sides = self._channels_first(torch.zeros(1, *self._shape)).shape
        if settings.residual:
            self.layers = _residual_layers(channels, settings.residual)
        else:
            self.layers = _plain_layers(leaf, channels, sides, settings.conv)

    def _channels_first(self, images: torch.Tensor) -> torch.Tensor:
        if len(self._shape) == 2:
            return images[:, None]
        if len(self._shape) == 4:
            return images.permute(0, 1, 4, 2, 3).flatten(1, 2)
        return images.permute(0, 3, 1, 2) if self._shape[2] < self._shape[0] else images

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        # Convolutions run fastest with channels last in memory. Stacking planes is faster than a permuted copy.
        planes = self._channels_first(images)
        pixels = planes.permute(0, 2, 3, 1)
        pixels = (pixels if pixels.is_contiguous() else torch.stack(planes.unbind(1), 3)).float()
        if self._scale != 1:
            pixels = pixels * self._scale if images.is_floating_point() else pixels.mul_(self._scale)  # a copy by now
        return self.layers(pixels.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)


class LeafEncoder(nn.Module):
    """`ObservationSpec.features`, normalized on request, followed by a CNN's features for each image."""

    shift: torch.Tensor
    scale: torch.Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self._spec, self._normalizes = spec.observations, spec.settings.normalize_observations
        self.images = nn.ModuleList(ImageEncoder(leaf, spec.settings) for leaf in self._spec.images)
        shift = np.zeros(self._spec.number_width, self._spec.feature_dtype)
        self.register_buffer("shift", torch.from_numpy(shift), persistent=False)
        self.register_buffer("scale", torch.ones(self._spec.number_width), persistent=False)

    def forward(self, observations: Tensors) -> torch.Tensor:
        spec, parts = self._spec, []
        if spec.numbers:
            columns = [(_as_rows(observations[leaf.name]).to(self.shift.dtype), leaf) for leaf in spec.numbers]
            numbers = _join([values if leaf.scale == 1 else values * leaf.scale for values, leaf in columns])
            if self._normalizes:
                numbers = ((numbers - self.shift) * self.scale).clamp(-STANDARDIZED_LIMIT, STANDARDIZED_LIMIT)
            parts.append(numbers.float())
        if spec.categorical:
            values = _join([_as_rows(observations[leaf.name]).long() for leaf in spec.categorical])
            offsets = [int(column) - spec.number_width for hot in spec.hot_columns.values() for column in hot]
            blank = values.new_zeros((values.shape[0], spec.feature_width - spec.number_width)).float()
            parts.append(blank.scatter(1, values + values.new_tensor(offsets), 1.0))
        parts += [encoder(observations[leaf.name]) for leaf, encoder in zip(spec.images, self.images)]
        return _join(parts)


class UserEncoder(nn.Module):
    """Hands the user's module the observations nested as in their space: copies, which it may change."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self._spec = spec.observations
        kind = plugins.load(spec.settings.encoder, "model.encoder")
        try:
            self.module = kind(spec.observation_space, **own_copy(spec.settings.encoder_kwargs))
        except (Exception, SystemExit) as error:
            raise SettingError("model.encoder", f"could not be built: {describe(error)}") from error
        if not isinstance(self.module, nn.Module):
            raise SettingError("model.encoder", "should build a torch.nn.Module")

    def forward(self, observations: Tensors) -> torch.Tensor:
        return self.module(self._spec.unflatten({name: leaf.clone() for name, leaf in observations.items()}))


def _as_rows(batch: torch.Tensor) -> torch.Tensor:
    return batch if batch.ndim == 2 else batch.reshape(batch.shape[0], -1)


def _join(parts: list[torch.Tensor]) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
