from contextlib import nullcontext

import pytest

from raylearn.core.calls import AnyActor, CallError, Cause, Placement
from raylearn.dataflow.crew import Crew, FaultSettings, KeepsFailingError
from raylearn.dataflow.member import Member
from raylearn.runtime.local import LocalRuntime


@pytest.mark.parametrize(
    ("died", "good_calls", "restarts"), [(False, 0, 3), (False, 1, 3), (True, 0, 3), (True, 1, 14), (False, 20, 50)]
)
def test_how_many_failures_an_actor_is_allowed(died, good_calls, restarts):
    runtime = LocalRuntime()
    crew = Crew(runtime, FaultSettings(), 1, True)
    member = crew.hire(Member("worker", "worker", lambda _: dict, Placement))
    with pytest.raises(KeepsFailingError) if restarts < 50 else nullcontext():
        for _ in range(50):
            while not member.ready:
                crew.take_next()
            for _ in range(good_calls):
                crew.ask(member, AnyActor.ping)
            crew._replace(member, CallError("gone", cause=Cause.DIED if died else Cause.RAISED))
    runtime.close()
    assert crew.restarts == restarts
