"""Learning from prioritized replay."""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from raylearn.algorithms.parts import FirstUpdate, Parts, Plan
from raylearn.core.errors import SettingError
from raylearn.dataflow.flow import FlowContext
from raylearn.dataflow.replayed import ReplayFlow, ReplaySizes
from raylearn.learning.batches import Transitions
from raylearn.learning.from_replay import ReplayLearner, trial_transitions
from raylearn.learning.loss import TransitionLoss
from raylearn.replay.shard import Inserts, ReplayShard
from raylearn.rollout.task import Task
from raylearn.rollout.transitions import TransitionAdder, transition_layout
from raylearn.rollout.worker import AddingWorker


@dataclass(frozen=True, kw_only=True)
class Replayed(Parts):
    """Workers fill a prioritized replay with transitions, and a `TransitionLoss` learns from draws of them."""

    n_step: int = 1
    """Steps that a transition spans."""

    loss_class = TransitionLoss
    advice: ClassVar[dict[str, str]] = {
        "learner": "lower replay.samples_per_insert, or raise learner.batch_size; for a large model, use a GPU",
        "replay": "raise replay.shards",
        "calls": "raise rollout.block_steps and learner.updates_per_call",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head.has_policy:
            raise SettingError("algorithm", "Replayed takes its first priorities from Q-values, so it needs a QHead")
        if self.n_step < 1:
            raise SettingError("algorithm", "Replayed's n_step should be at least 1")

    def make_worker(self, plan: Plan, index: int, stream: int) -> AddingWorker[Inserts]:
        return AddingWorker(plan.task, index, stream, TransitionAdder(plan.task, self.n_step, stream))

    def make_learner(self, plan: Plan, rank: int) -> ReplayLearner:
        return ReplayLearner(plan.task, plan.learner, self.objective, rank)

    def make_flow(self, plan: Plan, context: FlowContext) -> ReplayFlow:
        task, learner = plan.task, plan.learner
        sizes = ReplaySizes(
            workers=task.rollout.workers,
            replicas=learner.replicas,
            block_steps=task.block_steps(),
            batch_size=learner.batch_size,
            updates_per_call=learner.updates_per_call,
            pin_workers=task.stacks_frames,
        )
        make_shard = partial(ReplayShard, plan.replay, transition_layout(task))
        return ReplayFlow(context, plan.make_worker, plan.make_learner, make_shard, plan.replay, sizes)

    def steps_at_once(self, plan: Plan) -> int:
        played, learner = plan.task.block_steps(), plan.learner
        earned = (plan.replay.samples_per_insert or math.inf) * played * plan.task.rollout.workers
        return int(max(played, learner.batch_size, min(earned, learner.batch_size * learner.updates_per_call)))

    def first_update(self, plan: Plan) -> FirstUpdate:
        batch_size, ratio = plan.learner.batch_size, plan.replay.samples_per_insert
        steps = max(batch_size, plan.replay.warmup + math.ceil(batch_size / (ratio or math.inf)))
        return FirstUpdate(steps, "lower replay.warmup")

    def trial_batch(self, task: Task) -> Transitions:
        return trial_transitions(task)

    def check(self, plan: Plan) -> None:
        super().check(plan)
        task, replay = plan.task, plan.replay
        if task.model.settings.lstm:
            cause = f"{plan.algorithm_name} replays single transitions, so it cannot train an LSTM; use ppo"
            raise SettingError("model.lstm", cause)
        for key, value in (("replay.warmup", replay.warmup), ("learner.batch_size", plan.learner.batch_size)):
            if value > replay.capacity:
                cause = f"{value:,} is above replay.capacity ({replay.capacity:,}), so learning could never start"
                raise SettingError(key, cause)
        if replay.shards > replay.capacity:
            raise SettingError("replay.shards", f"is above replay.capacity ({replay.capacity:,})")
        if task.stacks_frames and replay.shards > task.rollout.workers:
            cause = "a worker's stacked frames all go to one shard, so there must be at least as many workers"
            raise SettingError("replay.shards", cause)
