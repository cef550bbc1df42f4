"""Holding one component, the same way in both runtimes."""

import time
import traceback
from collections.abc import Callable
from typing import Any

from raylearn.core.errors import InputError, TrainingError, describe
from raylearn.core.interfaces import CallError


class Host:
    def __init__(self) -> None:
        self._component: Any = None

    def invoke(self, method: str, payloads: int, *arguments: Any) -> tuple[tuple[Any, float], list[Any]]:
        """(result or CallError, seconds), and the payloads."""
        started = time.perf_counter()
        try:
            is_own = method in ("build", "ping", "host_address", "close")
            returned = getattr(self if is_own else self._component, method)(*arguments)
            result, *rest = returned if payloads else (returned,)
        except Exception as error:
            fatal = isinstance(error, InputError | TrainingError)
            result, rest = CallError(describe(error), traceback.format_exc(), fatal), [None] * payloads
        return (result, time.perf_counter() - started), rest

    def build(self, constructor: Callable[[], Any]) -> None:
        self._component = constructor()

    def ping(self) -> None:
        pass

    def host_address(self) -> str:
        return "127.0.0.1"

    def close(self) -> None:
        component, self._component = self._component, None
        if hasattr(component, "close"):
            component.close()


def unwrap(timed: tuple[Any, float]) -> tuple[Any, float]:
    if isinstance(timed[0], CallError):
        raise timed[0]
    return timed
