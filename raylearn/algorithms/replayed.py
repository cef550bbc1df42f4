"""Learning from prioritized replay."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

from raylearn.algorithms.parts import Defaults, FirstUpdate, Parts, Plan
from raylearn.algorithms.sizing import within
from raylearn.core.errors import SettingError
from raylearn.dataflow.context import FlowContext
from raylearn.dataflow.replay_feed import ReplayPlan, ReplaySizes
from raylearn.dataflow.replayed import ReplayFlow
from raylearn.learning.batches import Batch
from raylearn.learning.from_replay import ReplayLearner
from raylearn.learning.items.hindsight import HindsightAdder
from raylearn.learning.items.replay_sequences import OverlappingSequences, SequenceLengths
from raylearn.learning.items.replayed import Items
from raylearn.learning.items.transitions import SingleTransitions
from raylearn.learning.loss import TransitionLoss
from raylearn.replay.shard import Inserts, ItemLayout, ReplayShard
from raylearn.rollout.task import Task
from raylearn.rollout.worker import AddingWorker


@dataclass(frozen=True, kw_only=True)
class Replayed(Parts):
    """Workers fill a prioritized replay with transitions, and a `TransitionLoss` learns from draws of them."""

    n_step: int = 1
    """Steps that a transition spans."""
    sequencing: SequenceLengths = field(default_factory=SequenceLengths)
    """With `model.lstm`, replay holds sequences. The loss gets transitions all the same."""

    loss_class = TransitionLoss
    advice: ClassVar[dict[str, str]] = {
        "learner": "lower replay.samples_per_insert, or raise learner.batch_size; for a large model, use a GPU",
        "replay": "raise replay.shards",
        "calls": "raise rollout.block_steps and learner.updates_per_call",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if "replay" not in self.head.learns_from:
            raise SettingError("algorithm", "Replayed learns Q-values, so it needs a QHead or a TwinCriticHead")
        if self.n_step < 1:
            raise SettingError("algorithm", "Replayed's n_step should be at least 1")

    def defaults(self, budget_steps: int) -> Defaults:
        """A short run should make most of its updates before its learning rate has decayed."""
        return {
            "rollout": {"block_steps": within(1, budget_steps / 50, 1024)},
            "replay": {"warmup": within(64, budget_steps / 20, 1000)},
        }

    def items(self, task: Task) -> Items:
        if task.model.settings.lstm:
            return OverlappingSequences(task, self.n_step, self.sequencing)
        return SingleTransitions(task, self.n_step)

    def make_worker(self, plan: Plan, index: int, stream: int) -> AddingWorker[Inserts]:
        if goals := plan.replay.hindsight_goals:
            return AddingWorker(plan.tasks, index, stream, [HindsightAdder(plan.task, goals, self.n_step, stream)])
        return AddingWorker(plan.tasks, index, stream, [self.items(task).make_adder(stream) for task in plan.tasks])

    def make_learner(self, plan: Plan, rank: int) -> ReplayLearner:
        items = self.items(plan.task)
        return ReplayLearner(
            task=plan.task,
            settings=plan.learner,
            objective=self.objective,
            kind=items,
            rank=rank,
            replay=plan.replay,
            hold_steps=plan.hold_steps,
        )

    def make_flow(self, plan: Plan, context: FlowContext) -> ReplayFlow:
        replay_plans = [self._replay_plan(own) for own in plan.by_policy]
        return ReplayFlow(context, plan.make_worker, plan.learner_makers, replay_plans)

    def _replay_plan(self, plan: Plan) -> ReplayPlan:
        task = plan.task
        learner = plan.learner
        items = self.items(task)
        sizes = ReplaySizes(
            workers=task.rollout.workers,
            replicas=learner.replicas,
            block_steps=task.block_steps(),
            batch_size=items.minibatch_items(learner.batch_size) * items.layout.item_steps,
            item_steps=items.layout.item_steps,
            updates_per_call=learner.updates_per_call,
            pin_workers=items.layout.stacked is not None,
            inserts_per_step=task.actions_per_step,
        )
        in_reward_units = "replay.epsilon" in learner.in_reward_units
        make_shard = partial(ReplayShard, plan.replay, items.layout, epsilon_in_reward_units=in_reward_units)
        return ReplayPlan(make_shard, plan.replay, sizes)

    def steps_at_once(self, plan: Plan) -> int:
        played = plan.task.block_steps()
        learned = plan.learner.batch_size * plan.learner.updates_per_call
        if plan.replay.samples_per_insert is not None:
            learned = min(learned, int(plan.replay.samples_per_insert * played * plan.task.rollout.workers))
        return max(played, plan.learner.batch_size, learned)

    def minibatch_steps(self, plan: Plan) -> int:
        return max(plan.learner.batch_size, self.items(plan.task).layout.item_steps)

    def first_update(self, plan: Plan) -> FirstUpdate:
        batch_size = plan.learner.batch_size
        fewest_steps = plan.replay.warmup
        if plan.replay.samples_per_insert is not None:
            fewest_steps += math.ceil(batch_size / plan.replay.samples_per_insert)
        rollout = plan.task.rollout
        item_steps = self.items(plan.task).layout.item_steps
        steps = max(fewest_steps, batch_size, rollout.workers * rollout.envs_per_worker * item_steps)
        return FirstUpdate(steps, cure="lower replay.warmup", fewest_steps=fewest_steps)

    def replay_layout(self, plan: Plan) -> ItemLayout:
        return self.items(plan.task).layout

    def trial_batch(self, task: Task) -> Batch:
        return self.items(task).trial_batch()

    def check(self, plan: Plan) -> None:
        super().check(plan)
        task = plan.task
        replay = plan.replay
        layout = self.items(task).layout
        if replay.hindsight_goals and not (task.env.layout.has_goals and not task.model.settings.lstm):
            cause = (
                "needs one agent, whose observations have achieved_goal and desired_goal, a compute_reward, and no LSTM"
            )
            raise SettingError("replay.hindsight_goals", cause)
        # The sequences that all envs are still playing must find their first observations there.
        steps_per_worker = task.slots * self.sequencing.observation_count + task.block_steps() * task.actions_per_step
        open_steps = task.rollout.workers * steps_per_worker
        if task.model.settings.lstm and replay.capacity < open_steps:
            raise SettingError("replay.capacity", f"should be at least {open_steps:,}, for a sequence from each env")
        for key, value in (("replay.warmup", replay.warmup), ("learner.batch_size", plan.learner.batch_size)):
            if value > replay.capacity:
                cause = f"{value:,} is above replay.capacity ({replay.capacity:,}), so learning could never start"
                raise SettingError(key, cause)
        if replay.shards > replay.capacity:
            raise SettingError("replay.shards", f"is above replay.capacity ({replay.capacity:,})")
        if layout.stacked is not None and replay.shards > task.rollout.workers:
            cause = (
                "a worker's stacked frames or sequences all go to one shard, so there must be at least as many workers"
            )
            raise SettingError("replay.shards", cause)
