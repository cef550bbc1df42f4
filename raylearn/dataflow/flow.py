"""What every dataflow has: workers, a learner, the weights between them, and counters."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from raylearn.core.interfaces import Placement, Report, State
from raylearn.core.seeding import derive_seed
from raylearn.dataflow.crew import Crew, Member

_WORKER_STATE_SECONDS = 0.7


@dataclass(frozen=True)
class Setting:
    """The run that a dataflow works in."""

    crew: Crew
    placements: dict[str, Placement]
    seed: int
    step_limit: float
    record: Callable[[Report], None]
    last_saved: Callable[[], State | None]
    """The newest checkpoint, which a learner starts from."""
    replay_snapshot: Callable[[int], Iterator[State]]
    """A shard's snapshot: its header, then its pieces. Empty without one."""


class Flow(ABC):
    """Workers have `work(weights, steps, timestep)`, which returns a Report, a payload and notes. The
    learner has `weights()` and `learn(timestep, *messages)`. All have `state_dict` and `load_state_dict`."""

    def __init__(self, setting: Setting) -> None:
        self.setting, self.crew = setting, setting.crew
        saved = setting.last_saved()
        self.steps: int = saved["flow"]["steps"] if saved else 0
        self.samples: int = saved["flow"]["samples"] if saved else 0
        self.updates = 0
        self.weights: Any = None
        """A reference to the newest weights; None while the learner is being replaced."""
        self.workers: list[Member] = []
        self.learners: list[Member] = []
        self.shards: list[Member] = []
        self._first_step = self.steps
        self._steps_in_flight = 0
        self._worker_states: dict[str, State] = dict(saved["workers"]) if saved else {}

    @abstractmethod
    def schedule(self) -> None:
        """Make every call that can be made now."""

    @property
    def finished(self) -> bool:
        """After `schedule`: the step limit is reached and all that follows from it is learned."""
        essential = (*self.learners, *self.shards)
        idle = not any(member.ordered_calls for member in self.crew.members)
        return self.steps >= self.setting.step_limit and idle and all(member.ready for member in essential)

    def metrics(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> State:
        """A checkpoint. The learner's state is waited for; a slow worker's last one will do."""
        waiting = {worker.name for worker in self.workers if worker.ready}

        def keep(name: str, state: State) -> None:
            self._worker_states[name] = state
            waiting.discard(name)

        for worker in self.workers:
            if worker.ready:
                lost = partial(waiting.discard, worker.name)
                self.crew.call(worker, "state_dict", then=partial(keep, worker.name), otherwise=lost, ordered=False)
        deadline = time.monotonic() + _WORKER_STATE_SECONDS
        learner = self.crew.ask(self.learners[0], "state_dict")
        while waiting and time.monotonic() < deadline:
            self.crew.take_next(ordered=False)
        return {"learner": learner, "workers": dict(self._worker_states), "flow": self._counters()}

    def settle(self, final: State) -> None:
        """Make counters and weights those of the final checkpoint, which includes calls still in flight."""
        report, self.weights = self.crew.ask(self.learners[0], "weights", payloads=1)
        self.updates, self.samples = report.version, final["flow"]["samples"]

    def deliver(self) -> None:  # noqa: B027
        """Hand the replay shards what is waiting for them, so that a snapshot has it."""

    def _counters(self) -> State:
        return {"steps": self.steps, "samples": self.samples}

    def _stream(self, *names: str | int) -> int:
        """A number that no other actor of this run has had, before or after a resume."""
        return derive_seed(self.setting.seed, self._first_step, *names)

    def _placement(self, role: str, near_learner: bool = False, **changes: Any) -> Placement:
        near = self.learners[0].actor if near_learner else None
        return replace(self.setting.placements[role], near=near, **changes)

    def _hire_learners(self, build: Callable[[int], Any], replicas: int = 1) -> None:
        built: set[Member] = set()

        def on_built(member: Member) -> None:
            built.add(member)
            if len(built) == replicas:
                self._start_learners()

        def on_lost(member: Member) -> None:
            built.discard(member)
            self.weights = None

        for rank in range(replicas):
            name = "learner" if replicas == 1 else f"learner-{rank}"
            constructor, place = partial(build, rank), partial(self._placement, "learner")
            member = Member("learner", name, partial(_always, constructor), place, on_built, on_lost, self.learners)
            self.learners.append(self.crew.hire(member))

    def _start_learners(self) -> None:
        crew, (first, *others) = self.crew, self.learners
        if others:
            hosts = [crew.ask(learner, "host_address") for learner in self.learners]
            port = crew.ask(first, "open_group", hosts[0])
            for learner, host in zip(others, hosts[1:]):
                crew.call(learner, "join_group", host, hosts[0], port, ordered=False)
            crew.ask(first, "join_group", hosts[0], hosts[0], port)
        if saved := self.setting.last_saved():
            for learner in self.learners:
                crew.ask(learner, "load_state_dict", saved["learner"])
        self._learned(*crew.ask(first, "weights", payloads=1))
        for learner in self.learners:
            learner.ready = True

    def _hire_workers(self, build: Callable[[int, int], Any], count: int, beside_learner: bool = False) -> None:
        def constructor(index: int, incarnation: int) -> Callable[[], Any]:
            return partial(build, index, self._stream("worker", index, incarnation))

        def on_built(worker: Member) -> None:
            # A replacement keeps its fresh randomness: the same actions might bring the same failure.
            if worker.name in self._worker_states and not worker.incarnation:
                self.crew.ask(worker, "load_state_dict", self._worker_states[worker.name])
            worker.ready = True

        place = partial(self._placement, "worker", beside_learner, same_node=beside_learner, spread=True)
        for index in range(count):
            member = Member("worker", f"worker-{index}", partial(constructor, index), place, on_built)
            self.workers.append(self.crew.hire(member))

    @property
    def _steps_left(self) -> float:
        return self.setting.step_limit - self.steps - self._steps_in_flight

    def _work(self, worker: Member, steps: int, then: Callable[[Report, Any, Any], None]) -> None:
        steps = int(min(steps, self._steps_left))

        def release() -> None:
            self._steps_in_flight -= steps

        def arrived(report: Report, payload: Any, notes: Any) -> None:
            release()
            self.steps += report.steps
            report.metrics["policy_lag"] = max(0, self.updates - report.version)
            self.setting.record(report)
            then(report, payload, notes if report.has_notes else None)

        timestep = self.steps + self._steps_in_flight
        self._steps_in_flight += steps
        self.crew.call(worker, "work", self.weights, steps, timestep, payloads=2, then=arrived, otherwise=release)

    def _learned(self, report: Report, weights: Any) -> None:
        self.weights, self.updates = weights, report.version
        self.samples += report.samples
        self.setting.record(report)


def _always(constructor: Callable[[], Any], incarnation: int) -> Callable[[], Any]:
    return constructor
