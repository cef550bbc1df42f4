"""The learner of one policy: its replicas, its newest weights, and its recovery from a failure."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from raylearn.core.logging import log
from raylearn.dataflow.context import FlowContext
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.learning.learner import Learner, LearnerSnapshot, UpdateResult, with_weights
from raylearn.records.messages import Clock, NormalizerStats, State, Weights
from raylearn.runtime.calls import AnyActor, Payload, PayloadLostError, Placement

FETCH_SECONDS = 2.0
Block = TypeVar("Block")


def actor_name(role: str, policy: str, index: int, count: int) -> str:
    """A name such as `learner`, `replay-2` or `learner-hunter-1`, with only the parts that tell actors apart."""
    name = role
    if policy:
        name += f"-{policy}"
    if count > 1:
        name += f"-{index}"
    return name


class LearnerGroup(Generic[Block]):
    """All replicas get the same calls and are replaced together. Only the first one's results are read."""

    def __init__(
        self,
        context: FlowContext,
        policy: int,
        build: Callable[[int], Learner[Block]],
        replicas: int,
        place: Callable[[], Placement],
    ) -> None:
        self._context = context
        self._actor_group = context.actor_group
        self._policy = policy
        self.name = context.policies[policy]
        self.updates = 0
        self.samples = 0
        """The samples that have been learned from since this process started."""
        self.weights: Payload[Weights] | None = None
        """The newest weights, or None while the learner is being replaced."""
        self.path = ""
        self.held_state: State | None = None
        """The newest state that was captured."""
        if context.saved:
            self.held_state = context.saved["learners"][policy]
        self._last_weights: Payload[Weights] | None = None
        """The newest weights too, but kept when the learner is lost."""
        self._samples_reported = 0
        """The samples that the present learner has reported."""
        self._built: set[str] = set()
        self._replicas = replicas
        self.members: list[ManagedActor[Learner[Block]]] = []
        for rank in range(replicas):
            member = ManagedActor(
                role="learner",
                name=actor_name("learner", self.name, rank, replicas),
                build=partial(_constructor, build, rank),
                place=place,
                on_built=self._on_built,
                on_lost=self._on_lost,
                partners=self.members,
            )
            self.members.append(self._actor_group.start(member))

    @property
    def first(self) -> ManagedActor[Learner[Block]]:
        return self.members[0]

    def learn(
        self,
        blocks: list[Payload[Block]],
        stats: list[Payload[NormalizerStats]],
        clock: Clock,
        then: Callable[[UpdateResult], None] = lambda result: None,
        otherwise: Callable[[], None] = lambda: None,
    ) -> None:
        def learned(result: UpdateResult) -> None:
            self._take_result(result)
            then(result)

        self._actor_group.call(self.first, Learner.learn, blocks, stats, clock, then=learned, otherwise=otherwise)
        for other in self.members[1:]:
            self._actor_group.call(other, Learner.learn, blocks, stats, clock)

    def capture(self, then: Callable[[State, int], None], otherwise: Callable[[], None]) -> None:
        """`then` gets the learner's state, and the samples in it that had not been reported by now."""
        reported = self._samples_reported

        def answered(captured: LearnerSnapshot) -> None:
            if np.isfinite(captured.state["weights"]["parameters"]).all():
                self.held_state = captured.state
            then(captured.state, captured.samples - reported)

        self._actor_group.call(self.first, Learner.capture, then=answered, otherwise=otherwise, ordered=False)

    def newest_state(self) -> State:
        """The state that was captured last, with any newer weights that can still be fetched."""
        state = self.held_state
        assert state is not None
        if self._last_weights is not None and self.updates > state["weights"]["version"]:
            with suppress(PayloadLostError):
                weights = self._actor_group.runtime.fetch(self._last_weights, FETCH_SECONDS)
                if np.isfinite(weights["parameters"]).all():
                    return with_weights(state, weights)
        return state

    def refresh_weights(self) -> None:
        self.weights = self._actor_group.ask(self.first, Learner.weights).weights

    def _on_built(self, member: ManagedActor[Learner[Block]]) -> None:
        self._built.add(member.name)
        if len(self._built) == self._replicas:
            self._restore()

    def _on_lost(self, member: ManagedActor[Learner[Block]]) -> None:
        self._built.discard(member.name)
        self.weights = None

    def _connect_replicas(self) -> None:
        actors: list[ManagedActor[Any]] = self.members
        first_host, *other_hosts = (self._actor_group.ask(actor, AnyActor.host_address) for actor in actors)
        port = self._actor_group.ask(self.first, Learner.open_group, first_host)
        # Joining waits for all replicas, so only the last call can be waited for.
        for learner, host in zip(self.members[1:], other_hosts):
            self._actor_group.call(learner, Learner.join_group, host, first_host, port, ordered=False)
        self._actor_group.ask(self.first, Learner.join_group, first_host, first_host, port)

    def _restore(self) -> None:
        """Gives the replicas, which have all just been built, the state to go on from."""
        actor_group = self._actor_group
        if len(self.members) > 1:
            self._connect_replicas()
        for learner in self.members:
            if self._context.demonstrations:
                actor_group.ask(learner, Learner.keep, self._context.demonstrations[self._policy])
            if self.held_state is None and self._context.starts:
                actor_group.ask(learner, Learner.begin_with, self._context.starts[self._policy])
        if self.held_state is None:
            self.held_state = actor_group.ask(self.first, Learner.state_dict)
        else:
            state = self.newest_state()
            for learner in self.members:
                actor_group.ask(learner, Learner.load_state_dict, state)
        self.path = actor_group.ask(self.first, Learner.path)
        restored = actor_group.ask(self.first, Learner.weights)
        if restored.report.version < self.updates:
            log.warning("The learner goes back from update %d to %d", self.updates, restored.report.version)
        self._samples_reported = 0
        self._take_result(restored)
        for learner in self.members:
            learner.ready = True

    def _take_result(self, result: UpdateResult) -> None:
        self.weights = result.weights
        self._last_weights = result.weights
        self.updates = result.report.version
        self.samples += result.report.samples
        self._samples_reported += result.report.samples
        result.report.policy = self.name
        self._context.record(result.report)


def _constructor(build: Callable[[int], Learner[Block]], rank: int, incarnation: int) -> Callable[[], Learner[Block]]:
    return partial(build, rank)
