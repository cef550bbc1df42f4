"""A perceptron and a loss that has a kernel, on a CPU."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from raylearn.core.scales import Standardizer
from raylearn.learning.batches import Batch, Inputs
from raylearn.learning.compiled.optimizers import move_towards, optimize
from raylearn.learning.engine import Engine, Outcome
from raylearn.learning.loss import Loss
from raylearn.learning.settings import OptimizerRule
from raylearn.models.compiled.perceptron import Perceptron
from raylearn.models.spec import ModelSpec


class Kernel(ABC):
    """The derivative of one loss, written by hand. A test holds it to autograd's."""

    METRICS: ClassVar[tuple[str, ...]]

    def __init__(self, perceptron: Perceptron, target: np.ndarray, gradient: np.ndarray, settings: Any) -> None:
        self.perceptron, self.target, self.gradient, self.settings = perceptron, target, gradient, settings
        self.errors = np.zeros(0, np.float32)
        """For each row of the batch, where the loss has errors."""
        self.batch: Any = None
        """What `hold` has made of it."""

    @abstractmethod
    def hold(self, batch: Any, step: int) -> None: ...

    @abstractmethod
    def differentiate(self, rows: np.ndarray) -> tuple[float, ...]:
        """Overwrite `gradient` and these rows of `errors`. Returns the values of METRICS."""


class CompiledEngine(Engine):
    def __init__(self, spec: ModelSpec, seed: int, kernel: type[Kernel], loss: Loss[Any]) -> None:
        self._perceptron = Perceptron(spec)
        self._perceptron.initialize(seed)
        self._parameters = self._perceptron.parameters
        self._target = self._parameters.copy()
        self._gradient = np.zeros_like(self._parameters)
        self._statistics = np.zeros((2, len(self._parameters)), np.float32)
        self._vectors = {
            "parameters": self._parameters,
            "target": self._target,
            "gradient": self._gradient,
            "statistics": self._statistics,
        }
        self.size, self.value_slices = self._perceptron.size, self._perceptron.value_slices
        self.last_layers = self._perceptron.last_layers
        self._kernel = kernel(self._perceptron, self._target, self._gradient, loss.settings)
        self._metrics: list[tuple[float, ...]] = []
        self._norms: list[float] = []

    def read(self, vector: str) -> np.ndarray:
        return self._vectors[vector]

    def write(self, vector: str, values: np.ndarray) -> None:
        self._vectors[vector][:] = values

    def buffers(self) -> dict[str, np.ndarray]:
        return {}

    def load_buffers(self, buffers: dict[str, np.ndarray]) -> None:
        """A perceptron has none."""

    def set_standardizer(self, standardizer: Standardizer | None) -> None:
        self._perceptron.set_standardizer(standardizer)

    def rescale_values(self, factor: float) -> None:
        for part in self.value_slices:
            self._parameters[part] *= factor
            self._target[part] *= factor

    def outputs(self, inputs: Inputs) -> np.ndarray:
        return self._perceptron.forward(inputs.leaves, None)[0]

    def hold(self, batch: Batch, step: int) -> None:
        self._kernel.errors = np.zeros(batch.observations.rows, np.float32)
        self._kernel.hold(batch, step)

    def differentiate(self, sequences: np.ndarray) -> None:
        self._metrics.append(self._kernel.differentiate(sequences))

    def latest(self, metric: str) -> float:
        return self._metrics[-1][self._kernel.METRICS.index(metric)]

    def optimize(self, number: int, rule: OptimizerRule) -> None:
        self._norms.append(optimize(self._parameters, self._statistics, self._gradient, number, *rule))

    def move_target(self, tau: float) -> None:
        move_towards(self._target, self._parameters, tau)

    def outcome(self) -> Outcome:
        means = {name: sum(values) / len(values) for name, values in zip(self._kernel.METRICS, zip(*self._metrics))}
        if self._norms:
            means["grad_norm"] = sum(self._norms) / len(self._norms)
        self._metrics, self._norms = [], []
        return Outcome(means, self._kernel.errors)
