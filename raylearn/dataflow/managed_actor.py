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
    role: str
    name: str
    build: Callable[[int], Callable[[], Component]]
    """From the number of times this member has been replaced to its component's constructor."""
    place: Callable[[], Placement]
    on_built: Callable[["ManagedActor[Component]"], None] = make_ready
    """Restores the component's state, and sets `ready`."""
    on_lost: Callable[["ManagedActor[Component]"], None] = lambda member: None
    partners: Sequence["ManagedActor[Component]"] = ()
    """Members that cannot work without each other, so are replaced together."""
    is_awaited: bool = True
    """False if training may begin once it has a place, while it is still loading."""
    actor: object = None
    placed: bool = False
    ready: bool = False
    is_lost: bool = False
    has_worked: bool = False
    incarnation: int = 0
    failures: float = 0.0
    busy_seconds: float = 0.0
    ordered_calls: int = 0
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

    def heard(self, now: float) -> None:
        self.longest_quiet_seconds = max(self.longest_quiet_seconds, self.quiet_seconds)
        self.heard_at, self.quiet_seconds = now, 0.0

    @property
    def worked_seconds(self) -> float:
        return self.busy_seconds + self.running_seconds
