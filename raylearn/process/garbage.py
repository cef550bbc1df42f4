"""Keeping Python's garbage collector out of the way while large libraries load."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """What imports make stays, so the garbage collector need not walk it again and again, now or later."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(*thresholds)
