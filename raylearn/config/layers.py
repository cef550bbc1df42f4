"""Assembling a config from files, mappings and overrides."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from raylearn.config import yaml_reader
from raylearn.config.schema import FORMAT_VERSION, Config
from raylearn.core.errors import InputError, SettingError
from raylearn.old_formats import upgraded_config
from raylearn.settings.base import Settings
from raylearn.settings.plugins import note_stored
from raylearn.settings.schedules import Schedule
from raylearn.settings.serialization import decode, find_unsaved
from raylearn.settings.variables import ARGUMENTS

Source = Config | Mapping[str, Any] | str | os.PathLike[str]
_SHORTHANDS = {"env": "id", "exploration": "type", "demonstrations": "source"}
_FOREIGN_KEYS = {
    "RLlib": {"env_config", "num_workers", "num_env_runners", "num_rollout_workers", "train_batch_size", "run"},
    "RL Zoo": {"n_timesteps", "policy_kwargs", "n_envs"},
}
_PAGES = {"RLlib": "docs/rllib.md", "RL Zoo": "docs/stable-baselines3.md"}


class Layers:
    """Config values from several origins, later ones winning. It remembers which origin set which key."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._origins: list[tuple[str, dict[str, Any]]] = []

    def add(self, source: Source, origin: str = "config") -> "Layers":
        values: Any = source
        if isinstance(source, Config):
            values = source.as_written()
        elif not isinstance(source, Mapping):
            origin, values = str(source), yaml_reader.read_file(Path(source))
            values = {} if values is None else _decoded(values)
        elif "format_version" in source:  # a stored one
            values = _decoded(source)
        if not isinstance(values, Mapping):
            raise InputError(f"{origin}: should hold keys and values, such as 'env: {{id: CartPole-v1}}'")
        _refuse_foreign(values, origin)
        return self._add_values(values, origin)

    def _add_values(self, values: Mapping[str, Any], origin: str) -> "Layers":
        layer: dict[str, Any] = {}
        for key, value in values.items():
            for part in reversed(str(key).split(".")[1:]):
                value = {part: value}
            key = str(key).partition(".")[0]
            if key in _SHORTHANDS and (isinstance(value, str) or callable(value) or hasattr(value, "step")):
                value = {_SHORTHANDS[key]: value}
            is_empty_section = value is None and (key in Config.sections() or key == "algorithm_settings")
            layer = _merged(layer, {key: {} if is_empty_section else value})
        version = layer.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(f"{origin}: format_version {version} is newer than this raylearn reads; upgrade it")
        layer = upgraded_config(layer)
        if layer or not self._origins:
            self._origins.append((origin, layer))
        self.values = _merged(self.values, layer)
        self._leave_schedule_undecayed(layer)
        return self

    def _leave_schedule_undecayed(self, layer: dict[str, Any]) -> None:
        """A stored config's decay was for its own learning rate, and not for a schedule that is given over it."""
        if "format_version" in layer or not isinstance(_child(layer, "learner", "lr"), Mapping | Schedule):
            return
        written = [values for _, values in self._origins if "format_version" not in values]
        was_chosen = any(_child(values, "learner", "lr_decay") is not None for values in written)
        if _child(self.values, "learner", "lr_decay") and not was_chosen:
            self._add_values({"learner.lr_decay": False}, "follows from the schedule in learner.lr")

    def add_overrides(self, overrides: Sequence[str]) -> "Layers":
        for override in overrides:
            key, equals, text = override.partition("=")
            if not equals or not key.strip():
                raise InputError(f"command line: {override!r} should be key.path=value")
            readable = _as_utf8(text)
            is_path = key == "output" or (readable != text and os.path.exists(text))  # which must keep its bytes
            value = text if is_path else yaml_reader.parse(readable, f"command line: {key}", key.strip())
            self.add({_as_utf8(key.strip()): decode(value)}, "command line")
        return self

    def add_layers(self, other: "Layers") -> "Layers":
        for origin, layer in other._origins:
            self._add_values(layer, origin)
        return self

    def config(self) -> Config:
        with self.blaming_origin():
            for key, unsaved in find_unsaved(self.values).items():
                raise SettingError(key, f"was a {unsaved.kind}, which cannot be had from the file; set it again")
            values = _without_empty_sections(Config, self.values)
            if "id" not in (values.get("env") or {}) and isinstance(values.get("env", {}), dict):
                Config.with_variables(
                    {**values, "env": {**values.get("env", {}), "id": "-"}}
                )  # a misspelling comes first
                raise SettingError("env.id", "is required; give a config file, or --env CartPole-v1")
            return Config.with_variables(values)

    def origin_of(self, key: str) -> str | None:
        """The file, or whatever else, that has set this key last."""
        path = key.split(".")
        return next((origin for origin, layer in reversed(self._origins) if _depth(layer, path) == len(path)), None)

    def was_chosen(self, key: str) -> bool:
        """Whether the user has set this key. A stored config does not count, since it also holds every default."""
        path = key.split(".")
        return any("format_version" not in layer and _depth(layer, path) == len(path) for _, layer in self._origins)

    @contextmanager
    def blaming_origin(self) -> Iterator[None]:
        """Put before a SettingError's message where its key was written."""
        try:
            yield
        except SettingError as error:
            path = error.key.split(".")
            closest = max(reversed(self._origins), key=lambda entry: _depth(entry[1], path), default=None)
            if closest and not _depth(closest[1], path):  # nobody set it: the file is where it belongs
                closest = self._origins[0]
            raise InputError(f"{closest[0]}: {error}" if closest else str(error)) from error


def _as_utf8(word: str) -> str:
    """In an ASCII locale, Python hands on the other bytes of the command line as surrogates."""
    return word.encode(errors="surrogateescape").decode(errors="surrogateescape")


def _decoded(values: Any) -> Any:
    """A file's values, with the arguments that it holds in their own types."""
    if isinstance(values, Mapping) and "format_version" in values:
        note_stored(values)
    return {key: decode(value) for key, value in values.items()} if isinstance(values, dict) else values


def _refuse_foreign(values: Mapping[str, Any], origin: str) -> None:
    """Both libraries put an experiment's keys under its name."""
    sections = [
        values,
        *(each for key, each in values.items() if key not in Config.model_fields and "." not in str(key)),
    ]
    keys = {key for section in sections if isinstance(section, Mapping) for key in section}
    for library, telltale in _FOREIGN_KEYS.items():
        if found := sorted(keys & telltale):
            cause = f"{found[0]} is a key of {library}; {_PAGES[library]} gives its settings in raylearn's words"
            raise InputError(f"{origin}: {cause}")


def _child(values: Any, *path: str) -> Any:
    return reduce(lambda node, key: node.get(key) if isinstance(node, Mapping) else None, path, values)


def _depth(values: Any, path: list[str]) -> int:
    return 1 + _depth(values[path[0]], path[1:]) if path and isinstance(values, Mapping) and path[0] in values else 0


def _merged(old: Any, new: Any, are_arguments: bool = False) -> Any:
    if not isinstance(old, Mapping) or not isinstance(new, Mapping):
        return new
    # Another type of strategy or schedule has other keys. Among the arguments of a user's code, `type` is like any key.
    if not are_arguments and "type" in new and "type" in old and _spelling(new["type"]) != _spelling(old["type"]):
        old = {key: old[key] for key in old.keys() & {"framework"}}
    changed = {key: _merged(old.get(key), value, are_arguments or key in ARGUMENTS) for key, value in new.items()}
    return {**old, **changed}


def _spelling(kind: object) -> object:
    return kind.lower().replace("-", "_") if isinstance(kind, str) and ":" not in kind else kind


def _without_empty_sections(kind: type[Settings], values: Any) -> Any:
    """`kwargs:` with nothing under it reads as null, and means nothing was set."""
    if not isinstance(values, Mapping):
        return values
    cleaned = {}
    for key, value in values.items():
        field = kind.model_fields.get(key)
        if value is None and field is not None and isinstance(field.default, Settings | dict | list):
            continue
        cleaned[key] = _without_empty_sections(kind.sections()[key], value) if key in kind.sections() else value
    return cleaned


def load_config(source: Source, *overrides: str) -> Config:
    """From a YAML file's path, a mapping or a Config, and overrides such as `"learner.lr=1e-4"`."""
    return Layers().add(source).add_overrides(overrides).config()
