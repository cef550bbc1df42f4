"""A compiled network and a loss that has a kernel, on a CPU."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from raylearn.learning.batches import Batch, Inputs
from raylearn.learning.compiled.minibatches import HeldInputs
from raylearn.learning.engine import BatchStats, Engine, TargetNetwork
from raylearn.learning.loss import Loss
from raylearn.learning.optimizer_kernels import move_towards, optimize
from raylearn.learning.settings import OptimizerRule
from raylearn.models.compiled.network import CompiledNetwork
from raylearn.models.spec import ModelSpec
from raylearn.process import heartbeat
from raylearn.units.scales import Standardizer


class Kernel(ABC):
    """The derivative of one loss by the network's outputs, written by hand. A test holds it to autograd's."""

    METRICS: ClassVar[tuple[str, ...]]

    def __init__(self, online: CompiledNetwork, target: CompiledNetwork, loss: Loss[Any], threads: int) -> None:
        """`threads` is how many it may use."""
        self.online, self.target, self._loss = online, target, loss
        self.errors = np.zeros(0, np.float32)
        """An error for each row of the batch, where the loss has errors."""

    @property
    def settings(self) -> Any:
        """Read them in `hold`, since some follow the scale of returns."""
        return self._loss.settings

    @abstractmethod
    def hold(self, batch: Any, step: int) -> None:
        """Takes a batch of the loss's own kind, whose minibatches follow."""

    @abstractmethod
    def differentiate(self, sequences: np.ndarray) -> tuple[float, ...]:
        """Overwrites the online network's gradient, and these sequences' `errors`. Returns the values of METRICS."""


class CompiledEngine(Engine):
    def __init__(
        self,
        spec: ModelSpec,
        seed: int,
        kernel: type[Kernel],
        loss: Loss[Any],
        target_network: TargetNetwork | None,
        threads: int,
    ) -> None:
        super().__init__(target_network)
        online = target = CompiledNetwork(spec)
        if target_network is not None:
            target = CompiledNetwork(spec)
        self._online = online
        self._networks = {online, target}
        self._parameters = online.vectors.parameters
        self._gradient = online.vectors.gradient
        self._target = target.vectors.parameters
        self._statistics = np.zeros((2, len(self._parameters)), np.float32)
        self._vectors = {
            "parameters": self._parameters,
            "target": self._target,
            "gradient": self._gradient,
            "statistics": self._statistics,
        }
        self.write("parameters", online.layout.initial_parameters(seed))
        self._target[:] = self._parameters
        self.size = online.layout.size
        self.value_slices = online.layout.value_slices
        self.last_layers = online.last_layers
        self._kernel = kernel(online, target, loss, threads)
        self._metrics: list[tuple[float, ...]] = []
        self._norms: list[float] = []

    def read(self, vector: str) -> np.ndarray:
        return self._online.vectors.in_model_order(self._vectors[vector])

    def write(self, vector: str, values: np.ndarray) -> None:
        self._online.vectors.write(self._vectors[vector], values)

    def buffers(self) -> dict[str, np.ndarray]:
        return {}

    def load_buffers(self, buffers: dict[str, np.ndarray]) -> None:
        """No model that this path covers has buffers."""

    def set_standardizer(self, standardizer: Standardizer | None) -> None:
        for network in self._networks:
            network.set_standardizer(standardizer)

    def rescale_values(self, factor: float) -> None:
        for network in self._networks:
            network.rescale_values(factor)

    def outputs(self, inputs: Inputs) -> np.ndarray:
        held = HeldInputs(self._online, inputs)
        by_time = []
        for sequences in inputs.chunks(self._online.spec):
            outputs = held.take(sequences).through(self._online)
            by_time.append(outputs.reshape(inputs.sequence_steps, len(sequences), -1))
            heartbeat.beat()
        return np.concatenate(by_time, 1).reshape(inputs.rows, -1)

    def _hold(self, batch: Batch, step: int) -> None:
        self._kernel.errors = np.zeros(batch.observations.rows, np.float32)
        self._kernel.hold(batch, step)

    def _differentiate(self, sequences: np.ndarray) -> None:
        self._metrics.append(self._kernel.differentiate(sequences))

    def _latest(self, metric: str) -> float:
        return self._metrics[-1][self._kernel.METRICS.index(metric)]

    def _optimize(self, number: int, rule: OptimizerRule) -> None:
        self._norms.append(optimize(self._parameters, self._statistics, self._gradient, number, *rule))

    def _move_target(self, tau: float) -> None:
        move_towards(self._target, self._parameters, tau)

    def _release(self) -> BatchStats:
        means = {name: sum(values) / len(values) for name, values in zip(self._kernel.METRICS, zip(*self._metrics))}
        if self._norms:
            means["grad_norm"] = sum(self._norms) / len(self._norms)
        self._metrics = []
        self._norms = []
        return BatchStats(means, self._kernel.errors)
