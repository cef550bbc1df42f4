"""When the evaluator plays, and which weights were best."""

from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from raylearn.core.calls import Payload, PayloadLostError, Placement
from raylearn.core.interfaces import Weights
from raylearn.dataflow.flow import Flow
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.rollout.evaluation_settings import EvaluationSettings
from raylearn.rollout.evaluator import EvaluationProgress, EvaluationResult, Evaluator, Rivals, ScoreThresholds
from raylearn.rollout.game_evaluator import GameEvaluator
from raylearn.rollout.task import Task

_FETCH_SECONDS = 20.0
_POOL_OPPONENTS = 4


class FinishedEvaluation(NamedTuple):
    steps: int
    """When the weights were taken."""
    evaluation: EvaluationResult
    fetch_weights: Callable[[], list[Weights] | None]


class _Moment(NamedTuple):
    steps: int
    updates: int


class Evaluations:
    """A deterministic run takes each result just when the next evaluation is due, so that stopping on a
    score does not depend on the clock. Any other takes it as soon as it is there."""

    def __init__(
        self,
        flow: Flow[Any, Any],
        tasks: list[Task],
        settings: EvaluationSettings,
        placement: Placement,
        calls: Counter[str],
    ) -> None:
        """The evaluator's steps are added to `calls`."""
        self._calls = calls
        self._flow, self._actor_group, self._settings = flow, flow.actor_group, settings
        self._finished: deque[FinishedEvaluation] = deque()
        self.is_playing = False
        self.has_lost_weights = False
        """The last one to begin could not get them."""
        # Weights that the run was given may stay its best, so the first evaluation is then due at once.
        self._last_begun = _Moment(steps=-1 if flow.context.starts else flow.steps, updates=-1)
        member = ManagedActor(
            "evaluator",
            "evaluator",
            lambda incarnation: partial(GameEvaluator if tasks[0].agents else Evaluator, tasks, settings, incarnation),
            lambda: placement,
            is_awaited=self._actor_group.deterministic or bool(flow.context.starts),
        )
        self._member = self._actor_group.start(member)

    def is_due(self) -> bool:
        return self._settings.due_by(self._flow.steps) > self._settings.due_by(self._last_begun.steps)

    @property
    def has_seen_latest(self) -> bool:
        return self._last_begun == _Moment(self._flow.steps, self._flow.updates)

    def take_finished(self) -> FinishedEvaluation | None:
        return self._finished.popleft() if self._finished else None

    def begin(self, thresholds: ScoreThresholds, best: list[Weights] | None) -> None:
        """Begins an evaluation, unless the evaluator or a learner is being replaced. The newest weights challenge the
        `best` ones, if those are given."""
        steps, weights = self._flow.steps, self._flow.weights
        if not self._member.ready or weights is None:
            return
        before, self._last_begun = self._last_begun, _Moment(steps, self._flow.updates)
        self.is_playing = True
        self.has_lost_weights = False

        def lost() -> None:
            self._last_begun, self.is_playing = before, False
            self.has_lost_weights = self._member.ready

        def answered(progress: EvaluationProgress) -> None:
            self._calls.update(progress.calls)
            if (evaluation := progress.result) is None:
                self._actor_group.call(self._member, Evaluator.advance, then=answered, otherwise=lost, ordered=False)
            else:
                self.is_playing = False
                self._finished.append(FinishedEvaluation(steps, evaluation, partial(self._fetch, weights)))

        pool = self._flow.context.pool
        rivals = None if best is None else Rivals(best, pool.spread(_POOL_OPPONENTS) if pool else [])
        self._actor_group.call(
            self._member, Evaluator.begin, weights, thresholds, rivals, then=answered, otherwise=lost, ordered=False
        )

    def _fetch(self, weights: list[Payload[Weights]]) -> list[Weights] | None:
        try:
            return [self._actor_group.runtime.fetch(own, _FETCH_SECONDS) for own in weights]
        except PayloadLostError:
            return None
