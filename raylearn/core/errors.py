"""The errors that users meet, and help in wording them."""

import difflib
import importlib
import signal
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from raylearn.core.privacy import redacted, without_private_texts


class _RedactedError(Exception):
    """An error whose message hides credentials."""

    def __str__(self) -> str:
        return redacted(super().__str__())


class InputError(_RedactedError, ValueError):
    """The user's input is wrong. The commands exit with status 2."""


class SettingError(InputError):
    """One config key is wrong. The config loader adds where that key was written."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(key, cause)
        self.key = key
        self.cause = cause

    def __str__(self) -> str:
        if not self.key:
            return redacted(self.cause)
        return redacted(f"{self.key}: {self.cause}")


class TrainingError(_RedactedError, RuntimeError):
    """The run cannot go on, and restarting an actor would not help. The commands exit with status 1."""


class DivergenceError(TrainingError):
    """Learning has broken down, so the checkpoints from before are better than a new one."""


class StorageError(TrainingError):
    """A run's own files could not be written or sent."""


class Interrupted(KeyboardInterrupt):
    """A signal ended the run. If training had begun, the run was saved first."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class EnvError(_RedactedError, RuntimeError):
    """An environment raised, died, hung or returned something unusable."""


class EnvLostError(EnvError):
    """A failure took several envs along, as when their process dies. They have been closed."""


class ContractError(EnvError):
    """An environment does not keep to Gymnasium's interface, so trying again would not help."""


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """A ValueError raised within is this config key's fault; a SettingError's key is taken to lie under it."""
    try:
        yield
    except SettingError as error:
        raise SettingError(f"{key}.{error.key}", error.cause) from error
    except ValueError as error:
        raise SettingError(key, str(error)) from error


@contextmanager
def blaming_code(key: str, what: str) -> Iterator[None]:
    """Whatever is raised within is the fault of the code that this key names. The message gives that code's line."""
    try:
        yield
    except (SettingError, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise SettingError(key, f"{what}{_line_outside_raylearn(error)}: {describe(error)}") from error


def _line_outside_raylearn(error: BaseException) -> str:
    """Names the traceback's first line outside raylearn, in brackets. The text is empty if there is none."""
    package = Path(__file__).parents[1]
    for frame in traceback.extract_tb(error.__traceback__):
        if not Path(frame.filename).is_relative_to(package):
            return f" ({frame.filename}, line {frame.lineno})"
    return ""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns an OSError into a StorageError, so that it is not taken for a failure of the user's code."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror or error}") from error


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
    """Words any exception for a message, with private texts hidden."""
    if isinstance(error, SystemExit):
        code = without_private_texts(repr(error.code), is_foreign=isinstance(error.code, str))
        return f"it raised SystemExit({code}), as sys.exit() and argparse do"
    if isinstance(error, InputError | TrainingError | EnvError):
        return str(error)
    if not str(error).strip() and error.__traceback__:  # a bare assert has no message, so its line stands in
        last = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{type(error).__name__} in {last.filename}, line {last.lineno}"
        if not last.line:
            return place
        return f"{place}: {last.line}"
    return f"{type(error).__name__}: {without_private_texts(str(error), is_foreign=True)}"


def current_traceback() -> str:
    """The traceback of the exception being handled. Private texts are hidden, but its files and lines stay."""
    lines = traceback.format_exc().splitlines(keepends=True)
    return "".join(without_private_texts(line, is_foreign=not line.startswith('  File "')) for line in lines)


def require_finite(what: str, values: ArrayLike, version: int) -> None:
    if not np.isfinite(values).all():
        raise DivergenceError(
            f"{what} turned NaN or infinite near update {version:,}. The checkpoints from before are intact. "
            "Try a lower learner.lr, or scale the rewards and observations"
        )


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the '{extra}' extra ({error}). "
            f'Install it from the raylearn checkout: pip install ".[{extra}]"'
        ) from error
