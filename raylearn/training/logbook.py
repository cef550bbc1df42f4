"""What a run has done so far, as a row of its metrics, as its summary, and as the totals in a checkpoint."""

import time
from collections import Counter
from typing import Any, NamedTuple

from raylearn.dataflow.actor_group import ActorGroup
from raylearn.dataflow.flow import Flow
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.planning.planner import ResolvedConfig
from raylearn.policy.description import describe_policies
from raylearn.records.messages import Report, State
from raylearn.settings.variables import fingerprints
from raylearn.store.rows import Row
from raylearn.training.aggregator import MetricsAggregator, busy_shares
from raylearn.training.health import Health
from raylearn.training.scoreboard import Scoreboard

SUMMARY_FORMAT_VERSION = 1
_SHORTEST_RATE_SECONDS = 0.1  # a shorter span gives wild rates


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
        self._resolved, self._actor_group, self._scoreboard = resolved, actor_group, scoreboard
        totals = saved["totals"] if saved else {}
        self.seconds_before, actor_group.restarts = totals.get("train_seconds", 0.0), totals.get("restarts", 0)
        self.metrics = MetricsAggregator(totals.get("episodes", 0))
        self.health = Health(resolved, totals)
        self.calls: Counter[str] = Counter(saved["calls"] if saved else {})
        """The simulator's steps by their purpose, apart from the training's."""
        self._began_at = time.monotonic()
        self._stopped_at: float | None = None
        self._startup_seconds = 0.0
        self.closing_evaluation_seconds = 0.0
        """What the last evaluation and the verdict took, after training had stopped."""
        self._previous = _Counters(0.0, 0, 0, {})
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
        total_seconds = self._startup_seconds + time.monotonic() - self._began_at
        return Times(self._startup_seconds, self.seconds, self.closing_evaluation_seconds, total_seconds)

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
            self._busy = busy_shares(self._actor_group.members, self.seconds)

    def record(self, report: Report) -> None:
        self.metrics.record(report)
        self.health.record(report)
        self._scoreboard.note_training(report)

    def take_row(self, flow: Flow[Any, Any]) -> Row:
        """The totals, with the rates and the means since the previous row."""
        row: Row = {
            "steps": flow.steps,
            "train_seconds": self.total_seconds,
            "simulator_calls": flow.steps + self.calls.total(),
        }
        row |= {"updates": flow.updates, "samples": flow.samples, "restarts": self._actor_group.restarts}
        seconds, steps, updates, busy = self._previous
        if (elapsed := self.seconds - seconds) > _SHORTEST_RATE_SECONDS:
            self._previous = self._counters(flow)
            row["steps_per_second"] = (flow.steps - steps) / elapsed
            row["updates_per_second"] = max(0, flow.updates - updates) / elapsed
            shares = busy_shares(self._actor_group.members, elapsed, busy)
            row |= {f"busy_{role}": share for role, share in shares.items()}
        return row | flow.metrics() | self.metrics.take()

    def for_checkpoint(self, flow: Flow[Any, Any]) -> State:
        totals = {"train_seconds": self.total_seconds, "restarts": self._actor_group.restarts}
        totals["episodes"] = self.metrics.episodes
        return {
            "policies": describe_policies(self._resolved),
            **self._scoreboard.state_dict(),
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
            "simulator_calls": flow.steps + self.calls.total(),
            "calls": {"training": flow.steps, **+self.calls},
            **self._scoreboard.summary(),
            "restarts": self._actor_group.restarts,
            "stopped_by": stopped_by,
            "busy": self._busy,
            **flow.metrics(),
        }

    def _counters(self, flow: Flow[Any, Any]) -> _Counters:
        busy = {member: member.worked_seconds for member in self._actor_group.members}
        return _Counters(self.seconds, flow.steps, flow.updates, busy)
