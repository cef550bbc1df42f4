"""From raw observation leaves to one vector of features."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from raylearn.models.feature_layer import FeatureLayer, joined
from raylearn.models.pictures import channels_first, conv_geometries, planes_of
from raylearn.models.set_layers import SetEncoder
from raylearn.models.spec import ModelSettings, ModelSpec, Standardizers
from raylearn.models.tensors import Tensors, to_tensor
from raylearn.spaces.leaves import Leaf
from raylearn.spaces.padding import own_name
from raylearn.units.scales import Standardizer


class Encoded(NamedTuple):
    features: torch.Tensor
    rows: Mapping[str, torch.Tensor] = {}
    """For each set that the action picks from: the features of its rows."""
    scores: torch.Tensor | None = None
    """The logits or Q-values that an encoder of the user's has supplied."""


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
        self._shape = leaf.space.shape
        self._scale = leaf.scale
        self._normalizes = settings.normalize_images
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
            if images.is_floating_point():
                pixels = pixels * self._scale
            else:  # the conversion has made a copy, which may be changed
                pixels.mul_(self._scale)
        if self._normalizes:
            shift, scale = (_channels_last(each.view(1, *self._shape)) for each in (self.shift, self.scale))
            pixels = (pixels - shift).mul_(scale)
        return self.layers(pixels.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)


def _channels_last(images: torch.Tensor) -> torch.Tensor:
    """Convolutions run fastest with that order in memory. Stacking planes is faster than a permuted copy."""
    planes = channels_first(images)
    pixels = planes.permute(0, 2, 3, 1)
    if pixels.is_contiguous():
        return pixels
    return torch.stack(planes.unbind(1), 3)


class LeafEncoder(nn.Module):
    """The features, followed by a CNN's for each image and by a summary of each set."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self._spec = spec.observations
        self._chosen = [part.source for part in spec.packer.parts]
        self.features = FeatureLayer(self._spec, spec.settings.normalize_observations)
        self.images = nn.ModuleList(ImageEncoder(leaf, spec.settings) for leaf in self._spec.images)
        self._set_encoders = [
            SetEncoder(leaf.layout, spec.settings, is_ordered=own_name(leaf) in spec.settings.ordered)
            for leaf in self._spec.sets
        ]
        self.sets = nn.ModuleList(self._set_encoders)

    def forward(self, observations: Tensors) -> Encoded:
        spec = self._spec
        chosen_rows = {}
        parts = []
        if spec.feature_width:
            parts.append(self.features.forward(observations))
        parts += [encoder(observations[leaf.name]) for leaf, encoder in zip(spec.images, self.images)]
        for leaf, encoder in zip(spec.sets, self._set_encoders):
            rows, summary = encoder.forward(observations[leaf.name])
            if leaf in self._chosen:
                chosen_rows[leaf.name] = rows
            parts.append(summary)
        return Encoded(joined(parts), chosen_rows)

    def set_standardizers(self, standardizers: Standardizers) -> None:
        tables = [table for encoder in self._set_encoders for table in encoder.tables]
        if standardizers.numbers is not None:
            _set_standardizer(self.features, standardizers.numbers)
        for table, standardizer in zip(tables, standardizers.tables):
            _set_standardizer(table, standardizer)
        for image, standardizer in zip(self.images, standardizers.images.values()):
            _set_standardizer(image, standardizer)


def _set_standardizer(module: nn.Module, standardizer: Standardizer) -> None:
    for name, values in standardizer.items():
        module.get_buffer(name).copy_(to_tensor(np.asarray(values)))
