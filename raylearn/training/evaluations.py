"""When the evaluator plays, and what it may spend."""

import math
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from raylearn.dataflow.flow import Flow
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.evaluation.budget import SHARE_BEFORE_END, Allowance
from raylearn.evaluation.evaluator import EvaluationProgress, Evaluator, FreshEpisodes
from raylearn.evaluation.scorecard import Standard
from raylearn.evaluation.selection import Assignment, Evaluation, Incumbent
from raylearn.planning.planner import ResolvedConfig
from raylearn.records.messages import Weights
from raylearn.runtime.calls import Payload, PayloadLostError

_LARGEST_SHARE_OF_ONE = 0.15  # an evaluation that would cost more of the budget plays fewer episodes
_SHARE_OF_LAST_WEIGHTS = 0.5  # of what is left at the end
_FETCH_SECONDS = 20.0
_POOL_OPPONENTS = 4


class FinishedEvaluation(NamedTuple):
    serial: int
    steps: int
    """When the weights were taken."""
    evaluation: Evaluation
    fetch_weights: Callable[[], list[Weights] | None]


class _Moment(NamedTuple):
    steps: int
    updates: int


class Purse:
    """What is left of the evaluations' budget while a run goes on.

    Time counts only where the run waits: always with `runtime: local`, and else once training has stopped. A
    deterministic run does not read the clock."""

    def __init__(
        self, resolved: ResolvedConfig, flow: Flow[Any, Any], calls_before: int, clock: Callable[[], float]
    ) -> None:
        """`clock` gives the seconds since training began."""
        config = resolved.config
        settings = config.evaluation
        self._flow = flow
        self._first_step = flow.steps
        self._clock = clock
        planned_steps = resolved.budget.steps
        if config.stop.steps is not None:  # that counts the steps before a resume too
            planned_steps -= flow.steps
        self._budget = replace(resolved.budget, steps=max(0, planned_steps), calls_before=calls_before)
        self._reads_clock = not config.deterministic
        self._is_local = config.runtime == "local"
        self._episodes = settings.episodes
        self._is_schedule_fixed = settings.fixed_schedule
        self._ways = len(settings.ways_of_acting(resolved.plan.task.model.head))
        self._contestants_in_verdict = 1
        if config.demonstrations.has_rule:
            self._contestants_in_verdict = 2
        self.episode_calls: float = min(config.env.episode_steps or 0, settings.played_steps)
        """What an episode has cost lately."""
        self.unit = 1
        """No fewer episodes than these can be played."""
        self._calls = 0.0
        self._waited_seconds = 0.0
        self._seconds_a_call = 0.0
        self._has_stopped = False
        self._waited_in_training_seconds = 0.0

    @property
    def planned_calls(self) -> float:
        """What an evaluation's first episodes are likely to cost."""
        return self._ways * max(self._episodes, self.unit) * self.episode_calls

    def stop_training(self) -> None:
        self._has_stopped = True

    def pay(self, calls: Counter[str], seconds: float) -> None:
        """Episodes that the user has asked for by number are outside the budget."""
        total = calls.total()
        if not total:
            return
        charged = total
        if self._is_schedule_fixed:
            charged -= calls["evaluation"]
        self._calls += charged
        self._seconds_a_call = seconds / total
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
        seconds = math.inf
        if self._is_local:
            seconds = SHARE_BEFORE_END * earned.seconds - self._waited_seconds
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


class Evaluations:
    """A deterministic run takes each result just when the next evaluation is due, so that stopping on a
    score does not depend on the clock. Any other takes it as soon as it is there."""

    def __init__(self, flow: Flow[Any, Any], resolved: ResolvedConfig, purse: Purse, calls: Counter[str]) -> None:
        """The evaluator's steps are added to `calls`."""
        self.purse = purse
        self._calls = calls
        self._flow = flow
        self._actor_group = flow.actor_group
        self._settings = resolved.config.evaluation
        self._goal = resolved.config.stop.score
        self._finished: deque[FinishedEvaluation] = deque()
        self._serial = 0
        self.is_playing = False
        self.may_end_run = False
        """Whether the evaluation under way has reached the goal so far."""
        self.has_lost_weights = False
        """Whether the last evaluation to begin could not get its weights."""
        self.fresh_episodes: FreshEpisodes | None = None
        self._last_begun = _Moment(steps=flow.steps, updates=-1)
        if flow.context.starts:  # weights that the run was given may stay its best, so they are evaluated at once
            self._last_begun = _Moment(steps=-1, updates=-1)
        member = ManagedActor(
            "evaluator",
            "evaluator",
            lambda incarnation: partial(Evaluator, resolved.evaluation_plan, incarnation),
            lambda: resolved.placements["evaluator"],
            is_awaited=self._actor_group.deterministic or bool(flow.context.starts),
        )
        self._member = self._actor_group.start(member)

    def is_due(self) -> bool:
        return self._settings.due_by(self._flow.steps) > self._settings.due_by(self._last_begun.steps)

    def is_affordable(self) -> bool:
        return self._settings.fixed_schedule or self._last_begun.steps < 0 or self.purse.affords_evaluation()

    @property
    def has_seen_latest(self) -> bool:
        return self._last_begun == _Moment(self._flow.steps, self._flow.updates)

    def take_finished(self) -> FinishedEvaluation | None:
        if not self._finished:
            return None
        return self._finished.popleft()

    def begin(self, standard: Standard, best: Incumbent | None, is_last: bool = False) -> None:
        """Begins an evaluation, unless the evaluator or a learner is being replaced."""
        steps = self._flow.steps
        weights = self._flow.weights
        if not self._member.ready or weights is None:
            return
        before = self._last_begun
        self._last_begun = _Moment(steps, self._flow.updates)
        self.has_lost_weights = False
        self._serial += 1
        serial = self._serial

        def lost() -> None:
            self._last_begun = before
            self.has_lost_weights = self._member.ready

        def finished(evaluation: Evaluation) -> None:
            self.purse.episode_calls = evaluation.episode_calls
            self.purse.unit = evaluation.unit
            self._finished.append(FinishedEvaluation(serial, steps, evaluation, partial(self._fetch, weights)))

        purse = self.purse
        if is_last:
            allowance = purse.for_last_evaluation()
        else:
            allowance = purse.for_evaluation()
        if before.steps < 0:  # nothing has been earned yet, but the plan has made room for this one
            allowance = Allowance(calls=max(allowance.calls, purse.planned_calls))
        past_versions = []
        if self._flow.context.pool and best:
            past_versions = self._flow.context.pool.spread(_POOL_OPPONENTS)
        assignment = Assignment(
            serial=serial,
            standard=standard,
            allowance=allowance,
            goal=self._goal,
            goal_allowance=purse.for_last_evaluation(),
            best=best,
            pool=past_versions,
        )
        self._play(Evaluator.begin, (weights, assignment), finished, lost)

    def begin_verdict(self, best: Incumbent, earlier_episodes: int) -> None:
        """Has the best weights play fresh episodes, unless the evaluator is being replaced."""

        def finished(fresh_episodes: FreshEpisodes) -> None:
            self.fresh_episodes = fresh_episodes

        if self._member.ready:
            self._serial += 1
            self._play(
                Evaluator.begin_verdict, (best, self.purse.for_verdict(), earlier_episodes), finished, lambda: None
            )

    def abandon(self) -> None:
        """The evaluation that is under way is no longer wanted."""
        self._serial += 1
        self.is_playing = False
        self._finished.clear()

    def _play(
        self,
        method: Callable[..., EvaluationProgress],
        arguments: tuple[object, ...],
        finished: Callable[[Any], None],
        on_lost: Callable[[], None],
    ) -> None:
        serial = self._serial
        self.is_playing = True

        def lost() -> None:
            if serial == self._serial:
                self.is_playing = self.may_end_run = False
                on_lost()

        def answered(progress: EvaluationProgress) -> None:
            self._calls.update(progress.calls)
            self.purse.pay(progress.calls, progress.seconds)
            if serial != self._serial:
                return
            self.may_end_run = progress.may_end_run
            if progress.result is None:
                self._actor_group.call(self._member, Evaluator.advance, then=answered, otherwise=lost, ordered=False)
            else:
                self.is_playing = False
                finished(progress.result)

        self._actor_group.call(self._member, method, *arguments, then=answered, otherwise=lost, ordered=False)

    def _fetch(self, weights: list[Payload[Weights]]) -> list[Weights] | None:
        try:
            return [self._actor_group.runtime.fetch(own, _FETCH_SECONDS) for own in weights]
        except PayloadLostError:
            return None
