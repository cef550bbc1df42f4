"""The weights that a model starts from. In NumPy, so that a compiled run never has to load PyTorch."""

from collections.abc import Iterable

import numpy as np

from raylearn.models.spec import ModelSpec
from raylearn.process.machine import limited_threads

Layer = tuple[np.ndarray, np.ndarray]
"""A weight [outputs, ...] and its bias."""
_RELU_BIAS = 0.1  # with none, an observation that reads as 0 would leave every unit without a gradient


def initialize(
    spec: ModelSpec, seed: int, hidden: Iterable[Layer], heads: list[Layer], recurrent: list[np.ndarray]
) -> None:
    """Fill the layers in place. Values start near 0 and a policy nearly uniform, so that early choices follow
    the rewards and not chance."""
    generator = np.random.default_rng(seed)
    gains = [*((layer, 2**0.5) for layer in hidden), *((layer, 1.0) for layer in heads)]
    for (weight, bias), gain in gains:
        outputs, inputs = len(weight), weight[0].size
        if spec.head_shape.starts_orthogonal or spec.settings.lstm:  # orthogonal weights keep the signal's size
            weight[...] = gain * _orthogonal(generator, outputs, inputs).reshape(weight.shape)
            is_dense_with_relu = spec.settings.activation == "relu" and weight.ndim == 2
            bias[...] = _RELU_BIAS if is_dense_with_relu else 0
        else:  # as PyTorch's own layers start
            for array in (weight, bias):
                array[...] = generator.uniform(-1, 1, array.shape) / inputs**0.5
    for weight, bias in heads:
        weight *= 0.01
        bias *= 0.01
    for array in recurrent:  # as PyTorch's LSTM starts
        array[...] = generator.uniform(-1, 1, array.shape) / (spec.settings.lstm or 1) ** 0.5


def _orthogonal(generator: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Saxe et al. 2014. The signs make it uniform over the orthogonal matrices."""
    with limited_threads(1):  # a QR decomposition rounds differently on more
        q, r = np.linalg.qr(generator.normal(size=(max(rows, columns), min(rows, columns))))
    q *= np.sign(r.diagonal())
    if rows > columns:
        return q
    return q.T
