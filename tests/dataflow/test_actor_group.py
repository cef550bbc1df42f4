from contextlib import nullcontext

import pytest

from raylearn.dataflow.actor_group import ActorGroup, FaultSettings, KeepsFailingError
from raylearn.dataflow.managed_actor import ManagedActor
from raylearn.runtime.calls import AnyActor, CallError, FailureCause, Placement
from raylearn.runtime.local import LocalRuntime


@pytest.mark.parametrize(
    ("died", "good_calls", "restarts"), [(False, 0, 3), (False, 1, 3), (True, 0, 3), (True, 1, 14), (False, 20, 50)]
)
def test_how_many_failures_an_actor_is_allowed(died, good_calls, restarts):
    runtime = LocalRuntime()
    actor_group = ActorGroup(runtime, FaultSettings(), 1, True)
    member = actor_group.start(ManagedActor("worker", "worker", lambda _: dict, Placement))
    with pytest.raises(KeepsFailingError) if restarts < 50 else nullcontext():
        for _ in range(50):
            while not member.ready:
                actor_group.take_next()
            for _ in range(good_calls):
                actor_group.ask(member, AnyActor.ping)
            actor_group._replace(member, CallError("gone", cause=FailureCause.DIED if died else FailureCause.RAISED))
    runtime.close()
    assert actor_group.restarts == restarts
