"""What an algorithm supplies, and the settings that all share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from raylearn.core import settings
from raylearn.core.observations import ObservationSpec
from raylearn.core.schedules import Scheduled, constant
from raylearn.core.settings import AnyCase, Fraction, Positive, PositiveCount
from raylearn.dataflow.flow import Flow, Setting
from raylearn.exploration.base import Exploration
from raylearn.models.spec import Head
from raylearn.replay.shard import ReplaySettings, bytes_per_transition
from raylearn.rollout.task import Task


class LearnerSettings(settings.Settings):
    lr: Scheduled = constant(1e-3)
    """The learning rate (1e-4 for DQN with images; 7e-4 for A3C). May be a schedule."""
    gamma: Fraction = 0.99
    """The discount."""
    optimizer: Annotated[Literal["adam", "rmsprop"], AnyCase] = "adam"
    """Adam with β = (0.9, 0.999), or RMSProp with decay 0.99."""
    optimizer_epsilon: Positive = 1e-8
    """Added to the optimizer's denominator (1e-5 for A3C)."""
    max_grad_norm: Positive | None = 10.0
    """Gradients are scaled down to this norm (0.5 for A3C). Null turns clipping off."""
    batch_size: PositiveCount = 64
    """Transitions in one update (32 with images). DQN only."""
    updates_per_call: PositiveCount = 256
    """Updates in one call to the learner (8 with images, 64 with an encoder of your own). More is faster; fewer
    keeps priorities and weights fresher. DQN only."""
    device: Annotated[str, AnyCase, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    """`auto` takes a GPU where there is one; or `cpu`, `cuda`, `cuda:N`, `mps`. DQN only."""
    replicas: PositiveCount = 1
    """Learner actors that split each minibatch. DQN on Ray only."""
    threads: PositiveCount | None = None
    """A learner's CPU threads. Null: 1, or with images its share of this machine's cores, up to 8."""

    def optimizer_rule(self, timestep: int) -> tuple[float, bool, float, float]:
        """The last four arguments of the compiled `optimize`."""
        return (self.lr(timestep), self.optimizer == "adam", self.optimizer_epsilon, self.max_grad_norm or float("inf"))


@dataclass(frozen=True)
class Plan:
    """Everything that a run's components are built from."""

    task: Task
    learner: LearnerSettings
    replay: ReplaySettings
    own: Any
    """The algorithm's own settings."""

    @property
    def transition_bytes(self) -> int:
        return bytes_per_transition(self.task.model.observations, self.task.stacks_frames)


@dataclass(frozen=True)
class Situation:
    """What an algorithm's defaults may depend on."""

    observations: ObservationSpec
    is_recurrent: bool
    is_perceptron: bool
    cores: int
    workers: int | None
    own: Any
    """These two are as the user gave them."""


class Algorithm(ABC):
    """A factory of parts. Name a subclass of your own as `algorithm: module:Class`."""

    section: ClassVar[str] = "algorithm_settings"
    """The config section that holds `Settings`."""
    Settings: ClassVar[type[settings.Settings]] = settings.Settings
    default_exploration: ClassVar[str]
    learns_in_workers: ClassVar[bool] = False
    """Whether the workers compute the gradients, and so get the threads."""
    ignores: ClassVar[tuple[str, ...]] = ()
    """Sections and keys that mean nothing to this algorithm."""

    @abstractmethod
    def head(self, own: Any) -> Head: ...

    @abstractmethod
    def defaults(self, situation: Situation) -> dict[str, dict[str, Any]]:
        """By section: values for the keys that the user left out."""

    @abstractmethod
    def check(self, plan: Plan, runtime: str) -> None:
        """Raise SettingError for a combination that cannot work."""

    def check_exploration(self, strategy: Exploration) -> None:  # noqa: B027
        """Raise SettingError, with a key of the `exploration` section, to refuse a strategy."""

    @abstractmethod
    def make_flow(self, plan: Plan, setting: Setting) -> Flow: ...
