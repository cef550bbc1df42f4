"""Running every component in the calling process."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from raylearn.core.calls import Answer, Call, Content, Payload, Placement, Spawned, map_payloads, payload_count
from raylearn.core.machine import limited_threads, usable_cores
from raylearn.core.seeding import OwnGenerators
from raylearn.runtime.holder import Holder, Invoked, unwrap


class _Stored:
    """A copy whose arrays come back read-only, as from Ray's object store."""

    def __init__(self, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self._pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
        self._buffers = [bytes(buffer.raw()) for buffer in buffers]

    def load(self) -> Any:
        return pickle.loads(self._pickled, buffers=self._buffers)


def _delivered(argument: object) -> Any:
    """As an actor would get it: a copy, with its payloads opened."""
    if isinstance(argument, Payload | list):
        return map_payloads(_Stored.load, argument)
    return _Stored(argument).load()


class _LocalHolder(Holder):
    """With the threads and the global generators that it would have as an actor."""

    def __init__(self, threads: int) -> None:
        super().__init__()
        self.threads = threads
        self._generators = OwnGenerators()

    def invoke(self, method: str, payloads: int, *arguments: Any) -> Invoked:
        with self._generators.in_use():
            return super().invoke(method, payloads, *arguments)


class LocalRuntime:
    """A call runs at once, as it is made."""

    def __init__(self) -> None:
        self._limit = ExitStack()
        self._limited_to = 0

    def spawn(self, name: str, build: Callable[[], object], placement: Placement) -> Spawned:
        holder = _LocalHolder(placement.threads)
        placed = holder.invoke("ping", 0).answer
        built = holder.invoke("build", 0, build).answer
        self._limited_to = 0  # building may have loaded libraries
        return Spawned(holder, Call(placed, ()), Call(built, ()))

    def call(self, actor: _LocalHolder, method: Callable[..., object], *arguments: object) -> Call:
        if self._limited_to != actor.threads:
            self._limit.close()
            self._limited_to = actor.threads
            self._limit.enter_context(limited_threads(self._limited_to))
        answer, contents = actor.invoke(method.__name__, payload_count(method), *map(_delivered, arguments))
        return Call(_Stored(answer).load(), [_Stored(content) for content in contents])

    def wait(self, calls: Sequence[Call], timeout_seconds: float) -> Call | None:
        return calls[0] if calls else None

    def get(self, call: Call) -> Answer:
        return unwrap(call.reply, call.references)

    def fetch(self, payload: Payload[Content], timeout_seconds: float) -> Content:
        return _delivered(payload).content

    def beats(self, actor: Holder) -> int:
        return 0

    def interrupt(self, actor: Holder) -> None:
        """No call is running while the driver is."""

    def find_cut_off(self) -> Sequence[object]:
        return []

    def kill(self, actor: Holder) -> None:
        actor.invoke("close", 0)

    def can_grow(self) -> bool:
        return False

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
