"""Running components as Ray actors."""

import pickle
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import ray
from ray.exceptions import ObjectLostError, RayActorError, RayError, RayTaskError
from ray.util.metrics import Gauge
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raylearn.core.errors import SettingError
from raylearn.runtime.calls import (
    Call,
    CallError,
    CallResult,
    Content,
    FailureCause,
    Payload,
    PayloadLostError,
    Placement,
    SpawnedActor,
    payload_count,
)
from raylearn.runtime.component_host import ComponentHost, unwrap
from raylearn.runtime.ray import wire
from raylearn.runtime.ray.actor import start_actor
from raylearn.runtime.ray.cluster import cluster_cores, connected, joining_variables
from raylearn.runtime.ray.head import answers, unless_stopping
from raylearn.runtime.ray.heartbeat import HeartbeatChannel
from raylearn.runtime.ray.nodes import (
    avoiding,
    cluster_shortfall,
    has_room,
    live_nodes,
    nodes_to_keep_free,
    shortfall_of,
    unreachable_nodes,
    vital_addresses,
)
from raylearn.runtime.settings import RaySettings

EXPORTED_METRICS = {
    "steps": "Env steps so far",
    "steps_per_second": "Env steps a second",
    "updates_per_second": "Learner updates a second",
    "replay_size": "Transitions in replay",
    "train_score": "Mean score of recent training episodes",
    "evaluation_score": "Mean score of the last evaluation",
    "policy_lag": "Updates by which the workers' weights trail the learner's",
    "restarts": "Actors replaced so far",
}
_LOCATE_SECONDS = 20
_SIGNAL_SECONDS = 0.3  # in which a signal to a whole job reaches all its processes, and they react
_DISTRUST_SECONDS = 120  # by then Ray has noticed a node's death itself


@dataclass(eq=False)
class _Actor:
    handle: Any
    heartbeats: HeartbeatChannel
    placement: Placement
    node_id: Any
    """A reference that resolves once the actor is placed."""
    servers: dict[int, Any] = field(default_factory=dict)
    """Its `serve` method, by the number of objects returned."""
    large_payloads: dict[str, list[bool]] = field(default_factory=dict)


@dataclass(eq=False)
class _RayCall(Call):
    actor: _Actor
    method: str


class RayRuntime:
    def __init__(self, settings: RaySettings, run_name: str) -> None:
        self._run_name = run_name
        self._prefix = f"{run_name}-{uuid.uuid4().hex[:4]}"  # runs may share a name and a namespace
        self._actors: set[_Actor] = set()
        self._gauges: dict[str, Gauge] = {}
        self._distrusted_until: dict[str, float] = {}
        self._connection = ExitStack()
        self._private_head = self._connection.enter_context(connected(settings))
        self._is_private = self._private_head is not None
        self._vital_addresses = vital_addresses()
        self._is_gone = False

    def spawn(self, name: str, build: Callable[[], object], placement: Placement) -> SpawnedActor:
        role = name.partition("-")[0].partition(".")[0]
        if self._is_private:  # it will never grow, so there is nothing to wait for
            wanted = [placement, *(actor.placement for actor in self._actors)]
            if shortfall := shortfall_of(wanted, ray.cluster_resources()):
                raise SettingError(f"resources.{role}", f"with {name}, {shortfall}")
        constructor = cloudpickle.dumps(build)
        options = {"name": f"{self._prefix}/{name}", **self._scheduling(placement)}
        heartbeats = HeartbeatChannel.new()
        handle = start_actor(role, name, heartbeats, placement, **options)
        actor = _Actor(handle, heartbeats, placement, handle.node_id.remote())
        self._actors.add(actor)
        return SpawnedActor(
            actor, self.call(actor, ComponentHost.ping), self.call(actor, ComponentHost.build, constructor)
        )

    def _scheduling(self, placement: Placement) -> dict[str, Any]:
        if placement.beside_driver:
            own = ray.get_runtime_context().get_node_id()
            return {"scheduling_strategy": NodeAffinitySchedulingStrategy(own, soft=False)}
        shunned = [node for node, until in self._distrusted_until.items() if time.monotonic() < until]
        nodes = []
        if not self._is_private:
            nodes = live_nodes()
        if isinstance(placement.near, _Actor) and len(nodes) > 1:
            with suppress(RayError):  # the neighbour has no node yet, or has lost it
                node_id = ray.get(placement.near.node_id, timeout=_LOCATE_SECONDS)
                soft = not placement.same_node
                if placement.same_node or (node_id not in shunned and has_room(placement, node_id)):
                    return {
                        "scheduling_strategy": NodeAffinitySchedulingStrategy(
                            node_id, soft=soft, _spill_on_unavailable=soft
                        )
                    }
        avoided = nodes_to_keep_free(placement, nodes)
        others = [node["NodeID"] for node in nodes if node["NodeID"] not in shunned + avoided]
        if shunned and any(has_room(placement, node_id) for node_id in others):
            avoided += shunned
        return {"scheduling_strategy": "SPREAD" if placement.spread else "DEFAULT", **avoiding(avoided)}

    def call(self, actor: _Actor, method: Callable[..., object], *arguments: object) -> Call:
        name = method.__name__
        by_reference = actor.large_payloads.setdefault(name, [True] * payload_count(method, arguments))
        count = 1 + sum(by_reference)
        if count not in actor.servers:
            actor.servers[count] = actor.handle.serve.options(num_returns=count)
        returned = actor.servers[count].remote(*wire.write_request(wire.Request(name, by_reference, list(arguments))))
        if count == 1:
            return _RayCall(returned, [], actor, name)
        reply, *references = returned
        return _RayCall(reply, references, actor, name)

    def wait(self, calls: Sequence[Call], timeout_seconds: float) -> Call | None:
        if not calls:
            time.sleep(timeout_seconds)
            return None
        ready, _ = ray.wait([call.reply for call in calls], timeout=timeout_seconds)
        if not ready:
            return None
        return next(call for call in calls if call.reply == ready[0])

    def get(self, call: Call) -> CallResult:
        assert isinstance(call, _RayCall)
        try:
            pickled = ray.get(call.reply)
        except RayError as error:
            cause: BaseException = error
            if isinstance(error, RayTaskError):
                cause = error.cause
            # A live actor raises its argument's loss, which may be the death of the actor that made it.
            if isinstance(cause, ObjectLostError) or (cause is not error and isinstance(cause, RayActorError)):
                raise PayloadLostError from error
            if isinstance(cause, RayActorError):
                raise CallError("its process or node died", str(error), FailureCause.DIED) from error
            raise CallError(str(cause).strip().splitlines()[0], str(error), FailureCause.RAISED) from error
        reply = wire.read_reply(pickled, call.references)
        call.actor.large_payloads[call.method] = reply.are_large
        return unwrap(reply.answer, reply.references)

    def fetch(self, payload: Payload[Content], timeout_seconds: float) -> Content:
        reference: Any = payload.content
        if isinstance(reference, wire.InlinePayload):
            return pickle.loads(reference.pickled)
        try:
            return ray.get(reference, timeout=timeout_seconds)
        except RayError as error:
            raise PayloadLostError from error

    def beats(self, actor: _Actor) -> int:
        return actor.heartbeats.beats()

    def interrupt(self, actor: _Actor) -> None:
        actor.heartbeats.interrupt()

    def find_cut_off(self) -> Sequence[object]:
        if self._is_private:  # it has one node
            return []
        time.sleep(_SIGNAL_SECONDS)  # the failure may be the first sign of one that is about to reach the driver
        unreachable: list[str] = unless_stopping(unreachable_nodes, [])
        if not unreachable:
            return []
        stranded = []
        self._distrusted_until |= dict.fromkeys(unreachable, time.monotonic() + _DISTRUST_SECONDS)
        for actor in self._actors:
            with suppress(RayError):  # it has no node yet
                if ray.get(actor.node_id, timeout=0) in unreachable:
                    stranded.append(actor)
        return stranded

    def kill(self, actor: _Actor) -> None:
        if actor in self._actors:
            self._actors.remove(actor)
            ray.kill(actor.handle)
            actor.heartbeats.close()

    def is_shutting_down(self) -> bool:
        if not self._is_private:
            time.sleep(_SIGNAL_SECONDS)
        self._is_gone = not all(answers(*address) for address in self._vital_addresses)
        return self._is_gone

    def can_grow(self) -> bool:
        return not self._is_private

    def cores(self) -> int:
        return cluster_cores()

    def driver_resources(self) -> Mapping[str, float]:
        own = ray.get_runtime_context().get_node_id()
        return next((node["Resources"] for node in live_nodes() if node["NodeID"] == own), {})

    def joining_variables(self) -> dict[str, str]:
        return joining_variables()

    def gpus(self) -> int:
        return int(ray.available_resources().get("GPU", 0))

    def shortfall(self, placements: Sequence[Placement]) -> str | None:
        if self._is_private and not any(placement.resources for placement in placements):
            return None
        return cluster_shortfall(placements)

    def open_dashboard(self) -> None:
        if self._private_head is not None:
            self._private_head.open_dashboard()

    def export_metrics(self, metrics: Mapping[str, float]) -> None:
        for name in EXPORTED_METRICS.keys() & metrics.keys():
            if name not in self._gauges:
                self._gauges[name] = Gauge(f"raylearn_{name}", EXPORTED_METRICS[name], ("run",))
            self._gauges[name].set(float(metrics[name]), {"run": self._run_name})

    def close(self) -> None:
        if not self._is_gone:
            for actor in list(self._actors):
                self.kill(actor)
        self._gauges.clear()
        self._connection.close()
