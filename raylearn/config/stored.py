"""A config as a run folder keeps it."""

import json
from collections.abc import Iterator
from typing import Any

from raylearn.core import nest
from raylearn.core.arguments import Unsaved, encode

# With the rest of a config, these stay within what the YAML reader takes.
_MOST_VALUES = 15_000
_MOST_CHARACTERS = 600_000


def upgraded(stored: Any) -> Any:
    """With the settings that did not exist when it was written, at the values that behave as that release did."""
    if not isinstance(stored, dict) or stored.get("format_version") != 1 or not isinstance(stored.get("env"), dict):
        return stored
    env = {"read_action_masks": False, "replace_normalizers": False, **stored["env"]}
    is_native = (stored.get("rollout") or {}).get("vector") == "native"
    env["atari"] = {"fire_first": is_native, **(env.get("atari") or {})}
    return {**stored, "env": env}


def leave_out_oversized(stored: dict[str, Any]) -> None:
    """Of the env's and the wrappers' arguments, the largest give way until the file can be read back."""
    holders = [stored["env"]["kwargs"], *(wrapper["kwargs"] for wrapper in stored["env"]["wrappers"])]
    arguments = [(holder, name, json.dumps(value)) for holder in holders for name, value in holder.items()]
    values = characters = 0
    for holder, name, text in sorted(arguments, key=lambda argument: len(argument[2])):
        values += sum(1 for _ in _nodes(holder[name]))
        characters += len(text)
        if values > _MOST_VALUES or characters > _MOST_CHARACTERS:
            holder[name] = encode(Unsaved("large value", Unsaved.of(text).fingerprint))


def _nodes(value: nest.Nest) -> Iterator[None]:
    yield
    children = [*value.keys(), *value.values()] if isinstance(value, dict) else value
    for child in children if isinstance(children, list) else ():
        yield from _nodes(child)
