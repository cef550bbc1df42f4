"""Running every component in the calling process."""

import math
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from raylearn.core.seeding import OwnGenerators
from raylearn.process.machine import keeping_directory, limited_threads, usable_cores
from raylearn.process.watchdog import Watchdog
from raylearn.runtime.calls import (
    Call,
    CallResult,
    Content,
    Payload,
    Placement,
    SpawnedActor,
    map_payloads,
    payload_count,
)
from raylearn.runtime.component_host import ComponentHost, Invocation, unwrap


class _StoredCopy:
    """A copy whose arrays come back read-only, as from Ray's object store."""

    def __init__(self, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self._pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
        self._buffers = [bytes(buffer.raw()) for buffer in buffers]

    def load(self) -> Any:
        return pickle.loads(self._pickled, buffers=self._buffers)


def _delivered(argument: object) -> Any:
    """Returns the argument as an actor would get it: a copy, with its payloads opened."""
    if isinstance(argument, Payload | list):
        return map_payloads(_StoredCopy.load, argument)
    return _StoredCopy(argument).load()


class _LocalHost(ComponentHost):
    """Gives its component the threads, global generators and working directory that it would have as an actor."""

    def __init__(self, placement: Placement, watchdog: Watchdog) -> None:
        super().__init__()
        self.threads = placement.threads
        self.timeout_seconds: float | None = None
        self._watchdog = watchdog
        self._generators = OwnGenerators()
        self._directory = os.getcwd()

    def invoke(self, method: str, payloads: int, *arguments: Any) -> Invocation:
        with self._generators.in_use(), keeping_directory():
            with suppress(OSError):  # a simulator may have removed its scratch folder
                os.chdir(self._directory)
            invocation = super().invoke(method, payloads, *arguments)
            with suppress(OSError):
                self._directory = os.getcwd()
            return invocation

    def _run(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        self._watchdog.watch(self.timeout_seconds)
        try:
            return function(*arguments)
        finally:
            self._watchdog.watch(None)


class LocalRuntime:
    """A call runs at once, as it is made."""

    def __init__(self, timeout_seconds: float = math.inf, start_seconds: float = math.inf) -> None:
        """An env may go without progress for `timeout_seconds` in a call, and `start_seconds` while it is made."""
        self._timeout_seconds = timeout_seconds
        self._start_seconds = start_seconds
        self._limit = ExitStack()
        self._limited_to = 0
        self._watchdog = Watchdog()
        self._watching = ExitStack()
        if timeout_seconds < math.inf:
            self._watching.enter_context(self._watchdog.running())

    def spawn(self, name: str, build: Callable[[], object], placement: Placement) -> SpawnedActor:
        host = _LocalHost(placement, self._watchdog)
        placed = host.invoke("ping", 0).answer
        if placement.runs_envs:
            host.timeout_seconds = self._start_seconds
        built = host.invoke("build", 0, build).answer
        if placement.runs_envs:
            host.timeout_seconds = self._timeout_seconds
        self._limited_to = 0  # building may have loaded libraries
        return SpawnedActor(host, Call(placed, ()), Call(built, ()))

    def call(self, actor: _LocalHost, method: Callable[..., object], *arguments: object) -> Call:
        if self._limited_to != actor.threads:
            self._limit.close()
            self._limited_to = actor.threads
            self._limit.enter_context(limited_threads(self._limited_to))
        answer, contents = actor.invoke(method.__name__, payload_count(method, arguments), *map(_delivered, arguments))
        return Call(_StoredCopy(answer).load(), [_StoredCopy(content) for content in contents])

    def wait(self, calls: Sequence[Call], timeout_seconds: float) -> Call | None:
        if not calls:
            return None
        return calls[0]

    def get(self, call: Call) -> CallResult:
        return unwrap(call.reply, call.references)

    def fetch(self, payload: Payload[Content], timeout_seconds: float) -> Content:
        return _delivered(payload).content

    def beats(self, actor: ComponentHost) -> int:
        return 0

    def interrupt(self, actor: ComponentHost) -> None:
        """No call is running while the driver is."""

    def find_cut_off(self) -> Sequence[object]:
        return []

    def kill(self, actor: ComponentHost) -> None:
        actor.invoke("close", 0)

    def is_shutting_down(self) -> bool:
        return False

    def can_grow(self) -> bool:
        return False

    def cores(self) -> int:
        return usable_cores()

    def driver_resources(self) -> Mapping[str, float]:
        return {"CPU": usable_cores()}

    def joining_variables(self) -> dict[str, str]:
        return {}

    def gpus(self) -> int:
        import torch

        return torch.cuda.device_count()

    def shortfall(self, placements: Sequence[Placement]) -> str | None:
        return None

    def open_dashboard(self) -> None:
        """There is none."""

    def export_metrics(self, metrics: Mapping[str, float]) -> None:
        """There is no dashboard to export to."""

    def close(self) -> None:
        self._watching.close()
        self._limit.close()
