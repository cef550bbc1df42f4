"""Summing up reports into rows."""

import math
import statistics
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from raylearn.core.interfaces import Report
from raylearn.dataflow.member import Member
from raylearn.store.rows import Row


def busy_shares(members: Sequence[Member[Any]], seconds: float, before: dict[Member[Any], float] | None = None) -> Row:
    """By role: the share of `seconds` that its actors spent in calls."""
    by_role = defaultdict(list)
    for member in members:
        by_role[member.role].append((member.worked_seconds - (before or {}).get(member, 0.0)) / max(seconds, 1e-9))
    return {role: min(1.0, max(0.0, statistics.fmean(shares))) for role, shares in by_role.items()}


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
