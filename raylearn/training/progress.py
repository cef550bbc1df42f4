"""What the user sees while a run trains."""

import logging
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from raylearn.config.schema import StopSettings
from raylearn.core.logging import log, number
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.store.rows import Row

_LINE_SECONDS = 5.0
_RECENT_SECONDS = 10.0
_LONG_WAIT_SECONDS = 3.0


class _Reading(NamedTuple):
    seconds: float
    steps: int


class Display:
    """A live bar on a terminal, and elsewhere a plain line every few seconds."""

    def __init__(self, stop: StopSettings, first_step: int, seconds_before: float = 0.0) -> None:
        self._stop = stop
        self._seconds_before = seconds_before
        self._recent = deque([_Reading(0.0, first_step)])
        self._waiting_since: float | None = None
        self._shown: Row = {}
        self._next_line_seconds = 0.0
        self._bar: Progress | None = None

    def open(self) -> None:
        if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
            columns = BarColumn(bar_width=12), TaskProgressColumn(), TextColumn("{task.description}")
            self._bar = Progress(*columns, console=Console(stderr=True), refresh_per_second=4)
            total = None  # for a run with no known end, the bar only pulses
            if self._stop.steps or self._stop.seconds:
                total = 1
            self._bar.add_task("", total=total)
            self._bar.start()

    def show(self, row: Row, seconds: float, members: Sequence[ManagedActor[Any]]) -> None:
        self._shown |= row
        self._waiting_since = None
        steps = row["steps"]
        stop = self._stop
        total_seconds = self._seconds_before + seconds
        rate = self._recent_rate(_Reading(seconds, steps))
        parts = [f"{steps:,} steps", f"{rate:,.0f} steps/s"]
        if "train_score" not in self._shown and "reward_per_step" in self._shown:
            parts.append(f"reward {number(self._shown['reward_per_step'])} a step")
        for label, name in (("score", "train_score"), ("eval", "evaluation_score")):
            if name in self._shown:
                parts.append(f"{label} {number(self._shown[name])}")
        seconds_left = []
        if stop.seconds:
            seconds_left.append(stop.seconds - total_seconds)
        if stop.steps and rate:
            seconds_left.append((stop.steps - steps) / rate)
        if waits := _waits(members):
            parts.append(f"waiting for {waits}")
        elif seconds_left:
            parts.append(f"{timedelta(seconds=round(max(0, min(*seconds_left, 1e12))))} left")
        if self._bar:
            share = max(steps / (stop.steps or float("inf")), total_seconds / (stop.seconds or float("inf")))
            self._bar.update(self._bar.task_ids[0], completed=min(1, share), description="  ".join(parts))
        elif seconds >= self._next_line_seconds:
            self._next_line_seconds = seconds + _LINE_SECONDS
            log.info("  ".join(parts))

    def wait(self, what: str) -> None:
        """Call it while training stands still for `what`. A long wait is announced once."""
        now = time.monotonic()
        self._waiting_since = self._waiting_since or now
        if now - self._waiting_since > _LONG_WAIT_SECONDS:
            log.info("Waiting for %s; evaluation.episodes and evaluation.max_episode_steps set its length", what)
            self._waiting_since = float("inf")

    def close(self) -> None:
        if self._bar:
            with suppress(OSError):  # the terminal may be gone
                self._bar.stop()

    def _recent_rate(self, now: _Reading) -> float:
        self._recent.append(now)
        while len(self._recent) > 2 and now.seconds - self._recent[1].seconds > _RECENT_SECONDS:
            self._recent.popleft()
        return (now.steps - self._recent[0].steps) / max(now.seconds - self._recent[0].seconds, 1e-9)


def _waits(members: Sequence[ManagedActor[Any]]) -> str:
    waits = []
    for member in members:
        if member.quiet_seconds > _LONG_WAIT_SECONDS and member.ready:
            waits.append(f"{member.name} (no progress for {member.quiet_seconds:.0f} s)")
        elif not member.ready and member.incarnation:
            waits.append(f"{member.name} (being replaced)")
    if len(waits) > 3:
        waits = [*waits[:3], "…"]
    return ", ".join(waits)
