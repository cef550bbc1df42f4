"""The env that a run is evaluated on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from raylearn.core.errors import SettingError
from raylearn.envs.settings import EnvSettings

_TRAINING_KEYS = ("schedules", "clip_rewards", "reward_scale", "step_seconds", "episode_steps", "action_range")


@contextmanager
def blaming_evaluation() -> Iterator[None]:
    """Reports a SettingError about a key of `env` as one about the same key of `evaluation.env`."""
    try:
        yield
    except SettingError as error:
        raise SettingError(f"evaluation.{error.key}", error.cause) from error


def evaluation_env(training: EnvSettings, changes: Mapping[str, Any]) -> EnvSettings:
    """The training env with these changes. `kwargs` and `atari` change key by key, and the other keys as a whole."""
    values = {**training.given(), "schedules": {}}
    for key, value in changes.items():
        if key in _TRAINING_KEYS:
            raise SettingError(f"evaluation.env.{key}", "applies to training only")
        if key in ("kwargs", "atari") and isinstance(value, Mapping | None):
            value = {**values.get(key, {}), **(value or {})}
        elif key == "wrappers" and value is None:
            value = []
        values[key] = value
    return EnvSettings.parse(values, "evaluation.env")
