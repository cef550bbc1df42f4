"""Printing raylearn's log."""

import logging
import sys
from contextlib import suppress

from raylearn.core.privacy import redacted

log = logging.getLogger("raylearn")


def _redact(record: logging.LogRecord) -> bool:
    record.msg, record.args = redacted(record.getMessage()), ()
    return True


log.addFilter(_redact)


class _CurrentStderr(logging.Handler):
    """Looks the stream up each time, since the progress bar and notebooks replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        with suppress(OSError):  # a closed terminal must not keep the run from saving
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def show_messages() -> None:
    """Print raylearn's log, unless the program has configured that logger itself."""
    if not log.handlers:
        log.addHandler(_CurrentStderr())
        log.propagate = False
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)


def number(value: float) -> str:
    """To four significant digits, whatever the env's units."""
    return f"{value:,.0f}" if 1e4 <= abs(value) + 0.5 < 1e15 else f"{value:.4g}"
