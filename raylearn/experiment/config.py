"""The whole config: its schema, and its assembly from files, mappings and overrides."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from raylearn.algorithms.a3c.settings import A3CSettings
from raylearn.algorithms.base import LearnerSettings
from raylearn.algorithms.dqn.settings import DQNSettings
from raylearn.core.errors import InputError, SettingError
from raylearn.core.plugins import Reference
from raylearn.core.settings import AnyCase, Count, Integer, Number, Positive, PositiveCount, Settings
from raylearn.dataflow.crew import FaultSettings
from raylearn.envs.settings import EnvSettings
from raylearn.experiment import yaml_reader
from raylearn.models.spec import ModelSettings
from raylearn.replay.shard import ReplaySettings
from raylearn.rollout.evaluator import EvaluationSettings
from raylearn.rollout.task import RolloutSettings
from raylearn.runtime.settings import RaySettings, ResourceSettings

FORMAT_VERSION = 1
DEFAULT_STEPS = 500_000


class StopSettings(Settings):
    steps: PositiveCount | None = None
    """Env steps over the whole run, resumes included (500,000 if nothing in this section is set)."""
    seconds: Positive | None = None
    """Training time since this start or resume, start-up excluded."""
    score: Number | None = None
    """An evaluation's mean score."""


class CheckpointSettings(Settings):
    every_seconds: Positive = 60.0
    """Training time between checkpoints. One is also written when the run stops."""
    keep: PositiveCount = 3
    """How many of the newest to keep, besides the best."""
    replay: bool = True
    """Save the replay's contents too (off if it may exceed 1 GB)."""


class ExplorationSettings(Settings):
    model_config = ConfigDict(extra="allow")

    type: Annotated[Reference, AnyCase] | None = None
    """A strategy's name or `module:Class`; its own settings stand beside this. Null: the algorithm's own."""
    framework: Annotated[str, AnyCase] | None = None
    """`numpy`, `torch` or `tf`. Null: `numpy` on the compiled path, else `torch`."""


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, os.PathLike | int) and not isinstance(value, bool) else value


class Config(Settings):
    """A validated config. Make one with `raylearn.load_config`."""

    format_version: Annotated[Integer, Field(ge=1)] = FORMAT_VERSION
    """Of the config's format."""
    algorithm: Annotated[Reference, AnyCase] = "dqn"
    """`dqn`, `a3c` or `module:Class`."""
    seed: Count = 0
    """All randomness derives from it."""
    output: Annotated[str, BeforeValidator(_as_text), Field(min_length=1)] | None = None
    """The run folder: a path, or a URI such as `s3://bucket/run`. Null: a new folder under `runs/`."""
    runtime: Annotated[Literal["ray", "local"], AnyCase] = "ray"
    """`local` runs everything in this process, for debuggers."""
    deterministic: bool = False
    """Take results in a fixed order, so that the run is a function of its config."""
    env: EnvSettings
    stop: StopSettings = StopSettings()
    rollout: RolloutSettings = RolloutSettings()
    model: ModelSettings = ModelSettings()
    learner: LearnerSettings = LearnerSettings()
    replay: ReplaySettings = ReplaySettings()
    dqn: DQNSettings = DQNSettings()
    a3c: A3CSettings = A3CSettings()
    algorithm_settings: dict[str, Any] = Field(default={})
    """The settings of an algorithm of your own."""
    exploration: ExplorationSettings = ExplorationSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    faults: FaultSettings = FaultSettings()
    resources: ResourceSettings = ResourceSettings()
    ray: RaySettings = RaySettings()


Source = Config | Mapping[str, Any] | str | os.PathLike[str]
_SHORTHANDS = {"env": "id", "exploration": "type"}


def given_values(settings: Settings) -> dict[str, Any]:
    """What was set on purpose, with classes and schedules as they are."""
    values = {name: getattr(settings, name) for name in sorted(settings.model_fields_set)}
    return {name: given_values(value) if isinstance(value, Settings) else value for name, value in values.items()}


class Layers:
    """Config values from several origins, later ones winning. It remembers which origin set which key."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._origins: list[tuple[str, dict[str, Any]]] = []

    def add(self, source: Source, origin: str = "config") -> "Layers":
        values: Any = source
        if isinstance(source, Config):
            values = given_values(source)
        elif not isinstance(source, Mapping):
            origin, values = str(source), yaml_reader.read_file(Path(source))
            values = {} if values is None else values
        if not isinstance(values, Mapping):
            raise InputError(f"{origin}: should hold keys and values, such as 'env: {{id: CartPole-v1}}'")
        layer: dict[str, Any] = {}
        for key, value in values.items():
            for part in reversed(str(key).split(".")[1:]):
                value = {part: value}
            key = str(key).partition(".")[0]
            if key in _SHORTHANDS and (isinstance(value, str) or callable(value)):
                value = {_SHORTHANDS[key]: value}
            is_empty_section = value is None and (key in Config.sections() or key == "algorithm_settings")
            layer = _merged(layer, {key: {} if is_empty_section else value})
        version = layer.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(f"{origin}: format_version {version} is newer than this raylearn reads; upgrade it")
        if layer or not self._origins:
            self._origins.append((origin, layer))
        self.values = _merged(self.values, layer)
        return self

    def add_overrides(self, overrides: Sequence[str]) -> "Layers":
        for override in overrides:
            key, equals, text = override.partition("=")
            if not equals or not key.strip():
                raise InputError(f"command line: {override!r} should be key.path=value")
            value = yaml_reader.parse(text, f"command line: {key}") if key != "output" else text
            self.add({key.strip(): value}, "command line")
        return self

    def add_layers(self, other: "Layers") -> "Layers":
        for origin, layer in other._origins:
            self.add(layer, origin)
        return self

    def config(self) -> Config:
        with self.blaming_origin():
            values = _without_empty_sections(Config, self.values)
            if "id" not in (values.get("env") or {}) and isinstance(values.get("env", {}), dict):
                Config.parse({**values, "env": {**values.get("env", {}), "id": "-"}})  # a misspelling comes first
                raise SettingError("env.id", "is required; give a config file, or --env CartPole-v1")
            return Config.parse(values)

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


def _depth(values: Any, path: list[str]) -> int:
    return 1 + _depth(values[path[0]], path[1:]) if path and isinstance(values, Mapping) and path[0] in values else 0


def _merged(old: Any, new: Any) -> Any:
    if not isinstance(old, Mapping) or not isinstance(new, Mapping):
        return new
    # Another type of strategy or schedule has other keys.
    if "type" in new and "type" in old and new["type"] != old["type"]:
        old = {key: old[key] for key in old.keys() & {"framework"}}
    return {**old, **{key: _merged(old.get(key), value) for key, value in new.items()}}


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
