"""Layers whose inputs and weights both keep their size, as in CrossQ (Bhatt et al. 2024) and XQC (Palenicek et al.
2025). A step of the optimizer then means as much late in a run as early, however often each transition is replayed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

_MOMENTUM = 0.01
_VARIANCE_FLOOR = 1e-3


class BatchStandardizer(nn.Module):
    """Batch normalization without a gain or a bias of its own. Unless it is training, it uses running statistics."""

    running_mean: torch.Tensor
    running_variance: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_variance", torch.ones(width))
        self.uses_batch = False

    def forward(
        self, inputs: torch.Tensor, gain: torch.Tensor | None = None, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        uses_batch = self.uses_batch and inputs.shape[0] > 1
        return functional.batch_norm(
            inputs, self.running_mean, self.running_variance, gain, bias, uses_batch, _MOMENTUM, _VARIANCE_FLOOR
        )


class NormalizedLayer(nn.Linear):
    """The bias is added after the normalization, which would otherwise take it away."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.gain = nn.Parameter(torch.ones(outputs))
        self.standardizer = BatchStandardizer(outputs)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.standardizer.forward(functional.linear(inputs, self.weight), self.gain, self.bias)


class NormalizedPerceptron(nn.Sequential):
    def __init__(self, widths: list[int], activation: Callable[[], nn.Module]) -> None:
        super().__init__(BatchStandardizer(widths[0]))
        for inputs, outputs in pairwise(widths):
            self.extend([NormalizedLayer(inputs, outputs), activation()])
        self._standardizers = [module for module in self.modules() if isinstance(module, BatchStandardizer)]
        self._weights = [module.weight for module in self if isinstance(module, NormalizedLayer)]

    @contextmanager
    def using_batch_statistics(self, is_on: bool = True) -> Iterator[None]:
        """The rows of each call are normalized by their own statistics, and the running ones follow those."""
        self._use_batch(is_on)
        try:
            yield
        finally:
            self._use_batch(False)

    def normalize_weights(self) -> None:
        """Scales each unit's weights to length 1. The normalization after them makes up for it."""
        for weight in self._weights:
            weight.data.div_(torch.linalg.vector_norm(weight.data, dim=1, keepdim=True).clamp_(min=1e-12))

    def _use_batch(self, is_on: bool) -> None:
        for standardizer in self._standardizers:
            vars(standardizer)["uses_batch"] = is_on  # a module's own assignment costs as much as a small layer
