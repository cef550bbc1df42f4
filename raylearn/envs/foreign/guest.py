"""The program that runs a simulator under another interpreter, for `env.python`.

It imports nothing of raylearn, and needs only NumPy and Python 3.8. Its parent imports it for `packed`."""

from __future__ import annotations

import importlib
import inspect
import io
import os
import pickle
import random
import sys
import threading
import traceback
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

_PLAIN_TYPES = (np.ndarray, bytearray, dict, list, tuple, float, int, bool, str)
_NEAREST_PLAIN_TYPES: dict[Any, Any] = {tuple: tuple, list: list, int: int, float: float, os.PathLike: str}


class _Pickler(pickle.Pickler):
    """The two sides share neither their classes nor the insides of NumPy, so only plain values travel."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject:
                return list, (value.ravel().tolist(),)
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        if isinstance(value, np.generic) and type(value.item()) in _PLAIN_TYPES:
            return type(value.item()), (value.item(),)
        if any(value is kind for kind in _PLAIN_TYPES) or type(value) is bytearray:
            return NotImplemented
        if isinstance(value, Mapping):
            return dict, (list(value.items()),)
        for kind, plain in _NEAREST_PLAIN_TYPES.items():
            if isinstance(value, kind):
                return plain, (plain(value),)
        return str, (f"<{type(value).__name__}>",)


def packed(message: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file, protocol=4).dump(message)
    return file.getvalue()


def _described(space: Any) -> Any:
    if isinstance(space, (list, tuple)):
        return [_described(part) for part in space]
    fields = {
        name: getattr(space, name) for name in ("low", "high", "shape", "n", "nvec", "start") if hasattr(space, name)
    }
    parts = getattr(space, "spaces", None)
    if isinstance(parts, Mapping):
        fields["spaces"] = {key: _described(part) for key, part in parts.items()}
    elif parts is not None:
        fields["spaces"] = _described(parts)
    kinds = [kind.__name__ for kind in type(space).__mro__]
    return {"kinds": kinds, "dtype": np.dtype(space.dtype).name, "fields": fields}


def _module(name: str) -> Any:
    if name.endswith(".py"):
        sys.path.insert(0, os.path.dirname(name))
        name = os.path.basename(name)[: -len(".py")]
    return importlib.import_module(name)


def _parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


class Guest:
    """The parent calls its methods by their names."""

    def make(self, reference: str, kwargs: dict[str, Any], env_index: int, seed: int | None) -> dict[str, Any]:
        _seed_global_generators(seed)
        module_name, _, name = reference.rpartition(":")
        constructor = getattr(_module(module_name), name, None) if module_name else None
        if constructor is None:
            self.env = _registry_of(name).make(name, **kwargs)
        else:
            if "env_index" in _parameters(constructor):
                kwargs.setdefault("env_index", env_index)
            self.env = constructor(**kwargs)
        self._inner = getattr(self.env, "unwrapped", self.env)
        if callable(self.env.observation_space) or hasattr(self._inner, "num_envs"):
            raise TypeError("env.python runs single envs, and neither PettingZoo's nor batched ones")
        self._rule: Any = None
        return {
            "observation_space": _described(self.env.observation_space),
            "action_space": _described(self.env.action_space),
            "names": [name for name in dir(self._inner) if not name.startswith("_")],
            "methods": [name for name in dir(type(self._inner)) if callable(getattr(type(self._inner), name, None))],
            "seeds_in_reset": "seed" in _parameters(self._inner.reset),
            "time_limit": getattr(getattr(self.env, "spec", None), "max_episode_steps", None),
        }

    def reset(self, keywords: dict[str, Any]) -> Any:
        _seed_global_generators(keywords.get("seed"))
        return self.env.reset(**keywords)

    def step(self, action: Any) -> Any:
        return self.env.step(action)

    def seed(self, seed: int) -> None:
        _seed_global_generators(seed)
        if callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)

    def render(self) -> Any:
        if "mode" in _parameters(self._inner.render):
            return self._inner.render(mode="rgb_array")
        self._inner.render_mode = "rgb_array"
        return self._inner.render()

    def get(self, name: str) -> Any:
        return getattr(self._inner, name)

    def set(self, name: str, value: Any) -> None:
        setattr(self._inner, name, value)

    def call(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return getattr(self._inner, name)(*arguments, **keywords)

    def act(self, reference: str, is_first: bool, observation: Any, info: Any) -> Any:
        """As `UserRule` does."""
        if is_first:
            module_name, _, name = reference.rpartition(":")
            self._rule = getattr(_module(module_name), name)
            if isinstance(self._rule, type):
                self._rule = self._rule(**self._offers(self._rule))
            if hasattr(self._rule, "reset"):
                self._rule.reset()
            self._rule_keywords = self._offers(self._rule)
        return self._rule(observation, info, **self._rule_keywords)

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _offers(self, function: Any) -> dict[str, Any]:
        return {"env": self._inner} if "env" in _parameters(function) else {}


def _seed_global_generators(seed: int | None) -> None:
    if seed is not None:
        random.seed(seed)
        np.random.seed(seed % 2**32)


def _registry_of(name: str) -> Any:
    """The library that the env's package has imported, or else the one that is installed."""
    for library in ("gymnasium", "gym"):
        if library in sys.modules and (
            "gym" not in sys.modules or name in getattr(sys.modules[library], "registry", [name])
        ):
            return sys.modules[library]
    from importlib.util import find_spec

    return importlib.import_module("gymnasium" if find_spec("gymnasium") else "gym")


def main() -> None:
    socket, lifeline, beats = map(int, sys.argv[1:4])
    for descriptor in (socket, lifeline, beats):
        os.set_inheritable(descriptor, False)
    sys.path[0] = os.getcwd()  # in place of this file's folder, whose modules would hide the simulator's

    def end_with_parent() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    connection, guest = Connection(socket), Guest()
    while True:
        try:
            method, arguments = pickle.loads(connection.recv_bytes())
        except (EOFError, OSError):
            return
        try:
            answer = packed((None, getattr(guest, method)(*arguments)))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            answer = packed((f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno})", None))
        if method == "close":  # the parent waits for the exit, and not for an answer
            return
        connection.send_bytes(answer)


if __name__ == "__main__":
    main()
