"""Signal handlers that stay in this process.

A forked child inherits Python's handlers. With raylearn's, a simulator's helper would ignore its `terminate()`.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

Handler = Callable[[int, FrameType | None], object]
_own: list[tuple[int, object]] = []
_forking = threading.local()


def is_main_thread() -> bool:
    """No other thread can set a handler, or be interrupted by one."""
    return threading.current_thread() is threading.main_thread()


@contextmanager
def handling(number: int, handler: Handler) -> Iterator[None]:
    if not is_main_thread():
        yield
        return
    _own.append((number, handler))
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous or signal.SIG_DFL)
        _own.remove((number, handler))


def disregard(*numbers: int) -> None:
    """Handles these signals by doing nothing. One that is blocked or ignored would stay so in child programs."""
    for number in numbers:
        signal.signal(number, lambda *_: None)
        _own.append((number, signal.getsignal(number)))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)


def _before_fork() -> None:
    """A signal that reached the child before its handlers were reset would be lost, so it has to wait."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [number for number, _ in _own])


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _after_fork_in_child() -> None:
    for number, handler in _own:
        if signal.getsignal(number) != handler:
            continue
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)
        else:
            signal.signal(number, signal.SIG_DFL)
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
