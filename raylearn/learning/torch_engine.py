"""Any loss on any device, differentiated by autograd. A batch goes to the device once, and stays there."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from raylearn.core import nest
from raylearn.core.errors import TrainingError
from raylearn.learning.batches import Batch, Inputs, Steps, StepSequences, Transitions
from raylearn.learning.capture import FEWEST_MINIBATCHES, Captures, Derivative, recorder_for
from raylearn.learning.device_frames import DeviceFrames
from raylearn.learning.engine import BatchStats, Engine, TargetNetwork
from raylearn.learning.first_stage import fresh_targets
from raylearn.learning.loss import Loss, Losses, TrajectoryLoss, require_own_names
from raylearn.learning.networks import FrozenNetwork, TorchLayers, TrainedNetwork
from raylearn.learning.optimizer import FlatOptimizer
from raylearn.learning.replicas import Replicas
from raylearn.learning.settings import LearnerSettings, OptimizerRule
from raylearn.models.devices import choose_device, spare_bytes
from raylearn.models.model import Model
from raylearn.models.tensors import computable_dtype, to_input, to_tensor
from raylearn.process import heartbeat
from raylearn.replay.shard import ReplaySettings, StackedFrames
from raylearn.rollout.task import Task
from raylearn.units.scales import Standardizer


class TorchEngine(Engine):
    def __init__(
        self,
        task: Task,
        settings: LearnerSettings,
        loss: Loss[Any],
        target_network: TargetNetwork | None,
        seed: int,
        rank: int,
        unknown_code: str | None,
        layers: type[TorchLayers] = TorchLayers,
    ) -> None:
        """`unknown_code` names what keeps an update from being captured as a CUDA graph, if anything does."""
        super().__init__(target_network)
        self._device = choose_device(settings.device, "learner.device")
        self._loss = loss
        self._model = self._target_model = Model(task.model, seed, self._device)
        if target_network is not None:
            self._target_model = Model(task.model, None, self._device)
            self._target_model.load_state_dict(self._model.state_dict())
        self._models = {self._model, self._target_model}
        self._layers = {model: layers(model) for model in self._models}
        self._online = TrainedNetwork(self._layers[self._model])
        self._target = FrozenNetwork(self._layers[self._target_model])
        self._optimizer = FlatOptimizer(self._model.flat)
        self._replicas = Replicas(rank, settings.replicas, self._device, task.timeout_seconds)
        self._vectors = {
            "parameters": self._model.flat,
            "target": self._target_model.flat,
            "gradient": torch.zeros_like(self._model.flat),
            "statistics": self._optimizer.statistics,
        }
        self.size = len(self._model.flat)
        self.value_slices = self._model.value_slices
        self.last_layers = self._model.last_layers
        self._batch: Batch | None = None
        self._step = 0
        self._errors = torch.zeros(0)
        self._metrics: dict[str, list[torch.Tensor]] = defaultdict(list)
        self._shares: list[float] = []
        self._norms: list[torch.Tensor] = []
        self._first_rows = torch.zeros(0)
        """[time, 1]: the rows of the batch's first sequence."""
        self._sent: dict[tuple[int, ...], tuple[np.ndarray, Any]] = {}
        """The observations that `outputs` has sent to the device, by their place in memory, for the updates on them."""
        recorder = recorder_for(self._device)
        self.captures: Captures | None = None
        if recorder is not None:
            self.captures = Captures(recorder, self._derivative, unknown_code)
        self._minibatch_sizes: Counter[int] = Counter()

    @property
    def replicas(self) -> Replicas:
        return self._replicas

    def read(self, vector: str) -> np.ndarray:
        return self._vectors[vector].numpy(force=True)

    def write(self, vector: str, values: np.ndarray) -> None:
        self._vectors[vector].copy_(to_tensor(values))

    def buffers(self) -> dict[str, np.ndarray]:
        return self._model.buffer_arrays()

    def load_buffers(self, buffers: dict[str, np.ndarray]) -> None:
        for model in self._models:
            model.load_buffers(buffers)

    def set_standardizer(self, standardizer: Standardizer | None) -> None:
        for layers in self._layers.values():
            layers.set_standardizer(standardizer)

    def rescale_values(self, factor: float) -> None:
        for model in self._models:
            model.rescale_values(factor)

    def room_for_frames(self, stacked: StackedFrames, replay: ReplaySettings) -> DeviceFrames | None:
        frame_bytes = math.prod(stacked.shape) * computable_dtype(np.dtype(stacked.dtype)).itemsize
        if replay.shards * replay.shard_frames * frame_bytes > spare_bytes(self._device):
            return None
        return DeviceFrames(stacked, replay.shards, replay.shard_frames, self._device)

    @torch.no_grad()
    def outputs(self, inputs: Inputs) -> np.ndarray:
        self._sent = {}
        sent = self._to_device(inputs)
        self._sent = {_place_of(leaf): (leaf, sent.leaves[name]) for name, leaf in inputs.leaves.items()}
        first_rows = self._first_rows_of(inputs)
        by_time = []
        for sequences in self._placed(inputs.chunks(self._model.spec, on_gpu=self._device.type != "cpu")):
            chunk = sent.take(sequences, (first_rows + sequences).ravel())
            outputs, _ = self._model.forward(chunk.leaves, chunk.first_states, chunk.ended)
            by_time.append(outputs.unflatten(0, (inputs.sequence_steps, -1)))
            heartbeat.beat()
        return torch.cat(by_time, 1).flatten(0, 1).numpy(force=True)

    def _hold(self, batch: Batch, step: int) -> None:
        if self.captures:
            self.captures.release()
        self._batch = self._to_device(batch)
        self._step = step
        self._sent = {}
        self._first_rows = self._first_rows_of(batch.observations)
        self._errors = torch.zeros(batch.observations.rows, device=self._device)

    def _first_rows_of(self, inputs: Inputs) -> torch.Tensor:
        return torch.arange(0, inputs.rows, inputs.sequences, device=self._device)[:, None]

    def _placed(self, minibatches: list[np.ndarray]) -> Iterable[torch.Tensor]:
        """All go to a GPU in one copy."""
        sizes = [len(minibatch) for minibatch in minibatches]
        self._minibatch_sizes = Counter(sizes)
        return to_tensor(np.concatenate(minibatches), self._device).split(sizes)

    def _differentiate(self, sequences: torch.Tensor) -> None:
        assert self._batch is not None
        inputs = self._batch.observations
        own, share = self._replicas.own_part(sequences, inputs.steps_in)
        # With padding, each minibatch has another number of rows, which no graph can follow.
        is_padded = inputs.valid is not None
        if self.captures and not is_padded and self._minibatch_sizes[len(sequences)] >= FEWEST_MINIBATCHES:
            derivative = self.captures.differentiate(own)
        else:
            derivative = self._derivative(own)
        self._vectors["gradient"] = self._replicas.weighted_sum(derivative.gradient, share)
        if derivative.errors is not None and share:  # a spare replica repeats another's rows
            self._errors.index_copy_(0, derivative.rows, derivative.errors.float())
        self._shares.append(share)
        for name, values in derivative.metrics.items():
            self._metrics[name].append(values)

    def _derivative(self, sequences: torch.Tensor) -> Derivative:
        assert self._batch is not None
        rows = sequences
        if len(self._first_rows) > 1:
            rows = (self._first_rows + sequences).ravel()
        for layers in self._layers.values():
            layers.begin_minibatch()
        for network in (self._online, self._target):
            network.begin_minibatch(self.version)
        minibatch = self._minibatch(self._batch, sequences, rows)
        losses = self._loss(self._online, self._target, minibatch, self._step)
        _check(losses, minibatch)
        errors = None
        if losses.errors is not None and isinstance(minibatch, Transitions):
            errors = losses.errors.detach()
        metrics = {
            name: torch.as_tensor(values, dtype=torch.float32, device=self._device).detach()
            for name, values in {"loss": losses.loss, **losses.metrics}.items()
        }
        gradient = self._layers[self._model].gradient(losses.loss)
        return Derivative(gradient=gradient, rows=rows, errors=errors, metrics=metrics)

    def _minibatch(self, batch: Batch, sequences: torch.Tensor, rows: torch.Tensor) -> Transitions | Steps[Any]:
        if not isinstance(batch, StepSequences):
            return batch.take(sequences, rows)
        assert isinstance(self._loss, TrajectoryLoss)
        steps = batch.steps(targets=None).take(sequences, rows)
        outputs = self._online.outputs(steps.observations).detach()
        targets = fresh_targets(self._model.spec, self._loss, batch, rows, outputs)
        if steps.observations.picks is not None:
            targets = nest.take(targets, steps.observations.picks)
        return steps._replace(targets=targets)

    def _latest(self, metric: str) -> float:
        if metric not in self._metrics:
            raise TrainingError(f"the loss gives no metric {metric!r}, only {', '.join(self._metrics)}")
        return self._replicas.weighted_sum(self._metrics[metric][-1].mean(), self._shares[-1]).item()

    def _optimize(self, number: int, rule: OptimizerRule) -> None:
        self._norms.append(self._optimizer.step(self._vectors["gradient"], number, rule))
        self._model.normalize_weights()

    def _move_target(self, tau: float) -> None:
        self._target_model.flat.lerp_(self._model.flat, tau)

    def _release(self) -> BatchStats:
        if any(len(values) != len(self._shares) for values in self._metrics.values()):
            raise TrainingError("a loss should give the same metrics for every minibatch")
        shares = torch.tensor(self._shares, device=self._device)
        means = {}
        for name, values in self._metrics.items():
            means[name] = self._replicas.weighted_sum((_means(values) * shares).mean(), 1.0)
        if self._norms:
            means["grad_norm"] = torch.stack(self._norms).mean()
        self._batch = None
        self._metrics = defaultdict(list)
        self._shares = []
        self._norms = []
        numbers = torch.stack(list(means.values())).numpy(force=True)
        errors = self._replicas.weighted_sum(self._errors, 1.0).numpy(force=True)
        return BatchStats(dict(zip(means, numbers.tolist())), errors)

    def _to_device(self, arrays: nest.Nest) -> nest.Nest:
        def send(array: np.ndarray | torch.Tensor) -> Any:
            if self._sent and isinstance(array, np.ndarray) and _place_of(array) in self._sent:
                _, on_device = self._sent[_place_of(array)]
                return on_device
            return to_input(array, self._device)

        return nest.map_leaves(send, arrays)


def _place_of(array: np.ndarray) -> tuple[int, ...]:
    return array.ctypes.data, array.dtype.num, *array.shape, *array.strides


def _means(metrics: list[torch.Tensor]) -> torch.Tensor:
    if len({metric.shape for metric in metrics}) == 1:
        return torch.stack(metrics).reshape(len(metrics), -1).mean(1)
    return torch.stack([metric.mean() for metric in metrics])


def _check(losses: object, minibatch: Batch) -> None:
    if not isinstance(losses, Losses):
        raise TrainingError(f"a loss should return Losses, not {type(losses).__name__}")
    if not isinstance(losses.loss, torch.Tensor) or losses.loss.ndim or not losses.loss.requires_grad:
        raise TrainingError("Losses.loss should be a scalar tensor that depends on the online network")
    require_own_names(losses.metrics)
    has_row_errors = losses.errors is not None and losses.errors.shape == (minibatch.observations.rows,)
    if isinstance(minibatch, Transitions) and not has_row_errors:
        raise TrainingError("Losses.errors should hold one error for each row, for replay's priorities")
