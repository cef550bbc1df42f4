"""Compiling a loop with numba."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def compile_loop(function: Function, **options: Any) -> Function:
    """Compiles the function, and caches the machine code on disk if numba finds a folder that it may write to."""
    from numba import njit

    from raylearn.core.kernel_cache import KernelCache

    compiled = njit(no_cfunc_wrapper=True, **options)(function)
    with suppress(RuntimeError):
        compiled._cache = KernelCache(function)
    return compiled


def jit(function: Function) -> Function:
    """Compiles the function at its first call, so that a process which makes none never imports numba.
    Other compiled code cannot call the result."""

    @cache
    def compiled() -> Any:
        return compile_loop(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled()(*arguments)

    return cast(Function, call)
