"""What is left of the evaluations' budget while a run goes on."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from raylearn.dataflow.flow import Flow
from raylearn.evaluation.budget import SHARE_BEFORE_END, Allowance
from raylearn.planning.planner import ResolvedConfig

_LARGEST_SHARE_OF_ONE = 0.15  # an evaluation that would cost more of the budget plays fewer episodes
_SHARE_OF_LAST_WEIGHTS = 0.5  # of what is left at the end


class Purse:
    """Time counts only where the run waits: always with `runtime: local`, and else once training has stopped. A
    deterministic run does not read the clock."""

    def __init__(
        self, resolved: ResolvedConfig, flow: Flow[Any, Any], calls_before: int, clock: Callable[[], float]
    ) -> None:
        """`clock` gives the seconds since training began."""
        config, settings = resolved.config, resolved.config.evaluation
        self._flow, self._first_step, self._clock = flow, flow.steps, clock
        planned_steps = resolved.budget.steps if config.stop.steps is None else resolved.budget.steps - flow.steps
        self._budget = replace(resolved.budget, steps=max(0, planned_steps), calls_before=calls_before)
        self._reads_clock, self._is_local = not config.deterministic, config.runtime == "local"
        self._episodes, self._is_schedule_fixed = settings.episodes, settings.fixed_schedule
        self._ways = len(settings.ways_of_acting(resolved.plan.task.model.head))
        self._contestants_in_verdict = 1 + config.demonstrations.has_rule
        self.episode_calls: float = min(config.env.episode_steps or 0, settings.played_steps)
        """What an episode has cost lately."""
        self.unit = 1
        self._calls = self._waited_seconds = self._seconds_a_call = 0.0
        self._has_stopped = False
        self._waited_in_training_seconds = 0.0

    @property
    def planned_calls(self) -> float:
        """For an evaluation's first episodes."""
        return self._ways * max(self._episodes, self.unit) * self.episode_calls

    def stop_training(self) -> None:
        self._has_stopped = True

    def pay(self, calls: Counter[str], seconds: float) -> None:
        """Episodes that the user has asked for by number are outside the budget."""
        total = calls.total()
        if not total:
            return
        charged = total - calls["evaluation"] if self._is_schedule_fixed else total
        self._calls, self._seconds_a_call = self._calls + charged, seconds / total
        if self._is_local or self._has_stopped:
            self._waited_seconds += seconds * charged / total
        if self._is_local and not self._has_stopped:
            self._waited_in_training_seconds += seconds

    def affords_evaluation(self) -> bool:
        allowance = self.for_evaluation()
        largest = max(self._ways * self.unit * self.episode_calls, _LARGEST_SHARE_OF_ONE * self._budget.calls)
        needed = min(self.planned_calls, largest)
        return allowance.calls > needed and allowance.seconds > needed * self._seconds_a_call

    def for_evaluation(self) -> Allowance:
        """It leaves enough for each that plays at the end to have an episode."""
        earned = self._earned()
        kept_calls = (self._ways + self._contestants_in_verdict) * self.unit * self.episode_calls
        calls = min(SHARE_BEFORE_END * earned.calls, max(earned.calls, self._budget.calls) - kept_calls)
        seconds = SHARE_BEFORE_END * earned.seconds - self._waited_seconds if self._is_local else math.inf
        return Allowance(calls - self._calls, seconds)

    def for_last_evaluation(self) -> Allowance:
        contestants = self._ways + self._contestants_in_verdict
        return self.left().times(min(self._ways / contestants, _SHARE_OF_LAST_WEIGHTS))

    def for_verdict(self) -> Allowance:
        return self.left().times(1 / self._contestants_in_verdict)

    def left(self) -> Allowance:
        earned = self._earned()
        return Allowance(earned.calls - self._calls, earned.seconds - self._waited_seconds)

    def _earned(self) -> Allowance:
        calls = self._budget.calls_by(self._flow.steps - self._first_step)
        if not self._reads_clock:
            return Allowance(calls)
        return Allowance(calls, self._budget.seconds_by(self._clock() - self._waited_in_training_seconds))
