"""The operations that strategies are written in, and the one switch between their implementations.

Each module in this package is a framework: its name is the framework's, and its class is `Operations`.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np

from raylearn.core.errors import SettingError, import_extra
from raylearn.settings import plugins
from raylearn.settings.schedules import Schedule

Tensor = Any
"""A tensor of some framework. Python's operators, slicing and `.shape` work on all of them."""


class Generator(Protocol):
    state: Any
    """Arrays and JSON values."""

    def uniform(self, like: Tensor) -> Tensor:
        """float32 in [0, 1), with the shape and device of `like`."""

    def normal(self, like: Tensor) -> Tensor: ...


class Variable:
    """State with one row per env. `rows` is an array of indices, or None for all."""

    def __init__(self, ops: "Framework", initial: np.ndarray) -> None:
        self._ops = ops
        self._array = initial.copy()

    def read(self, rows: Any, like: Tensor) -> Tensor:
        if rows is None:
            return self._ops.constant(self._array.copy(), like)
        return self._ops.constant(self._array[rows], like)

    def write(self, rows: Any, value: Tensor) -> None:
        if rows is None:
            rows = slice(None)
        self._array[rows] = self._ops.to_numpy(value)


class Framework(ABC):
    """Reductions and stacking work on the last axis. Scalars are welcome in `where` and `clip`."""

    where: Callable[[Tensor, Tensor, Tensor], Tensor]
    clip: Callable[[Tensor, Any, Any], Tensor]
    log: Callable[[Tensor], Tensor]
    exp: Callable[[Tensor], Tensor]
    zeros_like: Callable[[Tensor], Tensor]

    @abstractmethod
    def constant(self, array: np.ndarray, like: Tensor = None) -> Tensor:
        """`array` in its own dtype, on the device of `like`."""

    @abstractmethod
    def to_numpy(self, x: Tensor) -> np.ndarray: ...

    @abstractmethod
    def to_float(self, x: Tensor) -> Tensor:
        """Converts to float32."""

    @abstractmethod
    def sum(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def argmax(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def log_softmax(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def stack(self, parts: Sequence[Tensor]) -> Tensor: ...

    @abstractmethod
    def pick(self, x: Tensor, columns: Tensor) -> Tensor:
        """x[row, columns[row]] for every row."""

    @abstractmethod
    def generator(self, seed: int) -> Generator: ...

    # A framework that traces graphs overrides the rest.

    def variable(self, initial: np.ndarray) -> Variable:
        return Variable(self, initial)

    def cond(self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        if condition:
            return if_true()
        return if_false()

    def evaluate(self, schedule: Schedule, timestep: Any) -> Any:
        """A scalar that mixes with float32 tensors."""
        return schedule(float(timestep))


_EXTRAS = {"tf": "tensorflow"}
"""The package of each framework that is an optional extra."""
_NAMES_BY_PACKAGE = {package: name for name, package in _EXTRAS.items()}


@cache
def get_framework(name: str) -> Framework:
    choices = sorted(module.name for module in pkgutil.iter_modules(__path__))
    if name not in choices and ":" not in str(name):
        raise SettingError("framework", f"unknown framework {name!r}; the choices are {', '.join(choices)}")
    if name in _EXTRAS:
        import_extra(_EXTRAS[name], name, f"framework: {name}")
    return plugins.load(name, "framework", {choice: f"{__name__}.{choice}:Operations" for choice in choices})()


def framework_of(tensor: Tensor) -> Framework:
    package = type(tensor).__module__.partition(".")[0]
    return get_framework(_NAMES_BY_PACKAGE.get(package, package))
