"""Turning Ctrl-C and SIGTERM into a request to save and stop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SAME_PRESS_SECONDS = 1.0


class Interrupted(KeyboardInterrupt):
    """A signal ended the run. If training had begun, the run was saved first."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class Signals:
    def __init__(self) -> None:
        self.received: int | None = None
        self._received_at = 0.0

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Within this, the first signal only sets `received`; a later one interrupts at once."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        previous = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received, self._received_at = number, time.monotonic()
        elif time.monotonic() - self._received_at > _SAME_PRESS_SECONDS:  # launchers forward a group's signal
            raise Interrupted(number)

    def raise_if_received(self) -> None:
        if self.received is not None:
            raise Interrupted(self.received)
