"""Summing up reports into rows, and reading a run's rows."""

import json
import math
import statistics
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raylearn.core.errors import InputError
from raylearn.core.interfaces import Report
from raylearn.dataflow.crew import Member

FORMAT_VERSION = 1
Row = dict[str, Any]


def busy_shares(members: Sequence[Member], seconds: float, before: dict[Member, float] | None = None) -> Row:
    """By role: the share of `seconds` that its actors spent in calls."""
    by_role = defaultdict(list)
    for member in members:
        by_role[member.role].append((member.busy_seconds - (before or {}).get(member, 0.0)) / max(seconds, 1e-9))
    return {role: min(1.0, statistics.fmean(shares)) for role, shares in by_role.items()}


class Tally:
    """The means of what was reported since they were last taken, and of the last 100 episodes."""

    def __init__(self, episodes: int = 0) -> None:
        self.episodes = episodes
        self._recent: deque[tuple[float, int]] = deque(maxlen=100)
        self._values: dict[str, list[float]] = defaultdict(list)

    def record(self, report: Report) -> None:
        self.episodes += len(report.episodes)
        self._recent.extend(report.episodes)
        for name, value in report.metrics.items():
            self._values[name].append(value)

    def take(self) -> Row:
        row: Row = {name: statistics.fmean(values) for name, values in self._values.items()}
        self._values.clear()
        if self._recent:
            row["train_score"], row["episode_length"] = map(statistics.fmean, zip(*self._recent))
        return {"episodes": self.episodes, **{name: value for name, value in row.items() if math.isfinite(value)}}


def read_rows(run_folder: Path) -> list[Row]:
    """A line that a crash cut short is passed over."""
    path = run_folder / "metrics.jsonl"
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            rows.append(json.loads(line))
        except ValueError:
            continue
        if rows[-1]["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} has a format version newer than this raylearn reads; upgrade it")
    return rows
