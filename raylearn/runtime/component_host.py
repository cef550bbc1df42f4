"""Holding one component, the same way in both runtimes."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from raylearn.core.errors import ContractError, DivergenceError, InputError, TrainingError, current_traceback, describe
from raylearn.process import heartbeat
from raylearn.runtime.calls import CallError, CallResult, FailureCause, payload_contents, with_payload_contents

_OWN_METHODS = ("build", "ping", "host_address", "close")


class Invocation(NamedTuple):
    answer: CallResult
    """Its result is a CallError if the call raised. Its payloads are empty."""
    contents: list[Any]
    """What those payloads held."""


class ComponentHost:
    def __init__(self) -> None:
        self._component: object = None

    def invoke(self, method: str, payloads: int, *arguments: Any) -> Invocation:
        started = time.perf_counter()
        contents: list[Any] = [None] * payloads
        try:
            owner = self._component
            if method in _OWN_METHODS:
                owner = self
            with heartbeat.in_call():
                result = self._run(getattr(owner, method), arguments)
            if payloads:
                contents = payload_contents(result)
                result = with_payload_contents(result, [None] * payloads)
        except (Exception, SystemExit, heartbeat.CallInterrupted) as error:
            result = CallError(describe(error), current_traceback(), _cause(error))
        return Invocation(CallResult(result, time.perf_counter() - started), contents)

    def _run(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        return function(*arguments)

    def build(self, constructor: Any) -> None:
        self._component = constructor()

    def ping(self) -> None:
        pass

    def host_address(self) -> str:
        return "127.0.0.1"

    def close(self) -> None:
        component, self._component = self._component, None
        close: Callable[[], None] | None = getattr(component, "close", None)
        if close is not None:
            close()


def _cause(error: BaseException) -> FailureCause:
    if isinstance(error, heartbeat.CallInterrupted):
        return FailureCause.INTERRUPTED
    if isinstance(error, DivergenceError):
        return FailureCause.DIVERGED
    if isinstance(error, InputError | TrainingError):
        return FailureCause.FATAL
    if isinstance(error, ContractError):
        return FailureCause.WILL_REPEAT
    return FailureCause.RAISED


def unwrap(answer: CallResult, references: Sequence[Any] = ()) -> CallResult:
    """Raise what the call raised, or put the references into the result's payloads."""
    if isinstance(answer.result, CallError):
        raise answer.result
    if references:
        return CallResult(with_payload_contents(answer.result, references), answer.seconds)
    return answer
