"""A runtime on a virtual clock, whose actors can be slow, frozen or lost without a process or a second being spent."""

import math
from dataclasses import dataclass

import numpy as np

from raylearn.runtime.calls import Call, CallError, FailureCause, SpawnedActor
from raylearn.runtime.local import LocalRuntime


@dataclass(eq=False)
class _Actor:
    holder: object
    name: str
    free_at: float = 0.0
    is_dead: bool = False


@dataclass(eq=False)
class _TimedCall(Call):
    actor: _Actor
    done_at: float


class SimulatedRuntime(LocalRuntime):
    """An actor's calls take about `call_seconds` each, one after the other. The seed decides the answers' order."""

    def __init__(self, monkeypatch, seed=0, call_seconds=0.02):
        super().__init__()
        self.now, self.actors = 0.0, {}
        self._random, self._call_seconds = np.random.default_rng(seed), call_seconds
        monkeypatch.setattr("raylearn.training.run._start_runtime", lambda *_: self)
        monkeypatch.setattr("time.monotonic", lambda: self.now)

    def sleep(self, seconds):
        self.now += seconds

    def lose(self, name):
        self.actors[name].is_dead = True

    def freeze(self, name):
        self.actors[name].free_at = math.inf

    def spawn(self, name, build, placement):
        holder, placed, built = super().spawn(name, build, placement)
        actor = self.actors[name.partition(".")[0]] = _Actor(holder, name)
        return SpawnedActor(actor, self._timed(actor, placed), self._timed(actor, built))

    def call(self, actor, method, *arguments):
        return self._timed(actor, super().call(actor.holder, method, *arguments))

    def _timed(self, actor, call):
        actor.free_at = max(actor.free_at, self.now) + self._random.exponential(self._call_seconds)
        return _TimedCall(call.reply, call.references, actor, actor.free_at)

    def wait(self, calls, timeout_seconds):
        self.now = max(self.now, min([self.now + timeout_seconds, *(call.done_at for call in calls)]))
        return next((call for call in calls if call.done_at <= self.now), None)

    def get(self, call):
        if call.actor.is_dead:
            raise CallError("its process or node died", cause=FailureCause.DIED)
        return super().get(call)

    def kill(self, actor):
        super().kill(actor.holder)
