"""Asking Ray's head, which the signal that stops a run may have killed. Ray would wait a minute, and then exit."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from raylearn.process import heartbeat

Result = TypeVar("Result")
_PATIENCE_SECONDS = 0.2
_KNOCK_SECONDS = 1.5


def unless_stopping(request: Callable[[], Result], otherwise: Result, waits: bool = True) -> Result:
    """Returns the request's result, or `otherwise` if it fails or the run is stopping. The request has a thread of its
    own, so that this one can hear a signal meanwhile. Without `waits`, it gets only a moment in any case."""
    results = [otherwise]

    def attempt() -> None:
        with suppress(Exception):
            results.append(request())

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(_PATIENCE_SECONDS)
    while waits and thread.is_alive() and not heartbeat.is_interrupted():
        thread.join(_PATIENCE_SECONDS)
    return results[-1]


def answers(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), _KNOCK_SECONDS).close()
    except OSError:
        return False
    return True
