"""Strategies on PyTorch tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from raylearn.exploration.frameworks import Framework, Tensor


class _Generator:
    """Draws on the CPU, so that a seed gives the same actions on every device."""

    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def uniform(self, like: Tensor) -> Tensor:
        return torch.rand(like.shape, generator=self._generator, dtype=torch.float32).to(like.device)

    def normal(self, like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=self._generator, dtype=torch.float32).to(like.device)

    @property
    def state(self) -> Any:
        return self._generator.get_state().numpy()

    @state.setter
    def state(self, state: Any) -> None:
        self._generator.set_state(torch.tensor(state))


class Operations(Framework):
    def __init__(self) -> None:
        self.where, self.clip, self.log, self.exp = torch.where, torch.clamp, torch.log, torch.exp
        self.zeros_like = torch.zeros_like

    def constant(self, array: np.ndarray, like: Tensor = None) -> Tensor:
        if not array.flags.writeable:  # PyTorch warns of read-only arrays
            array = array.copy()
        tensor = torch.from_numpy(array)
        if like is None:
            return tensor
        return tensor.to(like.device)

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return x.numpy(force=True)

    def to_float(self, x: Tensor) -> Tensor:
        return x.float()

    def sum(self, x: Tensor) -> Tensor:
        return x.sum(-1)

    def argmax(self, x: Tensor) -> Tensor:
        return x.argmax(-1)

    def log_softmax(self, x: Tensor) -> Tensor:
        return x.log_softmax(-1)

    def stack(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.stack(list(parts), -1)

    def pick(self, x: Tensor, columns: Tensor) -> Tensor:
        return x.gather(1, columns.unsqueeze(1)).squeeze(1)

    def generator(self, seed: int) -> _Generator:
        return _Generator(seed)
