"""The actors of a run: calling them, taking their results in order, and replacing those that fail."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, TypeVarTuple

from raylearn.core.calls import AnyActor, Call, CallError, PayloadLostError, Placement, Runtime
from raylearn.core.errors import TrainingError
from raylearn.core.settings import Count, Positive, Settings

log = logging.getLogger("raylearn")
_CALLS_TO_FORGIVE = 20
# An actor that vanishes was more likely preempted than at fault, unless its very first call ended it.
_STRIKES_FOR_VANISHING = 0.25
_POLL_SECONDS = 0.1
_CLOSE_SECONDS = 1.0

Component = TypeVar("Component")
Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


class FaultSettings(Settings):
    timeout_seconds: Positive = 300.0
    """An actor or env process that is silent this long has hung, and is replaced."""
    max_restarts: Count = 3
    """Failures in a row that one actor may have. Every 20 calls that succeed forgive one, and a killed
    process or lost node counts as a quarter."""


class KeepsFailingError(TrainingError):
    """One actor has used up its restarts. The others may be well."""


class MemberLostError(Exception):
    """The actor failed before it answered. The crew is already replacing it."""


def make_ready(member: "Member[Any]") -> None:
    member.ready = True


@dataclass(eq=False)
class Member(Generic[Component]):
    role: str
    name: str
    build: Callable[[int], Callable[[], Component]]
    """From the number of times this member has been replaced to its component's constructor."""
    place: Callable[[], Placement]
    on_built: Callable[["Member[Component]"], None] = make_ready
    """Restores the component's state, and sets `ready`."""
    on_lost: Callable[["Member[Component]"], None] = lambda member: None
    partners: Sequence["Member[Component]"] = ()
    """Members that cannot work without each other, so are replaced together."""
    actor: object = None
    placed: bool = False
    ready: bool = False
    has_worked: bool = False
    incarnation: int = 0
    strikes: float = 0.0
    busy_seconds: float = 0.0
    ordered_calls: int = 0
    heard_at: float = field(default_factory=time.monotonic)


@dataclass
class _Pending:
    member: Member[Any]
    then: Callable[[Any], None]
    otherwise: Callable[[], None]
    ordered: bool
    made_at: float


def _nothing(*_: Any) -> None:
    pass


class Crew:
    """Calls that feed learning are `ordered`: in a deterministic run their results are taken in the order
    they were made. Side calls (evaluation, saving) are taken whenever they finish."""

    def __init__(self, runtime: Runtime, faults: FaultSettings, wait_seconds: float, deterministic: bool) -> None:
        self.runtime, self.deterministic = runtime, deterministic
        self.members: list[Member[Any]] = []
        self.restarts = 0
        self._faults, self._wait_seconds = faults, wait_seconds
        self._pending: dict[Call, _Pending] = {}
        self._checked_at = time.monotonic()
        self._shown_traceback = self._warned_of_shortfall = False

    def hire(self, member: Member[Component]) -> Member[Component]:
        self.members.append(member)
        self._spawn(member)
        return member

    def call(
        self,
        member: Member[Component],
        method: Callable[[Component, *Arguments], Result],
        *arguments: *Arguments,
        then: Callable[[Result], None] = _nothing,
        otherwise: Callable[[], None] = _nothing,
        ordered: bool = True,
    ) -> None:
        """`then` gets the result; if there will be none, `otherwise` runs."""
        call = self.runtime.call(member.actor, method, *arguments)
        self._pending[call] = _Pending(member, then, otherwise, ordered, time.monotonic())
        member.ordered_calls += ordered

    def ask(
        self, member: Member[Component], method: Callable[[Component, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Make a side call, and wait for its result."""
        results: list[Result] = []
        is_lost = False

        def lost() -> None:
            nonlocal is_lost
            is_lost = True

        self.call(member, method, *arguments, then=results.append, otherwise=lost, ordered=False)
        while not results:
            self.take_side_call()
            if is_lost:
                raise MemberLostError(member.name)
        return results[0]

    def take_next(self) -> None:
        """Handle one finished call, if one finishes soon."""
        if not self.deterministic:
            self._take_one_of(list(self._pending))
            return
        oldest_ordered = next((call for call, pending in self._pending.items() if pending.ordered), None)
        self._take_one_of([call for call, each in self._pending.items() if call is oldest_ordered or not each.ordered])

    def take_side_call(self) -> None:
        """The same, while learning stands still."""
        self._take_one_of([call for call, pending in self._pending.items() if not pending.ordered])

    def _take_one_of(self, candidates: list[Call]) -> None:
        finished = self.runtime.wait(candidates, _POLL_SECONDS)
        if finished is not None:
            self._finish(finished)
        if time.monotonic() - self._checked_at > min(1.0, self._faults.timeout_seconds / 4):
            self._checked_at = time.monotonic()
            self._check_placement()
            self._check_silence()

    def can_start(self) -> bool:
        """All are ready, or all but some workers for which the cluster has no room yet."""
        waiting = [member for member in self.members if not member.ready]
        if any(member.placed for member in waiting) or self._is_stalled(waiting):
            return False
        return not waiting or self.runtime.shortfall([member.place() for member in waiting]) is not None

    def close(self) -> None:
        """Give the components a moment to close their envs, then stop them."""
        closing = [self.runtime.call(member.actor, AnyActor.close) for member in self.members if member.ready]
        deadline = time.monotonic() + _CLOSE_SECONDS
        for call in closing:
            if self.runtime.wait([call], max(0.0, deadline - time.monotonic())):
                with suppress(CallError):
                    self.runtime.get(call)
        for member in self.members:
            if member.actor is not None:
                self.runtime.kill(member.actor)
        self._pending.clear()

    def _spawn(self, member: Member[Any]) -> None:
        name = f"{member.name}.{member.incarnation}" if member.incarnation else member.name
        spawned = self.runtime.spawn(name, member.build(member.incarnation), member.place())
        member.actor = spawned.actor
        member.heard_at = now = time.monotonic()

        def on_placed(_: None) -> None:
            member.placed = True

        def on_built(_: None) -> None:
            member.placed = True
            with suppress(MemberLostError):  # it comes here again once replaced
                member.on_built(member)

        self._pending[spawned.placed] = _Pending(member, on_placed, _nothing, False, now)
        self._pending[spawned.built] = _Pending(member, on_built, _nothing, False, now)

    def _finish(self, call: Call) -> None:
        pending = self._pending[call]
        member = pending.member
        try:
            answer = self.runtime.get(call)
        except PayloadLostError:
            self._drop([call])
            for learner in (member for member in self.members if member.role == "learner" and member.ready):
                self.call(learner, AnyActor.ping, ordered=False)  # if the weights are what was lost, so is it
        except CallError as error:
            self._replace(member, error)
        else:
            del self._pending[call]
            member.ordered_calls -= pending.ordered
            member.heard_at = time.monotonic()
            if member.ready:
                member.has_worked = True
                member.busy_seconds += answer.seconds
                member.strikes = max(0.0, member.strikes - 1 / _CALLS_TO_FORGIVE)
            pending.then(answer.result)

    def _drop(self, calls: list[Call]) -> None:
        for pending in [self._pending.pop(call) for call in calls]:
            pending.member.ordered_calls -= pending.ordered
            pending.otherwise()

    def _replace(self, failed: Member[Any], error: CallError) -> None:
        if error.fatal:
            raise TrainingError(error.summary)
        if not self._shown_traceback and error.details != error.summary:
            log.warning("%s raised:\n%s", failed.name, error.details.rstrip())
            self._shown_traceback = True
        on_first_call = failed.ready and not failed.has_worked
        failed.strikes += _STRIKES_FOR_VANISHING if error.died and not on_first_call else 1
        group = failed.partners or [failed]
        for member in group:
            self.runtime.kill(member.actor)
            member.ready = member.placed = member.has_worked = False
            self._drop([call for call, pending in self._pending.items() if pending.member is member])
            member.on_lost(member)
        if failed.strikes > self._faults.max_restarts:
            raise KeepsFailingError(f"{failed.name} keeps failing (see faults.max_restarts): {error.summary}")
        log.warning("Replacing %s: %s", failed.name, error.summary)
        for member in group:
            member.incarnation += 1
            self.restarts += 1
            self._spawn(member)

    def _is_stalled(self, missing: Sequence[Member[Any]]) -> bool:
        no_worker = all(member in missing for member in self.members if member.role == "worker")
        return no_worker or any(self.deterministic or member.role != "worker" for member in missing)

    def _check_placement(self) -> None:
        now = time.monotonic()
        late = [m for m in self.members if not m.placed and now - m.heard_at > self._wait_seconds]
        if not late:
            return
        shortfall = self.runtime.shortfall([member.place() for member in late])
        if shortfall is None and now - min(member.heard_at for member in late) < self._faults.timeout_seconds:
            return
        names = ", ".join(member.name for member in late[:4]) + ", …" * (len(late) > 4)
        message = f"no room for {names} after {self._wait_seconds:g} s (ray.wait_seconds): "
        message += shortfall or "the resources are free, but Ray has not started the actor on any one node"
        if self._is_stalled(late):
            raise TrainingError(message)
        if not self._warned_of_shortfall:
            log.warning("Training with the workers that are there; %s", message)
            self._warned_of_shortfall = True

    def _check_silence(self) -> None:
        seconds = self._faults.timeout_seconds
        for call, pending in list(self._pending.items()):
            member = pending.member
            # Start-up imports libraries and compiles, which a short timeout was not meant for.
            limit = seconds + (0 if member.ready else self._wait_seconds)
            is_overdue = member.placed and time.monotonic() - max(pending.made_at, member.heard_at) > limit
            if is_overdue and call in self._pending and self.runtime.wait([call], 0) is None:
                self._replace(member, CallError(f"no answer for {seconds:g} s (faults.timeout_seconds)"))
