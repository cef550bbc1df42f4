"""Printing raylearn's log."""

import logging
import sys
from contextlib import suppress

from raylearn.core.privacy import redacted

log = logging.getLogger("raylearn")


def _redact(record: logging.LogRecord) -> bool:
    record.msg = redacted(record.getMessage())
    record.args = ()
    return True


log.addFilter(_redact)


class _CurrentStderr(logging.Handler):
    """Looks the stream up each time, since the progress bar and notebooks replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            message = f"Warning: {message}"
        with suppress(OSError):  # a closed terminal must not keep the run from saving
            print(message, file=sys.stderr, flush=True)


def show_messages() -> None:
    """Print raylearn's log, unless the program has configured that logger itself."""
    if not log.handlers:
        log.addHandler(_CurrentStderr())
        log.propagate = False
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)


def number(value: float) -> str:
    """Formats a value with at least four significant digits, whatever the env's units."""
    if 1e4 <= abs(value) + 0.5 < 1e15:
        return f"{value:,.0f}"
    return f"{value:.4g}"
