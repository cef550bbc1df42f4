"""Factorized Gaussian noise on layers of a flat parameter vector."""

import numpy as np

from raylearn.records.messages import DenseLayer


class LayerNoise:
    """A weight becomes μ + σ·ε. So the gradient by σ is the one by the weight times ε, and any model and loss can
    train σ without knowing of it. The vectors here cover the parameters from the first layer to the last."""

    def __init__(self, layers: list[DenseLayer], initial_std: float, generator: np.random.Generator) -> None:
        first = layers[0].offset
        self._layers = [layer._replace(offset=layer.offset - first) for layer in layers]
        size = self._end(self._layers[-1])
        self._span = slice(first, first + size)
        self._generator = generator
        self._epsilon = np.zeros(size, np.float32)
        self.deviations = np.zeros(size, np.float32)
        self.statistics = np.zeros((2, size), np.float32)
        """The optimizer's statistics for the deviations."""
        for layer in self._layers:
            self.deviations[layer.offset : self._end(layer)] = initial_std / layer.inputs**0.5

    def added_to(self, parameters: np.ndarray) -> np.ndarray:
        """A copy, with new noise (Fortunato et al. 2018, eqs. 10 and 11)."""
        for layer in self._layers:
            inputs, outputs = self._factor(layer.inputs), self._factor(layer.outputs)
            first_bias = self._end(layer) - layer.outputs
            np.outer(outputs, inputs, out=self._epsilon[layer.offset : first_bias].reshape(layer.outputs, -1))
            self._epsilon[first_bias : self._end(layer)] = outputs
        noisy = parameters.copy()
        noisy[self._span] += self.deviations * self._epsilon
        return noisy

    def gradient(self, by_parameters: np.ndarray) -> np.ndarray:
        """The gradient by the deviations, given the one at the latest noisy parameters."""
        return by_parameters[self._span] * self._epsilon

    def _factor(self, size: int) -> np.ndarray:
        normal = self._generator.standard_normal(size, np.float32)
        return np.copysign(np.sqrt(np.abs(normal)), normal)

    @staticmethod
    def _end(layer: DenseLayer) -> int:
        return layer.offset + (layer.inputs + 1) * layer.outputs
