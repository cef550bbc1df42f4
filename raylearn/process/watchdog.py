"""Getting out of an env that hangs in this very process, where there is no actor to replace."""

import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from raylearn.process import heartbeat
from raylearn.process.handlers import handling, is_main_thread

_LOOK_SECONDS = 0.1
_GRACE_SECONDS = 1.0  # envs in other processes get to report their own timeout first
_SIGNAL = signal.SIGURG  # simulators have no use for it, as some have for SIGALRM


class Watchdog:
    """While `timeout_seconds` is set, code that makes no progress for that long gets a TimeoutError, also out of a
    blocking call. If the run is stopping, it is interrupted sooner."""

    def __init__(self) -> None:
        self.timeout_seconds: float | None = None
        self._quiet_seconds = 0.0

    def watch(self, timeout_seconds: float | None) -> None:
        self.timeout_seconds = timeout_seconds
        self._quiet_seconds = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        if not is_main_thread():
            yield
            return
        is_over = threading.Event()
        looker = threading.Thread(target=self._keep_looking, args=(threading.get_ident(), is_over), daemon=True)
        with handling(_SIGNAL, self._break_in):
            looker.start()
            try:
                yield
            finally:
                is_over.set()
                looker.join()

    def _keep_looking(self, main_thread: int, is_over: threading.Event) -> None:
        """It counts its looks and not the clock's seconds, since a process that was suspended has not hung."""
        beats = heartbeat.beats()
        while not is_over.wait(_LOOK_SECONDS):
            before = beats
            beats = heartbeat.beats()
            if beats == before:
                self._quiet_seconds += _LOOK_SECONDS
            else:
                self._quiet_seconds = 0.0
            if self._is_overdue():
                signal.pthread_kill(main_thread, _SIGNAL)

    def _is_overdue(self) -> bool:
        timeout_seconds = self.timeout_seconds
        if timeout_seconds is None:
            return False
        if heartbeat.is_interrupted():
            return self._quiet_seconds > _GRACE_SECONDS
        return self._quiet_seconds > _GRACE_SECONDS + timeout_seconds

    def _break_in(self, number: int, frame: FrameType | None) -> None:
        if not self._is_overdue() or _is_in_debugger(frame):
            return
        self._quiet_seconds = 0.0
        if heartbeat.is_interrupted():
            raise heartbeat.CallInterrupted
        raise TimeoutError(f"no answer for {self.timeout_seconds:g} s (faults.timeout_seconds)")


def _is_in_debugger(frame: FrameType | None) -> bool:
    modules = {caller.f_globals.get("__name__") for caller, _ in traceback.walk_stack(frame)}
    return "pydevd" in sys.modules or "bdb" in modules


@contextmanager
def watching_for_hangs(timeout_seconds: float) -> Iterator[None]:
    watchdog = Watchdog()
    watchdog.watch(timeout_seconds)
    with watchdog.running():
        yield


@contextmanager
def calling_after(seconds: float, function: Callable[..., object], *arguments: object) -> Iterator[None]:
    """Calls it from another thread, if the block takes that long. Once the block has ended, no call can follow."""
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), function, arguments)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
