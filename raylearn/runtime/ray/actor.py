"""The Ray actor that holds a component."""

import os
import pickle
import signal
import sys
from contextlib import ExitStack
from functools import cache
from typing import Any

import psutil
import ray

from raylearn.process import heartbeat
from raylearn.process.garbage import importing
from raylearn.process.handlers import disregard
from raylearn.process.machine import limited_threads, reuse_freed_memory, thread_variables
from raylearn.runtime.calls import Placement
from raylearn.runtime.component_host import ComponentHost
from raylearn.runtime.ray.cluster import restore_user_environment
from raylearn.runtime.ray.heartbeat import HeartbeatChannel
from raylearn.runtime.ray.orphans import end_with_parent
from raylearn.runtime.ray.releases import is_tested_release
from raylearn.runtime.ray.wire import read_request, write_reply


class ActorHost(ComponentHost):
    def __init__(
        self,
        name: str,
        heartbeats: HeartbeatChannel,
        threads: int,
        heartbeat_seconds: float,
        paths: list[str],
        sees_peer_gpus: bool,
    ) -> None:
        super().__init__()
        self._name = name
        self._threads = threads
        self._limit = ExitStack()
        heartbeat.watch(heartbeats.report, heartbeat_seconds)
        disregard(signal.SIGINT, signal.SIGHUP)  # the driver hears them too, and needs the actors in order to save
        if signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, []):  # a private Ray is shielded from it
            disregard(signal.SIGTERM)
        else:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Ray's handler raises SystemExit, which an env may too
        end_with_parent()
        restore_user_environment()
        if sees_peer_gpus:
            _show_peer_gpus()
        reuse_freed_memory()
        os.environ.update(thread_variables(threads))
        sys.path += [path for path in paths if path not in sys.path and os.path.exists(path)]

    def __repr__(self) -> str:
        """Ray puts this before the actor's log lines, and in the dashboard."""
        return getattr(self, "_name", "starting")

    def serve(self, request: bytes, *resolved: Any) -> Any:
        method, by_reference, arguments = read_request(request, resolved)
        return write_reply(self.invoke(method, len(by_reference), *arguments), by_reference)

    def build(self, constructor: Any) -> None:
        # Unpickled only here, so that a failure to import the user's code is reported like any other.
        with importing():
            super().build(pickle.loads(constructor))
        self._limit.enter_context(limited_threads(self._threads))

    def node_id(self) -> str:
        return ray.get_runtime_context().get_node_id()

    def host_address(self) -> str:
        return ray.util.get_node_ip_address()


def _show_peer_gpus() -> None:
    """Ray shows an actor only its own GPU, but NCCL copies directly between two only if each process sees both. Ray
    Train widens the variable for the same reason. CUDA reads it once, before the peers are placed, so it gets all of
    Ray's GPUs on this node. The actor's own comes first, which keeps it the one that `cuda` names."""
    own = [str(gpu) for gpu in ray.get_gpu_ids()]
    if not own:
        return
    node_id = ray.get_runtime_context().get_node_id()
    count = next(int(node["Resources"]["GPU"]) for node in ray.nodes() if node["NodeID"] == node_id)
    on_node = _gpus_at_start() or [str(index) for index in range(count)]
    peers = [gpu for gpu in on_node[:count] if gpu not in own]
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join([*own, *peers])


def _gpus_at_start() -> list[str] | None:
    """The GPUs that CUDA_VISIBLE_DEVICES named before Ray narrowed it for this actor."""
    if is_tested_release():
        from raylearn.runtime.ray import internals

        return internals.gpus_at_start()
    raylet = psutil.Process(os.getppid())
    if visible := raylet.environ().get("CUDA_VISIBLE_DEVICES"):
        return visible.split(",")
    return None


@cache
def _role_class(role: str) -> type:
    """The dashboard lists actors by their class's name."""
    return type(role.capitalize(), (ActorHost,), {})


def start_actor(role: str, label: str, heartbeats: HeartbeatChannel, placement: Placement, **options: Any) -> Any:
    custom = dict(placement.resources)
    options |= {"num_cpus": custom.pop("CPU", 0), "num_gpus": custom.pop("GPU", 0)}
    # Ray places an actor that reserves nothing at random, whatever its strategy; one byte is something.
    options |= {"memory": int(custom.pop("memory", 0)) or 1, "resources": custom}
    # Task events cost CPU on every call, and would flood the dashboard's task table.
    options["enable_task_events"] = False
    remote_class: Any = ray.remote(**options)(_role_class(role))
    paths = [os.path.abspath(path) for path in sys.path]
    return remote_class.remote(
        label, heartbeats, placement.threads, placement.heartbeat_seconds, paths, placement.sees_peer_gpus
    )
