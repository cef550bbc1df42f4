"""Turning Ctrl-C, SIGTERM and SIGHUP into a request to save and stop."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from raylearn.core.errors import Interrupted
from raylearn.process import heartbeat
from raylearn.process.handlers import handling
from raylearn.process.watchdog import calling_after

_SAME_PRESS_SECONDS = 1.0
_OVERTIME_SECONDS = 1.0


class Signals:
    def __init__(self) -> None:
        self.received: int | None = None
        self.is_deferring = False
        """While there is something to save, the first signal only sets `received`. A later one interrupts at once."""
        self._received_at = 0.0

    @contextmanager
    def handled(self) -> Iterator[None]:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            numbers.append(signal.SIGHUP)
        with ExitStack() as stack:
            stack.callback(heartbeat.set_interrupted, False)
            for number in numbers:
                stack.enter_context(handling(number, self._handle))
            yield

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received = number
            self._received_at = time.monotonic()
            if not self.is_deferring:
                raise Interrupted(number)
            heartbeat.set_interrupted(True)  # with runtime: local, the call runs in this process
        elif number != signal.SIGHUP and time.monotonic() - self._received_at > _SAME_PRESS_SECONDS:
            raise Interrupted(number)  # not sooner, since launchers forward a group's signal

    def raise_if_received(self) -> None:
        if self.received is not None:
            raise Interrupted(self.received)


@contextmanager
def interrupting_after(seconds: float) -> Iterator[None]:
    """With runtime: local, a long call would keep the loop from seeing that the time is up."""
    try:
        with calling_after(seconds + _OVERTIME_SECONDS, heartbeat.set_interrupted, True):
            yield
    finally:
        heartbeat.set_interrupted(False)
