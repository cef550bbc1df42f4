"""The driver's loop: keep the dataflow going, and evaluate, log, save and stop when it is time."""

import importlib
import math
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raylearn.core.errors import DivergenceError, Interrupted, TrainingError
from raylearn.core.logging import log
from raylearn.core.privacy import redacted
from raylearn.dataflow.actor_group import ActorGroup, ActorLostError, KeepsFailingError
from raylearn.dataflow.context import FlowContext
from raylearn.dataflow.opponent_pool import OpponentPool
from raylearn.old_formats import with_cost_columns
from raylearn.planning.planner import ResolvedConfig
from raylearn.process import heartbeat
from raylearn.records.experience import Experience
from raylearn.records.messages import State
from raylearn.store.run_folder import RunFolder
from raylearn.training.callbacks import Callback
from raylearn.training.control import RunControl
from raylearn.training.evaluations import Evaluations, FinishedEvaluation, Purse
from raylearn.training.game_metrics import policy_labels
from raylearn.training.logbook import Logbook, Times
from raylearn.training.progress import Display
from raylearn.training.resuming import ResumeState
from raylearn.training.saving import Saver
from raylearn.training.scoreboard import Scoreboard
from raylearn.training.signals import Signals, interrupting_after
from raylearn.training.verdict import Verdict, play_rule
from raylearn.training.warm_start import StartingPoint

if TYPE_CHECKING:
    from raylearn.store.metrics_log import MetricsLog

_SHORTEST_ROW_SECONDS = 0.25
_LONGEST_ROW_SECONDS = 5.0


class Training:
    def __init__(
        self,
        resolved: ResolvedConfig,
        actor_group: ActorGroup,
        folder: RunFolder,
        resume_state: ResumeState,
        beginning: StartingPoint,
        callbacks: Sequence[Callback],
        signals: Signals,
    ) -> None:
        saved = resume_state.saved
        self._resolved = resolved
        self._config = resolved.config
        self._actor_group = actor_group
        self._folder = folder
        self._callbacks = callbacks
        self._signals = signals
        self._scoreboard = Scoreboard(resolved, resume_state, folder.checkpoints.best_path, beginning.sightings)
        self._logbook = logbook = Logbook(resolved, actor_group, self._scoreboard, saved)
        logbook.calls.update(beginning.calls)
        self._saved_steps = resume_state.steps
        self._may_load_snapshots = not resume_state.replay_is_stale
        self._expects_replay = not resume_state.replay_is_stale
        context = FlowContext(
            actor_group=actor_group,
            placements=resolved.placements,
            seed=self._config.seed,
            step_limit=self._config.stop.steps or math.inf,
            time_share=self._time_share,
            record=logbook.record,
            saved=saved,
            replay_snapshot=self._replay_snapshot,
            starts=beginning.starts,
            demonstrations=beginning.demonstrations,
            policies=policy_labels(resolved),
            pool=OpponentPool.of_run(self._config.agents, self._config.seed, saved),
            prices=logbook.prices.values,
            logged_experience=self._logged_experience,
        )
        self.flow = resolved.parts.make_flow(resolved.plan, context)
        self._control = RunControl(self.flow, resolved)
        self._evaluations = None
        if self._config.evaluation.episodes:
            purse = Purse(resolved, self.flow, sum(beginning.calls.values()), lambda: logbook.seconds)
            self._evaluations = Evaluations(self.flow, resolved, purse, logbook.calls)
        self._stopped_by: str | None = None
        self._awaited = "an evaluation"
        self._display = Display(self._config.stop, self.flow.steps, logbook.seconds_before)
        self._log: MetricsLog | None = None

    @property
    def times(self) -> Times:
        return self._logbook.times

    @property
    def verdict(self) -> Verdict | None:
        return self._scoreboard.verdict

    def await_actors(self) -> None:
        """Nothing is written until they have all started."""
        importlib.import_module("raylearn.store.metrics_log")  # TensorBoard loads meanwhile
        while not self._actor_group.can_start():
            self._actor_group.take_next()

    def run(self, started_at: float) -> dict[str, Any]:
        """Train until something stops it, and return the summary."""
        from raylearn.store.metrics_log import MetricsLog

        self._may_load_snapshots = True  # a stale one has been removed by now
        self._log = MetricsLog(self._folder.path, self.flow.steps)
        self._logbook.start_clock(self.flow, started_at)
        with ExitStack() as stack:
            stack.callback(self._upload_last)
            stack.callback(self._log.close)
            stack.callback(self._display.close)
            self._display.open()
            describe = partial(self._logbook.for_checkpoint, self.flow)
            saver = Saver(self.flow, self._folder, self._config.checkpoint, describe, self._on_saved)
            stack.enter_context(closing(saver))
            if self._expects_replay:
                saver.make_up_for_lost_replay()
            try:
                self._notify(lambda callback: callback.on_training_start(self._control))
                self._train(saver)
                self._finish(saver)
                return self._write_summary()
            except Interrupted:  # a second signal, which is not to be kept waiting
                raise
            except BaseException as error:
                self._salvage(saver, error)
                raise

    def _replay_snapshot(self, shard: int) -> Iterator[State]:
        if self._config.checkpoint.replay and self._may_load_snapshots:
            bounds = len(self._resolved.plan.task.bounds)
            return (with_cost_columns(part, bounds) for part in self._folder.checkpoints.snapshots.load(shard))
        return iter(())

    def _logged_experience(self) -> Iterator[Experience]:
        assert self._resolved.info.log is not None
        return self._resolved.info.log.to_learn(self._resolved.plan.task.model)

    def _time_share(self) -> float:
        """A deterministic run must not learn from the clock."""
        budget = self._config.stop.seconds
        if budget is None or self._config.deterministic:
            return 0.0
        return self._logbook.total_seconds / budget

    def _train(self, saver: Saver) -> None:
        flow = self.flow
        next_row_seconds = _SHORTEST_ROW_SECONDS
        seconds_left = (self._config.stop.seconds or math.inf) - self._logbook.seconds_before
        if seconds_left <= 0:
            self._stop("seconds")
        if self._evaluations and self._stopped_by is None:  # weights that the run was given, before any update
            self._evaluate_if_due(self._evaluations)
        with interrupting_after(seconds_left):
            while self._stopped_by is None:
                flow.schedule()
                if flow.finished:
                    self._stop("steps")
                    return
                self._actor_group.take_next()
                if self._evaluations and self._signals.received is None:
                    self._evaluate_if_due(self._evaluations)
                if self._signals.received is not None:
                    self._stop("signal")
                    return
                seconds = self._logbook.seconds
                if seconds >= seconds_left:
                    self._stop("seconds")
                else:
                    saver.advance(seconds)
                if seconds >= next_row_seconds:
                    flow.relieve_stragglers()
                    self._write_row()
                    # Rows begin close together, so that short runs get curves too.
                    next_row_seconds = seconds + min(max(_SHORTEST_ROW_SECONDS, seconds / 100), _LONGEST_ROW_SECONDS)

    def _finish(self, saver: Saver) -> None:
        self._logbook.stop_clock()
        if self._stopped_by == "signal":  # a kill may follow before a large model is written
            kept = "has no checkpoint"
            if self._saved_steps:
                kept = f"resumes from step {self._saved_steps:,}"
            log.info("Saving. If that is cut short, the run %s", kept)
        self._actor_group.replaces = False
        if self._signals.received == signal.SIGTERM:  # which a scheduler sends to Ray's processes too
            saver.save_held()
        has_learner = not self._actor_group.is_cut_off and saver.save_last()
        self._write_row()
        if self._stopped_by == "signal" or self._actor_group.is_cut_off:
            return
        has_used_budget = self._stopped_by in ("steps", "seconds")
        if has_used_budget and not self.flow.updates and self._config.demonstrations.source is None:
            raise TrainingError(f"nothing was learned: {self._logbook.health.nothing_learned(self.flow.steps)}")
        if not self._config.has_env:
            (learner,) = self.flow.held_state()["learners"]
            self._scoreboard.judge_by_log(learner, self.flow.steps)
        if self._evaluations:
            if has_used_budget and has_learner:
                with suppress(ActorLostError):
                    self.flow.refresh_weights()
            self._close_evaluations(self._evaluations, has_used_budget)
            saver.amend_last({**self._scoreboard.state_dict(), "calls": dict(self._logbook.calls)})

    def _close_evaluations(self, evaluations: Evaluations, evaluates_last_weights: bool) -> None:
        """From here on, the evaluator is the only actor that matters."""
        began_at = time.monotonic()
        self._actor_group.keep_only("evaluator")
        evaluations.purse.stop_training()
        self._awaited = "the last evaluation"
        trouble = "The last weights could not be evaluated, so the best checkpoint stays, and has no score"
        try:
            if evaluates_last_weights:
                self._evaluate_final_weights(evaluations)
            trouble = "The best checkpoint could not be scored on fresh episodes"
            self._give_verdict(evaluations)
        except KeepsFailingError as error:  # the same episodes would end its process again and again
            if self._scoreboard.best is None:
                raise
            log.warning("%s: %s", trouble, error)
        self._logbook.closing_evaluation_seconds = time.monotonic() - began_at
        self._write_row()

    def _stop(self, reason: str) -> None:
        if self._stopped_by is None:
            self._stopped_by = reason

    def _notify(self, hook: Callable[[Callback], bool | None]) -> None:
        for callback in self._callbacks:
            if hook(callback):
                self._stop("callback")

    def _evaluate_if_due(self, evaluations: Evaluations) -> None:
        due = evaluations.is_due()
        if self._actor_group.deterministic:
            if not due:
                return
            self._await(evaluations)
        elif evaluations.may_end_run and self._evaluator_lacks_core:
            while evaluations.may_end_run and self._signals.received is None:
                self._take_while_evaluating()
        if finished := evaluations.take_finished():
            self._record(finished)
        if due and not evaluations.is_playing and self._stopped_by is None and evaluations.is_affordable():
            evaluations.begin(self._scoreboard.standard, self._scoreboard.best)

    @property
    def _evaluator_lacks_core(self) -> bool:
        """Training then only delays the episodes that may well end it. A costly env may be waiting, not computing."""
        return self._resolved.machine.cores < len(self._actor_group.members) and not self._config.env.is_costly

    def _await(self, evaluations: Evaluations) -> None:
        while evaluations.is_playing and self._signals.received is None:
            self._take_while_evaluating()

    def _take_while_evaluating(self) -> None:
        self._actor_group.take_side_call()
        heartbeat.note_progress()  # waiting is no hang, since the evaluator has a timeout of its own
        self._display.wait(self._awaited)

    def _evaluate_final_weights(self, evaluations: Evaluations) -> None:
        has_begun = False
        while self._signals.received is None and self.flow.weights is not None:
            self._await(evaluations)
            if finished := evaluations.take_finished():
                self._record(finished)
            if evaluations.has_seen_latest or (has_begun and evaluations.has_lost_weights):
                return
            evaluations.begin(self._scoreboard.standard, self._scoreboard.best, is_last=True)
            has_begun = evaluations.is_playing
            self._take_while_evaluating()

    def _give_verdict(self, evaluations: Evaluations) -> None:
        """The scores that chose the best checkpoint flatter it, so it plays episodes that it has never seen."""
        if self._actor_group.deterministic:  # what is left of the budget must not depend on the clock
            self._await(evaluations)
        evaluations.abandon()
        self._awaited = "the verdict"
        best = self._scoreboard.best
        while best is not None and evaluations.fresh_episodes is None and self._signals.received is None:
            evaluations.begin_verdict(best, self._scoreboard.choosing_episodes)
            self._take_while_evaluating()
            self._await(evaluations)
        fresh = evaluations.fresh_episodes
        if fresh is not None:
            rule_episodes = play_rule(
                self._resolved,
                fresh,
                allowance=evaluations.purse.left(),
                calls=self._logbook.calls,
                is_stopping=lambda: self._signals.received is not None,
            )
            self._scoreboard.give_verdict(fresh, rule_episodes)

    def _record(self, finished: FinishedEvaluation) -> None:
        summary = self._scoreboard.judge(finished)
        if not self._logbook.has_stopped:
            self._logbook.prices.note_evaluation(finished.evaluation.scorecard)
        self._write_row(**summary.row, **self._logbook.metrics.named("evaluation_info", summary.for_callbacks["info"]))
        clip = finished.evaluation.clip
        if clip and self._log:
            self._log.write_clip(self.flow.steps, clip)
        self._notify(lambda callback: callback.on_evaluation(dict(summary.for_callbacks)))
        self._write_logged()
        if finished.evaluation.reaches_goal:
            self._stop("score")

    def _write_row(self, **extra: Any) -> None:
        row = self._logbook.take_row(self.flow) | extra
        assert self._log is not None
        self._log.write(row)
        self._logbook.health.check(row, is_last=self._logbook.has_stopped)
        if not self._actor_group.is_cut_off:
            self._actor_group.runtime.export_metrics(row)
        self._display.show(row, self._logbook.seconds, self._actor_group.members)
        self._notify(lambda callback: callback.on_metrics(dict(row)))
        self._write_logged()

    def _write_logged(self) -> None:
        """What callbacks have logged joins the row that was just written."""
        if self._log is not None and (logged := self._control._take_logged()):
            self._log.write({"steps": self.flow.steps, **logged})

    def _on_saved(self, path: Path, steps: int) -> None:
        self._saved_steps = steps
        self._notify(lambda callback: callback.on_checkpoint(path))

    def _upload_last(self) -> None:
        self._folder.upload_last(lambda: self._signals.received is not None)

    def _write_summary(self, **extra: Any) -> dict[str, Any]:
        summary = self._logbook.summary(self.flow, self._stopped_by) | extra
        self._folder.write_summary(summary)
        return summary

    def _salvage(self, saver: Saver, error: BaseException) -> None:
        """Keep what can be kept of a run that failed."""
        has_saved = self._logbook.has_stopped
        self._stopped_by = "error"
        self._callbacks = ()
        self._actor_group.replaces = False
        self._logbook.stop_clock()
        if not has_saved and not isinstance(error, DivergenceError):
            with suppress(Exception):
                saver.save_last()
        with suppress(Exception):
            self._write_summary(error=redacted(str(error)))
