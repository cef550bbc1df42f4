"""Any loss on any device, differentiated by autograd. A batch goes to the device once, and stays there."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch

from raylearn.core import heartbeat, nest
from raylearn.core.errors import SettingError, TrainingError
from raylearn.core.scales import Standardizer
from raylearn.learning.batches import Batch, Inputs, Transitions
from raylearn.learning.engine import BatchStats, Engine, TargetNetwork
from raylearn.learning.loss import Loss, Losses, require_own_names
from raylearn.learning.networks import FrozenNetwork, TrainedNetwork
from raylearn.learning.optimizer import FlatOptimizer
from raylearn.learning.replicas import Replicas
from raylearn.learning.settings import LearnerSettings, OptimizerRule
from raylearn.models.model import Model
from raylearn.models.tensors import to_input, to_tensor
from raylearn.rollout.task import Task


def choose_device(name: str) -> torch.device:
    device = torch.device(name)
    available = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if device.type in available and (device.index or 0) >= available[device.type]:
        raise SettingError("learner.device", f"PyTorch finds no {name} device; use auto or cpu")
    return device


class TorchEngine(Engine):
    def __init__(
        self,
        task: Task,
        settings: LearnerSettings,
        loss: Loss[Any],
        target_network: TargetNetwork | None,
        seed: int,
        rank: int,
    ) -> None:
        super().__init__(target_network)
        self._device = choose_device(settings.device)
        self._loss = loss
        self._model = self._target_model = Model(task.model, seed, self._device)
        if target_network is not None:
            self._target_model = Model(task.model, None, self._device)
            self._target_model.load_state_dict(self._model.state_dict())
        self._models = {self._model, self._target_model}
        self._online, self._target = TrainedNetwork(self._model), FrozenNetwork(self._target_model)
        self._optimizer = FlatOptimizer(self._model.flat)
        self._replicas = Replicas(rank, settings.replicas, self._device, task.timeout_seconds)
        self._vectors = {
            "parameters": self._model.flat,
            "target": self._target_model.flat,
            "gradient": torch.zeros_like(self._model.flat),
            "statistics": self._optimizer.statistics,
        }
        self.size, self.value_slices = len(self._model.flat), self._model.value_slices
        self.last_layers = self._model.last_layers
        self._batch: Batch | None = None
        self._step = 0
        self._errors = torch.zeros(0)
        self._metrics: dict[str, list[torch.Tensor]] = defaultdict(list)
        self._shares: list[float] = []
        self._norms: list[torch.Tensor] = []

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
        for model in self._models:
            model.set_standardizer(standardizer)

    def rescale_values(self, factor: float) -> None:
        for model in self._models:
            model.rescale_values(factor)

    @torch.no_grad()
    def outputs(self, inputs: Inputs) -> np.ndarray:
        by_time = []
        for sequences in inputs.chunks(self._model.spec):
            chunk = self._to_device(inputs.take(sequences, inputs.rows_of(sequences)))
            outputs, _ = self._model.forward(chunk.leaves, chunk.first_states, chunk.ended)
            by_time.append(outputs.unflatten(0, (inputs.sequence_steps, -1)))
            heartbeat.beat()
        return torch.cat(by_time, 1).flatten(0, 1).numpy(force=True)

    def _hold(self, batch: Batch, step: int) -> None:
        self._batch, self._step = self._to_device(batch), step
        self._errors = torch.zeros(batch.observations.rows, device=self._device)

    def _differentiate(self, sequences: np.ndarray) -> None:
        assert self._batch is not None
        own, share = self._replicas.own_part(sequences)
        rows = self._send(self._batch.observations.rows_of(own))
        minibatch = self._batch.take(self._send(own), rows)
        self._online.updates = self._target.updates = self.version
        losses = self._loss(self._online, self._target, minibatch, self._step)
        _check(losses, minibatch)
        self._vectors["gradient"] = self._replicas.weighted_sum(self._model.gradient(losses.loss), share)
        if (
            losses.errors is not None and isinstance(minibatch, Transitions) and share
        ):  # a spare replica repeats another's rows
            self._errors[rows] = losses.errors.detach()
        self._shares.append(share)
        for name, values in {"loss": losses.loss, **losses.metrics}.items():
            metric = torch.as_tensor(values, dtype=torch.float32, device=self._device).detach()
            self._metrics[name].append(metric)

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
        self._batch, self._metrics, self._shares, self._norms = None, defaultdict(list), [], []
        numbers = torch.stack(list(means.values())).numpy(force=True)
        errors = self._replicas.weighted_sum(self._errors, 1.0).numpy(force=True)
        return BatchStats(dict(zip(means, numbers.tolist())), errors)

    def _send(self, indices: np.ndarray) -> torch.Tensor:
        """A blocking copy would wait until the GPU has finished the update before."""
        return to_tensor(indices).to(self._device, non_blocking=self._device.type == "cuda")

    def _to_device(self, arrays: nest.Nest) -> Any:
        return nest.map_leaves(lambda array: to_input(array, self._device), arrays)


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
