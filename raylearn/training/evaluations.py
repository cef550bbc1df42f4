"""When the evaluator plays, and what it may spend."""

import math
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from raylearn.dataflow.flow import Flow
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.evaluation.evaluator import EvaluationProgress, Evaluator, FreshEpisodes
from raylearn.evaluation.scorecard import Standard
from raylearn.evaluation.selection import Assignment, Evaluation, Incumbent
from raylearn.planning.planner import ResolvedConfig
from raylearn.records.messages import Weights
from raylearn.runtime.calls import Payload, PayloadLostError
from raylearn.training.purse import Purse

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


class Evaluations:
    """A deterministic run takes each result just when the next evaluation is due, so that stopping on a
    score does not depend on the clock. Any other takes it as soon as it is there."""

    def __init__(self, flow: Flow[Any, Any], resolved: ResolvedConfig, purse: Purse, calls: Counter[str]) -> None:
        """The evaluator's steps are added to `calls`."""
        self.purse, self._calls = purse, calls
        self._flow, self._actor_group = flow, flow.actor_group
        self._settings, self._goal = resolved.config.evaluation, resolved.config.stop.score
        self._finished: deque[FinishedEvaluation] = deque()
        self._serial = 0
        self.is_playing = False
        self.may_end_run = False
        """The one under way has reached the goal so far."""
        self.has_lost_weights = False
        """The last one to begin could not get them."""
        self.fresh_episodes: FreshEpisodes | None = None
        # Weights that the run was given may stay its best, so the first evaluation is then due at once.
        self._last_begun = _Moment(steps=-1 if flow.context.starts else flow.steps, updates=-1)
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
        return self._finished.popleft() if self._finished else None

    def begin(self, standard: Standard, best: Incumbent | None, is_last: bool = False) -> None:
        """Begins an evaluation, unless the evaluator or a learner is being replaced."""
        steps, weights = self._flow.steps, self._flow.weights
        if not self._member.ready or weights is None:
            return
        before, self._last_begun = self._last_begun, _Moment(steps, self._flow.updates)
        self.has_lost_weights = False
        self._serial = serial = self._serial + 1

        def lost() -> None:
            self._last_begun, self.has_lost_weights = before, self._member.ready

        def finished(evaluation: Evaluation) -> None:
            self.purse.episode_calls, self.purse.unit = evaluation.episode_calls, evaluation.unit
            self._finished.append(FinishedEvaluation(serial, steps, evaluation, partial(self._fetch, weights)))

        purse, pool = self.purse, self._flow.context.pool
        allowance = purse.for_last_evaluation() if is_last else purse.for_evaluation()
        if before.steps < 0:  # nothing has been earned yet, but the plan has made room for this one
            allowance = allowance._replace(calls=max(allowance.calls, purse.planned_calls), seconds=math.inf)
        assignment = Assignment(
            serial=serial,
            standard=standard,
            allowance=allowance,
            goal=self._goal,
            goal_allowance=purse.for_last_evaluation(),
            best=best,
            pool=pool.spread(_POOL_OPPONENTS) if pool and best else [],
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
        self._serial, self.is_playing = self._serial + 1, False
        self._finished.clear()

    def _play(
        self,
        method: Callable[..., EvaluationProgress],
        arguments: tuple[object, ...],
        finished: Callable[[Any], None],
        on_lost: Callable[[], None],
    ) -> None:
        serial, self.is_playing = self._serial, True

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
