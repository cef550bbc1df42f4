"""Ape-X DQN and A3C on Ray actors. Importing this loads neither Ray nor PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raylearn import envs, exploration, replay
    from raylearn.core.errors import InputError, TrainingError
    from raylearn.experiment.callbacks import Callback
    from raylearn.experiment.config import Config, load_config
    from raylearn.experiment.policy import Policy, load_policy
    from raylearn.experiment.run import Result, run

__all__ = [
    "Callback",
    "Config",
    "InputError",
    "Policy",
    "Result",
    "TrainingError",
    "envs",
    "exploration",
    "load_config",
    "load_policy",
    "replay",
    "run",
]

_HOMES = {
    "Callback": "experiment.callbacks",
    "Config": "experiment.config",
    "InputError": "core.errors",
    "Policy": "experiment.policy",
    "Result": "experiment.run",
    "TrainingError": "core.errors",
    "load_config": "experiment.config",
    "load_policy": "experiment.policy",
    "run": "experiment.run",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
