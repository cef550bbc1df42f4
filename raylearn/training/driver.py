"""The driver's loop: keep the dataflow going, and evaluate, log, save and stop when it is time."""

import logging
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from raylearn.config.planning import ResolvedConfig
from raylearn.core.errors import TrainingError
from raylearn.core.interfaces import State
from raylearn.dataflow.crew import Crew, KeepsFailingError, Member, MemberLostError
from raylearn.dataflow.flow import FlowContext
from raylearn.policy.policy import describe_policy
from raylearn.replay.shard import ReplayShard
from raylearn.store import tensor_file
from raylearn.store.rows import Row
from raylearn.store.run_folder import RunFolder
from raylearn.training.callbacks import Callback
from raylearn.training.evaluations import Evaluations, Finished
from raylearn.training.progress import Display
from raylearn.training.signals import Signals
from raylearn.training.tally import Tally, busy_shares

if TYPE_CHECKING:
    from raylearn.store.metrics_log import MetricsLog

log = logging.getLogger("raylearn")
SUMMARY_FORMAT_VERSION = 1


class _Counters(NamedTuple):
    seconds: float
    steps: int
    updates: int
    busy_seconds: dict[Member[Any], float]


class Training:
    def __init__(
        self,
        resolved: ResolvedConfig,
        crew: Crew,
        folder: RunFolder,
        saved: State | None,
        callbacks: Sequence[Callback],
        signals: Signals,
    ) -> None:
        self._config, self._task, self._stored_config = (resolved.config, resolved.plan.task, resolved.stored_config)
        self._crew, self._folder, self._saved = crew, folder, saved
        self._callbacks, self._signals = callbacks, signals
        totals = saved["totals"] if saved else {}
        self._seconds_before, crew.restarts = totals.get("train_seconds", 0.0), totals.get("restarts", 0)
        self._tally = Tally(totals.get("episodes", 0))
        self._best: State = {"score": None, "steps": None}
        with suppress(tensor_file.DamagedFileError):
            best = tensor_file.load(folder.checkpoints.best_path)
            self._best = {name: best[name] for name in self._best}
        context = FlowContext(
            crew=crew,
            placements=resolved.placements,
            seed=self._config.seed,
            step_limit=self._config.stop.steps or math.inf,
            time_share=self._time_share,
            record=self._tally.record,
            last_saved=lambda: self._saved,
            replay_snapshot=folder.checkpoints.load_replay if self._config.checkpoint.replay else lambda _: iter(()),
        )
        self.flow = resolved.parts.make_flow(resolved.plan, context)
        self._evaluations = None
        if self._config.evaluation.episodes:
            placement = resolved.placements["evaluator"]
            self._evaluations = Evaluations(self.flow, self._task, self._config.evaluation, placement)
        self._stopped_by: str | None = None
        self._began_at = time.monotonic()
        self._stopped_at: float | None = None
        self._startup_seconds = 0.0
        self._previous = self._counters()
        self._busy: Row = {}
        self._warned_of_cap = False
        self._display = Display(self._config.stop, self.flow.steps)
        self._log: MetricsLog | None = None

    def run(self, started_at: float) -> dict[str, Any]:
        """Train until something stops it, and return the summary."""
        from raylearn.store.metrics_log import MetricsLog  # TensorBoard loads while the actors start

        while not self._crew.can_start():
            self._signals.raise_if_received()
            self._crew.take_next()
        self._began_at = time.monotonic()
        self._startup_seconds = self._began_at - started_at
        for member in self._crew.members:
            member.busy_seconds = 0.0
        self._previous = self._counters()
        self._log = MetricsLog(self._folder.path, self.flow.steps)
        self._display.open()
        try:
            self._train()
            self._stopped_at = time.monotonic()
            self._busy = busy_shares(self._crew.members, self._seconds)
            self._save(final=True)
            if self._evaluations and self._stopped_by in ("steps", "seconds"):
                self._evaluate_final_weights(self._evaluations)
            self._write_row()
            return self._write_summary()
        except Exception as error:
            self._salvage(error)
            raise
        finally:
            self._display.close()
            with suppress(OSError):
                self._log.close()

    @property
    def _seconds(self) -> float:
        return (self._stopped_at or time.monotonic()) - self._began_at

    def _time_share(self) -> float:
        """A deterministic run must not learn from the clock."""
        budget = self._config.stop.seconds
        return 0.0 if budget is None or self._config.deterministic else self._seconds / budget

    def _train(self) -> None:
        stop, flow = self._config.stop, self.flow
        next_row, next_save = 0.25, self._config.checkpoint.every_seconds
        while self._stopped_by is None:
            flow.schedule()
            if flow.finished:
                self._stop("steps")
                return
            self._crew.take_next()
            if self._evaluations:
                self._evaluate_if_due(self._evaluations)
            seconds = self._seconds
            if self._signals.received is not None:
                self._stop("signal")
            elif stop.seconds is not None and seconds >= stop.seconds:
                self._stop("seconds")
            elif seconds >= next_save:
                self._save()
                next_save = self._seconds + self._config.checkpoint.every_seconds
            if seconds >= next_row:
                self._write_row()
                next_row = seconds + min(max(0.25, seconds / 100), 5.0)  # short runs get curves too

    def _stop(self, reason: str) -> None:
        self._stopped_by = self._stopped_by or reason

    def _notify(self, hook: Callable[[Callback], bool | None]) -> None:
        for callback in self._callbacks:
            if hook(callback):
                self._stop("callback")

    def _evaluate_if_due(self, evaluations: Evaluations) -> None:
        due = evaluations.is_due()
        if self._crew.deterministic:
            if not due:
                return
            self._await(evaluations)
        if finished := evaluations.take_finished():
            self._record(finished)
        if due and not evaluations.is_playing and self._stopped_by is None:
            evaluations.begin()

    def _await(self, evaluations: Evaluations) -> None:
        while evaluations.is_playing and self._signals.received is None:
            self._crew.take_side_call()

    def _evaluate_final_weights(self, evaluations: Evaluations) -> None:
        while self._signals.received is None:
            self._await(evaluations)
            if finished := evaluations.take_finished():
                self._record(finished)
            if evaluations.has_seen_latest:
                return
            evaluations.begin()
            self._crew.take_side_call()

    def _record(self, finished: Finished) -> None:
        games, clip = finished.evaluated
        scores, lengths = [game.score for game in games], [game.length for game in games]
        mean = statistics.fmean(scores)
        is_best = self._best["score"] is None or mean >= self._best["score"]
        if is_best and (weights := finished.fetch_weights()) is not None:
            self._best = {"score": mean, "steps": finished.steps}
            state = {**describe_policy(self._task), **self._best, "learner": {"weights": {**weights, "shared": {}}}}
            tensor_file.save(self._folder.checkpoints.best_path, state)
        if (capped := sum(game.capped for game in games)) and not self._warned_of_cap:
            log.warning("%d evaluation games were cut off at evaluation.max_episode_steps", capped)
            self._warned_of_cap = True
        self._write_row(
            evaluation_score=mean,
            evaluation_length=statistics.fmean(lengths),
            evaluation_capped=capped,
            evaluation_steps=finished.steps,
        )
        if clip and self._log:
            self._log.write_clip(self.flow.steps, clip)
        result = {"steps": finished.steps, "mean": mean, "scores": scores, "lengths": lengths, "is_best": is_best}
        self._notify(lambda callback: callback.on_evaluation(result))
        if self._config.stop.score is not None and mean >= self._config.stop.score:
            self._stop("score")

    def _counters(self) -> _Counters:
        busy = {member: member.busy_seconds for member in self._crew.members}
        return _Counters(self._seconds, self.flow.steps, self.flow.updates, busy)

    def _write_row(self, **extra: Any) -> None:
        flow = self.flow
        row: Row = {"steps": flow.steps, "train_seconds": self._seconds_before + self._seconds}
        row |= {"updates": flow.updates, "samples": flow.samples, "restarts": self._crew.restarts}
        seconds, steps, updates, busy = self._previous
        if (elapsed := self._seconds - seconds) > 0.1 or not seconds:  # a shorter span gives wild rates
            self._previous = self._counters()
            row["steps_per_second"] = (flow.steps - steps) / elapsed
            row["updates_per_second"] = max(0, flow.updates - updates) / elapsed
            row |= {f"busy_{role}": share for role, share in busy_shares(self._crew.members, elapsed, busy).items()}
        row |= {**flow.metrics(), **self._tally.take(), **extra}
        assert self._log is not None
        self._log.write(row)
        self._crew.runtime.export_metrics(row)
        self._display.show(row, self._seconds)
        self._notify(lambda callback: callback.on_metrics(dict(row)))

    def _save(self, final: bool = False) -> None:
        """The learner comes first: after SIGTERM there may be no time for the replay."""
        checkpoints, settings = self._folder.checkpoints, self._config.checkpoint
        if not self.flow.learners[0].ready:
            return
        try:
            state = self.flow.state_dict()
            if not np.isfinite(state["learner"]["weights"]["parameters"]).all():
                raise TrainingError("the weights turned NaN or infinite. The checkpoints from before are intact")
            totals = {"train_seconds": self._seconds_before + self._seconds, "restarts": self._crew.restarts}
            state |= {**describe_policy(self._task), "steps": self.flow.steps, "config": self._stored_config}
            state["totals"] = {**totals, "episodes": self._tally.episodes}
            path = checkpoints.save(state, settings.keep)
            self._saved = state
            if final:
                self.flow.settle(state)
            self._folder.upload()
            if settings.replay and self.flow.shards and all(shard.ready for shard in self.flow.shards):
                self.flow.deliver()
                checkpoints.save_replay(map(self._snapshot, self.flow.shards))
                self._folder.upload()
        except MemberLostError as error:
            log.warning("A checkpoint was left unfinished, because %s failed", error)
        else:
            self._notify(lambda callback: callback.on_checkpoint(path))

    def _snapshot(self, shard: Member[ReplayShard]) -> Iterator[State]:
        header = self._crew.ask(shard, ReplayShard.snapshot_header)
        yield header
        for index in range(header["pieces"]):
            yield self._crew.ask(shard, ReplayShard.snapshot_piece, index)

    def _write_summary(self, **extra: Any) -> dict[str, Any]:
        summary = {
            "format_version": SUMMARY_FORMAT_VERSION,
            "steps": self.flow.steps,
            "updates": self.flow.updates,
            "samples": self.flow.samples,
            "episodes": self._tally.episodes,
            "train_seconds": self._seconds_before + self._seconds,
            "startup_seconds": self._startup_seconds,
            "best_score": self._best["score"],
            "best_steps": self._best["steps"],
            "restarts": self._crew.restarts,
            "stopped_by": self._stopped_by,
            "busy": self._busy,
            **self.flow.metrics(),
            **extra,
        }
        self._folder.write_summary(summary)
        self._folder.upload()
        return summary

    def _salvage(self, error: Exception) -> None:
        """Keep what can be kept of a run that failed. After a NaN, the last checkpoint is the better one."""
        self._stopped_by, self._callbacks = "error", ()
        self._busy = busy_shares(self._crew.members, self._seconds)
        if isinstance(error, KeepsFailingError) or not isinstance(error, TrainingError | OSError):
            with suppress(Exception):
                self._save()
        with suppress(Exception):
            self._write_summary(error=str(error))
