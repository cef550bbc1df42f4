"""Learning from fresh trajectories."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from raylearn.algorithms.parts import REPLAY_KEYS, Defaults, FirstUpdate, Parts, Plan
from raylearn.core.errors import SettingError, suggest
from raylearn.dataflow.context import FlowContext
from raylearn.dataflow.queued import QueuedFlow, QueueSizes
from raylearn.learning.batches import Steps
from raylearn.learning.engine import Limit
from raylearn.learning.first_stage import trial_steps
from raylearn.learning.from_queue import EpochSchedule, QueueLearner
from raylearn.learning.items.trajectories import SequenceBlock, TrajectoryAdder
from raylearn.learning.loss import TrajectoryLoss
from raylearn.rollout.task import Task
from raylearn.rollout.worker import AddingWorker


@dataclass(frozen=True, kw_only=True)
class Queued(Parts):
    """Workers play rounds of trajectories, and a `TrajectoryLoss` learns from each round, which is then dropped."""

    loss: TrajectoryLoss[Any, Any]
    rollout_steps: int
    """Consecutive steps of one env in a trajectory."""
    epochs: int = 1
    """How many times the learner goes over each round."""
    max_lag: int = 0
    """Rounds that workers may play ahead of the learner. With 0 the two take turns."""
    most_round_blocks: int | None = None
    """A round has one block for each worker, up to this many."""
    fresh_targets: bool = False
    """Make each minibatch of whole trajectories, with targets from the newest weights; only the values that
    they bootstrap from are those of the round's start. Otherwise a round's targets are computed once, and its steps are
    shuffled."""
    limit: Limit | None = None
    """Ends a round's updates early."""

    loss_class = TrajectoryLoss
    ignores = REPLAY_KEYS
    advice: ClassVar[dict[str, str]] = {
        "learner": "raise learner.batch_size; for a large model, use a GPU",
        "calls": "raise rollout.envs_per_worker or rollout.block_steps, or the algorithm's max_lag",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if "trajectories" not in self.head.learns_from:
            raise SettingError("algorithm", f"a {type(self.head).__name__} learns from replay, so it needs Replayed")
        for name, lowest in (("rollout_steps", 1), ("epochs", 1), ("max_lag", 0)):
            if getattr(self, name) < lowest:
                raise SettingError("algorithm", f"Queued's {name} should be at least {lowest}")

    def defaults(self, budget_steps: int) -> Defaults:
        return {"rollout": {"block_steps": 1}}

    def check_metrics(self, names: list[str]) -> None:
        if self.limit is not None and self.limit.metric not in names:
            cause = f"its Limit names {self.limit.metric!r}, which the loss does not give"
            raise SettingError("algorithm", cause + suggest(self.limit.metric, names))

    def make_worker(self, plan: Plan, index: int, stream: int) -> AddingWorker[SequenceBlock | None]:
        adders = [TrajectoryAdder(task, self.rollout_steps) for task in plan.tasks]
        return AddingWorker(plan.tasks, index, stream, adders)

    def make_learner(self, plan: Plan, rank: int) -> QueueLearner:
        schedule = EpochSchedule(epochs=self.epochs, fresh_targets=self.fresh_targets, limit=self.limit)
        return QueueLearner(plan.task, plan.learner, self.objective, schedule, rank)

    def make_flow(self, plan: Plan, context: FlowContext) -> QueuedFlow[SequenceBlock | None]:
        rollout = plan.task.rollout
        sizes = QueueSizes(
            workers=rollout.workers,
            replicas=plan.learner.replicas,
            envs_per_worker=rollout.envs_per_worker,
            block_steps=self._block_steps(plan),
            round_blocks=self._round_blocks(plan),
            max_lag=self.max_lag,
        )
        return QueuedFlow(context, plan.make_worker, plan.learner_makers, sizes)

    def _round_blocks(self, plan: Plan) -> int:
        workers = plan.task.rollout.workers
        return min(workers, self.most_round_blocks or workers)

    def most_busy_workers(self, plan: Plan) -> int:
        return self._round_blocks(plan) * (1 + self.max_lag)

    def _block_steps(self, plan: Plan) -> int:
        share_of_minibatch = math.ceil(plan.learner.batch_size / self._round_blocks(plan))
        return plan.task.block_steps(self.rollout_steps, at_least=share_of_minibatch)

    def first_update(self, plan: Plan) -> FirstUpdate:
        cure = "lower rollout.envs_per_worker, the algorithm's rollout_steps or a warm-up of the exploration"
        return FirstUpdate(self._round_blocks(plan) * self._block_steps(plan), cure)

    def steps_at_once(self, plan: Plan) -> int:
        return max(self._round_blocks(plan) * plan.task.block_steps(self.rollout_steps), plan.learner.batch_size)

    def minibatch_steps(self, plan: Plan) -> int:
        if self.fresh_targets or plan.task.model.settings.lstm:  # a trajectory then stays whole
            return max(plan.learner.batch_size, self.rollout_steps)
        return plan.learner.batch_size

    def trial_batch(self, task: Task) -> Steps[Any]:
        return trial_steps(task, self.loss)
