"""Learning in the workers."""

import sys
from dataclasses import dataclass
from typing import Any, ClassVar

from raylearn.algorithms.a3c.learner import A3CLearner
from raylearn.algorithms.a3c.settings import A3CSettings
from raylearn.algorithms.a3c.shared_model import Gradient
from raylearn.algorithms.a3c.worker import A3CWorker
from raylearn.algorithms.parts import REPLAY_KEYS, FirstUpdate, Parts, Plan
from raylearn.core.errors import SettingError
from raylearn.dataflow.context import FlowContext
from raylearn.dataflow.gradients import GradientFlow, GradientSizes
from raylearn.learning.batches import Steps
from raylearn.learning.first_stage import trial_steps
from raylearn.learning.loss import TrajectoryLoss
from raylearn.rollout.task import Task


@dataclass(frozen=True, kw_only=True)
class SharedGradients(Parts):
    """Each worker differentiates the loss on its own rollouts, and the gradients go into one shared model."""

    loss: TrajectoryLoss[Any, Any]
    settings: A3CSettings

    loss_class = TrajectoryLoss
    learns_in_workers = True
    ignores = (*REPLAY_KEYS, "learner.batch_size")
    advice: ClassVar[dict[str, str]] = {
        "learner": "raise a3c.rollout_steps",
        "calls": "raise a3c.rollout_steps, or set a3c.sharing=memory",
    }

    def make_worker(self, plan: Plan, index: int, stream: int) -> A3CWorker:
        return A3CWorker(plan, self.settings, [plan.make_parts().objective for _ in plan.tasks], index, stream)

    def make_learner(self, plan: Plan, rank: int) -> A3CLearner:
        return A3CLearner(plan, self.settings, self.objective)

    def make_flow(self, plan: Plan, context: FlowContext) -> GradientFlow[list[Gradient]]:
        shares_memory = self.settings.sharing == "memory"
        block_steps = plan.task.block_steps(self.settings.rollout_steps)
        max_unlearned = 2
        if not shares_memory and block_steps > self.steps_at_once(plan):
            # Weights that lack several of a worker's own gradients would have it make the same corrections twice.
            max_unlearned = 0
        if self.settings.gradients_per_update > 1:  # waiting for the learner's answer brings much newer weights
            max_unlearned = 0
        sizes = GradientSizes(
            workers=plan.task.rollout.workers,
            block_steps=block_steps,
            max_unlearned=max_unlearned,
            shares_memory=shares_memory,
        )
        return GradientFlow(context, plan.make_worker, plan.learner_makers, sizes)

    def steps_at_once(self, plan: Plan) -> int:
        return plan.task.rollout.envs_per_worker * self.settings.rollout_steps

    def minibatch_steps(self, plan: Plan) -> int:
        return self.steps_at_once(plan)

    def first_update(self, plan: Plan) -> FirstUpdate:
        cure = "lower rollout.envs_per_worker, a3c.rollout_steps or a warm-up of the exploration"
        return FirstUpdate(self.settings.gradients_per_update * self.steps_at_once(plan), cure)

    def trial_batch(self, task: Task) -> Steps[Any]:
        return trial_steps(task, self.loss)

    def check(self, plan: Plan) -> None:
        if self.settings.sharing == "memory":
            if plan.task.deterministic:
                cause = "updates without locks race each other, so they cannot be deterministic; use learner"
                raise SettingError("a3c.sharing", cause)
            if self.settings.gradients_per_update > 1:
                raise SettingError("a3c.gradients_per_update", "should be 1, since workers update shared memory")
            if sys.platform != "linux":
                raise SettingError("a3c.sharing", "memory needs Linux; use learner")
        if plan.learner.replicas > 1:
            raise SettingError("learner.replicas", "A3C's workers compute the gradients; add workers instead")
        if plan.learner.device != "cpu":
            raise SettingError("learner.device", "A3C's workers compute the gradients, on their CPUs")
        super().check(plan)
