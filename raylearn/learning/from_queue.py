"""Learning from rounds of trajectories."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.learning.batches import Inputs, Steps
from raylearn.learning.engine import Limit
from raylearn.learning.first_stage import FirstStage, first_stage, trial_steps, with_estimates, without_targets
from raylearn.learning.items.trajectories import SequenceBlock, Sequences
from raylearn.learning.learner import UpdateStats, UpdatingLearner
from raylearn.learning.loss import TrajectoryLoss
from raylearn.learning.objective import Objective
from raylearn.learning.settings import LearnerSettings
from raylearn.models.predictions import Prediction
from raylearn.records.messages import Clock
from raylearn.rollout.task import Task
from raylearn.units.returns import RewardScale


class EpochSchedule(NamedTuple):
    """How the learner goes over a round."""

    epochs: int
    fresh_targets: bool
    limit: Limit | None


class QueueLearner(UpdatingLearner[SequenceBlock | None]):
    def __init__(
        self, task: Task, settings: LearnerSettings, objective: Objective, schedule: EpochSchedule, rank: int
    ) -> None:
        assert isinstance(objective.loss, TrajectoryLoss)
        self._loss = objective.loss
        self.schedule = schedule
        super().__init__(task, settings, objective, rank)

    def trial_batch(self) -> Steps[Any]:
        return trial_steps(self.task, self._loss)

    def defers_normalizer_update(self) -> bool:
        """Moved statistics would change the ratio to the acting policy. The first weights had none to keep."""
        return self.engine.version > 0 or self._is_warm

    def learn_from(self, blocks: list[SequenceBlock | None], clock: Clock) -> UpdateStats:
        if not self.task.model.head.can_learn_from(self.exploration, clock.step):
            return UpdateStats()
        whole_blocks = [block for block in blocks if block is not None]
        if not whole_blocks:
            return UpdateStats()
        lag = max(0, self.engine.version - min(block.version for block in whole_blocks))
        sequences = nest.concatenate([self._sequences_of(block) for block in whole_blocks], axis=1)
        if self.schedule.fresh_targets:
            update = self._learn_by_sequences(sequences, clock)
        else:
            update = self._learn_by_steps(sequences, clock)
        return UpdateStats(update.samples, {**update.metrics, "policy_lag": lag})

    def _learn_by_steps(self, sequences: Sequences, clock: Clock) -> UpdateStats:
        """The round's targets are computed once, and its steps are shuffled."""
        first = self._first_stage(sequences)
        size = self.settings.batch_size // first.batch.observations.sequence_steps
        updated = self._update(first.batch, self._minibatches(first.usable, size), clock, self.schedule.limit)
        return UpdateStats(updated.samples, updated.metrics | first.metrics)

    def _learn_by_sequences(self, sequences: Sequences, clock: Clock) -> UpdateStats:
        """Each minibatch is whole sequences, and gets its targets from the weights that it updates. Those stay on the
        device, so the first stage's metrics come from the first minibatch alone."""
        steps, count = sequences.valid.shape
        minibatches = list(self._minibatches(np.arange(count), self.settings.batch_size // steps))
        metrics = self._first_stage(nest.take(sequences, np.s_[:, minibatches[0]])).metrics
        batch = without_targets(self.task.model, sequences, self._reward_scale)
        updated = self._update(batch, minibatches, clock, self.schedule.limit)
        return UpdateStats(updated.samples, updated.metrics | metrics)

    def _first_stage(self, sequences: Sequences) -> FirstStage:
        prediction = self._predict(sequences.inputs(self.task.model))
        estimated = with_estimates(sequences.trajectories, prediction, sequences.is_cut)
        return first_stage(self.task.model, self._loss, sequences._replace(trajectories=estimated), self._reward_scale)

    @property
    def _reward_scale(self) -> RewardScale:
        return RewardScale(self.value_scale, self.normalizers.reward_limit)

    def _minibatches(self, sequences: np.ndarray, size: int) -> Iterator[np.ndarray]:
        """They are shuffled anew for each epoch, and of equal sizes, so that no small remainder gets a whole update."""
        parts = -(-len(sequences) // max(1, size))
        least_size, longer_parts = divmod(len(sequences), parts)
        ends = [part * least_size + min(part, longer_parts) for part in range(parts + 1)]
        for _ in range(self.schedule.epochs):
            order = self.generator.permutation(sequences)
            yield from (order[start:end] for start, end in pairwise(ends))

    def _sequences_of(self, block: SequenceBlock) -> Sequences:
        """The block's sequences, with the `next_values` of the steps where they are cut."""
        sequences = block.expanded_sequences(self.task.model)
        is_cut = sequences.is_cut
        next_values = np.zeros(is_cut.shape, np.float32)
        if is_cut.any():
            inputs = Inputs.of(self.task.model, block.cut_observations)._replace(first_states=block.cut_states)
            next_values[is_cut] = self._predict(inputs).value
        return sequences._replace(trajectories=sequences.trajectories._replace(next_values=next_values))

    def _predict(self, inputs: Inputs) -> Prediction:
        return self.task.model.read(self.engine.outputs(inputs), inputs.mask)
