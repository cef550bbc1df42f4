"""The one loop of updates."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from raylearn.core import heartbeat
from raylearn.core.errors import require_finite
from raylearn.core.interfaces import Clock, State
from raylearn.core.scales import Standardizer
from raylearn.exploration.layer_noise import LayerNoise
from raylearn.learning.batches import Batch
from raylearn.learning.engine import Objective, make_engine
from raylearn.learning.settings import LearnerSettings, OptimizerRule
from raylearn.rollout.task import Task


class Limit(NamedTuple):
    """No further update is made on a batch once this metric of the loss is above `at_most`."""

    metric: str
    at_most: float


class Updated(NamedTuple):
    samples: int
    metrics: dict[str, float]
    errors: np.ndarray


class Updater:
    """A model, its optimizer and its target network."""

    def __init__(self, task: Task, settings: LearnerSettings, objective: Objective, rank: int) -> None:
        self.engine = make_engine(task, settings, objective, rank)
        self.version = 0
        self.noise: LayerNoise | None = None
        self._settings, self._target = settings, objective.target
        self._stored_vectors = ["statistics"] if objective.target is None else ["target", "statistics"]

    def update(
        self, batch: Batch, minibatches: Iterable[np.ndarray], clock: Clock, limit: Limit | None = None
    ) -> Updated:
        """One update on each minibatch, which lists sequences of the batch."""
        engine, target, rule = self.engine, self._target, self._settings.rule(clock)
        first_version, sequences = self.version, 0
        engine.hold(batch, clock.step)
        for minibatch in minibatches:
            heartbeat.beat()
            self._differentiate(minibatch)
            if limit is not None and engine.latest(limit.metric) > limit.at_most:
                break
            self.version += 1
            engine.optimize(self.version, rule)
            if self.noise is not None:
                self._optimize_noise(self.noise, rule)
            if target is not None and self.version % target.every == 0:
                engine.move_target(target.tau)
            sequences += len(minibatch)
        metrics, errors = engine.outcome()
        require_finite("the loss", [metrics["loss"], metrics.get("grad_norm", 0)], first_version)
        return Updated(sequences * batch.observations.sequence_steps, {**metrics, "lr": rule.lr}, errors)

    def _differentiate(self, minibatch: np.ndarray) -> None:
        if self.noise is None:
            self.engine.differentiate(minibatch)
            return
        means = self.engine.read("parameters").copy()
        self.engine.write("parameters", self.noise.added_to(means))
        self.engine.differentiate(minibatch)
        self.engine.write("parameters", means)

    def _optimize_noise(self, noise: LayerNoise, rule: OptimizerRule) -> None:
        from raylearn.learning.compiled.optimizers import optimize  # loads numba

        optimize(noise.deviations, noise.statistics, noise.gradient(self.engine.read("gradient")), self.version, *rule)

    def rehearse(self, batch: Batch) -> list[str]:
        """Go through an update that changes nothing, so that kernels compile and mistakes show before training
        begins. Returns the names of the loss's metrics."""
        self.engine.hold(batch, 0)
        self.engine.differentiate(np.arange(batch.observations.sequences))
        self.engine.write("gradient", np.zeros(self.engine.size, np.float32))
        self.engine.optimize(1, self._settings.rule(Clock(0)))
        self.engine.move_target(0.0)
        return [name for name in self.engine.outcome().metrics if name != "grad_norm"]

    def parameters(self) -> np.ndarray:
        return self.engine.read("parameters")

    def set_standardizer(self, standardizer: Standardizer | None) -> None:
        self.engine.set_standardizer(standardizer)

    def rescale_values(self, factor: float) -> None:
        self.engine.rescale_values(factor)

    def state_dict(self) -> State:
        return {name: self.engine.read(name).copy() for name in self._stored_vectors}

    def load_state_dict(self, state: State) -> None:
        self.version = state["weights"]["version"]
        self.engine.write("parameters", state["weights"]["parameters"])
        self.engine.load_buffers(state["weights"]["buffers"])
        for name in self._stored_vectors:
            self.engine.write(name, state[name])
