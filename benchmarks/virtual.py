"""A runtime with a virtual clock, on which the real driver runs as if each actor had a core of its own.

Every call runs in this process, and lasts the CPU time that it took plus the time that its envs slept. Ray's costs come
from `RayCosts`. Only the first workers that get a call of some size play it; the others repeat those results and
times. The network's bandwidth is not simulated.
"""

import statistics
import time
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple
from unittest import mock

from raylearn.runtime.calls import AnyActor, Call, SpawnedActor
from raylearn.runtime.local import LocalRuntime

PLAYED_COPIES = 5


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


@dataclass(eq=False)
class TimedCall(Call):
    done_at: float


class Actor:
    def __init__(self, name, build, placement):
        self.is_worker, self.build, self.placement = name.startswith("worker"), build, placement
        self.holder, self.free_at = None, 0.0


class EpisodeScores(NamedTuple):
    call: Call
    seconds: float


class VirtualRuntime(LocalRuntime):
    def __init__(self, costs):
        super().__init__()
        self.costs, self.idle_seconds = costs, 0.0
        self._offset, self._held_at = 0.0, None
        self._played = defaultdict(list)

    def now(self):
        """The driver's own CPU time counts. Within a call only sleeping does, so that equal calls play equal steps."""
        return self._offset + (time.thread_time() if self._held_at is None else self._held_at)

    def sleep(self, seconds):
        self._offset += seconds + self.costs.oversleep * (seconds >= 0.001)  # shorter ones stand for computing

    @contextmanager
    def installed(self):
        with (
            mock.patch("raylearn.training.run._start_runtime", lambda *_: self),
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
        actor = Actor(name, build, placement)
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
            return EpisodeScores(LocalRuntime.spawn(self, "", object, actor.placement).placed, 0.0)
        if not actor.is_worker:
            return self._run(actor, method, arguments)
        earlier = self._played[method.__name__, *arguments[1:2]]
        if len(earlier) < PLAYED_COPIES:
            earlier.append(self._run(actor, method, arguments))
        repeated = Call(deepcopy(earlier[-1].call.reply), earlier[-1].call.references)
        return EpisodeScores(repeated, statistics.median(each.seconds for each in earlier))

    def _run(self, actor, method, arguments):
        if actor.holder is None:
            actor.holder = LocalRuntime.spawn(self, "", actor.build, actor.placement).actor
            actor.holder._generators.in_use = nullcontext  # an actor has no other's generators to set aside
        started = self.now() + time.thread_time()
        call = LocalRuntime.call(self, actor.holder, method, *arguments)
        return EpisodeScores(call, self.now() + time.thread_time() - started)

    def wait(self, calls, timeout_seconds):
        with self._off_the_clock():
            now = self.now()
            until = max(now, min([now + timeout_seconds, *(call.done_at for call in calls)]))
            finished = next((call for call in calls if call.done_at <= until), None)
        self.idle_seconds += until - now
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
