"""Summing up reports into rows."""

import math
import statistics
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from raylearn.core.logging import log
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.records.info_numbers import MOST_NAMES, mean_numbers
from raylearn.records.messages import RECENT_EPISODES, EpisodeStats, Report
from raylearn.store.rows import Row


def busy_shares(
    members: Sequence[ManagedActor[Any]], seconds: float, before: dict[ManagedActor[Any], float] | None = None
) -> Row:
    """By role: the share of `seconds` that its actors spent in calls."""
    by_role = defaultdict(list)
    for member in members:
        by_role[member.role].append((member.worked_seconds - (before or {}).get(member, 0.0)) / max(seconds, 1e-9))
    return {role: min(1.0, max(0.0, statistics.fmean(shares))) for role, shares in by_role.items()}


class MetricsAggregator:
    """The means of what was reported since they were last taken, and of the last 100 episodes."""

    def __init__(self, episodes: int = 0) -> None:
        self.episodes = episodes
        self._recent: deque[EpisodeStats] = deque(maxlen=RECENT_EPISODES)
        self._values: dict[str, list[float]] = defaultdict(list)
        self._scores: dict[str, deque[float]] = defaultdict(partial(deque, maxlen=RECENT_EPISODES))
        """With several policies, the recent scores of each."""
        self._steps, self._raw_rewards = 0, 0.0
        self._ongoing: deque[dict[str, float]] = deque(maxlen=RECENT_EPISODES)
        self._info_names: set[str] = set()
        self._has_left_out = False

    def record(self, report: Report) -> None:
        self.episodes += len(report.scores)
        self._recent.extend(report.episodes)
        self._steps, self._raw_rewards = self._steps + report.steps, self._raw_rewards + report.raw_rewards
        self._ongoing.extend(report.ongoing_numbers)
        for name, value in report.metrics.items():
            self._values[name].append(value)
            if report.policy and "/" not in name:
                self._values[f"{name}/{report.policy}"].append(value)
        if report.policy:
            self._scores[report.policy].extend(report.scores)

    def take(self) -> Row:
        row: Row = {name: statistics.fmean(values) for name, values in self._values.items()}
        # A mean would make a curriculum's stage depend on how many blocks fit between two rows.
        row |= {name: values[-1] for name, values in self._values.items() if name.startswith("schedule/")}
        self._values.clear()
        if self._steps:
            row["reward_per_step"] = self._raw_rewards / self._steps
        row |= self.named("ongoing_info", mean_numbers(self._ongoing))
        self._steps, self._raw_rewards = 0, 0.0
        self._ongoing.clear()
        if self._recent:
            row["train_score"] = statistics.fmean(episode.score for episode in self._recent)
            if by_policy := {name: statistics.fmean(scores) for name, scores in self._scores.items() if scores}:
                row |= {f"train_score/{name}": score for name, score in by_policy.items()}
                row["train_score"] = statistics.fmean(by_policy.values())
            row["episode_length"] = statistics.fmean(episode.length for episode in self._recent)
            row |= self.named("train_info", mean_numbers(episode.numbers for episode in self._recent))
        return {"episodes": self.episodes, **{name: value for name, value in row.items() if math.isfinite(value)}}

    def named(self, prefix: str, numbers: dict[str, float]) -> Row:
        """For a row: those of an env's numbers whose names were among the run's first."""
        for name in numbers:
            if len(self._info_names) < MOST_NAMES:
                self._info_names.add(name)
        if len(self._info_names) == MOST_NAMES and not self._has_left_out:
            self._has_left_out = True
            log.warning("Of the numbers in the env's info, only the first %d names are logged", MOST_NAMES)
        return {f"{prefix}/{name}": value for name, value in numbers.items() if name in self._info_names}
