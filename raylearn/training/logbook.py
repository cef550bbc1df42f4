"""What a run has done so far, as a row of its metrics, as its summary, and as the totals in a checkpoint."""

import math
import statistics
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from raylearn.core.logging import log
from raylearn.dataflow.actor_group import ActorGroup
from raylearn.dataflow.flow import Flow
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.planning.planner import ResolvedConfig
from raylearn.policy.description import describe_policies
from raylearn.records.info_numbers import MOST_NAMES, mean_numbers
from raylearn.records.messages import RECENT_EPISODES, EpisodeStats, Report, State
from raylearn.settings.variables import fingerprints
from raylearn.store.rows import Row
from raylearn.training.health import Health
from raylearn.training.prices import Prices
from raylearn.training.scoreboard import Scoreboard

SUMMARY_FORMAT_VERSION = 1
_SHORTEST_RATE_SECONDS = 0.1  # a shorter span gives wild rates


def _busy_shares(
    members: Sequence[ManagedActor[Any]], seconds: float, worked_before: dict[ManagedActor[Any], float]
) -> Row:
    """Returns for each role the share of `seconds` that its actors spent in calls."""
    by_role = defaultdict(list)
    for member in members:
        worked_seconds = member.worked_seconds - worked_before.get(member, 0.0)
        by_role[member.role].append(worked_seconds / max(seconds, 1e-9))
    return {role: min(1.0, max(0.0, statistics.fmean(shares))) for role, shares in by_role.items()}


class MetricsAggregator:
    """The means of what was reported since they were last taken, and of the last 100 episodes."""

    def __init__(self, episodes: int = 0) -> None:
        self.episodes = episodes
        self._recent: deque[EpisodeStats] = deque(maxlen=RECENT_EPISODES)
        self._values: dict[str, list[float]] = defaultdict(list)
        self._scores: dict[str, deque[float]] = defaultdict(partial(deque, maxlen=RECENT_EPISODES))
        """With several policies, the recent scores of each."""
        self._steps = 0
        self._raw_rewards = 0.0
        self._ongoing: deque[dict[str, float]] = deque(maxlen=RECENT_EPISODES)
        self._info_names: set[str] = set()
        self._has_left_out = False

    def record(self, report: Report) -> None:
        self.episodes += len(report.scores)
        self._recent.extend(report.episodes)
        self._steps += report.steps
        self._raw_rewards += report.raw_rewards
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
        self._steps = 0
        self._raw_rewards = 0.0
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
        """Returns the env's numbers as part of a row. Only the first names that the run has seen are kept."""
        for name in numbers:
            if len(self._info_names) < MOST_NAMES:
                self._info_names.add(name)
        if len(self._info_names) == MOST_NAMES and not self._has_left_out:
            self._has_left_out = True
            log.warning("Of the numbers in the env's info, only the first %d names are logged", MOST_NAMES)
        return {f"{prefix}/{name}": value for name, value in numbers.items() if name in self._info_names}


class _Counters(NamedTuple):
    seconds: float
    steps: int
    updates: int
    busy_seconds: dict[ManagedActor[Any], float]


class Times(NamedTuple):
    """How this command has spent its time. The rest of the total went into saving and shutting down."""

    startup_seconds: float
    train_seconds: float
    closing_evaluation_seconds: float
    total_seconds: float


class Logbook:
    def __init__(
        self, resolved: ResolvedConfig, actor_group: ActorGroup, scoreboard: Scoreboard, saved: State | None
    ) -> None:
        self._resolved = resolved
        self._actor_group = actor_group
        self._scoreboard = scoreboard
        self.prices = Prices(resolved, saved)
        saved = saved or {"totals": {}, "calls": {}}
        totals = saved["totals"]
        self.seconds_before = totals.get("train_seconds", 0.0)
        actor_group.restarts = totals.get("restarts", 0)
        self.metrics = MetricsAggregator(totals.get("episodes", 0))
        self.health = Health(resolved, totals)
        self.calls: Counter[str] = Counter(saved["calls"])
        """The simulator's steps by their purpose, apart from the training's."""
        self._began_at = time.monotonic()
        self._stopped_at: float | None = None
        self._startup_seconds = 0.0
        self.closing_evaluation_seconds = 0.0
        """What the last evaluation and the verdict took, after training had stopped."""
        self._previous = _Counters(seconds=0.0, steps=0, updates=0, busy_seconds={})
        self._busy: Row = {}

    @property
    def seconds(self) -> float:
        return (self._stopped_at or time.monotonic()) - self._began_at

    @property
    def total_seconds(self) -> float:
        """The training time, including that before a resume."""
        return self.seconds_before + self.seconds

    @property
    def times(self) -> Times:
        return Times(
            startup_seconds=self._startup_seconds,
            train_seconds=self.seconds,
            closing_evaluation_seconds=self.closing_evaluation_seconds,
            total_seconds=self._startup_seconds + time.monotonic() - self._began_at,
        )

    @property
    def has_stopped(self) -> bool:
        return self._stopped_at is not None

    def start_clock(self, flow: Flow[Any, Any], command_started_at: float) -> None:
        self._began_at = time.monotonic()
        self._startup_seconds = self._began_at - command_started_at
        for member in self._actor_group.members:
            member.busy_seconds = 0.0
        self._previous = self._counters(flow)

    def stop_clock(self) -> None:
        if self._stopped_at is None:
            self._stopped_at = time.monotonic()
            self._busy = _busy_shares(self._actor_group.members, self.seconds, worked_before={})

    def record(self, report: Report) -> None:
        self.metrics.record(report)
        self.health.record(report)
        self._scoreboard.note_training(report)
        self.prices.note_training(report)

    def take_row(self, flow: Flow[Any, Any]) -> Row:
        """The totals, with the rates and the means since the previous row."""
        row: Row = {
            "steps": flow.steps,
            "train_seconds": self.total_seconds,
            "simulator_calls": flow.played_steps + self.calls.total(),
            "updates": flow.updates,
            "samples": flow.samples,
            "restarts": self._actor_group.restarts,
        }
        seconds, steps, updates, busy = self._previous
        elapsed = self.seconds - seconds
        if elapsed > _SHORTEST_RATE_SECONDS:
            self._previous = self._counters(flow)
            row["steps_per_second"] = (flow.steps - steps) / elapsed
            row["updates_per_second"] = max(0, flow.updates - updates) / elapsed
            shares = _busy_shares(self._actor_group.members, elapsed, busy)
            row |= {f"busy_{role}": share for role, share in shares.items()}
        return row | flow.metrics() | self.prices.metrics() | self.metrics.take()

    def for_checkpoint(self, flow: Flow[Any, Any]) -> State:
        totals = {
            "train_seconds": self.total_seconds,
            "restarts": self._actor_group.restarts,
            "episodes": self.metrics.episodes,
        }
        return {
            "policies": describe_policies(self._resolved),
            **self._scoreboard.state_dict(),
            **self.prices.state_dict(),
            "steps": flow.steps,
            "calls": dict(self.calls),
            "config": self._resolved.stored_config,
            "variables": fingerprints(self._resolved.config.references),
            "totals": totals | self.health.state_dict(),
        }

    def summary(self, flow: Flow[Any, Any], stopped_by: str | None) -> Row:
        return {
            "format_version": SUMMARY_FORMAT_VERSION,
            "steps": flow.steps,
            "updates": flow.updates,
            "samples": flow.samples,
            "episodes": self.metrics.episodes,
            "train_seconds": self.total_seconds,
            "startup_seconds": self._startup_seconds,
            "closing_seconds": time.monotonic() - self._began_at - self.seconds,
            "simulator_calls": flow.played_steps + self.calls.total(),
            "calls": {"training": flow.played_steps, **+self.calls},
            **self._scoreboard.summary(),
            **self.prices.summary(),
            "restarts": self._actor_group.restarts,
            "stopped_by": stopped_by,
            "busy": self._busy,
            **flow.metrics(),
        }

    def _counters(self, flow: Flow[Any, Any]) -> _Counters:
        busy = {member: member.worked_seconds for member in self._actor_group.members}
        return _Counters(seconds=self.seconds, steps=flow.steps, updates=flow.updates, busy_seconds=busy)
