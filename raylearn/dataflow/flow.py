"""What every dataflow has: workers, a learner group for each policy, the weights between them, and counters."""

import math
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from raylearn.core.logging import log
from raylearn.core.seeding import derive_seed
from raylearn.dataflow.context import FlowContext
from raylearn.dataflow.env_changes import EnvChanges
from raylearn.dataflow.learner_group import FETCH_SECONDS, LearnerGroup
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.learning.learner import Learner
from raylearn.records.messages import Clock, Snapshot, State, Weights
from raylearn.replay.shard import ReplayShard
from raylearn.rollout.worker import RolloutResult, Worker
from raylearn.runtime.calls import Payload, PayloadLostError, Placement

_WORKER_STATE_SECONDS = 0.7
_CAPTURED_WORKERS = 32
_STRAGGLER_SECONDS = 5.0
_CLOSING_SHARE = 0.05
_STEPS_PER_OPPONENT = 1000  # a worker builds a network for each that it meets

WorkerBlock = TypeVar("WorkerBlock")
"""What a worker sends."""
LearnerBlock = TypeVar("LearnerBlock")
"""What the learner takes."""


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
        if "learners" not in self.state:
            return False
        return not self.workers_left or time.monotonic() > self.workers_deadline


class Flow(ABC, Generic[WorkerBlock, LearnerBlock]):
    """A subclass starts its actors, and decides in `schedule` which calls to make."""

    def __init__(self, context: FlowContext) -> None:
        self.context = context
        self.actor_group = context.actor_group
        self.steps = 0
        self.steps_in_flight = 0
        self.env_changes = EnvChanges([])
        self.closing_steps = _CLOSING_SHARE * context.step_limit
        """With this many steps to go, the run is about to end."""
        self.workers: list[ManagedActor[Worker[WorkerBlock]]] = []
        self.groups: list[LearnerGroup[LearnerBlock]] = []
        self.shards: list[ManagedActor[ReplayShard]] = []
        self._other_samples = 0
        """The samples that no learner of this process has reported."""
        self._worker_states: dict[str, State] = {}
        self._captured_workers = 0
        self._steps_until_opponent: Counter[tuple[str, int]] = Counter()
        """By a worker's name and incarnation: the steps that it still plays against its present opponent."""
        if context.saved:
            counters = context.saved["flow"]
            self.steps = counters["steps"]
            self.env_changes = EnvChanges(counters["env_changes"])
            self._other_samples = counters["samples"]
            self._worker_states = dict(context.saved["workers"])
        self._first_step = self.steps

    @abstractmethod
    def schedule(self) -> None:
        """Makes every call that can be made now."""

    @property
    def played_steps(self) -> int:
        """Those of the run's steps that a simulator has taken."""
        return self.steps

    @property
    def updates(self) -> int:
        return sum(group.updates for group in self.groups)

    @property
    def samples(self) -> int:
        return self._other_samples + sum(group.samples for group in self.groups)

    @property
    def weights(self) -> list[Payload[Weights]] | None:
        """The newest weights of each policy, or None while a learner is being replaced."""
        weights = [group.weights for group in self.groups if group.weights is not None]
        if len(weights) < len(self.groups):
            return None
        return weights

    @property
    def finished(self) -> bool:
        """Whether the step limit is reached and all that follows from it is learned. Ask after `schedule`."""
        is_idle = not any(member.ordered_calls for member in self.actor_group.members)
        return self.steps >= self.context.step_limit and is_idle and self._is_whole

    def metrics(self) -> dict[str, float]:
        if self.context.pool is None:
            return {}
        return self.context.pool.metrics()

    def relieve_stragglers(self) -> None:
        """Near the end, a worker that makes no progress leaves its steps to one that is idle."""
        if self.actor_group.deterministic or not self._is_near_end:
            return
        if not any(worker.is_free for worker in self.workers):
            return
        # A silence that some worker has come back from, as after a slow reset, is no sign of a hang.
        usual_seconds = max(worker.longest_quiet_seconds for worker in self.workers)
        for worker in self.workers:
            if worker.ordered_calls and worker.quiet_seconds > usual_seconds + _STRAGGLER_SECONDS:
                log.warning("%s makes no progress, so the other workers finish the run", worker.name)
                self.actor_group.remove(worker)

    @property
    def _is_near_end(self) -> bool:
        steps_to_go = self.context.step_limit - self.steps
        return math.isfinite(steps_to_go) and steps_to_go <= max(self.closing_steps, self.steps_in_flight)

    def begin_capture(self, is_last: bool = False) -> Capture:
        """Asks the learners and workers for their states. The learners' will include the calls that are queued there
        now, and the counters fit that."""
        ready = [worker for worker in self.workers if worker.ready]
        if not is_last:
            ready = self._next_to_capture(ready)
        deadline = time.monotonic() + _WORKER_STATE_SECONDS
        capture = Capture(self._counters(), workers_left={worker.name for worker in ready}, workers_deadline=deadline)
        states: list[State | None] = [None] * len(self.groups)

        def worker_answered(name: str, state: State) -> None:
            self._worker_states[name] = state
            capture.state = {**capture.state, "workers": dict(self._worker_states)}
            capture.workers_left.discard(name)

        def learner_answered(policy: int, state: State, further_samples: int) -> None:
            capture.state["flow"]["samples"] += further_samples
            states[policy] = state
            if all(states):
                capture.state["learners"] = states

        def learner_lost() -> None:
            capture.is_lost = True

        if not all(group.first.ready for group in self.groups):
            learner_lost()
            return capture
        for worker in ready:
            answered = partial(worker_answered, worker.name)
            lost = partial(capture.workers_left.discard, worker.name)
            self.actor_group.call(worker, Worker.state_dict, then=answered, otherwise=lost, ordered=False)
        for policy, group in enumerate(self.groups):
            group.capture(partial(learner_answered, policy), learner_lost)
        return capture

    def _next_to_capture(
        self, ready: list[ManagedActor[Worker[WorkerBlock]]]
    ) -> list[ManagedActor[Worker[WorkerBlock]]]:
        """Many workers take turns, since a call to each of a thousand would hold up training for a second."""
        if len(ready) <= _CAPTURED_WORKERS:
            return ready
        first = self._captured_workers
        self._captured_workers += _CAPTURED_WORKERS
        return [ready[place % len(ready)] for place in range(first, self._captured_workers)]

    def state_without_learner(self) -> State:
        """A checkpoint that needs no call to a learner: the latest capture, with any newer weights."""
        return self._counters() | {"learners": [group.newest_state() for group in self.groups]}

    def held_state(self) -> State:
        """A checkpoint that needs nothing of the runtime, and so has the weights of the latest capture."""
        return self._counters() | {"learners": [group.held_state for group in self.groups]}

    def settle(self, final: State) -> None:
        """Makes the counters those of the final checkpoint, which includes calls still in flight."""
        self._other_samples += final["flow"]["samples"] - self.samples
        for group, state in zip(self.groups, final["learners"]):
            group.updates = state["weights"]["version"]

    def refresh_weights(self) -> None:
        for group in self.groups:
            group.refresh_weights()

    def deliver(self) -> None:
        """Hands the replay shards what is waiting for them, so that a snapshot has it."""

    def await_refill(self) -> int:
        """Holds learning back until replay is as full as at the checkpoint. Returns how many transitions that takes."""
        return 0

    def clock(self, step: int) -> Clock:
        progress = max(step / self.context.step_limit, self.context.time_share())
        return Clock(step, progress, prices=self.context.prices())

    def stream(self, *names: str | int) -> int:
        """A seed that no other actor of this run has had, before or after a resume."""
        return derive_seed(self.context.seed, self._first_step, *names)

    def placement(self, role: str, near: LearnerGroup[Any] | None = None, **changes: Any) -> Placement:
        neighbour = None
        if near is not None:
            neighbour = near.first.actor
        return replace(self.context.placements[role], near=neighbour, **changes)

    def _counters(self) -> State:
        counters = {
            "steps": self.steps,
            "samples": self.samples,
            "env_changes": self.env_changes.stored(),
            "pool": self._pool_state(),
        }
        return {"workers": dict(self._worker_states), "flow": counters | self._own_state()}

    def _pool_state(self) -> State | None:
        if self.context.pool is not None:
            return self.context.pool.state_dict()
        if self.context.saved:  # a pool is kept while self-play is off
            return self.context.saved["flow"]["pool"]
        return None

    def _own_state(self) -> State:
        """What a subclass adds to a checkpoint."""
        return {}

    def _start_learners(
        self, builds: Sequence[Callable[[int], Learner[LearnerBlock]]], replicas: int = 1, on_one_node: bool = False
    ) -> None:
        for policy, build in enumerate(builds):
            near = None
            if on_one_node and self.groups:
                near = self.groups[0]
            place = partial(self.placement, "learner", near, same_node=near is not None)
            self.groups.append(LearnerGroup(self.context, policy, build, replicas, place))

    def _start_workers(
        self, build: Callable[[int, int], Worker[WorkerBlock]], count: int, beside_learner: bool = False
    ) -> None:
        def constructor(index: int, incarnation: int) -> Callable[[], Worker[WorkerBlock]]:
            return partial(build, index, self.stream("worker", index, incarnation))

        def on_built(worker: ManagedActor[Worker[WorkerBlock]]) -> None:
            # A replacement keeps its fresh randomness: the same actions might bring the same failure.
            if worker.name in self._worker_states and not worker.incarnation:
                self.actor_group.ask(worker, Worker.load_state_dict, self._worker_states[worker.name])
            worker.ready = True

        near = None
        if beside_learner:
            near = self.groups[0]
        place = partial(self.placement, "worker", near, same_node=beside_learner, spread=True)
        for index in range(count):
            member = ManagedActor(
                role="worker", name=f"worker-{index}", build=partial(constructor, index), place=place, on_built=on_built
            )
            self.workers.append(self.actor_group.start(member))

    @property
    def _is_whole(self) -> bool:
        """Whether every learner and shard is ready, so that none is being replaced."""
        learners = (learner for group in self.groups for learner in group.members)
        return all(learner.ready for learner in learners) and all(shard.ready for shard in self.shards)

    @property
    def _steps_left(self) -> float:
        return self.context.step_limit - self.steps - self.steps_in_flight

    def _work(
        self,
        worker: ManagedActor[Worker[WorkerBlock]],
        steps: int,
        then: Callable[[list[RolloutResult[WorkerBlock]]], None],
        otherwise: Callable[[], None] = lambda: None,
    ) -> None:
        """Has a worker play `steps` with the newest weights. `then` gets a result for each policy."""

        def answered(results: list[RolloutResult[WorkerBlock]]) -> None:
            self.steps_in_flight -= steps
            self.steps += results[0].report.steps
            self.env_changes.mark_made(worker, clock.env_changes)
            then(results)
            for group, result in zip(self.groups, results):
                result.report.policy = group.name
                self.context.record(result.report)
            if self.context.pool:
                self.context.pool.record(results[0].report.pool_games)

        def lost() -> None:
            self.steps_in_flight -= steps
            otherwise()

        weights = self.weights
        assert weights is not None
        clock = self.clock(self.steps + self.steps_in_flight)._replace(env_changes=self.env_changes.due(worker))
        self.steps_in_flight += steps
        opponent = self._next_opponent(worker, steps, weights)
        self.actor_group.call(worker, Worker.work, weights, steps, clock, opponent, then=answered, otherwise=lost)

    def _next_opponent(
        self, worker: ManagedActor[Worker[WorkerBlock]], steps: int, weights: list[Payload[Weights]]
    ) -> Snapshot | None:
        """Takes a snapshot if one is due, and draws an opponent. None leaves a worker the opponent that it has."""
        pool = self.context.pool
        if pool is None:
            return None
        if pool.is_due(self.steps):
            with suppress(PayloadLostError):
                pool.add(self.steps, [self.actor_group.runtime.fetch(each, FETCH_SECONDS) for each in weights])
        key = worker.name, worker.incarnation
        self._steps_until_opponent[key] -= steps
        if self._steps_until_opponent[key] > 0:
            return None
        opponent = pool.draw()
        if opponent is not None:
            self._steps_until_opponent[key] = _STEPS_PER_OPPONENT
        return opponent

    def _note_lag(self, results: list[RolloutResult[WorkerBlock]]) -> None:
        for group, result in zip(self.groups, results):
            result.report.metrics["policy_lag"] = max(0, group.updates - result.report.version)
