"""Holding one component, the same way in both runtimes."""

import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from raylearn.core import pulse
from raylearn.core.calls import Answer, CallError, Cause, payload_contents, with_payload_contents
from raylearn.core.errors import ContractError, DivergenceError, InputError, TrainingError, describe

_OWN_METHODS = ("build", "ping", "host_address", "close")


class Invoked(NamedTuple):
    answer: Answer
    """Its result is a CallError if the call raised. Its payloads are empty."""
    contents: list[Any]
    """What those payloads held."""


class Holder:
    def __init__(self) -> None:
        self._component: object = None

    def invoke(self, method: str, payloads: int, *arguments: Any) -> Invoked:
        started = time.perf_counter()
        contents: list[Any] = [None] * payloads
        try:
            owner = self if method in _OWN_METHODS else self._component
            with pulse.in_call():
                result = self._run(getattr(owner, method), arguments)
            if payloads:
                contents = payload_contents(result)
                result = with_payload_contents(result, [None] * payloads)
        except (Exception, SystemExit, pulse.CallInterrupted) as error:
            result = CallError(describe(error), traceback.format_exc(), _cause(error))
        return Invoked(Answer(result, time.perf_counter() - started), contents)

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


def _cause(error: BaseException) -> Cause:
    if isinstance(error, pulse.CallInterrupted):
        return Cause.INTERRUPTED
    if isinstance(error, DivergenceError):
        return Cause.DIVERGED
    if isinstance(error, InputError | TrainingError):
        return Cause.FATAL
    return Cause.WILL_REPEAT if isinstance(error, ContractError) else Cause.RAISED


def unwrap(answer: Answer, references: Sequence[Any] = ()) -> Answer:
    """Raise what the call raised, or put the references into the result's payloads."""
    if isinstance(answer.result, CallError):
        raise answer.result
    if references:
        return Answer(with_payload_contents(answer.result, references), answer.seconds)
    return answer
