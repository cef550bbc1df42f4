"""Copies of an env, spread over some hosts, and the requests that those are still to answer."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from raylearn.core.errors import EnvError, EnvLostError, InputError, suggest
from raylearn.envs.vector.copies import GroupMaker
from raylearn.envs.vector.hosts import CLOSE_SECONDS, Host, HostOptions, InlineHost, ProcessHost
from raylearn.process import heartbeat
from raylearn.process.machine import usable_cores
from raylearn.runtime.ray.releases import import_ray
from raylearn.runtime.settings import RaySettings
from raylearn.settings.serialization import own_copy

_BACKENDS = ("inline", "subprocess", "shared_memory", "ray")
_LOOK_SECONDS = 0.5
Ids = Sequence[int] | np.ndarray | None
"""The numbers of some copies. None stands for all."""


@dataclass(frozen=True)
class Hosting:
    backend: str
    processes: int | None
    timeout_seconds: float
    resources_per_env: Mapping[str, float] | None = None
    wait_seconds: float = 0.0
    """How long Ray's actors may wait for a node that has their resources."""


class Share(NamedTuple):
    """One host's part of a request for some copies."""

    host: Host
    positions: list[int] | slice
    """Where its copies stand in the request."""
    ids: Sequence[int]
    rows: Sequence[int]
    """Where they stand in the host's group."""


class HostPool:
    """Each host has a group of the copies. If one dies or does not answer in time, all are closed."""

    def __init__(
        self,
        make_group: GroupMaker,
        makers: Sequence[Callable[[], Any]],
        hosting: Hosting,
        descriptor: int | None = None,
    ) -> None:
        """`descriptor` is that of a file which child processes should be able to share."""
        if hosting.backend not in _BACKENDS:
            raise InputError(f"unknown vector backend {hosting.backend!r}{suggest(hosting.backend, _BACKENDS)}")
        if not makers or (hosting.processes is not None and hosting.processes < 1):
            raise InputError("a vector env needs at least one env and one process")
        if hosting.resources_per_env and hosting.backend != "ray":
            raise InputError("resources_per_env needs the ray backend")
        self.copies = len(makers)
        self.closed = False
        self.hosts: list[Host] = []
        self._timeout_seconds = hosting.timeout_seconds
        self._host_class = _host_class(hosting.backend)
        self._outstanding: dict[Host, deque[tuple[Sequence[int], float]]] = {}
        """For each host, the copies that its unanswered requests are for, and when those were sent."""
        self._progress: dict[Host, heartbeat.Progress] = {}
        try:
            self._start_hosts(hosting, descriptor)
            for host in self.hosts:
                self.send(host, host.ids, "open", make_group, [makers[copy] for copy in host.ids], host.ids[0])
            self.descriptions = self.gather(range(self.copies))
            """What the groups say of each copy."""
        except BaseException:
            self.close()
            raise
        self._host_of = [host for host in self.hosts for _ in host.ids]
        self._whole_shares = [
            Share(host, slice(host.ids[0], host.ids[-1] + 1), host.ids, range(len(host.ids))) for host in self.hosts
        ]

    def _start_hosts(self, hosting: Hosting, descriptor: int | None) -> None:
        count = _host_count(hosting, self.copies)
        for start, end in pairwise(self.copies * part // count for part in range(count + 1)):
            resources = {name: amount * (end - start) for name, amount in (hosting.resources_per_env or {}).items()}
            options = HostOptions(descriptor, resources, count <= usable_cores(), hosting.timeout_seconds)
            self.hosts.append(self._host_class(range(start, end), options))
        deadline = time.monotonic() + hosting.wait_seconds
        while shortfall := next(filter(None, (host.shortfall() for host in self.hosts)), None):
            if time.monotonic() >= deadline:
                raise InputError(shortfall)
            time.sleep(_LOOK_SECONDS)
            heartbeat.beat()

    def close(self) -> None:
        self.closed = True
        hosts, self.hosts = self.hosts, []
        deadline = time.monotonic() + CLOSE_SECONDS
        for host in hosts:
            host.begin_closing()
        for host in hosts:
            host.close(max(0.0, deadline - time.monotonic()))

    def ask(self, ids: Ids, method: str, *shared: object, each: Sequence[object] | None = None) -> tuple[Any, ...]:
        """Calls a method of the groups, and returns its answer for each copy. It gets its copies' rows, their part of
        `each` if that is given, and the `shared` arguments."""
        self.require_idle()
        for host, positions, own_ids, rows in self.shares(ids):
            if each is None:
                self.send(host, own_ids, method, rows, *shared)
            elif isinstance(positions, slice):
                self.send(host, own_ids, method, rows, each[positions], *shared)
            else:
                self.send(host, own_ids, method, rows, [each[position] for position in positions], *shared)
        if ids is None:
            return self.gather(range(self.copies))
        return self.gather(np.asarray(ids).tolist())

    def set_attribute(self, name: str, value: object) -> None:
        self.ask(None, "set_attribute", name, each=[own_copy(value) for _ in range(self.copies)])

    def call_method(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Each copy gets its own copy of the arguments. The result is dropped, and need not be fit to send."""
        self.ask(None, "run_method", name, arguments, keywords)

    def shares(self, ids: Ids) -> list[Share]:
        if ids is None:
            return self._whole_shares
        by_host: dict[Host, tuple[list[int], list[int], list[int]]] = {}
        for position, copy in enumerate(np.asarray(ids).tolist()):
            host = self._host_of[copy]
            positions, own_ids, rows = by_host.setdefault(host, ([], [], []))
            positions.append(position)
            own_ids.append(copy)
            rows.append(copy - host.ids[0])
        return [Share(host, *lists) for host, lists in by_host.items()]

    @property
    def is_busy(self) -> bool:
        return bool(self._outstanding)

    def require_idle(self) -> None:
        if self.closed:
            raise RuntimeError("this vector env is closed")
        if self._outstanding:
            raise RuntimeError("some envs are still stepping; receive them first")

    def send(self, host: Host, ids: Sequence[int], method: str, *arguments: object) -> None:
        try:
            host.send(method, *arguments)
        except EnvLostError:
            self.close()
            raise
        self._outstanding.setdefault(host, deque()).append((ids, time.monotonic()))

    def ready(self, timeout_seconds: float) -> list[Host]:
        """The hosts that have an answer. It may return none before the timeout has passed."""
        look_seconds = min(self._timeout_seconds, _LOOK_SECONDS)
        ready = self._host_class.ready(list(self._outstanding), min(timeout_seconds, look_seconds))
        heartbeat.beat()  # waiting is no hang, since it has a limit of its own
        now = time.monotonic()
        for host, requests in self._outstanding.items():
            _, sent_at = requests[0]
            is_late = now - sent_at > look_seconds and host not in ready
            if is_late and now - max(sent_at, self._last_progress(host, now)) > self._timeout_seconds:
                self.close()
                raise EnvLostError(f"{host.name} did not answer within {self._timeout_seconds:g} s")
        return ready

    def receive(self, host: Host) -> tuple[Sequence[int], Any]:
        """A ready host's oldest answer, after the copies that it is for."""
        ids, _ = self._outstanding[host].popleft()
        if not self._outstanding[host]:
            del self._outstanding[host]
        return ids, host.receive()

    def gather(self, ids: Sequence[int]) -> tuple[Any, ...]:
        """Every host's answer is read before an error is raised, so the envs stay usable."""
        answers: dict[int, Any] = {}
        errors = []
        while self._outstanding:
            for host in self.ready(np.inf):
                try:
                    own_ids, own_answers = self.receive(host)
                    answers.update(zip(own_ids, own_answers or ()))
                except EnvLostError:
                    self.close()
                    raise
                except EnvError as error:
                    errors.append(error)
        if errors:
            raise errors[0]
        return tuple(answers[copy] for copy in ids)

    def _last_progress(self, host: Host, now: float) -> float:
        progress = self._progress.setdefault(host, heartbeat.Progress())
        if now - progress.looked_at > _LOOK_SECONDS / 2:
            progress.note(host.beats(), now)
        return progress.changed_at


def _host_class(backend: str) -> type[Host]:
    if backend == "ray":
        import_ray(RaySettings())
        from raylearn.envs.vector.ray_host import RayHost  # Ray is slow to import

        return RayHost
    if backend == "inline":
        return InlineHost
    return ProcessHost


def _host_count(hosting: Hosting, copies: int) -> int:
    if hosting.backend == "inline":
        return 1
    if hosting.backend == "ray":
        return min(copies, hosting.processes or copies)
    return min(copies, hosting.processes or usable_cores())
