"""Reaching a batched simulator's attributes, or those of its copies if it is made of single envs."""

from contextlib import closing, suppress
from functools import cached_property
from typing import Any

import numpy as np

from raylearn.envs.batched.autoreset import Simulator
from raylearn.envs.wrapper_stack import layers_of
from raylearn.settings.serialization import own_copy


class Attributes:
    def __init__(self, simulator: Simulator) -> None:
        self._layers = layers_of(simulator)
        has_copies = all(hasattr(simulator.unwrapped, name) for name in ("call", "get_attr", "set_attr"))
        self._copies: Any = simulator.unwrapped if has_copies else None

    @cached_property
    def layers(self) -> list[Any]:
        """The simulator with its wrappers, and those of one copy. A copy that runs elsewhere is made here once more."""
        if hasattr(self._copies, "envs"):
            return self._layers + layers_of(self._copies.envs[0])
        if hasattr(self._copies, "env_fns"):
            with closing(self._copies.env_fns[0]()) as copy:
                return self._layers + layers_of(copy)
        return self._layers

    def has(self, name: str) -> bool:
        if self._owner(name) is not None or self._copies is None:
            return self._owner(name) is not None
        with suppress(AttributeError):  # its copies are no Gymnasium envs
            return bool(self._copies.call("has_wrapper_attr", name)[0])
        return False

    def get(self, name: str) -> Any:
        """Returns the simulator's attribute, or else that of its first copy."""
        if (owner := self._owner(name)) is None:
            return self._copies.get_attr(name)[0]
        return getattr(owner, name)

    def set(self, name: str, value: object) -> None:
        if (owner := self._owner(name)) is None:
            self._copies.set_attr(name, [own_copy(value) for _ in range(self._copies.num_envs)])
        else:
            setattr(owner, name, own_copy(value))

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        """An attribute that is no method is returned as it is. Copies give a list of their results."""
        if (owner := self._owner(name)) is None:
            return list(self._copies.call(name, *arguments, **keywords))
        attribute = getattr(owner, name)
        if callable(attribute):
            return attribute(*arguments, **keywords)
        return attribute

    def masks(self, name: str, wanted: np.ndarray) -> Any:
        """Calls a method that gives masks. Many cannot answer after an episode's end, so where the copies can be asked
        one by one, only the wanted ones are."""
        if self._owner(name) is not None or not hasattr(self._copies, "envs"):
            if wanted.any():
                return self.call(name)
            return None
        found = (env.get_wrapper_attr(name) if flag else None for env, flag in zip(self._copies.envs, wanted))
        return [mask() if callable(mask) else mask for mask in found]

    def _owner(self, name: str) -> Any:
        return next((layer for layer in self._layers if hasattr(layer, name)), None)
