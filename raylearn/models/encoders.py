"""From raw observation leaves to one vector of features."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn

from raylearn.core import plugins
from raylearn.core.errors import SettingError, describe
from raylearn.core.observations import Leaf
from raylearn.core.scales import STANDARDIZED_LIMIT
from raylearn.core.serialization import own_copy
from raylearn.models.pictures import channels_first, conv_geometries, planes_of
from raylearn.models.spec import ModelSettings, ModelSpec

Tensors = dict[str, torch.Tensor]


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


def _plain_layers(leaf: Leaf, settings: ModelSettings) -> nn.Sequential:
    layers = nn.Sequential()
    for before, after, kernel, stride, padding in conv_geometries(leaf, settings.conv):
        layers.extend([nn.Conv2d(before.channels, after.channels, kernel, stride, padding), nn.ReLU(inplace=True)])
    return layers


class ImageEncoder(nn.Module):
    shift: torch.Tensor
    scale: torch.Tensor

    def __init__(self, leaf: Leaf, settings: ModelSettings) -> None:
        super().__init__()
        self._shape, self._scale, self._normalizes = leaf.space.shape, leaf.scale, settings.normalize_images
        if self._normalizes:
            self.register_buffer("shift", torch.zeros(leaf.size), persistent=False)
            self.register_buffer("scale", torch.ones(leaf.size), persistent=False)
        if settings.residual:
            self.layers = _residual_layers(planes_of(leaf).channels, settings.residual)
        else:
            self.layers = _plain_layers(leaf, settings)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        pixels = _channels_last(images).float()
        if self._scale != 1:
            pixels = pixels * self._scale if images.is_floating_point() else pixels.mul_(self._scale)  # a copy by now
        if self._normalizes:
            shift, scale = (_channels_last(each.view(1, *self._shape)) for each in (self.shift, self.scale))
            pixels = (pixels - shift).mul_(scale)
        return self.layers(pixels.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)


def _channels_last(images: torch.Tensor) -> torch.Tensor:
    """Convolutions run fastest with that order in memory. Stacking planes is faster than a permuted copy."""
    planes = channels_first(images)
    pixels = planes.permute(0, 2, 3, 1)
    return pixels if pixels.is_contiguous() else torch.stack(planes.unbind(1), 3)


class LeafEncoder(nn.Module):
    """`ObservationSpec.features`, normalized on request, followed by a CNN's features for each image."""

    shift: torch.Tensor
    scale: torch.Tensor
    hot_offsets: torch.Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self._spec, self._normalizes = spec.observations, spec.settings.normalize_observations
        self.images = nn.ModuleList(ImageEncoder(leaf, spec.settings) for leaf in self._spec.images)
        shift = np.zeros(self._spec.number_width, self._spec.feature_dtype)
        self.register_buffer("shift", torch.from_numpy(shift), persistent=False)
        self.register_buffer("scale", torch.ones(self._spec.number_width), persistent=False)
        columns = torch.tensor([int(column) for hot in self._spec.hot_columns.values() for column in hot]).long()
        self.register_buffer("hot_offsets", columns - self._spec.number_width, persistent=False)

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
            blank = values.new_zeros((values.shape[0], spec.feature_width - spec.number_width)).float()
            parts.append(blank.scatter(1, values + self.hot_offsets, 1.0))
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
