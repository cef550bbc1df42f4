"""Reaching an actor while it is busy with a call, through Ray's key-value store.

A second thread for calls would do it too, but Ray would then run the component outside the main thread, which
many simulators need, and no longer keep its calls in order.
"""

import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ray.experimental import internal_kv

from raylearn.core import pulse

_NAMESPACE = "raylearn"
_PATIENCE_SECONDS = 0.2


@dataclass(frozen=True)
class SideLine:
    key: str

    @staticmethod
    def new() -> "SideLine":
        return SideLine(uuid.uuid4().hex)

    def report(self, beats: int) -> None:
        """In the actor."""
        with suppress(Exception):  # the driver takes silence for what it is
            internal_kv._internal_kv_put(f"{self.key}/beats", str(beats), namespace=_NAMESPACE)
            if internal_kv._internal_kv_exists(f"{self.key}/interrupt", namespace=_NAMESPACE):
                pulse.set_interrupted(True)

    def beats(self) -> int:
        return int(internal_kv._internal_kv_get(f"{self.key}/beats", namespace=_NAMESPACE) or 0)

    def interrupt(self) -> None:
        _without_hanging(lambda: internal_kv._internal_kv_put(f"{self.key}/interrupt", "1", namespace=_NAMESPACE))

    def close(self) -> None:
        _without_hanging(lambda: internal_kv._internal_kv_del(self.key, del_by_prefix=True, namespace=_NAMESPACE))


def _without_hanging(request: Callable[[], object]) -> None:
    """At a run's end, the signal that stops it may have killed Ray too."""

    def attempt() -> None:
        with suppress(Exception):
            request()

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(_PATIENCE_SECONDS)
