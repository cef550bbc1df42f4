"""Learning from rounds of trajectories."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.interfaces import Clock
from raylearn.core.returns import PLAIN
from raylearn.learning.batches import Inputs, Steps
from raylearn.learning.engine import Objective
from raylearn.learning.learner import UpdateStats, UpdatingLearner, mean_metrics
from raylearn.learning.loss import TrajectoryLoss
from raylearn.learning.settings import LearnerSettings
from raylearn.learning.trajectories import (
    as_rows,
    first_stage_metrics,
    inputs_of,
    steps_of,
    trajectories_of,
    trial_steps,
)
from raylearn.learning.updater import Limit
from raylearn.rollout.sequences import SequenceBlock, Sequences
from raylearn.rollout.task import Task


class EpochSchedule(NamedTuple):
    """How the learner goes over a round."""

    epochs: int
    fresh_targets: bool
    limit: Limit | None


class _Round(NamedTuple):
    sequences: Sequences
    cut_values: np.ndarray
    """[time, sequence]: the value that a step led to, where its sequence does not show that."""


class QueueLearner(UpdatingLearner[SequenceBlock | None]):
    def __init__(
        self, task: Task, settings: LearnerSettings, objective: Objective, passes: EpochSchedule, rank: int
    ) -> None:
        assert isinstance(objective.loss, TrajectoryLoss)
        self._loss, self._passes = objective.loss, passes
        super().__init__(task, settings, objective, rank)

    def trial_batch(self) -> Steps[Any]:
        return trial_steps(self.task, self._loss)

    def holds_inputs_still(self) -> bool:
        """Moved statistics would change the ratio to the acting policy. The first weights had none to keep."""
        return self.updater.version > 0 or self._is_warm

    def learn_from(self, blocks: list[SequenceBlock | None], clock: Clock) -> UpdateStats:
        if not self.exploration.covers_policy(clock.step) and self.task.model.head.is_on_policy:
            return UpdateStats()  # a warm-up that no importance weight could correct
        whole = [block for block in blocks if block is not None]
        lag = max(0, self.updater.version - min(block.version for block in whole))
        parts = [_Round(block.expanded_sequences(self.task.model), self._cut_values(block)) for block in whole]
        played = nest.concatenate(parts, axis=1)
        if self._passes.fresh_targets:
            gains = self._learn_by_sequences(played, clock)
        else:
            gains = self._learn(played, self._passes.epochs, self.settings.batch_size, clock)
        return UpdateStats(gains.samples, {**gains.metrics, "policy_lag": lag})

    def _learn_by_sequences(self, played: _Round, clock: Clock) -> UpdateStats:
        """Each minibatch is whole sequences, and gets its targets from the weights that it updates."""
        steps, count = played.cut_values.shape
        each = []
        for columns in self._minibatches(count, self.settings.batch_size // steps, self._passes.epochs):
            each.append(self._learn(nest.take(played, np.s_[:, columns]), 1, steps * len(columns), clock))
            if not each[-1].samples:  # the limit was reached
                break
        return UpdateStats(sum(gains.samples for gains in each), mean_metrics([gains.metrics for gains in each]))

    def _learn(self, played: _Round, epochs: int, batch_size: int, clock: Clock) -> UpdateStats:
        sequences, shape = played.sequences, played.cut_values.shape
        inputs = inputs_of(self.task, sequences)
        prediction = self.task.model.read(self.updater.engine.outputs(inputs), inputs.mask)
        values = prediction.value.reshape(shape)
        next_values = np.where(sequences.is_cut, played.cut_values, np.roll(values, -1, axis=0))
        log_probs = prediction.policy.log_prob(as_rows(sequences.actions)).reshape(shape)
        scale, limit = self.value_scale or PLAIN, self.normalizers.reward_limit
        trajectories = trajectories_of(self.task, sequences, scale, limit, values, next_values, log_probs)
        targets = self._loss.targets(trajectories)

        minibatches = self._minibatches(inputs.sequences, batch_size // inputs.sequence_steps, epochs)
        updated = self.updater.update(steps_of(inputs, trajectories, targets), minibatches, clock, self._passes.limit)
        return UpdateStats(
            updated.samples, updated.metrics | first_stage_metrics(self._loss, trajectories, targets, scale)
        )

    def _minibatches(self, count: int, size: int, epochs: int) -> Iterator[np.ndarray]:
        """Shuffled anew for each epoch, and of equal sizes, so that no small remainder gets a whole update."""
        parts = -(-count // max(1, size))
        for _ in range(epochs):
            yield from np.array_split(self.generator.permutation(count), parts)

    def _cut_values(self, block: SequenceBlock) -> np.ndarray:
        is_cut = block.sequences.is_cut
        values = np.zeros(is_cut.shape, np.float32)
        if is_cut.any():
            inputs = Inputs.of(self.task.model, block.cut_observations)._replace(first_states=block.cut_states)
            values[is_cut] = self.task.model.read(self.updater.engine.outputs(inputs), inputs.mask).value
        return values
