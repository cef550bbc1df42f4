"""The rollout worker, as a component of a run."""

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from raylearn.core.calls import Payload
from raylearn.core.interfaces import Clock, Experience, NormalizerStats, Report, Weights
from raylearn.rollout.collector import Collector, Units
from raylearn.rollout.task import Task

Block = TypeVar("Block")


class RolloutResult(NamedTuple, Generic[Block]):
    report: Report
    block: Payload[Block]
    stats: Payload[NormalizerStats]


class Worker(Collector, ABC, Generic[Block]):
    @abstractmethod
    def work(self, weights: Payload[Weights], steps: int, clock: Clock) -> RolloutResult[Block]:
        """Play `steps` steps, or fewer if they take long, and make of them what the learner needs."""


class AdderOutput(NamedTuple, Generic[Block]):
    block: Block
    samples: int


class Adder(ABC, Generic[Block]):
    """Turns a worker's rollouts into blocks. It may keep steps back for a later block."""

    def expect(self, steps: int) -> np.ndarray | None:
        """Before each rollout. Returns how many of its steps each env may play, or None for any share."""
        return None

    @abstractmethod
    def add(self, rollout: Experience, version: int, units: Units) -> AdderOutput[Block]:
        """`version` is that of the weights that played."""


class AddingWorker(Worker[Block]):
    def __init__(self, task: Task, index: int, stream: int, adder: Adder[Block]) -> None:
        super().__init__(task, index, stream)
        self._adder = adder

    def work(self, weights: Payload[Weights], steps: int, clock: Clock) -> RolloutResult[Block]:
        self.follow(clock)
        self.load(weights.content)
        rollout = self.play(steps, clock.step, self.task.call_seconds, self._adder.expect(steps))
        added = self._adder.add(rollout, weights.content["version"], self.units(weights.content))
        report, stats = self.take_report(clock.step)
        report.samples = added.samples
        return RolloutResult(report, Payload(added.block), Payload(stats))
