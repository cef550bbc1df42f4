"""The places where a group of envs can run: this process, or a child."""

import os
import select
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Self

from raylearn.core.errors import EnvLostError
from raylearn.envs.vector.group import EnvGroup, InfosByEnv
from raylearn.envs.vector.remote import read_reply, write_request
from raylearn.process.machine import nameless_file, thread_variables

CLOSE_SECONDS = 2.0
_EAGER_SECONDS = 0.0003


def eager_poll(poller: select.poll, timeout_seconds: float | None, has_core: bool) -> list[tuple[int, int]]:
    """Waking a sleeping core takes longer than a light env's step, so look for a moment before sleeping.
    Any other process that wants the core gets it meanwhile. Hosts that share their cores sleep at once, since they
    would only keep each other from stepping."""
    deadline = time.perf_counter() + (_EAGER_SECONDS if has_core and timeout_seconds != 0 else 0)
    while time.perf_counter() < deadline:
        if events := poller.poll(0):
            return events
        os.sched_yield()
    return poller.poll(None if timeout_seconds is None else timeout_seconds * 1000)


class HostOptions(NamedTuple):
    """What a host is given."""

    descriptor: int | None
    """The file descriptor of the shared memory."""
    resources: Mapping[str, float]
    has_core: bool
    """There are no more hosts than cores."""
    timeout_seconds: float


class Host(ABC):
    """Answers requests in the order they were sent. The first is "open", with EnvGroup's arguments."""

    def __init__(self, ids: range, options: HostOptions) -> None:
        self.ids, self.has_core = ids, options.has_core
        self.name = f"env {ids[0]}" if len(ids) == 1 else f"envs {ids[0]} to {ids[-1]}"

    @abstractmethod
    def send(self, method: str, *arguments: Any) -> None: ...

    @abstractmethod
    def receive(self) -> Any:
        """The oldest reply, once `ready` has named this host."""

    @classmethod
    @abstractmethod
    def ready(cls, hosts: Sequence[Self], timeout_seconds: float) -> list[Self]:
        """Returns the hosts that have a reply, as soon as there is one."""

    def beats(self) -> int:
        """Grows while a long request makes progress."""
        return 0

    def shortfall(self) -> str | None:
        """Why it has no place to run yet, if it waits for one."""
        return None

    def begin_closing(self) -> None:  # noqa: B027
        """Lets many hosts close side by side."""

    @abstractmethod
    def close(self, timeout_seconds: float) -> None: ...


class InlineHost(Host):
    def __init__(self, ids: range, options: HostOptions) -> None:
        super().__init__(ids, options)
        self._group: EnvGroup | None = None
        self._requests: deque[tuple[str, tuple[Any, ...]]] = deque()

    def send(self, method: str, *arguments: Any) -> None:
        self._requests.append((method, arguments))

    def receive(self) -> Any:
        method, arguments = self._requests.popleft()
        if method == "open":
            self._group, method, arguments = EnvGroup(*arguments), "spaces", ()
        return getattr(self._group, method)(*arguments)

    def step(self, actions: Any) -> InfosByEnv:
        """All its envs, at once."""
        assert self._group is not None
        infos, _ = self._group.step(self.ids, actions)
        return infos

    @classmethod
    def ready(cls, hosts: Sequence[Self], timeout_seconds: float) -> list[Self]:
        return list(hosts)

    def close(self, timeout_seconds: float) -> None:
        if self._group is not None:
            self._group.close()


class ProcessHost(Host):
    """A fresh interpreter rather than a fork, which can deadlock once OpenMP has started threads. It has
    its own session, so that Ctrl-C reaches only the parent."""

    def __init__(self, ids: range, options: HostOptions) -> None:
        super().__init__(ids, options)
        descriptor = options.descriptor
        ours, theirs = socket.socketpair()
        their_lifeline, self._lifeline = os.pipe()
        self._beats_file = nameless_file()
        passed = [theirs.fileno(), their_lifeline, self._beats_file.fileno()]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "raylearn.envs.vector.child", *map(str, passed), str(int(self.has_core))],
            pass_fds=passed if descriptor is None else [*passed, descriptor],
            env={**thread_variables(1), **os.environ, "PYTHONPATH": os.pathsep.join(p or "." for p in sys.path)},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        theirs.close()
        os.close(their_lifeline)
        self._descriptor = ours.detach()
        self._connection = Connection(self._descriptor)

    def send(self, method: str, *arguments: Any) -> None:
        try:
            self._connection.send_bytes(write_request(method, arguments))
        except OSError:
            raise self._lost() from None

    def receive(self) -> Any:
        try:
            return read_reply(self._connection.recv_bytes())
        except (EOFError, OSError):
            raise self._lost() from None

    @classmethod
    def ready(cls, hosts: Sequence[Self], timeout_seconds: float) -> list[Self]:
        poller = select.poll()
        for host in hosts:
            poller.register(host._descriptor, select.POLLIN)
        readable = dict(eager_poll(poller, timeout_seconds, all(host.has_core for host in hosts)))
        return [host for host in hosts if host._descriptor in readable]

    def beats(self) -> int:
        return int.from_bytes(os.pread(self._beats_file.fileno(), 8, 0))

    def _lost(self) -> EnvLostError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(CLOSE_SECONDS)
        code = self._process.returncode
        ending = f"was killed by signal {-code}" if code and code < 0 else f"exited with status {code}"
        return EnvLostError(f"the process of {self.name} {ending}")

    def begin_closing(self) -> None:
        self._connection.close()

    def close(self, timeout_seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_seconds)
        self._process.kill()
        self._process.wait()
        os.close(self._lifeline)
        self._beats_file.close()
