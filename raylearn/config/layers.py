"""Assembling a config from files, mappings and overrides."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from raylearn.config import yaml_reader
from raylearn.config.schema import FORMAT_VERSION, Config
from raylearn.core.errors import InputError, SettingError
from raylearn.envs.settings import NO_ENV
from raylearn.logs.settings import is_frame
from raylearn.old_formats import upgraded_config
from raylearn.settings.base import Settings
from raylearn.settings.plugins import note_stored
from raylearn.settings.schedules import Schedule
from raylearn.settings.serialization import decode, find_unsaved
from raylearn.settings.variables import ARGUMENTS

Source = Config | Mapping[str, Any] | str | os.PathLike[str]
_SHORTHANDS = {"env": "id", "exploration": "type", "demonstrations": "source", "logs": "source"}
"""For a section that may be given as a single value, the key that this value sets."""
_FOREIGN_KEYS = {
    "RLlib": {"env_config", "num_workers", "num_env_runners", "num_rollout_workers", "train_batch_size", "run"},
    "RL Zoo": {"n_timesteps", "policy_kwargs", "n_envs"},
}
_PAGES = {"RLlib": "docs/rllib.md", "RL Zoo": "docs/stable-baselines3.md"}


class _Layer(NamedTuple):
    origin: str
    values: dict[str, Any]

    @property
    def is_stored(self) -> bool:
        """A run folder's config holds every default, and not only what the user chose."""
        return "format_version" in self.values

    def depth(self, key: str) -> int:
        """How many parts of a dotted key, from the first on, this layer has."""
        node: Any = self.values
        depth = 0
        for part in key.split("."):
            if not isinstance(node, Mapping) or part not in node:
                break
            node = node[part]
            depth += 1
        return depth

    def sets(self, key: str) -> bool:
        return self.depth(key) == len(key.split("."))


class Layers:
    """Config values from several origins, later ones winning. It remembers which origin set which key."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._layers: list[_Layer] = []

    def add(self, source: Source, origin: str = "config") -> "Layers":
        """Lays `source` over the earlier values. Messages call it `origin`, or by its path if it is a file."""
        values: Any = source
        if isinstance(source, Config):
            values = source.as_written()
        elif not isinstance(source, Mapping):
            origin = str(source)
            values = _read_values(Path(source))
        elif "format_version" in source:  # it is a stored config
            values = _decoded(source)
        if not isinstance(values, Mapping):
            raise InputError(f"{origin}: should hold keys and values, such as 'env: {{id: CartPole-v1}}'")
        _refuse_foreign(values, origin)
        return self._add_values(values, origin)

    def _add_values(self, values: Mapping[str, Any], origin: str) -> "Layers":
        layer: dict[str, Any] = {}
        for key, value in values.items():
            layer = _merged(layer, _spelled_out(str(key), value))
        version = layer.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(f"{origin}: format_version {version} is newer than this raylearn reads; upgrade it")
        layer = upgraded_config(layer)
        if layer or not self._layers:
            self._layers.append(_Layer(origin, layer))
        self.values = _merged(self.values, layer)
        self._leave_schedule_undecayed(layer)
        return self

    def _leave_schedule_undecayed(self, layer: dict[str, Any]) -> None:
        """A stored config's decay was for its own learning rate, and not for a schedule that is given over it."""
        if "format_version" in layer or not isinstance(_child(layer, "learner", "lr"), Mapping | Schedule):
            return
        written = [each.values for each in self._layers if not each.is_stored]
        was_chosen = any(_child(values, "learner", "lr_decay") is not None for values in written)
        if _child(self.values, "learner", "lr_decay") and not was_chosen:
            self._add_values({"learner.lr_decay": False}, "follows from the schedule in learner.lr")

    def add_overrides(self, overrides: Sequence[str]) -> "Layers":
        """Adds the command line's words of the form `key.path=value`."""
        for override in overrides:
            key, equals, text = override.partition("=")
            if not equals or not key.strip():
                raise InputError(f"command line: {override!r} should be key.path=value")
            value = decode(_parse_override(key, text))
            self.add({_as_utf8(key.strip()): value}, "command line")
        return self

    def add_layers(self, other: "Layers") -> "Layers":
        for layer in other._layers:
            self._add_values(layer.values, layer.origin)
        return self

    def config(self) -> Config:
        """Validates the values. An InputError names the origin of the key that is at fault."""
        with self.blaming_origin():
            if unsaved := find_unsaved(self.values):
                key = next(iter(unsaved))
                raise SettingError(key, f"was a {unsaved[key].kind}, which cannot be had from the file; set it again")
            values = _without_empty_sections(Config, self.values)
            env = values.get("env", {})
            if isinstance(env, dict) and "id" not in env and _child(values, "logs", "source") is not None:
                values["env"] = {**env, "id": NO_ENV}
            elif isinstance(env, dict) and "id" not in env:
                # A misspelled key may be why the id is missing, so any other fault is reported first.
                Config.with_variables({**values, "env": {**env, "id": "-"}})
                raise SettingError("env.id", "is required; give a config file, --env CartPole-v1, or --logs FILE")
            return Config.with_variables(values)

    def origin_of(self, key: str) -> str | None:
        """The file, or whatever else, that has set this key last."""
        for layer in reversed(self._layers):
            if layer.sets(key):
                return layer.origin
        return None

    def was_chosen(self, key: str) -> bool:
        """Whether the user has set this key. A stored config does not count, since it also holds every default."""
        return any(layer.sets(key) and not layer.is_stored for layer in self._layers)

    @contextmanager
    def blaming_origin(self) -> Iterator[None]:
        """Turns a SettingError into an InputError that begins with where its key was written."""
        try:
            yield
        except SettingError as error:
            if not self._layers:
                raise InputError(str(error)) from error
            raise InputError(f"{self._closest_origin(error.key)}: {error}") from error

    def _closest_origin(self, key: str) -> str:
        """The last of the origins that have the most parts of this key."""
        closest = max(reversed(self._layers), key=lambda layer: layer.depth(key))
        if not closest.depth(key):  # nobody set it, so it belongs in the file, which comes first
            return self._layers[0].origin
        return closest.origin


def _read_values(path: Path) -> Any:
    values = yaml_reader.read_file(path)
    if values is None:
        return {}
    return _decoded(values)


def _spelled_out(key: str, value: Any) -> dict[str, Any]:
    """One entry of a config as nested sections, without a dotted key, a shorthand or a section that is null."""
    section, *inner_keys = key.split(".")
    for inner_key in reversed(inner_keys):
        value = {inner_key: value}
    is_single = isinstance(value, str | os.PathLike) or callable(value) or hasattr(value, "step") or is_frame(value)
    if section in _SHORTHANDS and is_single:
        return {section: {_SHORTHANDS[section]: value}}
    if value is None and (section in Config.sections() or section == "algorithm_settings"):
        return {section: {}}
    return {section: value}


def _parse_override(key: str, text: str) -> Any:
    readable = _as_utf8(text)
    if key in ("output", "logs.source") or (readable != text and os.path.exists(text)):  # a path must keep its bytes
        return text
    return yaml_reader.parse(readable, f"command line: {key}", key.strip())


def _as_utf8(word: str) -> str:
    """In an ASCII locale, Python hands on the other bytes of the command line as surrogates."""
    return word.encode(errors="surrogateescape").decode(errors="surrogateescape")


def _decoded(values: Any) -> Any:
    """A file's values, with the arguments that it holds in their own types."""
    if isinstance(values, Mapping) and "format_version" in values:
        note_stored(values)
    if not isinstance(values, dict):
        return values
    return {key: decode(value) for key, value in values.items()}


def _refuse_foreign(values: Mapping[str, Any], origin: str) -> None:
    """Raises InputError for a config that was written for another library."""
    keys = set(values)
    for key, value in values.items():
        # Both libraries put an experiment's keys under its name.
        if key not in Config.model_fields and "." not in str(key) and isinstance(value, Mapping):
            keys.update(value)
    for library, telltale in _FOREIGN_KEYS.items():
        if found := sorted(keys & telltale):
            cause = f"{found[0]} is a key of {library}; {_PAGES[library]} gives its settings in raylearn's words"
            raise InputError(f"{origin}: {cause}")


def _child(values: Any, *path: str) -> Any:
    """The value at this path of keys, or None if there is none."""
    for key in path:
        if not isinstance(values, Mapping):
            return None
        values = values.get(key)
    return values


def _merged(old: Any, new: Any, are_arguments: bool = False) -> Any:
    if not isinstance(old, Mapping) or not isinstance(new, Mapping):
        return new
    # Another type of strategy or schedule has other keys. Among the arguments of a user's code, `type` is like any key.
    if not are_arguments and "type" in new and "type" in old and _spelling(new["type"]) != _spelling(old["type"]):
        old = {key: old[key] for key in old.keys() & {"framework"}}
    changed = {key: _merged(old.get(key), value, are_arguments or key in ARGUMENTS) for key, value in new.items()}
    return {**old, **changed}


def _spelling(kind: object) -> object:
    """A built-in's name may be written in any case and with hyphens. A `module:Class` is taken as it is."""
    if isinstance(kind, str) and ":" not in kind:
        return kind.lower().replace("-", "_")
    return kind


def _without_empty_sections(kind: type[Settings], values: Any) -> Any:
    """`kwargs:` with nothing under it reads as null, and means nothing was set."""
    if not isinstance(values, Mapping):
        return values
    cleaned = {}
    for key, value in values.items():
        field = kind.model_fields.get(key)
        if value is None and field is not None and isinstance(field.default, Settings | dict | list):
            continue
        if key in kind.sections():
            value = _without_empty_sections(kind.sections()[key], value)
        cleaned[key] = value
    return cleaned


def load_config(source: Source, *overrides: str) -> Config:
    """Makes a Config from a YAML file's path, a mapping or a Config, and overrides such as `"learner.lr=1e-4"`."""
    return Layers().add(source).add_overrides(overrides).config()
