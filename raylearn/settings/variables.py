"""`${env:NAME}` in a config: a value that comes from an environment variable, and is stored by its name."""

import hashlib
import os
import re
from collections import defaultdict
from typing import Any

from raylearn.core.errors import SettingError
from raylearn.core.privacy import is_named_like_secret, note_private

REFERENCE = re.compile(r"\$\{env:(\w+)\}")
ARGUMENTS = ("kwargs", "encoder_kwargs")
"""The keys under which values go to the user's own code, so that no schema says what type they have."""
KeyPath = tuple[Any, ...]
References = dict[KeyPath, str]
"""The texts that name a variable, as they were written, by where they stand."""


def _children(value: Any) -> list[tuple[Any, Any]]:
    if type(value) is dict:
        return list(value.items())
    if type(value) in (list, tuple):
        return list(enumerate(value))
    return []


def find_references(values: Any, path: KeyPath = ()) -> References:
    if isinstance(values, str) and REFERENCE.search(values):
        return {path: values}
    found: References = {}
    for key, child in _children(values):
        found |= find_references(child, (*path, key))
    return found


def substituted(values: Any, section: KeyPath = ()) -> Any:
    """Puts in the variables' values, as text. `section` is for the message about one that is not set."""
    filled = {}
    for path, text in find_references(values).items():
        for name in REFERENCE.findall(text):
            if name not in os.environ:
                key = ".".join(map(str, (*section, *path)))
                raise SettingError(key, f"needs the environment variable {name}, which is not set")
        filled[path] = REFERENCE.sub(lambda match: os.environ[match[1]], text)
        _note_private_values(path, text, filled[path])
    return with_texts(values, filled)


def _note_private_values(path: KeyPath, written: str, filled: str) -> None:
    """Nothing tells a licence key from a map's name, so whatever goes to the user's code counts as private."""
    is_argument = any(part in ARGUMENTS for key in path for part in str(key).split("."))
    for name in REFERENCE.findall(written):
        value = os.environ[name]
        if value and (is_argument or is_named_like_secret(name)):
            note_private(value)
            for word in re.findall(rf"[^\W_]*{re.escape(value)}[^\W_]*", filled):  # as from "user${env:NUMBER}"
                note_private(word)


def fingerprints(references: References) -> dict[str, str]:
    """A short digest for each `section.key`: enough to notice that a variable has another value, and too little to
    tell which. A variable that is named like a secret is left out, since renewing it does not change the setting."""
    values: dict[str, list[str]] = defaultdict(list)
    for path, text in references.items():
        names = [name for name in REFERENCE.findall(text) if not is_named_like_secret(name)]
        values[".".join(map(str, path[:2]))] += [f"{name}={os.environ.get(name)}" for name in names]
    return {key: hashlib.sha256(repr(sorted(own)).encode()).hexdigest()[:4] for key, own in values.items()}


def with_texts(values: Any, texts: References) -> Any:
    """A copy with each text in its place, where `values` has that place."""
    if () in texts:
        return texts[()]
    children = _children(values)
    if not texts or not children:
        return values
    replaced = {}
    for key, child in children:
        childs_texts = {path[1:]: text for path, text in texts.items() if path[0] == key}
        replaced[key] = with_texts(child, childs_texts)
    if type(values) is dict:
        return replaced
    return type(values)(replaced.values())
