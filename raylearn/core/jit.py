"""Compiling a loop with numba."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def jit(function: Function) -> Function:
    """numba is imported at the first call, so that a process which makes none starts sooner.
    Other compiled code cannot call the result."""

    @cache
    def compiled() -> Any:
        from numba import njit

        return njit(cache=True)(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled()(*arguments)

    return cast(Function, call)
