"""What every dataflow has: workers, a learner, the weights between them, and counters."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from raylearn.core.calls import AnyActor, Payload, PayloadLostError, Placement
from raylearn.core.interfaces import Clock, Report, State, Weights
from raylearn.core.logging import log
from raylearn.core.seeding import derive_seed
from raylearn.dataflow.actor_group import ActorGroup
from raylearn.dataflow.env_changes import EnvChanges
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.learning.demonstrations import Demonstrations
from raylearn.learning.learner import InitialState, Learner, LearnerSnapshot, UpdateResult, with_weights
from raylearn.replay.shard import ReplayShard
from raylearn.rollout.worker import RolloutResult, Worker

_WORKER_STATE_SECONDS = 0.7
_FETCH_SECONDS = 2.0
_STRAGGLER_SECONDS = 5.0
_CLOSING_SHARE = 0.05

WorkerBlock = TypeVar("WorkerBlock")
"""What a worker sends."""
LearnerBlock = TypeVar("LearnerBlock")
"""What the learner takes."""


@dataclass(frozen=True)
class FlowContext:
    """The run that a dataflow works in."""

    actor_group: ActorGroup
    placements: dict[str, Placement]
    seed: int
    step_limit: float
    time_share: Callable[[], float]
    """How much of a budget of time is spent."""
    record: Callable[[Report], None]
    saved: State | None
    """The checkpoint that the run resumes from."""
    replay_snapshot: Callable[[int], Iterator[State]]
    """A shard's snapshot: its header, then its pieces. Empty without one."""
    start: InitialState | None = None
    """What a new run's learner begins with, in place of random weights."""
    demonstrations: Demonstrations | None = None
    """The demonstrations, if the learner keeps them for its minibatches."""


@dataclass
class Capture:
    """A checkpoint in the making, while training goes on."""

    state: State
    workers_left: set[str]
    workers_deadline: float
    """The learner's state is waited for, but a slow worker's last one will do."""
    is_lost: bool = False

    @property
    def is_complete(self) -> bool:
        return "learner" in self.state and (not self.workers_left or time.monotonic() > self.workers_deadline)


class Flow(ABC, Generic[WorkerBlock, LearnerBlock]):
    def __init__(self, context: FlowContext) -> None:
        self.context, self.actor_group = context, context.actor_group
        saved = context.saved
        self.steps: int = saved["flow"]["steps"] if saved else 0
        self.samples: int = saved["flow"]["samples"] if saved else 0
        self.env_changes = EnvChanges(saved["flow"]["env_changes"] if saved else [])
        self.updates = 0
        self.weights: Payload[Weights] | None = None
        """The newest; None while the learner is being replaced."""
        self.learner_path = ""
        self.closing_steps = _CLOSING_SHARE * context.step_limit
        """With this many steps to go, the run is about to end."""
        self._learner_state: State | None = saved["learner"] if saved else None
        """The newest that was captured."""
        self._last_weights: Payload[Weights] | None = None
        self.workers: list[ManagedActor[Worker[WorkerBlock]]] = []
        self.learners: list[ManagedActor[Learner[LearnerBlock]]] = []
        self.shards: list[ManagedActor[ReplayShard]] = []
        self._first_step = self.steps
        self._steps_in_flight = 0
        self._samples_reported = 0
        """The samples that the present learner has reported."""
        self._worker_states: dict[str, State] = dict(saved["workers"]) if saved else {}

    @abstractmethod
    def schedule(self) -> None:
        """Make every call that can be made now."""

    @property
    def finished(self) -> bool:
        """After `schedule`: the step limit is reached and all that follows from it is learned."""
        is_idle = not any(member.ordered_calls for member in self.actor_group.members)
        return self.steps >= self.context.step_limit and is_idle and self._is_whole

    def metrics(self) -> dict[str, float]:
        return {}

    def relieve_stragglers(self) -> None:
        """Near the end, a worker that makes no progress leaves its steps to one that is idle."""
        left = self.context.step_limit - self.steps
        if (
            self.actor_group.deterministic
            or left == float("inf")
            or left > max(self.closing_steps, self._steps_in_flight)
        ):
            return
        if any(worker.ready and not worker.ordered_calls for worker in self.workers):
            usual_seconds = max(worker.longest_quiet_seconds for worker in self.workers)  # as for a slow reset
            for worker in self.workers:
                if worker.ordered_calls and worker.quiet_seconds > usual_seconds + _STRAGGLER_SECONDS:
                    log.warning("%s makes no progress, so the other workers finish the run", worker.name)
                    self.actor_group.remove(worker)

    def begin_capture(self) -> Capture:
        """The learner's state will include the calls that are queued there now, and the counters fit that."""
        ready = [worker for worker in self.workers if worker.ready]
        deadline = time.monotonic() + _WORKER_STATE_SECONDS
        capture = Capture(self._counters(), {worker.name for worker in ready}, deadline)
        reported = self._samples_reported

        def worker_answered(name: str, state: State) -> None:
            self._worker_states[name] = state
            capture.state = {**capture.state, "workers": dict(self._worker_states)}
            capture.workers_left.discard(name)

        def learner_answered(captured: LearnerSnapshot) -> None:
            capture.state["flow"]["samples"] += captured.samples - reported
            capture.state["learner"] = captured.state
            if np.isfinite(captured.state["weights"]["parameters"]).all():
                self._learner_state = captured.state

        def learner_lost() -> None:
            capture.is_lost = True

        if not self.learners[0].ready:
            learner_lost()
            return capture
        for worker in ready:
            answered, lost = partial(worker_answered, worker.name), partial(capture.workers_left.discard, worker.name)
            self.actor_group.call(worker, Worker.state_dict, then=answered, otherwise=lost, ordered=False)
        self.actor_group.call(
            self.learners[0], Learner.capture, then=learner_answered, otherwise=learner_lost, ordered=False
        )
        return capture

    def state_without_learner(self) -> State:
        """A checkpoint from what the driver has."""
        return {**self._counters(), "learner": self._newest_learner_state()}

    def held_state(self) -> State:
        """The same without asking anything of the runtime, so with the weights of the latest capture."""
        return {**self._counters(), "learner": self._learner_state}

    def settle(self, final: State) -> None:
        """Make the counters those of the final checkpoint, which includes calls still in flight."""
        self.updates, self.samples = final["learner"]["weights"]["version"], final["flow"]["samples"]

    def refresh_weights(self) -> None:
        self.weights = self.actor_group.ask(self.learners[0], Learner.weights).weights

    def _counters(self) -> State:
        counters = {"steps": self.steps, "samples": self.samples, "env_changes": self.env_changes.stored()}
        return {"workers": dict(self._worker_states), "flow": counters | self._own_state()}

    def _newest_learner_state(self) -> State:
        state = self._learner_state
        assert state is not None
        if self._last_weights is not None and self.updates > state["weights"]["version"]:
            with suppress(PayloadLostError):
                weights = self.actor_group.runtime.fetch(self._last_weights, _FETCH_SECONDS)
                if np.isfinite(weights["parameters"]).all():
                    return with_weights(state, weights)
        return state

    def deliver(self) -> None:
        """Hand the replay shards what is waiting for them, so that a snapshot has it."""

    def _own_state(self) -> State:
        return {}

    def _clock(self, step: int) -> Clock:
        return Clock(step, max(step / self.context.step_limit, self.context.time_share()))

    def _stream(self, *names: str | int) -> int:
        """A number that no other actor of this run has had, before or after a resume."""
        return derive_seed(self.context.seed, self._first_step, *names)

    def _placement(self, role: str, near_learner: bool = False, **changes: Any) -> Placement:
        near = self.learners[0].actor if near_learner else None
        return replace(self.context.placements[role], near=near, **changes)

    def _start_learners(self, build: Callable[[int], Learner[LearnerBlock]], replicas: int = 1) -> None:
        built: set[str] = set()

        def constructor(rank: int, incarnation: int) -> Callable[[], Learner[LearnerBlock]]:
            return partial(build, rank)

        def on_built(member: ManagedActor[Learner[LearnerBlock]]) -> None:
            built.add(member.name)
            if len(built) == replicas:
                self._restore_learners()

        def on_lost(member: ManagedActor[Learner[LearnerBlock]]) -> None:
            built.discard(member.name)
            self.weights = None

        place = partial(self._placement, "learner")
        for rank in range(replicas):
            name = "learner" if replicas == 1 else f"learner-{rank}"
            member = ManagedActor("learner", name, partial(constructor, rank), place, on_built, on_lost, self.learners)
            self.learners.append(self.actor_group.start(member))

    def _restore_learners(self) -> None:
        actor_group, (first, *others) = self.actor_group, self.learners
        if others:
            actors: list[ManagedActor[Any]] = self.learners
            first_host, *other_hosts = (actor_group.ask(actor, AnyActor.host_address) for actor in actors)
            port = actor_group.ask(first, Learner.open_group, first_host)
            for learner, host in zip(others, other_hosts):
                actor_group.call(learner, Learner.join_group, host, first_host, port, ordered=False)
            actor_group.ask(first, Learner.join_group, first_host, first_host, port)
        for learner in self.learners:
            if self.context.demonstrations is not None:
                actor_group.ask(learner, Learner.keep, self.context.demonstrations)
            if self._learner_state is None and self.context.start is not None:
                actor_group.ask(learner, Learner.begin_with, self.context.start)
        if self._learner_state is None:
            self._learner_state = actor_group.ask(first, Learner.state_dict)
        else:
            state = self._newest_learner_state()
            for learner in self.learners:
                actor_group.ask(learner, Learner.load_state_dict, state)
        self.learner_path = actor_group.ask(first, Learner.path)
        restored = actor_group.ask(first, Learner.weights)
        if restored.report.version < self.updates:
            log.warning("The learner goes back from update %d to %d", self.updates, restored.report.version)
        self._samples_reported = 0
        self._learned(restored)
        for learner in self.learners:
            learner.ready = True

    def _start_workers(
        self, build: Callable[[int, int], Worker[WorkerBlock]], count: int, beside_learner: bool = False
    ) -> None:
        def constructor(index: int, incarnation: int) -> Callable[[], Worker[WorkerBlock]]:
            return partial(build, index, self._stream("worker", index, incarnation))

        def on_built(worker: ManagedActor[Worker[WorkerBlock]]) -> None:
            # A replacement keeps its fresh randomness: the same actions might bring the same failure.
            if worker.name in self._worker_states and not worker.incarnation:
                self.actor_group.ask(worker, Worker.load_state_dict, self._worker_states[worker.name])
            worker.ready = True

        place = partial(self._placement, "worker", beside_learner, same_node=beside_learner, spread=True)
        for index in range(count):
            member = ManagedActor("worker", f"worker-{index}", partial(constructor, index), place, on_built)
            self.workers.append(self.actor_group.start(member))

    @property
    def _is_whole(self) -> bool:
        """No learner or shard is being replaced."""
        return all(learner.ready for learner in self.learners) and all(shard.ready for shard in self.shards)

    @property
    def _steps_left(self) -> float:
        return self.context.step_limit - self.steps - self._steps_in_flight

    def _work(
        self,
        worker: ManagedActor[Worker[WorkerBlock]],
        steps: int,
        then: Callable[[RolloutResult[WorkerBlock]], None],
        otherwise: Callable[[], None] = lambda: None,
    ) -> None:
        def arrived(result: RolloutResult[WorkerBlock]) -> None:
            self._steps_in_flight -= steps
            self.steps += result.report.steps
            self.env_changes.mark_made(worker, clock.env_changes)
            then(result)
            self.context.record(result.report)

        def lost() -> None:
            self._steps_in_flight -= steps
            otherwise()

        assert self.weights is not None
        clock = self._clock(self.steps + self._steps_in_flight)._replace(env_changes=self.env_changes.due(worker))
        self._steps_in_flight += steps
        self.actor_group.call(worker, Worker.work, self.weights, steps, clock, then=arrived, otherwise=lost)

    def _note_lag(self, report: Report) -> None:
        report.metrics["policy_lag"] = max(0, self.updates - report.version)

    def _learned(self, learned: UpdateResult) -> None:
        self.weights = self._last_weights = learned.weights
        self.updates = learned.report.version
        self.samples += learned.report.samples
        self._samples_reported += learned.report.samples
        self.context.record(learned.report)
