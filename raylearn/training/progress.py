"""What the user sees while a run trains, and when it ends."""

import logging
import shlex
import sys
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from raylearn.config.schema import StopSettings
from raylearn.store.rows import Row

log = logging.getLogger("raylearn")
_LINE_SECONDS = 5.0
_SATURATED = 0.6
_WORKER_ADVICE = "raise rollout.workers if cores are free, or make the env faster"


class Display:
    """A live bar on a terminal, and elsewhere a plain line every few seconds."""

    def __init__(self, stop: StopSettings, first_step: int) -> None:
        self._stop, self._first_step = stop, first_step
        self._shown: Row = {}
        self._next_line_seconds = 0.0
        self._bar: Progress | None = None

    def open(self) -> None:
        if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
            columns = BarColumn(bar_width=12), TaskProgressColumn(), TextColumn("{task.description}")
            self._bar = Progress(*columns, console=Console(stderr=True), refresh_per_second=4)
            self._bar.add_task("", total=1 if self._stop.steps or self._stop.seconds else None)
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
            self._bar.update(self._bar.task_ids[0], completed=min(1, share), description="  ".join(parts))
        elif seconds >= self._next_line_seconds:
            self._next_line_seconds = seconds + _LINE_SECONDS
            log.info("  ".join(parts))

    def close(self) -> None:
        if self._bar:
            self._bar.stop()


def closing_words(summary: dict[str, Any], location: str, advice: Mapping[str, str]) -> str:
    lines = [
        f"Stopped by {summary['stopped_by']} after {summary['steps']:,} steps and {summary['updates']:,} updates, "
        f"in {summary['train_seconds']:.1f} s of training and {summary['startup_seconds']:.1f} s of start-up."
    ]
    if summary["best_score"] is not None:
        lines.append(f"Best evaluation: {summary['best_score']:.1f}, at step {summary['best_steps']:,}.")
    busy = summary["busy"]
    lines.append("Time spent working: " + ", ".join(f"{role} {share:.0%}" for role, share in busy.items()) + ".")
    advice = {"worker": _WORKER_ADVICE, **advice}
    role = max((role for role in busy if role in advice), key=busy.get)
    if busy[role] < _SATURATED:
        lines.append(f"Bottleneck: no one role, but the cores or the calls between roles; {advice['calls']}.")
    else:
        lines.append(f"Bottleneck: the {role}; {advice[role]}.")
    run = shlex.quote(location)
    more = f" stop.steps={2 * summary['steps']}" if summary["stopped_by"] == "steps" else ""
    more = " stop.score=null" if summary["stopped_by"] == "score" else more
    lines += [
        f"Evaluate: python -m raylearn.evaluate {run}",
        f"Resume:   python -m raylearn.train --resume {run}{more}",
    ]
    return "\n".join(lines)
