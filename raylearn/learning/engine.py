"""Making a block of updates, behind one interface for the compiled path and PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from raylearn.core.errors import require_finite
from raylearn.exploration.frameworks import Tensor
from raylearn.exploration.layer_noise import LayerNoise
from raylearn.learning.batches import Batch, Inputs
from raylearn.learning.settings import OptimizerRule
from raylearn.process import heartbeat
from raylearn.records.messages import DenseLayer, State
from raylearn.replay.shard import ReplaySettings, StackedFrames
from raylearn.units.scales import Standardizer

if TYPE_CHECKING:
    from raylearn.learning.device_frames import DeviceFrames
    from raylearn.learning.replicas import Replicas


class TargetNetwork(NamedTuple):
    """A copy of the model that follows it slowly."""

    every: int
    """Updates between its moves."""
    tau: float = 1.0
    """How far it moves towards the online network: 1 copies."""


class Limit(NamedTuple):
    """No further update is made on a batch once this metric of the loss is above `at_most`."""

    metric: str
    at_most: float


class UpdateRule(NamedTuple):
    optimizer: OptimizerRule
    step: int
    """The run's step, at which the loss reads its schedules."""
    limit: Limit | None = None


class BatchStats(NamedTuple):
    metrics: dict[str, float]
    """The means over the minibatches."""
    errors: np.ndarray
    """One for each row of the batch. They are zeros if the loss gives none."""
    samples: int = 0
    """The rows that updates were made on."""


class Engine(ABC):
    """A model with its optimizer and its target network. A minibatch lists sequences of a batch."""

    size: int
    value_slices: list[slice]
    last_layers: list[DenseLayer]

    def __init__(self, target: TargetNetwork | None) -> None:
        self.version = 0
        self.noise: LayerNoise | None = None
        self._target_network = target
        self._stored_vectors = ["statistics"]
        if target is not None:
            self._stored_vectors.insert(0, "target")

    def update(self, batch: Batch, minibatches: Iterable[np.ndarray], rule: UpdateRule) -> BatchStats:
        """Makes one update on each minibatch."""
        target = self._target_network
        first_version = self.version
        listed = list(minibatches)
        self._hold(batch, rule.step)
        for minibatch in self._placed(listed):
            heartbeat.beat()
            self._differentiate_with_noise(minibatch)
            if rule.limit is not None and self._latest(rule.limit.metric) > rule.limit.at_most:
                break
            self.version += 1
            self._optimize(self.version, rule.optimizer)
            if self.noise is not None:
                self._optimize_noise(self.noise, rule.optimizer)
            if target is not None and self.version % target.every == 0:
                self._move_target(target.tau)
        metrics, errors, _ = self._release()
        require_finite("the loss", [metrics["loss"], metrics.get("grad_norm", 0)], first_version)
        samples = sum(map(batch.observations.steps_in, listed[: self.version - first_version]))
        return BatchStats({**metrics, "lr": rule.optimizer.lr}, errors, samples)

    def differentiate(self, batch: Batch, minibatch: np.ndarray, step: int) -> BatchStats:
        """Leaves the loss's gradient in the vector `gradient`, and changes no weights."""
        self._hold(batch, step)
        self._differentiate(*self._placed([minibatch]))
        return self._release()

    def rehearse(self, batch: Batch, rule: OptimizerRule) -> list[str]:
        """Goes through an update that changes nothing, so that kernels compile and mistakes show before training
        begins. Returns the names of the loss's metrics."""
        self._hold(batch, 0)
        self._differentiate(*self._placed([np.arange(batch.observations.sequences)]))
        self.write("gradient", np.zeros(self.size, np.float32))
        self._optimize(1, rule)
        self._move_target(0.0)
        return [name for name in self._release().metrics if name != "grad_norm"]

    def parameters(self) -> np.ndarray:
        return self.read("parameters")

    def state_dict(self) -> State:
        return {name: self.read(name).copy() for name in self._stored_vectors}

    def load_state_dict(self, state: State) -> None:
        self.version = state["weights"]["version"]
        self.write("parameters", state["weights"]["parameters"])
        self.load_buffers(state["weights"]["buffers"])
        for name in self._stored_vectors:
            self.write(name, state[name])

    def room_for_frames(self, stacked: StackedFrames, replay: ReplaySettings) -> "DeviceFrames | None":
        """A place for a copy of replay's frames, if the engine has a device on which they fit."""
        return None

    def _placed(self, minibatches: list[np.ndarray]) -> Iterable[Tensor]:
        """Brings the minibatches into the form, and onto the device, that `_differentiate` takes."""
        return minibatches

    def _differentiate_with_noise(self, minibatch: Tensor) -> None:
        if self.noise is None:
            self._differentiate(minibatch)
            return
        means = self.read("parameters").copy()
        self.write("parameters", self.noise.added_to(means))
        self._differentiate(minibatch)
        self.write("parameters", means)

    def _optimize_noise(self, noise: LayerNoise, rule: OptimizerRule) -> None:
        from raylearn.learning.optimizer_kernels import optimize  # loads numba

        optimize(noise.deviations, noise.statistics, noise.gradient(self.read("gradient")), self.version, *rule)

    @abstractmethod
    def read(self, vector: str) -> np.ndarray:
        """`parameters`, `target`, `gradient` or the optimizer's `statistics`. It may be a view."""

    @abstractmethod
    def write(self, vector: str, values: np.ndarray) -> None: ...

    @abstractmethod
    def buffers(self) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def load_buffers(self, buffers: dict[str, np.ndarray]) -> None: ...

    @abstractmethod
    def set_standardizer(self, standardizer: Standardizer | None) -> None: ...

    @abstractmethod
    def rescale_values(self, factor: float) -> None:
        """Multiplies every value that the online and the target network give."""

    @abstractmethod
    def outputs(self, inputs: Inputs) -> np.ndarray: ...

    @abstractmethod
    def _hold(self, batch: Batch, step: int) -> None:
        """Takes a batch, whose minibatches follow."""

    @abstractmethod
    def _differentiate(self, sequences: Tensor) -> None:
        """Computes the gradient of the loss on these sequences of the batch."""

    @abstractmethod
    def _latest(self, metric: str) -> float:
        """The metric of the minibatch that was just differentiated."""

    @abstractmethod
    def _optimize(self, number: int, rule: OptimizerRule) -> None:
        """Applies that gradient as update `number`, counted from 1."""

    @abstractmethod
    def _move_target(self, tau: float) -> None: ...

    @abstractmethod
    def _release(self) -> BatchStats:
        """Lets go of the batch, and returns what its minibatches gave."""

    @property
    def replicas(self) -> "Replicas":
        raise TypeError("this path has no replicas")
