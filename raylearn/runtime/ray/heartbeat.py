"""Reaching an actor while it is busy with a call, through Ray's key-value store.

A second thread for calls would do it too, but Ray would then run the component outside the main thread, which
many simulators need, and no longer keep its calls in order.
"""

import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ray.experimental import internal_kv

from raylearn.process import heartbeat
from raylearn.runtime.ray.head import unless_stopping

_NAMESPACE = "raylearn"


@dataclass(frozen=True)
class HeartbeatChannel:
    key: str

    @staticmethod
    def new() -> "HeartbeatChannel":
        return HeartbeatChannel(uuid.uuid4().hex)

    def report(self, beats: int) -> None:
        """Publishes the actor's progress, and looks for the driver's request to stop."""
        with suppress(Exception):  # the driver takes silence for what it is
            internal_kv._internal_kv_put(f"{self.key}/beats", str(beats), namespace=_NAMESPACE)
            if internal_kv._internal_kv_exists(f"{self.key}/interrupt", namespace=_NAMESPACE):
                heartbeat.set_interrupted(True)

    def beats(self) -> int:
        read = partial(internal_kv._internal_kv_get, f"{self.key}/beats", namespace=_NAMESPACE)
        return int(unless_stopping(read, None) or 0)

    def interrupt(self) -> None:
        put = partial(internal_kv._internal_kv_put, f"{self.key}/interrupt", "1", namespace=_NAMESPACE)
        unless_stopping(put, None, waits=False)

    def close(self) -> None:
        delete = partial(internal_kv._internal_kv_del, self.key, del_by_prefix=True, namespace=_NAMESPACE)
        unless_stopping(delete, None, waits=False)
