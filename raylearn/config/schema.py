"""The schema of the whole config."""

import os
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, PrivateAttr

from raylearn.algorithms.built_in import (
    BUILT_IN,
    DEFAULT_ALGORITHM,
    FRUGAL_ALGORITHM,
    GENERAL_ALGORITHM,
    BuiltInSections,
)
from raylearn.dataflow.actor_group import FaultSettings
from raylearn.envs.agents.settings import AgentSettings
from raylearn.envs.settings import NO_ENV, EnvSettings
from raylearn.evaluation.settings import EvaluationSettings
from raylearn.learning.demonstrations import DemonstrationSettings
from raylearn.learning.settings import LearnerSettings
from raylearn.logs.settings import LogSettings
from raylearn.models.spec import ModelSettings
from raylearn.replay.shard import ReplaySettings
from raylearn.rollout.task import RolloutSettings
from raylearn.runtime.settings import RaySettings, ResourceSettings
from raylearn.settings.base import AnyCase, Count, Integer, Number, Positive, PositiveCount, Settings
from raylearn.settings.needs import Needs
from raylearn.settings.plugins import Reference
from raylearn.settings.variables import References, find_references, substituted, with_texts

FORMAT_VERSION = 5
DEFAULT_STEPS = 500_000


class StopSettings(Settings):
    steps: PositiveCount | None = None
    """Env steps over the whole run, resumes included. If nothing in this section is set: 500,000, or 4,000 for each of
    a worker's envs if that is more. In a run from logs alone, a step is an update."""
    seconds: Positive | None = None
    """Training time over the whole run, resumes included and start-up excluded."""
    score: Annotated[Number | None, Needs.EVALUATION] = None
    """An evaluation's mean score."""


class CheckpointSettings(Settings):
    every_seconds: Positive = 60.0
    """Training time between checkpoints. One is also written when the run stops, and one after 5 s if there is
    none by then."""
    keep: PositiveCount = 3
    """How many of the newest to keep, besides the best."""
    replay: bool = True
    """Save the replay's contents too, compressed."""


class ExplorationSettings(Settings):
    model_config = ConfigDict(extra="allow")

    type: Annotated[Reference, AnyCase] | None = None
    """A strategy's name or `module:Class`; its own settings stand beside this. Null: the algorithm's own."""
    framework: Annotated[str, AnyCase] | None = None
    """`numpy`, `torch` or `tf`. Null: `numpy` with compiled kernels, else `torch`."""


def _as_text(value: Any) -> Any:
    """A folder may be given as a Path, or have a name that YAML reads as a number."""
    if isinstance(value, os.PathLike | int) and not isinstance(value, bool):
        return str(value)
    return value


class Config(BuiltInSections):
    """A validated config. Make one with `raylearn.load_config`."""

    format_version: Annotated[Integer, Field(ge=1)] = FORMAT_VERSION
    """The version of the config's format."""
    algorithm: Annotated[Reference, AnyCase] = Field(
        default=DEFAULT_ALGORITHM,
        description=", ".join(f"`{name}`" for name in BUILT_IN)
        + f" or `module:Class`. The default is `{GENERAL_ALGORITHM}` wherever `{DEFAULT_ALGORITHM}` does not apply,"
        f" with `model.choose_from` and with several agents, except that"
        f" continuous actions get `{FRUGAL_ALGORITHM}` if the steps are costly or few, or the env has goals."
        f" `{GENERAL_ALGORITHM}` is also taken where paired envs can cancel much of the rewards' noise.",
    )
    seed: Count = 0
    """All randomness derives from it."""
    output: Annotated[str, BeforeValidator(_as_text), Field(min_length=1)] | None = None
    """The run folder: a path, or a URI such as `s3://bucket/run`. Null: a new folder under `runs/`."""
    runtime: Annotated[Literal["ray", "local"], AnyCase] = "ray"
    """`local` runs everything in this process, for debuggers."""
    deterministic: bool = False
    """Take results in a fixed order, so that the run is a function of its config."""
    init_from: Annotated[str, BeforeValidator(_as_text), Field(min_length=1)] | None = None
    """A run folder, for its best checkpoint, or a checkpoint's file. A new run starts with its weights and normalizers,
    and with its algorithm and model unless you set those."""
    env: EnvSettings
    agents: Annotated[AgentSettings, Needs.SEVERAL_AGENTS] = AgentSettings()
    demonstrations: Annotated[DemonstrationSettings, Needs.DEMONSTRATIONS] = DemonstrationSettings()
    logs: Annotated[LogSettings, Needs.LOGS] = LogSettings()
    stop: StopSettings = StopSettings()
    rollout: RolloutSettings = RolloutSettings()
    model: ModelSettings = ModelSettings()
    learner: LearnerSettings = LearnerSettings()
    replay: ReplaySettings = ReplaySettings()
    algorithm_settings: dict[str, Any] = Field(default={})
    """The settings of an algorithm of your own."""
    exploration: ExplorationSettings = ExplorationSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    faults: FaultSettings = FaultSettings()
    resources: Annotated[ResourceSettings, Needs.RAY_RESOURCES] = ResourceSettings()
    ray: Annotated[RaySettings, Needs.RAY] = RaySettings()
    _references: References = PrivateAttr(default={})

    @classmethod
    def with_variables(cls, values: dict[str, Any]) -> "Config":
        """Validates values in which `${env:NAME}` stands for an environment variable."""
        config = cls.parse(substituted(values))
        config._references = find_references(values)
        return config

    @property
    def has_env(self) -> bool:
        return bool(self.env.id != NO_ENV)

    @property
    def references(self) -> References:
        return self._references

    def as_written(self) -> dict[str, Any]:
        """What was set on purpose, with variables by their names."""
        return with_texts(self.given(), self._references)

    @property
    def start_seconds(self) -> float:
        """How long an env may take to be made and reset, here as in an actor."""
        return self.faults.timeout_seconds + self.ray.wait_seconds
