"""Strategies on NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raylearn.exploration.frameworks import Framework, Tensor


class _Generator:
    def __init__(self, seed: int) -> None:
        self._generator = np.random.default_rng(seed)

    def uniform(self, like: Tensor) -> Tensor:
        return self._generator.random(like.shape, np.float32)

    def normal(self, like: Tensor) -> Tensor:
        return self._generator.standard_normal(like.shape, np.float32)

    @property
    def state(self) -> Any:
        return self._generator.bit_generator.state

    @state.setter
    def state(self, state: Any) -> None:
        self._generator.bit_generator.state = state


class Operations(Framework):
    def __init__(self) -> None:
        self.where, self.clip, self.log, self.exp = np.where, np.clip, np.log, np.exp
        self.zeros_like = lambda x: np.zeros(x.shape, x.dtype)

    def constant(self, array: np.ndarray, like: Tensor = None) -> Tensor:
        return array

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return np.asarray(x)

    def to_float(self, x: Tensor) -> Tensor:
        return x.astype(np.float32, copy=False)

    def sum(self, x: Tensor) -> Tensor:
        return np.add.reduce(x, -1)

    def argmax(self, x: Tensor) -> Tensor:
        return x.argmax(-1)

    def log_softmax(self, x: Tensor) -> Tensor:
        shifted = x - np.maximum.reduce(x, -1, keepdims=True)
        return shifted - np.log(np.add.reduce(np.exp(shifted), -1, keepdims=True))

    def stack(self, parts: Sequence[Tensor]) -> Tensor:
        return np.stack(parts, -1)

    def pick(self, x: Tensor, columns: Tensor) -> Tensor:
        return x[np.arange(len(x)), columns]

    def generator(self, seed: int) -> _Generator:
        return _Generator(seed)
