"""Storing the keyword arguments of users' code as plain values, so that the same ones come back. No pickle."""

import base64
import copy
import hashlib
import io
import pickle
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from raylearn.core.errors import InputError
from raylearn.core.privacy import without_credentials
from raylearn.settings import plugins

PRIVATE_URI = "URI with credentials"
_COLLECTIONS = {"$tuple": tuple, "$set": set, "$frozenset": frozenset}
_UNCOPYABLE = (TypeError, ValueError, RuntimeError)
_LISTED_ENTRIES = 64  # a larger array is stored as the bytes of a .npy file


@dataclass(frozen=True)
class UnsavedValue:
    """Stands for a value that could not be stored."""

    kind: str
    fingerprint: str
    """Tells whether a value that is passed again is the same."""

    @staticmethod
    def of(value: object) -> "UnsavedValue":
        fingerprint = ""
        with suppress(Exception):  # as for a lambda or an open file
            fingerprint = hashlib.sha256(pickle.dumps(value)).hexdigest()[:16]
        return UnsavedValue(type(value).__name__, fingerprint)


def encode(value: Any) -> Any:
    """Turns a value into plain YAML. A type that YAML lacks becomes a dict with a key like `$tuple`."""
    kind = type(value)
    if kind is str and without_credentials(value) != value:
        public = without_credentials(value)
        return encode(UnsavedValue(PRIVATE_URI, UnsavedValue.of(public).fingerprint))
    if value is None or kind in (str, int, float, bool):
        return value
    if kind is list:
        return [encode(child) for child in value]
    if kind in (dict, OrderedDict):
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: encode(child) for key, child in value.items()}
        return {"$dict": [[encode(key), encode(child)] for key, child in value.items()]}
    if kind is tuple:
        return {"$tuple": [encode(child) for child in value]}
    if kind in (set, frozenset):
        return {f"${kind.__name__}": [encode(child) for child in sorted(value, key=repr)]}
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return {"$scalar": value.item(), "dtype": value.dtype.str}
    if kind is np.ndarray and not value.dtype.hasobject:
        return _encode_array(value)
    if isinstance(value, Path):
        return {"$path": str(value)}
    if kind is partial:
        return {"$partial": encode(value.func), "args": encode(list(value.args)), "kwargs": encode(value.keywords)}
    if callable(value) and plugins.can_be_named(value):
        return {"$import": plugins.name_of(value)}
    if not isinstance(value, UnsavedValue):
        value = UnsavedValue.of(value)
    return {"$unsaved": value.kind, "fingerprint": value.fingerprint}


def _encode_array(array: np.ndarray) -> dict[str, Any]:
    if 0 < array.size <= _LISTED_ENTRIES and array.dtype.kind in "biuf":
        return {"$numbers": array.tolist(), "dtype": array.dtype.name}
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return {"$npy": base64.b64encode(file.getvalue()).decode()}


def decode(stored: Any) -> Any:
    """Returns what `encode` was given, with an `UnsavedValue` for what was lost. Any other value stands for itself."""
    if type(stored) is list:
        return [decode(child) for child in stored]
    if type(stored) is not dict:
        return stored
    try:
        return _decode_dict(stored)
    except (KeyError, TypeError, ValueError, EOFError) as error:
        raise InputError(f"cannot read the stored value {stored!r:.80}: {error}") from None


def _decode_dict(stored: dict[str, Any]) -> Any:
    for tag, collection in _COLLECTIONS.items():
        if tag in stored:
            return collection(decode(stored[tag]))
    if "$dict" in stored:
        return dict(decode(stored["$dict"]))
    if "$scalar" in stored:
        return np.array(stored["$scalar"], stored["dtype"])[()]
    if "$numbers" in stored:
        return np.array(stored["$numbers"], stored["dtype"])
    if "$npy" in stored:
        return np.load(io.BytesIO(base64.b64decode(stored["$npy"])), allow_pickle=False)
    if "$path" in stored:
        return Path(stored["$path"])
    if "$partial" in stored:
        function, args, kwargs = decode([stored["$partial"], stored["args"], stored["kwargs"]])
        missing = find_unsaved([function, args, kwargs])
        if missing:
            return next(iter(missing.values()))
        return partial(function, *args, **kwargs)
    if "$import" in stored:
        with suppress(InputError):
            return plugins.load(stored["$import"], "")
        return UnsavedValue(stored["$import"], "")
    if "$unsaved" in stored:
        return UnsavedValue(stored["$unsaved"], stored["fingerprint"])
    return {key: decode(child) for key, child in stored.items()}


def find_unsaved(values: Any, key: str = "") -> dict[str, UnsavedValue]:
    """Finds the placeholders among decoded values, and returns them by dotted key."""
    if isinstance(values, UnsavedValue):
        return {key: values}
    found: dict[str, UnsavedValue] = {}
    for name, child in _named_children(values):
        child_key = f"{key}.{name}" if key else str(name)
        found |= find_unsaved(child, child_key)
    if isinstance(values, dict | set | frozenset):  # a dict's keys and a set's members have no key of their own
        for member in values:
            for unsaved in find_unsaved(member).values():
                found[key] = unsaved
    return found


def _named_children(values: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(values, dict):
        return values.items()
    if isinstance(values, list | tuple):
        return enumerate(values)
    return ()


def can_be_copied(value: Any) -> bool:
    with suppress(*_UNCOPYABLE):
        copy.deepcopy(value)
        return True
    return False


def own_copy(value: Any) -> Any:
    """Makes a deep copy. It shares read-only arrays, and whatever cannot be copied, such as a lock."""
    children = [value]
    if type(value) is dict:
        children = list(value.values())
    shared = {id(child): child for child in children if isinstance(child, np.ndarray) and not child.flags.writeable}
    with suppress(*_UNCOPYABLE):
        return copy.deepcopy(value, shared)
    if type(value) is dict:
        return {key: own_copy(child) for key, child in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(own_copy, value))
    return value
