"""Calling the user's constructor for one copy of an env."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from raylearn.core.errors import ContractError, SettingError
from raylearn.envs.legacy import LegacyEnv, accepts
from raylearn.settings.serialization import own_copy

Env = gymnasium.Env[Any, Any]
_ONE_DICT_ENDINGS = ("config", "cfg", "context", "ctx")


_PLUMBING = (Path(gymnasium.__file__).parent, Path(__file__).parent)
RETURNS = {"reset": "(observation, info)", "step": "(observation, reward, terminated, truncated, info)"}


class EnvIdentity(NamedTuple):
    """Which copy of a run's env this is."""

    env_index: int = 0
    """No other live copy of the run has it."""
    worker_index: int = 0
    """Workers are counted from 1, as RLlib does."""
    vector_index: int = 0
    workers: int = 0
    seed: int | None = None
    """The seed for the global generators of the process."""


class EnvContext(dict[str, Any]):
    """The one argument of an env that was written for RLlib."""

    def __init__(self, values: dict[str, Any], identity: EnvIdentity) -> None:
        super().__init__(values)
        self.worker_index, self.vector_index, self.num_workers = (
            identity.worker_index,
            identity.vector_index,
            identity.workers,
        )


def parameters_of(constructor: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    with suppress(ValueError):  # a class written in C
        return inspect.signature(constructor).parameters
    return {}


def arguments_for(constructor: Callable[..., Any], kwargs: dict[str, Any], identity: EnvIdentity) -> dict[str, Any]:
    kwargs = own_copy(kwargs)
    parameters = parameters_of(constructor)
    apart: dict[str, Any] = {
        name: kwargs.pop(name) for name in ("env_index", "render_mode") if name in kwargs and name in parameters
    }
    if "env_index" in parameters and "env_index" not in getattr(constructor, "keywords", ()):  # as a partial has
        apart.setdefault("env_index", identity.env_index)
    others = [each for name, each in parameters.items() if name not in ("env_index", "render_mode")]
    if len(others) == 1 and others[0].name.endswith(_ONE_DICT_ENDINGS):
        kwargs = _as_one_dict(others[0], kwargs, identity)
    return {**kwargs, **apart}


def _as_one_dict(parameter: inspect.Parameter, kwargs: dict[str, Any], identity: EnvIdentity) -> dict[str, Any]:
    if parameter.kind is parameter.VAR_KEYWORD or not (kwargs or parameter.default is parameter.empty):
        return kwargs
    if parameter.name not in kwargs:
        return {parameter.name: EnvContext(kwargs, identity)}
    given = kwargs[parameter.name]
    if parameter.name == "env_config" and type(given) is dict:
        return {**kwargs, parameter.name: EnvContext(given, identity)}
    return kwargs


def keeps_interface(kind: Any) -> bool:
    """Whether instances of this class can be used as they are."""
    if not isinstance(kind, type) or not issubclass(kind, gymnasium.Env):
        return False
    return accepts(kind.reset, "seed") and accepts(kind.reset, "options")


def adapt(env: Any) -> Env:
    """Whatever a constructor gave, as a Gymnasium env."""
    kind = type(env)
    ancestors = {ancestor.__name__ for ancestor in kind.__mro__}
    if "MultiAgentEnv" in ancestors or callable(getattr(env, "observation_space", None)):
        raise SettingError("env.id", f"gave a {kind.__name__}, which is a multi-agent env; only one agent can be here")
    if ancestors & {"VectorEnv", "VecEnv"}:
        cure = "name a gymnasium.vector.VectorEnv directly, or one env, of which raylearn makes copies"
        raise SettingError("env.id", f"gave a {kind.__name__}, a vector env that cannot be used so; {cure}")
    for needed in ("observation_space", "action_space", "reset", "step"):
        if not hasattr(env, needed):
            raise SettingError("env.id", f"gave a {kind.__name__}, which has no {needed}")
    if keeps_interface(kind):
        return env
    return LegacyEnv(env)


def wrong_return(error: BaseException, method: str) -> ContractError | None:
    """If the error came from unpacking what the env's `reset` or `step` returned."""
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    if "unpack" in str(error) and any(raised_in.is_relative_to(folder) for folder in _PLUMBING):
        return ContractError(f"{method} should return {RETURNS[method]}; {error}")
    return None
