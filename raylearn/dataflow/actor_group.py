"""The actors of a run: calling them, taking their results in order, and replacing those that fail."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, TypeVarTuple

from raylearn.core.errors import DivergenceError, TrainingError
from raylearn.core.logging import log
from raylearn.dataflow.managed_actor import Component, ManagedActor
from raylearn.process import heartbeat
from raylearn.runtime.calls import AnyActor, Call, CallError, FailureCause, PayloadLostError, Runtime
from raylearn.settings.base import Count, Positive, Settings

_CALLS_TO_FORGIVE = 20
# An actor that vanishes was more likely preempted than at fault, unless its very first call ended it.
_FAILURES_PER_DEATH = 0.25
_POLL_SECONDS = 0.1
_CLOSE_SECONDS = 1.0
_CHECK_SECONDS = 0.5
_CHECK_SECONDS_PER_MEMBER = 0.01  # asking for a heartbeat takes up to a tenth of that
_MOST_NAMES_SHOWN = 4

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


class FaultSettings(Settings):
    timeout_seconds: Positive = 300.0
    """An actor or env process that makes no progress for this long has hung, and is replaced. Each update counts as
    progress, and each step or reset of an env."""
    max_restarts: Count = 3
    """Failures in a row that one actor may have. Every 20 calls that succeed forgive one, and a killed
    process or lost node counts as a quarter."""


class KeepsFailingError(TrainingError):
    """One actor has used up its restarts. The others may be well."""


class ActorLostError(Exception):
    """The actor failed before it answered. The group is already replacing it."""


@dataclass
class _PendingCall:
    member: ManagedActor[Any]
    then: Callable[[Any], None]
    otherwise: Callable[[], None]
    ordered: bool
    made_at: float


def _nothing(*_: Any) -> None:
    pass


class ActorGroup:
    """Makes calls to a run's actors, hands on their results, and replaces an actor that fails or hangs.

    Calls that feed learning are `ordered`: in a deterministic run their results are taken in the order
    they were made. Side calls (evaluation, saving) are taken whenever they finish."""

    def __init__(self, runtime: Runtime, faults: FaultSettings, wait_seconds: float, deterministic: bool) -> None:
        self.runtime = runtime
        self.deterministic = deterministic
        self.members: list[ManagedActor[Any]] = []
        self.restarts = 0
        self.replaces = True
        """Whether a failed actor is replaced. That ends once the run only waits to be saved."""
        self.is_cut_off = False
        """The runtime is gone, with all its actors."""
        self._faults = faults
        self._wait_seconds = wait_seconds
        self._pending: dict[Call, _PendingCall] = {}
        self._unwatched: list[ManagedActor[Any]] = []
        self._checked_at = time.monotonic()
        self._has_shown_traceback = False
        self._has_warned_of_shortfall = False

    def start(self, member: ManagedActor[Component]) -> ManagedActor[Component]:
        self.members.append(member)
        self._spawn(member)
        return member

    def call(
        self,
        member: ManagedActor[Component],
        method: Callable[[Component, *Arguments], Result],
        *arguments: *Arguments,
        then: Callable[[Result], None] = _nothing,
        otherwise: Callable[[], None] = _nothing,
        ordered: bool = True,
    ) -> None:
        """`then` gets the result; if there will be none, `otherwise` runs."""
        call = self.runtime.call(member.actor, method, *arguments)
        self._pending[call] = _PendingCall(
            member, then=then, otherwise=otherwise, ordered=ordered, made_at=time.monotonic()
        )
        if ordered:
            member.ordered_calls += 1

    def ask(
        self, member: ManagedActor[Component], method: Callable[[Component, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Makes a side call and waits for its result. Raises ActorLostError if there will be none."""
        results: list[Result] = []
        is_lost = False

        def lost() -> None:
            nonlocal is_lost
            is_lost = True

        self.call(member, method, *arguments, then=results.append, otherwise=lost, ordered=False)
        while not results:
            self.take_side_call()
            if is_lost:
                raise ActorLostError(member.name)
        return results[0]

    def take_next(self) -> None:
        """Handles one finished call, if one finishes soon."""
        if not self.deterministic:
            self._take_one_of(list(self._pending))
            return
        oldest_ordered = next((call for call, pending in self._pending.items() if pending.ordered), None)
        self._take_one_of([call for call, each in self._pending.items() if call is oldest_ordered or not each.ordered])

    def take_side_call(self) -> None:
        """Handles one finished side call, while learning stands still."""
        self._take_one_of([call for call, pending in self._pending.items() if not pending.ordered])

    def _take_one_of(self, candidates: list[Call]) -> None:
        finished = self.runtime.wait(candidates, _POLL_SECONDS)
        if finished is not None:
            self._finish(finished)
        is_due = time.monotonic() - self._checked_at > self._seconds_between_checks
        if is_due and self.replaces and not heartbeat.is_interrupted():
            self._checked_at = time.monotonic()
            self._check_placement()
            self._check_silence()

    @property
    def _seconds_between_checks(self) -> float:
        usual_seconds = max(_CHECK_SECONDS, _CHECK_SECONDS_PER_MEMBER * len(self.members))
        return min(usual_seconds, self._faults.timeout_seconds / 4)

    def can_start(self) -> bool:
        """Whether all awaited actors are ready, apart from some workers for which the cluster has no room yet."""
        missing = [member for member in self.members if member.delays_start]
        if any(member.placed for member in missing) or self._cannot_train_without(missing):
            return False
        if not missing:
            return True
        return self.runtime.shortfall([member.place() for member in missing]) is not None

    def remove(self, member: ManagedActor[Any]) -> None:
        """Stops an actor without replacing it."""
        self._lose(member)
        self.members.remove(member)

    def keep_only(self, role: str) -> None:
        """From now on, only the actors of this role are watched and replaced."""
        self._pending = {call: pending for call, pending in self._pending.items() if pending.member.role == role}
        self._unwatched += [member for member in self.members if member.role != role]
        self.members = [member for member in self.members if member.role == role]
        self.replaces = True
        for member in self.members:
            if member.is_lost:
                self._respawn(member)

    def close(self) -> None:
        """Gives the components a moment to close their envs, and then stops them."""
        if not self.is_cut_off:
            self._stop(self.members + self._unwatched)
        self._pending.clear()

    def _stop(self, members: list[ManagedActor[Any]]) -> None:
        closing = [self.runtime.call(member.actor, AnyActor.close) for member in members if member.ready]
        deadline = time.monotonic() + _CLOSE_SECONDS
        for call in closing:
            if self.runtime.wait([call], max(0.0, deadline - time.monotonic())):
                with suppress(CallError):
                    self.runtime.get(call)
        for member in members:
            if member.actor is not None:
                self.runtime.kill(member.actor)

    def _spawn(self, member: ManagedActor[Any]) -> None:
        name = member.name
        if member.incarnation:
            name += f".{member.incarnation}"
        placement = member.place()
        spawned = self.runtime.spawn(name, member.build(member.incarnation), placement)
        now = time.monotonic()
        member.actor = spawned.actor
        member.is_lost = False
        member.heartbeat_seconds = placement.heartbeat_seconds
        member.heard_at = now

        def on_placed(_: None) -> None:
            member.placed = True

        def on_built(_: None) -> None:
            member.placed = True
            with suppress(ActorLostError):  # its replacement is restored in the same way
                member.on_built(member)

        self._pending[spawned.placed] = _PendingCall(member, on_placed, otherwise=_nothing, ordered=False, made_at=now)
        self._pending[spawned.built] = _PendingCall(member, on_built, otherwise=_nothing, ordered=False, made_at=now)

    def _finish(self, call: Call) -> None:
        pending = self._pending[call]
        member = pending.member
        try:
            answer = self.runtime.get(call)
        except PayloadLostError:
            if pending.ordered and len(member.partners) > 1:  # the others would wait for it in their next sum
                self._replace(member, CallError("its data vanished with a node", cause=FailureCause.DIED))
                return
            self._drop([call])
            self._ping_learners()
        except CallError as error:
            if error.cause is FailureCause.INTERRUPTED:
                self._drop([call])
            else:
                self._replace(member, error)
        else:
            del self._pending[call]
            if pending.ordered:
                member.ordered_calls -= 1
            member.note_answer(time.monotonic())
            if member.ready:
                member.has_worked = True
                member.busy_seconds += answer.seconds
                member.failures = max(0.0, member.failures - 1 / _CALLS_TO_FORGIVE)
            pending.then(answer.result)

    def _ping_learners(self) -> None:
        """If a lost payload held weights, their learner is gone too, and only a call to it will show that."""
        for member in self.members:
            if member.role == "learner" and member.ready:
                self.call(member, AnyActor.ping, ordered=False)

    def _drop(self, calls: list[Call]) -> None:
        dropped = [self._pending.pop(call) for call in calls]
        for pending in dropped:
            if pending.ordered:
                pending.member.ordered_calls -= 1
            pending.otherwise()

    def _lose(self, member: ManagedActor[Any]) -> None:
        if self.replaces:
            self.runtime.kill(member.actor)
        member.note_loss()
        self._drop([call for call, pending in self._pending.items() if pending.member is member])
        member.on_lost(member)

    def _replace(self, failed: ManagedActor[Any], error: CallError) -> None:
        if not self.replaces:
            self._lose(failed)
            return
        if error.cause is FailureCause.DIVERGED:
            raise DivergenceError(error.summary)
        if error.cause is FailureCause.FATAL:
            raise TrainingError(error.summary)
        if error.cause is FailureCause.WILL_REPEAT and not failed.has_worked:
            self._lose(failed)
            raise KeepsFailingError(error.summary)
        # The true fault may be a node that is cut off, whose other actors would each take a timeout to show it.
        stranded = self.runtime.find_cut_off()
        if heartbeat.is_interrupted():  # the run is stopping, perhaps by the same signal as this actor
            self.replaces = False
            self._lose(failed)
            return
        if not self._has_shown_traceback and error.details != error.summary:
            log.warning("%s raised:\n%s", failed.name, error.details.rstrip())
            self._has_shown_traceback = True
        on_first_call = failed.ready and not failed.has_worked
        if error.cause is FailureCause.DIED and not on_first_call:
            failed.failures += _FAILURES_PER_DEATH
        else:
            failed.failures += 1
        hit = [member for member in self.members if member is failed or member.actor in stranded]
        replaced = self._with_partners(hit)
        for member in replaced:
            self._lose(member)
        if failed.failures > self._faults.max_restarts:
            raise KeepsFailingError(f"{failed.name} keeps failing (see faults.max_restarts): {error.summary}")
        log.warning("Replacing %s: %s", failed.name, error.summary)
        stranded_names = [member.name for member in hit if member.actor in stranded]
        if stranded_names:
            log.warning("The node of %s cannot be reached, so they start elsewhere", ", ".join(stranded_names))
        for member in replaced:
            self._respawn(member)

    def _with_partners(self, members: list[ManagedActor[Any]]) -> list[ManagedActor[Any]]:
        """These members and their partners, in the order in which they were started."""
        together = set(members)
        for member in members:
            together.update(member.partners)
        return [member for member in self.members if member in together]

    def _respawn(self, member: ManagedActor[Any]) -> None:
        member.incarnation += 1
        self.restarts += 1
        self._spawn(member)

    def _cannot_train_without(self, missing: Sequence[ManagedActor[Any]]) -> bool:
        """A run can do without some of its workers, unless it is deterministic. It needs every other actor."""
        workers = [member for member in self.members if member.role == "worker"]
        has_no_worker = bool(workers) and all(worker in missing for worker in workers)
        return has_no_worker or any(self.deterministic or member.role != "worker" for member in missing)

    def _check_placement(self) -> None:
        now = time.monotonic()
        late = [member for member in self.members if not member.placed and now - member.heard_at > self._wait_seconds]
        if not late:
            return
        shortfall = self.runtime.shortfall([member.place() for member in late])
        if shortfall is None and now - min(member.heard_at for member in late) < self._faults.timeout_seconds:
            return
        names = ", ".join(member.name for member in late[:_MOST_NAMES_SHOWN])
        if len(late) > _MOST_NAMES_SHOWN:
            names += ", …"
        message = f"no room for {names} after {self._wait_seconds:g} s (ray.wait_seconds): "
        message += shortfall or "the resources are free, but Ray has not started the actor on any one node"
        if self._cannot_train_without(late):
            raise TrainingError(message)
        if not self._has_warned_of_shortfall:
            log.warning("Training with the workers that are there; %s", message)
            self._has_warned_of_shortfall = True

    def _check_silence(self) -> None:
        """Replaces the actors that owe an answer and have shown no progress for too long."""
        now = time.monotonic()
        timeout_seconds = self._faults.timeout_seconds
        owed_since = self._starts_of_long_calls(now)
        for member in self.members:
            if member in owed_since:
                member.note_beats(self.runtime.beats(member.actor), now)
            member.note_wait(owed_since.get(member, now), now)
        for member in owed_since:
            allowed_seconds = timeout_seconds
            if not member.ready:  # start-up imports libraries and compiles, which a short timeout was not meant for
                allowed_seconds += self._wait_seconds
            if member.quiet_seconds > allowed_seconds:
                self._replace(member, CallError(f"no answer for {timeout_seconds:g} s (faults.timeout_seconds)"))

    def _starts_of_long_calls(self, now: float) -> dict[ManagedActor[Any], float]:
        """For each actor that has owed an answer for a while: when it could begin that call."""
        long_seconds = min(_CHECK_SECONDS, self._faults.timeout_seconds)
        starts: dict[ManagedActor[Any], float] = {}
        for call, pending in self._pending.items():
            member = pending.member
            if not member.placed or member in starts:
                continue
            started_at = max(pending.made_at, member.answered_at)
            if now - started_at > long_seconds and self.runtime.wait([call], 0) is None:
                starts[member] = started_at
        return starts
