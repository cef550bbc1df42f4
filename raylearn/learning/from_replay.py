"""Learning from blocks that replay has drawn."""

from typing import TYPE_CHECKING

import numpy as np

from raylearn.core import nest
from raylearn.learning.batches import Batch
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
        self._kind, self._hold_steps = kind, hold_steps
        self._kept: KeptDemonstrations | None = None
        super().__init__(task, settings, objective, rank)
        self._frames: DeviceFrames | None = None
        if kind.layout.stacked is not None and not task.model.settings.lstm and settings.replicas == 1:
            self._frames = self.engine.room_for_frames(kind.layout.stacked, replay)

    def keep(self, demonstrations: Demonstrations) -> None:
        self._kept = KeptDemonstrations(self.task, self._kind, demonstrations)
        self._frames = None  # the demonstrations' stacks are mixed in on the host

    def learn_from(self, blocks: list[ReplaySample | None], clock: Clock) -> UpdateStats:
        by_shard = {shard: part for shard, part in enumerate(blocks) if part is not None}
        parts, frames = list(by_shard.values()), self._frames
        sizes = [len(part.ids) for part in parts]
        has_frames = [frames.receive(*each) if frames else not each[1].names_frames for each in by_shard.items()]
        if not all(has_frames):
            return UpdateStats(errors=self._errors(by_shard, np.zeros(sum(sizes), np.bool_), np.zeros(sum(sizes))))
        count, minibatch_items = sum(sizes), self._kind.minibatch_items(self.settings.batch_size)
        if not count or count % minibatch_items:  # a shard was emptied after the draw was planned
            return UpdateStats()
        # Each part is shuffled already, but a minibatch should mix the shards.
        order = self.generator.permutation(count) if len(parts) > 1 else np.arange(count)
        minibatches = order.reshape(-1, minibatch_items)

        weights = np.concatenate([part.weights for part in parts])
        weights[minibatches] /= weights[minibatches].max(1, keepdims=True)
        by_slot = all(part.names_frames for part in parts)
        items = nest.concatenate(
            [frames.items_of(*each, by_slot) if frames else each[1].items for each in by_shard.items()]
        )
        if self._kept is not None:
            items, weights, minibatches = self._kept.mixed_into(items, weights, minibatches, self.generator)
        items = self._kind.clip_rewards(items, self.normalizers.reward_limit)
        batch = self._kind.batch(items, weights, self.reward_unit, self.generator)
        if frames and by_slot:
            batch = frames.filled(batch)
        batch = batch._replace(value_limit=np.array(self.normalizers.value_limit / self.reward_unit, np.float32))
        if self._kept is not None:
            batch = batch._replace(teaching=self._kept.teaching(batch.observations, count, clock.step))
        if clock.step < self._hold_steps:
            batch = batch._replace(policy_weight=np.zeros((), np.float32))
        updated = self._update(batch, minibatches, clock)

        is_used = np.bincount(minibatches.ravel(), minlength=count)[:count] > 0
        errors = self._errors(by_shard, is_used, self._kind.errors(items, updated.errors))
        return UpdateStats(count * self._kind.layout.item_steps, updated.metrics, errors)

    def _errors(self, by_shard: dict[int, ReplaySample], is_used: np.ndarray, new_errors: np.ndarray) -> list[Errors]:
        unit, errors, end = self.reward_unit if self.value_scale else None, [], 0
        for shard, part in by_shard.items():
            own = slice(end, end := end + len(part.ids))
            held_until = self._frames.held_until[shard] if self._frames else None
            errors.append(
                Errors(part.shard_key, part.ids[is_used[own]], new_errors[own][is_used[own]], unit, held_until)
            )
        return errors

    def trial_batch(self) -> Batch:
        return self._kind.trial_batch()
