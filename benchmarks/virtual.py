"""A runtime with a virtual clock, on which the real driver runs as if each actor had a core of its own.

Every call runs in this process, and lasts the CPU time that it took plus the time that its envs slept. Ray's costs come
from `RayCosts`. The network's bandwidth is not simulated.
"""

import time
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple
from unittest import mock

from raylearn.planning.placement import Machine
from raylearn.process.machine import usable_cores
from raylearn.records.messages import Report
from raylearn.rollout.worker import RolloutResult
from raylearn.runtime.calls import AnyActor, Call, Payload, Placement, SpawnedActor
from raylearn.runtime.local import LocalRuntime
from raylearn.runtime.ray.runtime import RayRuntime
from raylearn.runtime.settings import RaySettings


class RayCosts(NamedTuple):
    """In seconds."""

    driver: float
    """For making one call and taking its result."""
    per_pending: float
    """For each other call that a wait looks at."""
    actor: float
    """For an actor to take a call and answer it."""
    latency: float
    """Each way."""
    oversleep: float


class Echo:
    def work(self, weights: Payload[bytes], seconds: float) -> RolloutResult[bytes]:
        time.sleep(seconds)
        return RolloutResult(Report(), weights, Payload(None))


def measure_costs():
    """With small payloads, which pass through the driver and so cost it most."""
    runtime, weights = RayRuntime(RaySettings(), "costs"), Payload(bytes(30_000))
    spawned = runtime.spawn("worker", Echo, Placement())
    runtime.get(spawned.built)

    def each_call(in_flight, clock, count=1500):
        calls = [runtime.call(spawned.actor, Echo.work, weights, 0) for _ in range(in_flight)]
        started = clock()
        for _ in range(count):
            runtime.get(runtime.wait(calls[:1], 60))
            calls = [*calls[1:], runtime.call(spawned.actor, Echo.work, weights, 0)]
        seconds = (clock() - started) / count
        runtime.get(calls[-1])
        return seconds

    each_call(1, time.perf_counter, 200)
    driver, round_trip = each_call(1, time.process_time), each_call(1, time.perf_counter)
    actor = min(each_call(8, time.perf_counter), round_trip - driver) if round_trip > driver else 0.0
    pending = [runtime.call(spawned.actor, Echo.work, weights, 60) for _ in range(256)]
    started = time.process_time()
    for _ in range(200):
        runtime.wait(pending, 0)
    per_pending = (time.process_time() - started) / 200 / len(pending)
    runtime.close()
    started = time.perf_counter()
    for _ in range(200):
        time.sleep(0.002)
    oversleep = (time.perf_counter() - started) / 200 - 0.002
    return RayCosts(driver, per_pending, actor, max(0.0, round_trip - driver - actor) / 2, oversleep)


@dataclass(eq=False)
class TimedCall(Call):
    done_at: float


class Actor:
    def __init__(self, build, placement):
        self.build, self.placement = build, placement
        self.holder, self.free_at = None, 0.0


class Played(NamedTuple):
    call: Call
    seconds: float


class VirtualRuntime(LocalRuntime):
    def __init__(self, costs):
        super().__init__()
        self.costs = costs
        self._offset, self._held_at = 0.0, None

    def now(self):
        """The driver's own CPU time counts. Within a call only sleeping does, so that equal calls play equal steps."""
        return self._offset + (time.thread_time() if self._held_at is None else self._held_at)

    def sleep(self, seconds):
        self._offset += seconds + self.costs.oversleep * (seconds >= 0.001)  # shorter ones stand for computing

    @contextmanager
    def installed(self):
        with (
            mock.patch("raylearn.training.run._start_runtime", lambda *_: self),
            mock.patch("raylearn.training.preparing._machine", lambda *_: Machine(usable_cores(), can_grow=True)),
            mock.patch("time.monotonic", self.now),
            mock.patch("time.sleep", self.sleep),
        ):
            yield

    @contextmanager
    def _off_the_clock(self):
        offset, self._held_at = self._offset, time.thread_time()
        yield
        self._offset, self._held_at = offset - (time.thread_time() - self._held_at), None

    def spawn(self, name, build, placement):
        actor = Actor(build, placement)
        answered = [self.call(actor, AnyActor.ping) for _ in range(2)]
        return SpawnedActor(actor, *answered)

    def call(self, actor, method, *arguments):
        with self._off_the_clock():
            played = self._answer(actor, method, arguments)
        self._offset += self.costs.driver / 2
        actor.free_at = max(actor.free_at, self.now() + self.costs.latency) + self.costs.actor + played.seconds
        reply = played.call.reply._replace(seconds=played.seconds)
        return TimedCall(reply, played.call.references, actor.free_at + self.costs.latency)

    def _answer(self, actor, method, arguments):
        if method.__name__ == "ping":
            return Played(LocalRuntime.spawn(self, "", object, actor.placement).placed, 0.0)
        if actor.holder is None:
            actor.holder = LocalRuntime.spawn(self, "", actor.build, actor.placement).actor
            actor.holder._generators.in_use = nullcontext  # an actor has no other's generators to set aside
        started = self.now() + time.thread_time()
        call = LocalRuntime.call(self, actor.holder, method, *arguments)
        return Played(call, self.now() + time.thread_time() - started)

    def wait(self, calls, timeout_seconds):
        with self._off_the_clock():
            now = self.now()
            until = max(now, min([now + timeout_seconds, *(call.done_at for call in calls)]))
            finished = next((call for call in calls if call.done_at <= until), None)
        self._offset += until - now + self.costs.per_pending * len(calls)
        return finished

    def get(self, call):
        self._offset += self.costs.driver / 2
        return super().get(call)

    def beats(self, actor):
        self._offset += self.costs.driver  # at most
        return int(self.now())

    def kill(self, actor):
        if actor.holder is not None:
            super().kill(actor.holder)
