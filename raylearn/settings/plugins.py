"""Finding code that a config names as `module:Name` or `file.py:Name`."""

import hashlib
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Collection, Mapping
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from raylearn.core.errors import InputError, SettingError, blaming, describe, suggest
from raylearn.core.logging import log
from raylearn.core.privacy import without_credentials

_TRUSTED_PACKAGES = ("raylearn", "gymnasium")
_stored_modules: set[str] = set()
"""The files and modules that stored runs name."""
_announced: set[str] = set()


def note_stored(values: object) -> None:
    """Notes the code that a stored run's settings name. Whoever opens a run may not know that it names code, so
    importing any of that is announced."""
    if isinstance(values, Mapping):
        note_stored(list(values.values()))
    elif isinstance(values, list | tuple):
        for child in values:
            note_stored(child)
    elif isinstance(values, str) and ":" in values:
        _stored_modules.add(_identity(values.strip().rpartition(":")[0]))


def announce_anew() -> None:
    """Each command says for itself which code it runs, even if an earlier one in this process has said so."""
    _stored_modules.clear()
    _announced.clear()


def _identity(module: str) -> str:
    if module.endswith(".py"):
        return os.path.realpath(os.path.expanduser(module))
    return module


def _announce_if_stored(module: str) -> None:
    name = _identity(module)
    if name not in _stored_modules or name in _announced:
        return
    _announced.add(name)
    file = name
    if not module.endswith(".py"):
        if name == "__main__" or name.partition(".")[0] in _TRUSTED_PACKAGES:
            return
        spec = importlib.util.find_spec(name)
        if spec and spec.origin:
            file = spec.origin
    log.info("Running the code in %s, which a stored run names", file)


def import_module(name: str) -> ModuleType:
    """Import a dotted name, from the working directory too, or a path that ends in `.py`."""
    try:
        if not name.endswith(".py") and os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        _announce_if_stored(name)
        if name.endswith(".py"):
            return _import_file(Path(name).expanduser().resolve())
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {name!r}: {describe(error)}") from error


def _import_file(path: Path) -> ModuleType:
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if name not in sys.modules:
        if not path.is_file():
            raise InputError(f"there is no file {path}")
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.path.append(str(path.parent))  # the file may import its neighbours
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load(reference: Any, key: str, built_in: Mapping[str, str] | None = None) -> Any:
    """The object that `reference`, the value of config key `key`, names. An object stands for itself."""
    if not isinstance(reference, str):
        return reference
    built_in = built_in or {}
    module_name, colon, attribute = built_in.get(reference, reference).rpartition(":")
    if not colon:
        hint = suggest(reference, built_in)
        raise SettingError(key, f"unknown name {reference!r}{hint} (name your own as module:Name)")
    with blaming(key):
        module = import_module(module_name)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        if module_name == "__main__":
            hint = f": it was defined in the training script. Set {key} to file.py:Name or module:Name"
        else:
            hint = suggest(attribute, [name for name in vars(module) if not name.startswith("_")])
        raise SettingError(key, f"{module_name} has no {attribute!r}{hint}") from None


def portable(reference: Any, key: str) -> Any:
    """`reference` in a form that another process can load: the main script's objects travel by value."""
    if isinstance(reference, str) and reference.startswith("__main__:"):
        return load(reference, key)
    return reference


def name_of(reference: Any) -> str:
    if isinstance(reference, str):
        return reference
    if not hasattr(reference, "__qualname__"):
        reference = type(reference)
    return f"{reference.__module__}:{reference.__qualname__}"


def can_be_named(reference: Any) -> bool:
    """Whether `name_of` leads back to it. It does not for a lambda, a partial, or a class made inside a function."""
    if isinstance(reference, str):
        return True
    module_name, _, path = name_of(reference).partition(":")
    found = sys.modules.get(module_name)
    for name in path.split("."):
        found = getattr(found, name, None)
    return found is not None and bool(found == reference)


def in_job_copy() -> bool:
    """Whether the working directory is the temporary copy that `ray job submit` makes."""
    return "working_dir_files" in Path.cwd().parts


def _validate(reference: Any) -> Any:
    if callable(reference):
        return reference
    if not isinstance(reference, str) or not reference.strip():
        raise ValueError("should be a name")
    if in_job_copy():
        return reference.strip()
    return absolute(reference.strip())


def absolute(reference: str) -> str:
    """Gives a reference to a file its whole path, so that it is found from any directory."""
    file, _, attribute = reference.rpartition(":")
    if not file.endswith(".py"):
        return reference
    return f"{Path(file).expanduser().resolve()}:{attribute}"


Reference = Annotated[Any, PlainValidator(_validate), PlainSerializer(name_of)]
"""A setting that names code. From Python it may also be the class or function itself."""


def short_name(reference: str, others: Collection[str] = ()) -> str:
    """A function's name without its file, or a run's without its place, unless another one's would be the same."""

    def parts_of(name: str) -> list[str]:
        return re.split("[/:]", without_credentials(name).rstrip("/"))

    own = parts_of(reference)
    rivals = [parts_of(name) for name in others if name != reference]
    for count in range(1, len(own)):
        if all(rival[-count:] != own[-count:] for rival in rivals):
            return "/".join(own[-count:])
    return "/".join(own)
