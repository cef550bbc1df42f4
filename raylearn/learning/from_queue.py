"""Learning from rounds of trajectories."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.learning.batches import Inputs, Steps
from raylearn.learning.engine import Limit
from raylearn.learning.first_stage import CurrentEstimates, FirstStage, first_stage, trial_steps, without_targets
from raylearn.learning.items.trajectories import SequenceBlock, Sequences
from raylearn.learning.learner import UpdateStats, UpdatingLearner
from raylearn.learning.loss import TrajectoryLoss
from raylearn.learning.objective import Objective
from raylearn.learning.settings import LearnerSettings
from raylearn.records.messages import Clock
from raylearn.rollout.task import Task
from raylearn.units.returns import RewardScale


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
        self, task: Task, settings: LearnerSettings, objective: Objective, schedule: EpochSchedule, rank: int
    ) -> None:
        assert isinstance(objective.loss, TrajectoryLoss)
        self._loss, self._schedule = objective.loss, schedule
        super().__init__(task, settings, objective, rank)

    def trial_batch(self) -> Steps[Any]:
        return trial_steps(self.task, self._loss)

    def defers_normalizer_update(self) -> bool:
        """Moved statistics would change the ratio to the acting policy. The first weights had none to keep."""
        return self.engine.version > 0 or self._is_warm

    def learn_from(self, blocks: list[SequenceBlock | None], clock: Clock) -> UpdateStats:
        if not self.task.model.head.can_learn_from(self.exploration, clock.step):
            return UpdateStats()
        if not (whole := [block for block in blocks if block is not None]):
            return UpdateStats()
        lag = max(0, self.engine.version - min(block.version for block in whole))
        parts = [_Round(block.expanded_sequences(self.task.model), self._cut_values(block)) for block in whole]
        played = nest.concatenate(parts, axis=1)
        learn = self._learn_by_sequences if self._schedule.fresh_targets else self._learn_by_steps
        update = learn(played, clock)
        return UpdateStats(update.samples, {**update.metrics, "policy_lag": lag})

    def _learn_by_steps(self, played: _Round, clock: Clock) -> UpdateStats:
        """The round's targets are computed once, and its steps are shuffled."""
        first = self._first_stage(played)
        size = self.settings.batch_size // first.batch.observations.sequence_steps
        updated = self._update(first.batch, self._minibatches(first.usable, size), clock, self._schedule.limit)
        return UpdateStats(updated.samples, updated.metrics | first.metrics)

    def _learn_by_sequences(self, played: _Round, clock: Clock) -> UpdateStats:
        """Each minibatch is whole sequences, and gets its targets from the weights that it updates. Those stay on the
        device, so the first stage's metrics come from the first minibatch alone."""
        steps, count = played.cut_values.shape
        minibatches = list(self._minibatches(np.arange(count), self.settings.batch_size // steps))
        metrics = self._first_stage(nest.take(played, np.s_[:, minibatches[0]])).metrics
        batch = without_targets(self.task, *played, self._reward_scale)
        updated = self._update(batch, minibatches, clock, self._schedule.limit)
        return UpdateStats(updated.samples, updated.metrics | metrics)

    def _first_stage(self, played: _Round) -> FirstStage:
        sequences = played.sequences
        inputs = sequences.inputs(self.task.model)
        prediction = self.task.model.read(self.engine.outputs(inputs), inputs.mask)
        estimates = CurrentEstimates.of(prediction, sequences.actions, sequences.is_cut, played.cut_values)
        return first_stage(self.task, self._loss, sequences, estimates, self._reward_scale)

    @property
    def _reward_scale(self) -> RewardScale:
        return RewardScale(self.value_scale, self.normalizers.reward_limit)

    def _minibatches(self, sequences: np.ndarray, size: int) -> Iterator[np.ndarray]:
        """Shuffled anew for each epoch, and of equal sizes, so that no small remainder gets a whole update."""
        parts = -(-len(sequences) // max(1, size))
        size, longer = divmod(len(sequences), parts)
        ends = [part * size + min(part, longer) for part in range(parts + 1)]
        for _ in range(self._schedule.epochs):
            order = self.generator.permutation(sequences)
            yield from (order[start:end] for start, end in pairwise(ends))

    def _cut_values(self, block: SequenceBlock) -> np.ndarray:
        is_cut = block.sequences.is_cut
        values = np.zeros(is_cut.shape, np.float32)
        if is_cut.any():
            inputs = Inputs.of(self.task.model, block.cut_observations)._replace(first_states=block.cut_states)
            values[is_cut] = self.task.model.read(self.engine.outputs(inputs), inputs.mask).value
        return values
