"""The learner, as a component of a run."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from raylearn.core.errors import require_finite
from raylearn.core.seeding import derive_seed
from raylearn.learning.batches import Batch
from raylearn.learning.demonstrations import Demonstrations
from raylearn.learning.engine import BatchStats, Limit, UpdateRule
from raylearn.learning.normalizers import Normalizers, Statistics
from raylearn.learning.objective import Objective, make_engine
from raylearn.learning.settings import LearnerSettings
from raylearn.records.messages import Clock, NormalizerStats, Report, State, Weights
from raylearn.replay.shard import Errors
from raylearn.rollout.task import Task
from raylearn.runtime.calls import Payload
from raylearn.units import returns, scales

Block = TypeVar("Block")


class UpdateResult(NamedTuple):
    report: Report
    weights: Payload[Weights]
    errors: Payload[list[Errors]]


class LearnerSnapshot(NamedTuple):
    state: State
    samples: int
    """The samples that this learner has learned from since it was built."""


class InitialState(Statistics):
    """What one run's learner can take over from another's."""

    weights: Weights


def start_of(weights: Weights, statistics: Statistics) -> InitialState:
    return {**statistics, "weights": {**weights, "version": 0, "shared": {}}}


def policy_state(weights: Weights) -> State:
    """The part of a learner's state that a finished policy or a warm start needs."""
    return {**weights["shared"]["scales"], "weights": {**weights, "shared": {}}}


def with_weights(state: State, weights: Weights) -> State:
    """A learner's state, brought up to weights that it sent out later. The optimizer's statistics stay behind."""
    return _with_target(state, weights) | policy_state(weights)


def _with_target(state: State, weights: Weights) -> State:
    """Sets the target network, if the state has one, to these weights."""
    if "target" not in state:
        return state
    return state | {"target": weights["parameters"]}


class UpdateStats(NamedTuple):
    """What came of some blocks, besides new weights."""

    samples: int = 0
    metrics: dict[str, float] = {}  # noqa: RUF012
    errors: list[Errors] = []  # noqa: RUF012


class TrainableModel(Protocol):
    """The vectors that updates go into."""

    @property
    def version(self) -> int: ...

    def parameters(self) -> np.ndarray: ...

    def set_standardizer(self, standardizer: scales.Standardizer | None) -> None: ...

    def rescale_values(self, factor: float) -> None: ...

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


class Learner(ABC, Generic[Block]):
    """Owns the weights, and the statistics and exploration state that all workers share. A subclass says how
    its kind of block is learned from."""

    def __init__(self, task: Task, trained: TrainableModel, buffers: dict[str, np.ndarray], path: str) -> None:
        self.task = task
        self._path = path
        self.exploration = task.make_exploration(None)
        self._trained = trained
        self._buffers = buffers
        self.normalizers = Normalizers(task)
        self._standardizer: scales.Standardizer | None = None
        self._samples = 0
        self._is_warm = False
        self._restandardize()

    @abstractmethod
    def learn_from(self, blocks: list[Block], clock: Clock) -> UpdateStats: ...

    def defers_normalizer_update(self) -> bool:
        """Whether to learn from blocks before the observations' statistics move."""
        return False

    @property
    def value_scale(self) -> returns.ValueScale | None:
        return self.normalizers.value_scale

    @property
    def reward_unit(self) -> float:
        return (self.value_scale or returns.PLAIN)["unit"]

    def learn(self, blocks: list[Payload[Block]], stats: list[Payload[NormalizerStats]], clock: Clock) -> UpdateResult:
        """Takes in the workers' statistics, and learns from their blocks. Either list may be empty."""
        self._merge_all([note.content for note in stats], clock.step)
        is_deferred = self.defers_normalizer_update()
        if stats and not is_deferred:
            self._restandardize()
        update = self.learn_from([block.content for block in blocks], clock)
        self._samples += update.samples
        if stats and is_deferred:
            self._restandardize()
        weights = self._current_weights()
        metrics = dict(update.metrics)
        if scale := weights["value_scale"]:
            metrics["return_scale"] = scale["unit"]
        report = Report(samples=update.samples, version=weights["version"], metrics=metrics)
        return UpdateResult(report, Payload(weights), Payload(update.errors))

    def take_statistics(self, stats: list[NormalizerStats]) -> None:
        """Takes in those of a whole log, before the first update."""
        self._merge_all(stats, step=0)
        self._restandardize()

    def begin_with(self, start: InitialState) -> None:
        """Takes over another learner's weights and statistics. The optimizer and the exploration stay new."""
        self.load_state_dict({**_with_target(self.state_dict(), start["weights"]), **start})
        self._is_warm = True

    def keep(self, demonstrations: Demonstrations) -> None:
        raise TypeError("this learner has no replay to keep demonstrations in")

    def weights(self) -> UpdateResult:
        weights = self._current_weights()
        return UpdateResult(Report(version=weights["version"]), Payload(weights), Payload([]))

    def path(self) -> str:
        """Where the gradients are really computed."""
        return self._path

    def capture(self) -> LearnerSnapshot:
        return LearnerSnapshot(self.state_dict(), self._samples)

    def shared_state(self) -> State:
        return {"exploration": self.exploration.shared_state(), "scales": self.normalizers.statistics()}

    def state_dict(self) -> State:
        weights = self._current_weights()
        return {
            "weights": {**weights, "parameters": weights["parameters"].copy(), "shared": {}},
            "exploration": self.exploration.state_dict(),
            **self.normalizers.state_dict(),
            **self._trained.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        self._trained.load_state_dict(state)
        self._buffers = state["weights"]["buffers"]
        self.normalizers.load_state_dict(state)
        self._restandardize()
        if state["exploration"] is not None:
            self.exploration.load_state_dict(state["exploration"])

    def open_group(self, host: str) -> int:
        """Makes the first replica listen for the others. Returns the port."""
        raise TypeError("this learner has no replicas")

    def join_group(self, own_host: str, first_host: str, port: int) -> None:
        raise TypeError("this learner has no replicas")

    def _merge_all(self, stats: list[NormalizerStats], step: int) -> None:
        if stats:
            self._trained.rescale_values(self.normalizers.take(stats))
        for note in stats:
            if note.exploration is not None:
                self.exploration.merge(note.exploration, step)

    def _restandardize(self) -> None:
        self._standardizer = self.normalizers.standardizer()
        self._trained.set_standardizer(self._standardizer)

    def _current_weights(self) -> Weights:
        return {
            "version": self._trained.version,
            "parameters": self._trained.parameters(),
            "buffers": self._buffers,
            "standardizer": self._standardizer,
            "value_scale": self.value_scale,
            "shared": self.shared_state(),
        }


class UpdatingLearner(Learner[Block]):
    """Computes the gradients itself."""

    def __init__(self, task: Task, settings: LearnerSettings, objective: Objective, rank: int) -> None:
        self.settings = settings
        self.objective = objective
        self._loss_settings = objective.loss.settings
        self.engine = make_engine(task, settings, objective, rank)
        self.generator = np.random.default_rng(derive_seed(task.seed, "learner"))
        super().__init__(task, self.engine, self.engine.buffers(), objective.path(task, settings))
        self.engine.noise = self.exploration._layer_noise(self.engine.last_layers)
        batch = self.trial_batch()
        if objective.is_compiled(task, settings):
            self.engine.rehearse(batch, settings.rule(Clock(0)))

    @abstractmethod
    def trial_batch(self) -> Batch:
        """A few rows of blank observations. Making it compiles the loss's first stage."""

    def _update(
        self, batch: Batch, minibatches: Iterable[np.ndarray], clock: Clock, limit: Limit | None = None
    ) -> BatchStats:
        stats = self.engine.update(batch, minibatches, UpdateRule(self.settings.rule(clock), clock.step, limit))
        self._buffers = self.engine.buffers()
        return stats

    def _merge_all(self, stats: list[NormalizerStats], step: int) -> None:
        super()._merge_all(stats, step)
        self.objective.loss.settings = self.settings.on_scale(self._loss_settings, self.reward_unit)

    def learn(self, blocks: list[Payload[Block]], stats: list[Payload[NormalizerStats]], clock: Clock) -> UpdateResult:
        learned = super().learn(blocks, stats, clock)
        require_finite("the weights", learned.weights.content["parameters"], learned.report.version)
        learned.report.metrics = self.objective.loss.in_env_units(learned.report.metrics, self.reward_unit)
        return learned

    def open_group(self, host: str) -> int:
        return self.engine.replicas.open(host)

    def join_group(self, own_host: str, first_host: str, port: int) -> None:
        self.engine.replicas.join(own_host, first_host, port)

    def state_dict(self) -> State:
        return {**super().state_dict(), "generator": self.generator.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.generator.bit_generator.state = state["generator"]


def mean_metrics(each: list[dict[str, float]]) -> dict[str, float]:
    """The mean of each metric, over the dicts that have it."""
    values: dict[str, list[float]] = {}
    for metrics in each:
        for name, value in metrics.items():
            values.setdefault(name, []).append(value)
    return {name: sum(listed) / len(listed) for name, listed in values.items()}
