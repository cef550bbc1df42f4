"""A config as a run folder keeps it."""

import json
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from raylearn.config import yaml_reader
from raylearn.config.held_out import evaluation_env
from raylearn.config.schema import FORMAT_VERSION, Config
from raylearn.core.errors import InputError
from raylearn.core.privacy import without_credentials
from raylearn.core.serialization import UnsavedValue, decode, encode
from raylearn.core.variables import with_texts
from raylearn.envs.settings import EnvSettings

_SURELY_READABLE_CHARACTERS = 20_000
_NOT_IN_VERSION_1: dict[str, dict[str, Any]] = {
    "env": {"read_action_masks": False, "replace_normalizers": False},
    "model": {"images": None, "normalize_images": False, "layer_norm": False},
    "learner": {"lr_decay": False, "normalize_returns": False},
    "evaluation": {"confirm_steps": 0},
}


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


def upgraded(stored: Any) -> Any:
    """With the settings that did not exist when it was written, at the values that behave as that release did."""
    if not isinstance(stored, dict) or stored.get("format_version") not in (1, 2):
        return stored
    if isinstance(stored.get("env"), dict):
        stored = {**stored, "env": {"mask_key": None, **stored["env"]}}
    if stored["format_version"] == 2:
        return stored
    if not all(isinstance(stored.get(section) or {}, dict) for section in (*_NOT_IN_VERSION_1, "rollout")):
        return stored
    added = {section: {**values, **(stored.get(section) or {})} for section, values in _NOT_IN_VERSION_1.items()}
    if "a3c" in stored:
        added["model"].setdefault("initial_std", 1.0)
    strategy = stored.get("exploration")
    if isinstance(strategy, dict) and strategy.get("type") == "per_worker_epsilon_greedy":
        added["exploration"] = {"from_first_reward": False, **strategy}
    is_native = (stored.get("rollout") or {}).get("vector") == "native"
    added["env"]["atari"] = {"fire_first": is_native, **(added["env"].get("atari") or {})}
    return stored | added


def may_be_same_in_version_1(before: Any, now: Any) -> bool:
    """That format had lists for tuples and arrays, and for other types nothing that can be compared."""
    if isinstance(now, dict) and any(str(key).startswith("$") for key in now):
        now = decode(now)
    if isinstance(now, np.ndarray | np.generic):
        now = now.tolist()
    if isinstance(now, dict):
        has_same_keys = isinstance(before, dict) and {*map(str, before)} == {*map(str, now)}
        return has_same_keys and all(
            may_be_same_in_version_1(before.get(key, before.get(str(key))), now[key]) for key in now
        )
    if isinstance(now, list | tuple):
        return isinstance(before, list) and len(before) == len(now) and all(map(may_be_same_in_version_1, before, now))
    return before == now if now is None or isinstance(now, str | int | float) else True
