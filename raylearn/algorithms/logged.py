"""Learning from a replay that a log has filled."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from raylearn.algorithms.parts import Defaults, FirstUpdate, Plan
from raylearn.algorithms.replayed import Replayed
from raylearn.core.errors import SettingError
from raylearn.dataflow.context import FlowContext
from raylearn.dataflow.logged import LogBlock, LoggedFlow
from raylearn.rollout.meter import ExperienceMeter
from raylearn.rollout.task import Task
from raylearn.units.returns import RewardScale


@dataclass(frozen=True, kw_only=True)
class Logged(Replayed):
    """There are no workers, and the run's steps are its updates."""

    ignores = (
        "rollout",
        "demonstrations",
        "resources.worker",
        "resources.evaluator",
        "replay.warmup",
        "replay.samples_per_insert",
        "replay.hindsight_goals",
    )
    advice: ClassVar[dict[str, str]] = {}

    def defaults(self, budget_steps: int) -> Defaults:
        return {"replay": {"warmup": 0}}

    def make_flow(self, plan: Plan, context: FlowContext) -> LoggedFlow:  # type: ignore[override]
        blocks = partial(self._blocks, plan.task, context)
        return LoggedFlow(context, plan.learner_makers, self._replay_plan(plan), blocks)

    def _blocks(self, task: Task, context: FlowContext) -> Iterator[LogBlock]:
        adder = self.items(task).make_adder(stream=0)
        meter = ExperienceMeter(task)
        for steps in context.logged_experience():
            steps.rewards = task.env.settings.learned_rewards(steps.rewards)
            meter.add(steps)
            inserts = adder.add(steps, RewardScale(None)).block
            assert inserts is not None
            yield LogBlock(inserts, meter.take(None))

    def first_update(self, plan: Plan) -> FirstUpdate:
        return FirstUpdate(1, cure="wait for the learner")

    def check(self, plan: Plan) -> None:
        super().check(plan)
        if plan.task.model.settings.choose_from:
            raise SettingError("model.choose_from", "cannot be learned from logs alone")
