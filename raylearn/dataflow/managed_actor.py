"""One actor of a run, as the driver knows it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from raylearn.runtime.calls import Placement

Component = TypeVar("Component")


def make_ready(member: "ManagedActor[Any]") -> None:
    member.ready = True


@dataclass(eq=False)
class ManagedActor(Generic[Component]):
    """A place in an `ActorGroup`. It outlives the actors that fill it, each of which is one incarnation."""

    role: str
    name: str
    build: Callable[[int], Callable[[], Component]]
    """Takes the incarnation, and returns the component's constructor."""
    place: Callable[[], Placement]
    on_built: Callable[["ManagedActor[Component]"], None] = make_ready
    """Restores the component's state, and sets `ready`."""
    on_lost: Callable[["ManagedActor[Component]"], None] = lambda member: None
    partners: Sequence["ManagedActor[Component]"] = ()
    """The members, with this one, that cannot work without each other and so are replaced together."""
    is_awaited: bool = True
    """False if training may begin once it has a place, while it is still loading."""
    actor: object = None
    placed: bool = False
    """Its process has started on some node."""
    ready: bool = False
    """Its component is built and restored."""
    is_lost: bool = False
    has_worked: bool = False
    """This incarnation has answered a call since it became ready."""
    incarnation: int = 0
    """How many times it has been replaced."""
    failures: float = 0.0
    busy_seconds: float = 0.0
    ordered_calls: int = 0
    """How many calls that feed learning it has in flight."""
    heard_at: float = field(default_factory=time.monotonic)
    """When it last answered, or showed progress."""
    answered_at: float = 0.0
    beats: int = 0
    heartbeat_seconds: float = 0.0
    quiet_seconds: float = 0.0
    """How long it has owed an answer without any progress."""
    longest_quiet_seconds: float = 0.0
    """The longest silence after which it did go on."""
    running_seconds: float = 0.0
    """How long its present call has taken so far."""

    @property
    def worked_seconds(self) -> float:
        return self.busy_seconds + self.running_seconds

    @property
    def is_free(self) -> bool:
        return self.ready and not self.ordered_calls

    @property
    def delays_start(self) -> bool:
        if self.ready:
            return False
        return self.is_awaited or not self.placed

    def note_answer(self, now: float) -> None:
        self.answered_at = now
        self.running_seconds = 0.0
        self._note_progress(now)

    def note_beats(self, beats: int, now: float) -> None:
        if beats != self.beats:
            self.beats = beats
            self._note_progress(now)

    def note_wait(self, owed_since: float, now: float) -> None:
        """Brings the seconds of its present call, and of its silence, up to date."""
        self.running_seconds = 0.0
        if self.ready:
            self.running_seconds = now - owed_since
        self.quiet_seconds = max(0.0, now - max(owed_since, self.heard_at) - self.heartbeat_seconds)

    def note_loss(self) -> None:
        self.is_lost = True
        self.placed = False
        self.ready = False
        self.has_worked = False
        self.beats = 0
        self.quiet_seconds = 0.0
        self.running_seconds = 0.0

    def _note_progress(self, now: float) -> None:
        self.longest_quiet_seconds = max(self.longest_quiet_seconds, self.quiet_seconds)
        self.heard_at = now
        self.quiet_seconds = 0.0
