"""The errors that users meet, and help in wording them."""

import difflib
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType


class InputError(ValueError):
    """The user's input is wrong. The commands exit with status 2."""


class SettingError(InputError):
    """One config key is wrong. The config loader adds where that key was written."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(key, cause)
        self.key = key
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.key}: {self.cause}" if self.key else self.cause


class TrainingError(RuntimeError):
    """The run cannot go on, and restarting an actor would not help. The commands exit with status 1."""


class EnvError(RuntimeError):
    """An environment raised, died, hung or returned something unusable."""


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """A ValueError raised within is this config key's fault; a SettingError's key is taken to lie under it."""
    try:
        yield
    except SettingError as error:
        raise SettingError(f"{key}.{error.key}", error.cause) from error
    except ValueError as error:
        raise SettingError(key, str(error)) from error


def suggest(name: object, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest choice, or else all of a short list."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).lower(), by_lowercase, n=1)
    if nearest:
        return f"; did you mean {by_lowercase[nearest[0]]!r}?"
    if 0 < len(by_lowercase) <= 20:
        return f"; the choices are {', '.join(by_lowercase.values())}"
    return ""


def describe(error: BaseException) -> str:
    ours = isinstance(error, InputError | TrainingError | EnvError)
    return str(error) if ours else f"{type(error).__name__}: {error}"


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the '{extra}' extra ({error}). "
            f'Install it from the raylearn checkout: pip install ".[{extra}]"'
        ) from error
