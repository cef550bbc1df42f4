"""From `env.id` to something that makes the environment."""

import re
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from raylearn.core.errors import InputError, SettingError, blaming, import_extra, suggest
from raylearn.envs.batched.envpool import PoolMaker
from raylearn.envs.legacy import make_registered
from raylearn.envs.settings import NO_ENV
from raylearn.settings import plugins

_ATARI_ID = re.compile(r"ALE/|\w+(NoFrameskip|Deterministic)-v")
_CONFLICT_OF_VERSIONS = re.compile(
    r"module '(numpy|gym)[\w.]*' has no attribute|cannot import name .* from '(numpy|gym)"
    r"|No module named '(numpy\.|gym\b|gymnasium\.)"
    r"|removed in the NumPy|compiled using NumPy|binary incompatibility|multiarray failed"
)


def find_env(reference: Any) -> Any:
    """A Gymnasium `EnvSpec`, or a class or factory."""
    if not isinstance(reference, str):
        return reference
    if reference == NO_ENV:
        return None
    module_name, colon, name = reference.rpartition(":")
    if module_name == "envpool":
        return PoolMaker(name)
    with blaming("env.id"):
        if module_name.startswith("pettingzoo."):
            import_extra("pettingzoo", "agents", reference)
        module = None
        if colon:
            module = _imported(module_name)
        if _ATARI_ID.match(name):
            import_extra("ale_py", "atari", name)
        if name.startswith(("MiniGrid-", "BabyAI-")) and name not in gymnasium.registry:
            plugins.import_module("minigrid")  # registers them
    if module is not None and hasattr(module, name.partition(".")[0]):
        return plugins.load(reference, "env.id")

    if module_name == "gym":
        found = _in_old_gym(name)
    else:
        found = _in_gymnasium(name) or _in_old_gym(name)
    hint = ""
    if found is None and module is None:
        hint = ' (Atari games need the extra: pip install ".[atari]")'
        with suppress(ImportError):
            __import__("ale_py")  # registers the games
            found, hint = _in_gymnasium(name), ""
    if found is not None:
        return found
    if module is not None and name.isidentifier():
        return plugins.load(reference, "env.id")
    raise SettingError("env.id", f"unknown environment {name!r}{suggest(name, gymnasium.registry)}{hint}")


def with_version_hint(failure: str) -> str:
    if not _CONFLICT_OF_VERSIONS.search(failure):
        return failure
    return f"{failure}. If it needs other versions of NumPy or gym, install it apart and set env.python to that Python"


def _imported(module_name: str) -> ModuleType:
    try:
        return plugins.import_module(module_name)
    except InputError as error:
        raise InputError(with_version_hint(str(error))) from error.__cause__


def _in_gymnasium(name: str) -> EnvSpec | None:
    versions = [spec for spec in gymnasium.registry.values() if name in (spec.id, spec.id.rpartition("-v")[0])]
    if not versions:
        return None
    spec = max(versions, key=lambda spec: spec.version or 0)
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        return replace(spec, entry_point=plugins.load(spec.entry_point, "env.id"))
    return spec


def _in_old_gym(name: str) -> Any:
    if "gym" not in sys.modules:
        return None
    registry = sys.modules["gym"].envs.registry
    spec = getattr(registry, "env_specs", registry).get(name)
    if spec is None:
        return None
    entry_point = plugins.portable(spec.entry_point, "env.id")
    kwargs = getattr(spec, "kwargs", None) or getattr(spec, "_kwargs", {})  # its name in early releases
    return partial(make_registered, entry_point, spec.max_episode_steps, **kwargs)
