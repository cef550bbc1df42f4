"""Reinforcement learning on Ray actors. Importing this loads neither Ray nor PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raylearn import algorithms, envs, exploration, replay
    from raylearn.config.layers import load_config
    from raylearn.config.schema import Config
    from raylearn.core.errors import InputError, TrainingError
    from raylearn.policy.policy import Policy, load_policy
    from raylearn.training.callbacks import Callback
    from raylearn.training.control import RunControl
    from raylearn.training.run import Result, run

__all__ = [
    "Callback",
    "Config",
    "InputError",
    "Policy",
    "Result",
    "RunControl",
    "TrainingError",
    "algorithms",
    "envs",
    "exploration",
    "load_config",
    "load_policy",
    "replay",
    "run",
]

_HOMES = {
    "Callback": "training.callbacks",
    "Config": "config.schema",
    "InputError": "core.errors",
    "Policy": "policy.policy",
    "Result": "training.run",
    "RunControl": "training.control",
    "TrainingError": "core.errors",
    "load_config": "config.layers",
    "load_policy": "policy.policy",
    "run": "training.run",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
