"""Learning from blocks that replay has drawn."""

from typing import TYPE_CHECKING

import numpy as np

from raylearn.core import nest
from raylearn.learning.batches import Transitions
from raylearn.learning.demonstrations import Demonstrations
from raylearn.learning.items.replayed import Items
from raylearn.learning.kept_demonstrations import KeptDemonstrations
from raylearn.learning.learner import UpdateStats, UpdatingLearner
from raylearn.learning.objective import Objective
from raylearn.learning.settings import LearnerSettings
from raylearn.records.messages import Clock
from raylearn.replay.shard import Errors, ReplaySample, ReplaySettings
from raylearn.rollout.task import Task

if TYPE_CHECKING:
    from raylearn.learning.device_frames import DeviceFrames


class ReplayLearner(UpdatingLearner[ReplaySample | None]):
    """The policy of a head with critics is not trained before the run's step `hold_steps`."""

    def __init__(
        self,
        task: Task,
        settings: LearnerSettings,
        objective: Objective,
        kind: Items,
        rank: int,
        replay: ReplaySettings,
        hold_steps: int = 0,
    ) -> None:
        self._kind = kind
        self._hold_steps = hold_steps
        self._kept: KeptDemonstrations | None = None
        super().__init__(task, settings, objective, rank)
        self._frames: DeviceFrames | None = None
        if kind.layout.stacked is not None and not task.model.settings.lstm and settings.replicas == 1:
            self._frames = self.engine.room_for_frames(kind.layout.stacked, replay)

    def keep(self, demonstrations: Demonstrations) -> None:
        self._kept = KeptDemonstrations(self.task, self._kind, demonstrations)
        self._frames = None  # the demonstrations' stacks are mixed in on the host

    def learn_from(self, blocks: list[ReplaySample | None], clock: Clock) -> UpdateStats:
        """There is a block for each shard, which is None if that shard has drawn nothing."""
        by_shard = {shard: part for shard, part in enumerate(blocks) if part is not None}
        count = sum(len(part.ids) for part in by_shard.values())
        if not self._receive_frames(by_shard):
            # Errors for no item still tell the shards which frames are missing.
            return UpdateStats(errors=self._errors(by_shard, np.zeros(count, np.bool_), np.zeros(count)))
        minibatch_items = self._kind.minibatch_items(self.settings.batch_size)
        if not count or count % minibatch_items:  # a shard was emptied after the draw was planned
            return UpdateStats()
        order = np.arange(count)
        if len(by_shard) > 1:  # each part is shuffled already, but a minibatch should mix the shards
            order = self.generator.permutation(count)
        minibatches = order.reshape(-1, minibatch_items)
        weights = np.concatenate([part.weights for part in by_shard.values()])
        weights[minibatches] /= weights[minibatches].max(1, keepdims=True)

        stacks_stay_on_device = all(part.names_frames for part in by_shard.values())
        items = self._joined_items(by_shard, stacks_stay_on_device)
        if self._kept is not None:
            items, weights, minibatches = self._kept.mixed_into(items, weights, minibatches, self.generator)
        items = self._kind.as_learned(items, clock.prices, self.normalizers.reward_limit)
        batch = self._kind.batch(items, weights, self.reward_unit, self.generator)
        if self._frames is not None and stacks_stay_on_device:
            batch = self._frames.filled(batch)
        updated = self._update(self._with_run_terms(batch, count, clock.step), minibatches, clock)

        is_used = np.bincount(minibatches.ravel(), minlength=count)[:count] > 0
        errors = self._errors(by_shard, is_used, self._kind.errors(items, updated.errors))
        return UpdateStats(samples=count * self._kind.layout.item_steps, metrics=updated.metrics, errors=errors)

    def _receive_frames(self, by_shard: dict[int, ReplaySample]) -> bool:
        """Returns whether the learner has all the frames that the items name."""
        if self._frames is None:
            return not any(part.names_frames for part in by_shard.values())
        # This is a list, so that every shard's frames are stored even if an earlier one's are missing.
        are_here = [self._frames.receive(shard, part) for shard, part in by_shard.items()]
        return all(are_here)

    def _joined_items(self, by_shard: dict[int, ReplaySample], stacks_stay_on_device: bool) -> nest.Nest:
        if self._frames is None:
            return nest.concatenate([part.items for part in by_shard.values()])
        return nest.concatenate(
            [self._frames.items_of(shard, part, stacks_stay_on_device) for shard, part in by_shard.items()]
        )

    def _with_run_terms(self, batch: Transitions, own_items: int, step: int) -> Transitions:
        """Adds the fields that follow from where the run stands, and not from the items."""
        batch = batch._replace(value_limit=np.array(self.normalizers.value_limit / self.reward_unit, np.float32))
        if self._kept is not None:
            batch = batch._replace(teaching=self._kept.teaching(batch.observations, own_items, step))
        if step < self._hold_steps:
            batch = batch._replace(policy_weight=np.zeros((), np.float32))
        return batch

    def _errors(self, by_shard: dict[int, ReplaySample], is_used: np.ndarray, new_errors: np.ndarray) -> list[Errors]:
        """Splits the errors of the used items by the shard that they came from."""
        unit = self.reward_unit if self.value_scale else None
        by_part = []
        first = 0
        for shard, part in by_shard.items():
            own = slice(first, first + len(part.ids))
            first = own.stop
            used = is_used[own]
            errors = Errors(shard_key=part.shard_key, ids=part.ids[used], errors=new_errors[own][used], unit=unit)
            if self._frames is not None:
                errors = errors._replace(frames_held_until=self._frames.held_until[shard])
            by_part.append(errors)
        return by_part

    def trial_batch(self) -> Transitions:
        return self._kind.trial_batch()
