"""A config as a run folder keeps it."""

import json
from enum import Enum
from functools import partial
from typing import Any

from raylearn.config import yaml_reader
from raylearn.config.held_out import evaluation_env
from raylearn.config.schema import FORMAT_VERSION, Config
from raylearn.core.errors import InputError
from raylearn.core.privacy import without_credentials
from raylearn.envs.settings import EnvSettings
from raylearn.settings.serialization import UnsavedValue, decode, encode
from raylearn.settings.variables import with_texts

_SURELY_READABLE_CHARACTERS = 20_000


def storable(dumped: dict[str, Any], config: Config) -> dict[str, Any]:
    """The dumped config as plain values, with the user's arguments in a form that brings them back. It holds no
    credentials of a URI, and of an environment variable only the name."""
    stored = {**_plain(dumped), "format_version": FORMAT_VERSION}
    stored["env"] = _stored_env(config.env)
    stored["model"]["encoder_kwargs"] = encode(config.model.encoder_kwargs)
    changes = config.evaluation.env
    changed = _stored_env(evaluation_env(config.env, changes))
    held_out = stored["evaluation"]["env"] = {key: changed[key] for key in changes}
    for key in held_out.keys() & {"kwargs", "atari"}:
        held_out[key] = {name: changed[key][name] for name in changes[key] or ()}
    locations = {("output",): config.output, ("init_from",): config.init_from, ("ray", "address"): config.ray.address}
    texts = {path: text for path, text in locations.items() if text} | config.references
    for section in stored.keys() & {path[0] for path in texts}:
        own = {path[1:]: without_credentials(text) for path, text in texts.items() if path[0] == section}
        stored[section] = encode(with_texts(decode(stored[section]), own))

    env, held_out = stored["env"], stored["evaluation"]["env"]
    holders = [
        env["kwargs"],
        held_out.get("kwargs", {}),
        *(each["kwargs"] for each in env["wrappers"] if isinstance(each, dict)),
    ]
    arguments = [(holder, name) for holder in holders for name in holder]
    for holder, name in sorted(arguments, key=lambda argument: -len(json.dumps(argument[0][argument[1]]))):
        if _can_be_read_back(stored):
            break
        holder[name] = encode(UnsavedValue("large value", UnsavedValue.of(json.dumps(holder[name])).fingerprint))
    return stored


def _stored_env(settings: EnvSettings) -> dict[str, Any]:
    env = _plain(settings.model_dump())
    env["id"] = encode(settings.id) if isinstance(settings.id, partial) else env["id"]
    env["kwargs"] = encode(settings.kwargs)
    for wrapper, own in zip(env["wrappers"], settings.wrappers):
        wrapper["kwargs"] = encode(own.kwargs)
    return env


def _plain(value: Any) -> Any:
    """A strategy or algorithm of the user's may have settings of any type."""
    if isinstance(value, dict):
        return {key if isinstance(key, str | int) else str(key): _plain(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(child) for child in value]
    return value.value if isinstance(value, Enum) else encode(value)


def _can_be_read_back(stored: dict[str, Any]) -> bool:
    characters = len(json.dumps(stored))
    if characters <= _SURELY_READABLE_CHARACTERS:
        return True
    if characters >= yaml_reader.MAX_BYTES:
        return False
    text = yaml_reader.dump(stored)
    try:
        yaml_reader.check_size(text, "")
    except InputError:
        return False
    return len(text.encode()) < yaml_reader.MAX_BYTES - 4096  # `output` is still to come
