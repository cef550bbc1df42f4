"""Heartbeats that show a long call's progress, and are the places at which it can be cut short.

A process serves one call at a time, so it has one count of beats.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

WATCH_SECONDS = 0.2
_HEARTBEATS_PER_TIMEOUT = 100


class CallInterrupted(KeyboardInterrupt):
    """The run is stopping. Like Ctrl-C, this passes through code that catches errors."""


@dataclass
class _HeartbeatState:
    beats: int = 0
    call_began_at: float | None = None
    is_interrupted: bool = False


_state = _HeartbeatState()


@dataclass
class Progress:
    """When another process's count of beats was last read, and when it was last seen to change."""

    changed_at: float = 0.0
    looked_at: float = 0.0
    beats: int = 0

    def note(self, beats: int, now: float) -> None:
        if beats != self.beats:
            self.changed_at = now
        self.beats = beats
        self.looked_at = now


def _is_in_long_call() -> bool:
    began_at = _state.call_began_at
    return began_at is not None and time.monotonic() - began_at > WATCH_SECONDS


def beat() -> None:
    """Call this after each unit of work, such as an env's step or an update, at a point where the state is whole."""
    _state.beats += 1
    if _state.is_interrupted and _is_in_long_call():
        raise CallInterrupted


def note_progress() -> None:
    """A beat at which nothing can be cut short, from any thread."""
    _state.beats += 1


def beats() -> int:
    return _state.beats


def is_interrupted() -> bool:
    return _state.is_interrupted


def set_interrupted(is_interrupted: bool) -> None:
    """While this is set, a long call in this process ends at its next beat."""
    _state.is_interrupted = is_interrupted


@contextmanager
def in_call() -> Iterator[None]:
    _state.call_began_at = time.monotonic()
    try:
        yield
    finally:
        _state.call_began_at = None


def heartbeat_seconds(timeout_seconds: float) -> float:
    """The time between reports for actors that may be many, since each report is a request to Ray's head."""
    return max(WATCH_SECONDS, timeout_seconds / _HEARTBEATS_PER_TIMEOUT)


def watch(report: Callable[[int], None], every_seconds: float = WATCH_SECONDS) -> None:
    """From now on a thread reports the number of beats while a call takes long. Short calls cost nothing."""

    def keep_reporting() -> None:
        while True:
            time.sleep(every_seconds)
            if _is_in_long_call():
                report(_state.beats)

    threading.Thread(target=keep_reporting, daemon=True).start()
