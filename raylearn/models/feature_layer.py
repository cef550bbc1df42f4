"""Numbers and categories as one vector of features, in PyTorch."""

import numpy as np
import torch
from torch import nn

from raylearn.models.tensors import Tensors
from raylearn.spaces.leaves import FeatureSpec, Leaf
from raylearn.units.scales import STANDARDIZED_LIMIT


class FeatureLayer(nn.Module):
    """`FeatureSpec.features`, standardized on request."""

    shift: torch.Tensor
    scale: torch.Tensor
    hot_offsets: torch.Tensor

    def __init__(self, spec: FeatureSpec, normalizes: bool) -> None:
        super().__init__()
        self._spec = spec
        self._normalizes = normalizes
        shift = torch.from_numpy(np.zeros(spec.number_width, spec.feature_dtype))
        self.register_buffer("shift", shift, persistent=False)
        self.register_buffer("scale", torch.ones(spec.number_width), persistent=False)
        columns = torch.tensor([int(column) for hot in spec.hot_columns.values() for column in hot]).long()
        self.register_buffer("hot_offsets", columns - spec.number_width, persistent=False)

    def forward(self, leaves: Tensors) -> torch.Tensor:
        spec = self._spec
        parts = []
        if spec.numbers:
            numbers = joined([self._scaled(leaves, leaf) for leaf in spec.numbers])
            if self._normalizes:
                numbers = (numbers - self.shift).mul_(self.scale).clamp_(-STANDARDIZED_LIMIT, STANDARDIZED_LIMIT)
            parts.append(numbers.float())
        if spec.categorical:
            values = joined([_as_rows(leaves, leaf).long() for leaf in spec.categorical])
            blank = values.new_zeros((values.shape[0], spec.feature_width - spec.number_width)).float()
            parts.append(blank.scatter(1, values + self.hot_offsets, 1.0))
        return joined(parts)

    def _scaled(self, leaves: Tensors, leaf: Leaf) -> torch.Tensor:
        values = _as_rows(leaves, leaf).to(self.shift.dtype)
        if leaf.scale == 1:
            return values
        return values * leaf.scale


def joined(parts: list[torch.Tensor]) -> torch.Tensor:
    if len(parts) == 1:
        return parts[0]
    return torch.cat(parts, 1)


def _as_rows(leaves: Tensors, leaf: Leaf) -> torch.Tensor:
    batch = leaves[leaf.name]
    if batch.ndim == 2:
        return batch
    return batch.reshape(batch.shape[0], leaf.size)
