"""What the user sees while a run trains, and when it ends."""

import logging
import shlex
import sys
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from raylearn.experiment.config import StopSettings
from raylearn.experiment.metrics import Row

log = logging.getLogger("raylearn")
_LINE_SECONDS = 5.0
_SATURATED = 0.6
_ADVICE = {
    "worker": "raise rollout.workers if cores are free, or make the env faster",
    "learner": "lower replay.samples_per_insert, or raise learner.batch_size; for a large model, use a GPU",
    "replay": "raise replay.shards",
}


class _CurrentStderr(logging.Handler):
    """Looks the stream up each time, since the progress bar and notebooks replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def show_messages() -> None:
    """Print raylearn's log, unless the program has configured that logger itself."""
    if not log.handlers:
        log.addHandler(_CurrentStderr())
        log.propagate = False
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)


class Display:
    """A live bar on a terminal, and elsewhere a plain line every few seconds."""

    def __init__(self, stop: StopSettings, first_step: int) -> None:
        self._stop, self._first_step = stop, first_step
        self._shown: Row = {}
        self._next_line_seconds = 0.0
        self._bar: Progress | None = None
        if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
            columns = BarColumn(bar_width=12), TaskProgressColumn(), TextColumn("{task.description}")
            self._bar = Progress(*columns, console=Console(stderr=True), refresh_per_second=4)
            self._task = self._bar.add_task("", total=1 if stop.steps or stop.seconds else None)
            self._bar.start()

    def show(self, row: Row, seconds: float) -> None:
        self._shown |= row
        steps, stop = row["steps"], self._stop
        rate = (steps - self._first_step) / max(seconds, 1e-9)
        parts = [f"{steps:,} steps", f"{rate:,.0f} steps/s"]
        for label, name in (("score", "train_score"), ("eval", "evaluation_score")):
            if name in self._shown:
                parts.append(f"{label} {self._shown[name]:.1f}")
        left = [stop.seconds - seconds] if stop.seconds else []
        left += [(stop.steps - steps) / rate] if stop.steps and rate else []
        if left:
            parts.append(f"{timedelta(seconds=round(max(0, min(left))))} left")
        if self._bar:
            share = max(steps / (stop.steps or float("inf")), seconds / (stop.seconds or float("inf")))
            self._bar.update(self._task, completed=min(1, share), description="  ".join(parts))
        elif seconds >= self._next_line_seconds:
            self._next_line_seconds = seconds + _LINE_SECONDS
            log.info("  ".join(parts))

    def close(self) -> None:
        if self._bar:
            self._bar.stop()


def closing_words(summary: dict[str, Any], location: str, has_replay: bool) -> str:
    lines = [
        f"Stopped by {summary['stopped_by']} after {summary['steps']:,} steps and {summary['updates']:,} updates, "
        f"in {summary['train_seconds']:.1f} s of training and {summary['startup_seconds']:.1f} s of start-up."
    ]
    if summary["best_score"] is not None:
        lines.append(f"Best evaluation: {summary['best_score']:.1f}, at step {summary['best_steps']:,}.")
    busy = summary["busy"]
    lines.append("Time spent working: " + ", ".join(f"{role} {share:.0%}" for role, share in busy.items()) + ".")
    role = max((role for role in busy if role in _ADVICE), key=busy.get)
    if busy[role] < _SATURATED:
        larger = "rollout.block_steps and learner.updates_per_call" if has_replay else "a3c.rollout_steps"
        other = "" if has_replay else ", or set a3c.sharing=memory"
        lines.append(f"Bottleneck: no one role, but the cores or the calls between roles; raise {larger}{other}.")
    else:
        advice = _ADVICE[role] if has_replay or role == "worker" else "raise a3c.rollout_steps"
        lines.append(f"Bottleneck: the {role}; {advice}.")
    run = shlex.quote(location)
    more = f" stop.steps={2 * summary['steps']}" if summary["stopped_by"] == "steps" else ""
    more = " stop.score=null" if summary["stopped_by"] == "score" else more
    lines += [
        f"Evaluate: python -m raylearn.evaluate {run}",
        f"Resume:   python -m raylearn.train --resume {run}{more}",
    ]
    return "\n".join(lines)
