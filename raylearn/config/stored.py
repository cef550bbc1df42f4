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
    stored["evaluation"]["env"] = _stored_evaluation_env(config)
    if not isinstance(config.logs.source, str):  # which has been put into its stored form already
        stored["logs"]["source"] = dumped["logs"]["source"]
    _hide_secrets(stored, config)
    _drop_large_arguments(stored)
    return stored


def _stored_evaluation_env(config: Config) -> dict[str, Any]:
    """Only the keys that `evaluation.env` sets are kept, so that the others go on following the training env."""
    changes = config.evaluation.env
    changed = _stored_env(evaluation_env(config.env, changes))
    held_out = {key: changed[key] for key in changes}
    for key in held_out.keys() & {"kwargs", "atari"}:
        held_out[key] = {name: changed[key][name] for name in changes[key] or ()}
    return held_out


def _hide_secrets(stored: dict[str, Any], config: Config) -> None:
    """Takes the credentials out of URIs, and puts variables' names in place of their values."""
    locations = {("output",): config.output, ("init_from",): config.init_from, ("ray", "address"): config.ray.address}
    texts = {path: text for path, text in locations.items() if text} | config.references
    for section in stored.keys() & {path[0] for path in texts}:
        own = {path[1:]: without_credentials(text) for path, text in texts.items() if path[0] == section}
        stored[section] = encode(with_texts(decode(stored[section]), own))


def _drop_large_arguments(stored: dict[str, Any]) -> None:
    """Replaces the env's arguments by their fingerprints, the largest first, until the config can be read back."""
    all_kwargs = [stored["env"]["kwargs"], stored["evaluation"]["env"].get("kwargs", {})]
    all_kwargs += [wrapper["kwargs"] for wrapper in stored["env"]["wrappers"] if isinstance(wrapper, dict)]
    arguments = [(json.dumps(value), kwargs, name) for kwargs in all_kwargs for name, value in kwargs.items()]
    arguments.sort(key=lambda argument: len(argument[0]), reverse=True)
    for text, kwargs, name in arguments:
        if _can_be_read_back(stored):
            return
        kwargs[name] = encode(UnsavedValue("large value", UnsavedValue.of(text).fingerprint))


def _stored_env(settings: EnvSettings) -> dict[str, Any]:
    env = _plain(settings.model_dump())
    if isinstance(settings.id, partial):
        env["id"] = encode(settings.id)
    env["kwargs"] = encode(settings.kwargs)
    for wrapper, own in zip(env["wrappers"], settings.wrappers):
        wrapper["kwargs"] = encode(own.kwargs)
    return env


def _plain(value: Any) -> Any:
    """A strategy or algorithm of the user's may have settings of any type."""
    if isinstance(value, dict):
        return {_plain_key(key): _plain(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(child) for child in value]
    if isinstance(value, Enum):
        return value.value
    return encode(value)


def _plain_key(key: object) -> str | int:
    if isinstance(key, str | int):
        return key
    return str(key)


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
