"""Running every component in the calling process."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from raylearn.core.interfaces import Call, Placement
from raylearn.core.machine import limited_threads, usable_cores
from raylearn.runtime.host import Host, unwrap


class _Stored:
    """A copy whose arrays come back read-only, as from Ray's object store."""

    def __init__(self, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self._pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
        self._buffers = [bytes(buffer.raw()) for buffer in buffers]

    def load(self) -> Any:
        return pickle.loads(self._pickled, buffers=self._buffers)


class LocalRuntime:
    """A call runs at once, as it is made, with the threads that its actor would have on Ray."""

    def __init__(self) -> None:
        self._threads: dict[Host, int] = {}
        self._limit = ExitStack()
        self._limited_to = 0

    def spawn(self, name: str, build: Callable[[], Any], placement: Placement) -> tuple[Any, Call, Call]:
        host = Host()
        self._threads[host] = placement.threads
        placed, built = (Call(host.invoke(*call)[0], ()) for call in (("ping", 0), ("build", 0, build)))
        self._limited_to = 0  # building may have loaded libraries
        return host, placed, built

    def call(self, actor: Any, method: str, *arguments: Any, payloads: int = 0) -> Call:
        if self._limited_to != self._threads[actor]:
            self._limit.close()
            self._limited_to = self._threads[actor]
            self._limit.enter_context(limited_threads(self._limited_to))
        copies = [(value if isinstance(value, _Stored) else _Stored(value)).load() for value in arguments]
        timed, returned = actor.invoke(method, payloads, *copies)
        return Call(_Stored(timed).load(), [_Stored(payload) for payload in returned])

    def wait(self, calls: Sequence[Call], timeout_seconds: float) -> Call | None:
        return calls[0] if calls else None

    def get(self, call: Call) -> tuple[Any, float]:
        return unwrap(call.result)

    def fetch(self, payload: Any) -> Any:
        return payload.load()

    def kill(self, actor: Any) -> None:
        actor.invoke("close", 0)
        self._threads.pop(actor, None)

    def cores(self) -> int:
        return usable_cores()

    def gpus(self) -> int:
        import torch

        return torch.cuda.device_count()

    def shortfall(self, placements: Sequence[Placement]) -> str | None:
        return None

    def export_metrics(self, metrics: Mapping[str, float]) -> None:
        """There is no dashboard to export to."""

    def close(self) -> None:
        self._limit.close()
