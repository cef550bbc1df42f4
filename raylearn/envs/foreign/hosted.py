"""A simulator that runs under another interpreter, as an object in this process."""

import os
import pickle
import shutil
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from raylearn.core.errors import SettingError
from raylearn.envs.constructing import EnvIdentity
from raylearn.envs.foreign import guest
from raylearn.envs.legacy import as_gymnasium
from raylearn.envs.rules import Rule
from raylearn.process.child import ChildProcess, DisconnectedError

_OWN_VARIABLES = ("PYTHONPATH", "PYTHONHOME")  # which would bring this interpreter's packages
_CLOSING_SECONDS = 2.0


class GuestError(Exception):
    """The simulator has raised an error in its own process, or that has ended."""


class GuestEnv:
    """It has the simulator's own interface, new or old, and its public attributes. A call that never returns is a hang
    like any other, and the simulator's process ends with this one."""

    def __init__(self, python: str, reference: str, kwargs: dict[str, Any], identity: EnvIdentity) -> None:
        if not shutil.which(python):
            raise SettingError("env.python", f"there is no interpreter {python}")
        variables = {name: value for name, value in os.environ.items() if name not in _OWN_VARIABLES}
        self._child = ChildProcess([python, guest.__file__], variables)
        self._is_waiting = False
        try:
            made = self._ask("make", reference, kwargs, identity.env_index, identity.seed)
            self.observation_space = _as_space(made["observation_space"])
            self.action_space = _as_space(made["action_space"])
        except BaseException:
            self._end()
            raise
        self.time_limit: int | None = made["time_limit"]
        self._seeds_in_reset = made["seeds_in_reset"]
        self._methods = set(made["methods"])
        self._names = set(made["names"]) - {"unwrapped", "env", "spec", "np_random", "render_mode", *dir(self)}

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *vars(self).get("_names", ())]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_names", ()):
            raise AttributeError(name)
        if name in self._methods:
            return partial(self._call, name)
        return self._ask("get", name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_names", ()):
            self._ask("set", name, value)
        else:
            super().__setattr__(name, value)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        keywords = {} if options is None else {"options": options}
        if self._seeds_in_reset:
            keywords["seed"] = seed
        elif seed is not None:
            self._ask("seed", seed % 2**32)
        return self._ask("reset", keywords)

    def step(self, action: Any) -> Any:
        return self._ask("step", action)

    def render(self) -> Any:
        return self._ask("render")

    def close(self) -> None:
        if not self._is_waiting:  # or else it hangs, or has died
            with suppress(DisconnectedError):
                self._child.send(guest.packed(("close", ())))
            self._child.disconnect()
            self._child.wait(_CLOSING_SECONDS)
        self._end()

    def _end(self) -> None:
        self._is_waiting = True
        self._child.kill()
        self._child.close()

    def _call(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        return self._ask("call", name, arguments, keywords)

    def _ask(self, method: str, *arguments: Any) -> Any:
        self._is_waiting = True
        try:
            self._child.send(guest.packed((method, arguments)))
            error, result = pickle.loads(self._child.receive())
        except DisconnectedError:
            raise GuestError(f"its process ended with status {self._child.wait(_CLOSING_SECONDS)}") from None
        self._is_waiting = False
        if error:
            raise GuestError(error)
        return result


class GuestRule(Rule):
    """A user's rule that runs beside the simulator, since its file may need that one's packages."""

    def __init__(self, reference: str, env: GuestEnv) -> None:
        self._reference = reference
        self._env = env
        self._is_first = True

    def restart(self) -> None:
        self._is_first = True

    def action(self, observation: Any, info: dict[str, Any]) -> Any:
        is_first, self._is_first = self._is_first, False
        return self._env._ask("act", self._reference, is_first, observation, info)


def _as_space(described: Any) -> Any:
    if isinstance(described, list):
        return [_as_space(part) for part in described]
    fields = dict(described["fields"], dtype=np.dtype(described["dtype"]))
    if isinstance(fields.get("spaces"), dict):
        fields["spaces"] = {key: _as_space(part) for key, part in fields["spaces"].items()}
    elif "spaces" in fields:
        fields["spaces"] = _as_space(fields["spaces"])
    known = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")
    kind = next((name for name in described["kinds"] if name in known), None)
    if kind is None:
        raise SettingError("env.python", f"cannot bring a {described['kinds'][0]} space from another interpreter")
    return as_gymnasium(type(kind, (), fields)())
