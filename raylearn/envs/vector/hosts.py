"""The places where a group of envs can run: this process, or a child."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from raylearn.core.errors import EnvLostError
from raylearn.envs.vector.copies import CopyGroup
from raylearn.envs.vector.group import EnvGroup, InfosByEnv
from raylearn.envs.vector.remote import read_reply, write_request
from raylearn.process.child import ChildProcess, DisconnectedError, Listener
from raylearn.process.machine import thread_variables

CLOSE_SECONDS = 2.0
HAS_CORE = "--has-core"
"""The argument which tells a child that it need not share its core."""


class HostOptions(NamedTuple):
    """What a host is given."""

    descriptor: int | None
    """The file descriptor of the shared memory."""
    resources: Mapping[str, float]
    has_core: bool
    """There are no more hosts than cores."""
    timeout_seconds: float


class Host(ABC):
    """Answers requests in the order they were sent. The first is "open", with a `GroupMaker` and its arguments."""

    def __init__(self, ids: range, options: HostOptions) -> None:
        self.ids = ids
        self.has_core = options.has_core
        if len(ids) == 1:
            self.name = f"env {ids[0]}"
        else:
            self.name = f"envs {ids[0]} to {ids[-1]}"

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
        self._group: CopyGroup[Any] | None = None
        self._requests: deque[tuple[str, tuple[Any, ...]]] = deque()

    def send(self, method: str, *arguments: Any) -> None:
        self._requests.append((method, arguments))

    def receive(self) -> Any:
        method, arguments = self._requests.popleft()
        if method == "open":
            make_group, makers, first_id = arguments
            self._group = group = make_group(makers, first_id)
            return group.descriptions()
        return getattr(self._group, method)(*arguments)

    def step(self, rows: Sequence[int], actions: Any) -> InfosByEnv:
        """Steps these envs now, without a request."""
        assert isinstance(self._group, EnvGroup)
        infos, _ = self._group.step(rows, actions)
        return infos

    @classmethod
    def ready(cls, hosts: Sequence[Self], timeout_seconds: float) -> list[Self]:
        return list(hosts)

    def close(self, timeout_seconds: float) -> None:
        if self._group is not None:
            self._group.close()


class ProcessHost(Host):
    """Runs its envs in a child process, whose program is `child.py`."""

    def __init__(self, ids: range, options: HostOptions) -> None:
        super().__init__(ids, options)
        shared_descriptors = []
        if options.descriptor is not None:
            shared_descriptors.append(options.descriptor)
        self._child = ChildProcess(
            "raylearn.envs.vector.child",
            {**thread_variables(1), **os.environ},
            arguments=[HAS_CORE] if self.has_core else [],
            shared_descriptors=shared_descriptors,
        )

    def send(self, method: str, *arguments: Any) -> None:
        try:
            self._child.send(write_request(method, arguments))
        except DisconnectedError:
            raise self._lost() from None

    def receive(self) -> Any:
        try:
            return read_reply(self._child.receive())
        except DisconnectedError:
            raise self._lost() from None

    @classmethod
    def ready(cls, hosts: Sequence[Self], timeout_seconds: float) -> list[Self]:
        listener = Listener([host._child for host in hosts], spins=all(host.has_core for host in hosts))
        readable = listener.wait(timeout_seconds)
        return [host for host in hosts if host._child.descriptor in readable]

    def beats(self) -> int:
        return self._child.beats()

    def _lost(self) -> EnvLostError:
        status = self._child.wait(CLOSE_SECONDS)
        if status is not None and status < 0:
            return EnvLostError(f"the process of {self.name} was killed by signal {-status}")
        return EnvLostError(f"the process of {self.name} exited with status {status}")

    def begin_closing(self) -> None:
        self._child.disconnect()

    def close(self, timeout_seconds: float) -> None:
        self._child.wait(timeout_seconds)
        self._child.kill()
        self._child.close()
