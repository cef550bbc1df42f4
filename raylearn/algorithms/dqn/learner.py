"""DQN's learner: from drawn blocks to new weights and TD errors."""

from typing import Any, Protocol

import numpy as np

from raylearn.algorithms.base import Plan
from raylearn.algorithms.shared import SharedState, require_finite
from raylearn.core import nest
from raylearn.core.interfaces import Report, State, Weights
from raylearn.core.moments import Moments
from raylearn.core.seeding import derive_seed
from raylearn.models.network import initial_weights
from raylearn.replay.shard import Drawn, Errors


class Updater(Protocol):
    """The arithmetic of the updates, on one path."""

    def learn(
        self, items: nest.Nest, weights: np.ndarray, normalizer: Moments | None, timestep: int, version: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Update on each minibatch in turn. Returns the TD errors, and mean loss, Q and gradient norm."""

    def read(self, name: str) -> np.ndarray:
        """`parameters`, `target` or `statistics`."""

    def write(self, name: str, values: np.ndarray) -> None: ...


class DQNLearner:
    def __init__(self, plan: Plan, rank: int) -> None:
        task, learner = plan.task, plan.learner
        self._batch_size, self._lr = learner.batch_size, learner.lr
        seed = derive_seed(task.seed, "model")
        self._updater: Updater
        # Imported here, so that the driver and compiled runs never load PyTorch.
        if task.model.is_compiled and learner.device == "cpu" and learner.replicas == 1:
            from raylearn.algorithms.dqn.compiled_updater import CompiledUpdater

            parameters, buffers = initial_weights(task.model, seed)
            self._updater = CompiledUpdater(plan, parameters)
        else:
            from raylearn.algorithms.dqn.torch_updater import TorchUpdater, choose_device
            from raylearn.models.model import Model

            model = Model(task.model, seed, choose_device(learner.device))
            buffers = model.buffer_arrays()
            self._updater = torch_updater = TorchUpdater(plan, model, rank)
            self.open_group, self.join_group = torch_updater.replicas.open, torch_updater.replicas.join
        self._shared = SharedState(task, buffers)
        self._generator = np.random.default_rng(derive_seed(task.seed, "learner"))
        self._version = 0

    def weights(self) -> tuple[Report, Weights]:
        return Report(version=self._version), self._shared.weights(self._version, self._updater.read("parameters"))

    def learn(self, timestep: int, *messages: Any) -> tuple[Report, Weights, Errors]:
        parts: list[Drawn] = self._shared.take_notes(messages, timestep)
        count = sum(len(part.ids) for part in parts)
        if not count or count % self._batch_size:  # a shard was emptied after the draw was planned
            return (*self.weights(), {})
        items, weights = nest.concatenate([(part.items, part.weights) for part in parts])
        order = self._generator.permutation(count) if len(parts) > 1 else None
        if order is not None:  # each part is shuffled already, but a minibatch should mix the shards
            items, weights = nest.take((items, weights), order)
        by_minibatch = weights.reshape(-1, self._batch_size)
        weights = (by_minibatch / by_minibatch.max(1, keepdims=True)).astype(np.float32).ravel()

        errors, means = self._updater.learn(items, weights, self._shared.normalizer, timestep, self._version)
        require_finite("the loss", means, self._version)
        self._version += len(by_minibatch)
        report, new_weights = self.weights()
        require_finite("the weights", new_weights["parameters"], self._version)
        report.samples = count
        report.metrics = {**dict(zip(("loss", "q", "grad_norm"), means.tolist())), "lr": self._lr(timestep)}

        errors = errors if order is None else errors[np.argsort(order)]
        by_part = np.split(errors, np.cumsum([len(part.ids) for part in parts])[:-1])
        return report, new_weights, {part.shard_key: (part.ids, own) for part, own in zip(parts, by_part)}

    def state_dict(self) -> State:
        return {
            **self._shared.state_dict(self._version, self._updater.read("parameters")),
            "target": self._updater.read("target").copy(),
            "statistics": self._updater.read("statistics").copy(),
            "generator": self._generator.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        self._shared.load_state_dict(state)
        self._version = state["weights"]["version"]
        self._generator.bit_generator.state = state["generator"]
        self._updater.write("parameters", state["weights"]["parameters"])
        for name in ("target", "statistics"):
            self._updater.write(name, state[name])
