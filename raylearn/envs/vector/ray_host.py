"""The `ray` vector backend: envs in actors of their own."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, ClassVar, Self

import cloudpickle
import ray
from ray.exceptions import RayError

from raylearn.core.errors import EnvLostError
from raylearn.envs.vector.hosts import Host, HostOptions
from raylearn.envs.vector.remote import RemoteGroup, read_reply, write_request
from raylearn.process.heartbeat import heartbeat_seconds
from raylearn.runtime.calls import Placement
from raylearn.runtime.component_host import unwrap
from raylearn.runtime.ray.actor import start_actor
from raylearn.runtime.ray.cluster import connected
from raylearn.runtime.ray.heartbeat import HeartbeatChannel
from raylearn.runtime.ray.nodes import on_working_nodes
from raylearn.runtime.settings import RaySettings


class RayHost(Host):
    """Outside any Ray, the first host starts a private one and the last to close stops it."""

    _connection: ClassVar[ExitStack] = ExitStack()
    _open_hosts: ClassVar[int] = 0

    def __init__(self, ids: range, options: HostOptions) -> None:
        super().__init__(ids, options)
        if not RayHost._open_hosts:
            RayHost._connection.enter_context(connected(RaySettings(dashboard=False)))
        RayHost._open_hosts += 1
        self._resources = options.resources
        self._heartbeats = HeartbeatChannel.new()
        placement = Placement(
            self._resources,
            threads=max(1, int(self._resources.get("CPU", 1))),
            heartbeat_seconds=heartbeat_seconds(options.timeout_seconds),
        )
        self._actor = start_actor("env", self.name, self._heartbeats, placement, **on_working_nodes(placement))
        self._actor.invoke.remote("build", 0, cloudpickle.dumps(RemoteGroup))
        self._replies: deque[Any] = deque()

    def send(self, method: str, *arguments: Any) -> None:
        self._replies.append(self._actor.invoke.remote("serve", 0, write_request(method, arguments)))

    def receive(self) -> Any:
        try:
            reply = unwrap(ray.get(self._replies.popleft()).answer).result
        except RayError as error:
            raise EnvLostError(f"the actor of {self.name} died") from error
        return read_reply(reply)

    @classmethod
    def ready(cls, hosts: Sequence[Self], timeout_seconds: float) -> list[Self]:
        finished, _ = ray.wait([host._replies[0] for host in hosts], timeout=timeout_seconds)
        return [host for host in hosts if host._replies[0] in finished]

    def beats(self) -> int:
        return self._heartbeats.beats()

    def shortfall(self) -> str | None:
        for name, amount in self._resources.items():
            if amount > (total := ray.cluster_resources().get(name, 0)):
                return f"{self.name} would reserve {amount:g} {name}, and Ray has {total:g}"
        return None

    def begin_closing(self) -> None:
        self._replies.clear()
        if ray.is_initialized():
            self.send("close")

    def close(self, timeout_seconds: float) -> None:
        if self._replies:
            with suppress(RayError):
                ray.get(self._replies.pop(), timeout=timeout_seconds)
            ray.kill(self._actor)
            self._heartbeats.close()
        RayHost._open_hosts -= 1
        if not RayHost._open_hosts:
            RayHost._connection.close()
