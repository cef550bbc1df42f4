"""What a run's components are built from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from raylearn.core.actions import TooManyActionsError
from raylearn.core.errors import InputError, SettingError
from raylearn.dataflow.flow import Flow, FlowContext
from raylearn.exploration.base import Exploration
from raylearn.exploration.wrapper import Wrapper
from raylearn.learning.batches import Batch
from raylearn.learning.engine import KernelReference, Objective, TargetNetwork
from raylearn.learning.learner import Learner
from raylearn.learning.loss import Loss
from raylearn.learning.settings import LearnerSettings
from raylearn.models.heads import Head, QHead
from raylearn.models.spec import ModelSpec
from raylearn.replay.shard import ItemLayout, ReplaySettings
from raylearn.rollout.task import Task
from raylearn.rollout.worker import Worker

Defaults = dict[str, dict[str, Any]]
REPLAY_KEYS: tuple[str, ...] = ("replay", "checkpoint.replay", "resources.replay", "learner.updates_per_call")
REPLAY_KEYS += ("demonstrations.share",)


class FirstUpdate(NamedTuple):
    steps: int
    """That must be played before it."""
    cure: str
    """How to have it sooner."""
    fewest_steps: int = 1
    """With which a whole run can have one, since it learns from what it has when its steps run out."""


@dataclass(frozen=True)
class Plan:
    """A run's settings, as they travel to its actors."""

    algorithm_name: str
    make_parts: Callable[[], "Parts"]
    """Each process makes its own, since a class from a user's file can only be named, not sent."""
    task: Task
    learner: LearnerSettings
    replay: ReplaySettings

    def make_worker(self, index: int, stream: int) -> Worker[Any]:
        return self.make_parts().make_worker(self, index, stream)

    def make_learner(self, rank: int) -> Learner[Any]:
        return self.make_parts().make_learner(replace(self, learner=self.learner.on_real_device()), rank)


@dataclass(frozen=True, kw_only=True)
class Parts(ABC):
    """A head and a loss. A subclass is one way in which experience reaches the loss."""

    head: Head
    loss: Loss[Any]
    target: TargetNetwork | None = None
    kernel: KernelReference | None = None

    loss_class: ClassVar[type[Loss[Any]]]
    learns_in_workers: ClassVar[bool] = False
    """Whether the workers compute the gradients, and so get the threads."""
    ignores: ClassVar[tuple[str, ...]] = ()
    """Sections and keys that mean nothing here."""
    defaults: ClassVar[Defaults] = {}
    """Beneath the algorithm's."""
    advice: ClassVar[Mapping[str, str]]
    """What to change if this role, or else the `calls` between roles, are the bottleneck."""

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not isinstance(self.head, Head):
            raise SettingError(
                "algorithm", f"{kind}'s head should be a QHead(), an ActorCriticHead() or a TwinCriticHead()"
            )
        if not isinstance(self.loss, self.loss_class):
            raise SettingError("algorithm", f"{kind}'s loss should be an instance of a {self.loss_class.__name__}")
        is_valid = isinstance(self.target, TargetNetwork) and self.target.every >= 1 and 0 < self.target.tau <= 1
        if self.target is not None and not is_valid:
            raise SettingError("algorithm", f"{kind}'s target should be a TargetNetwork(every ≥ 1, 0 < tau ≤ 1)")

    @property
    def objective(self) -> Objective:
        return Objective(self.loss, self.target, self.kernel)

    @property
    def has_replay(self) -> bool:
        return "replay" not in self.ignores

    @property
    def ignored_keys(self) -> tuple[str, ...]:
        of_policy_gradients = () if self.head.is_on_policy else ("model.separate_value", "model.initial_std")
        of_q_values = ("demonstrations.margin", "demonstrations.fade_steps") if self.head.has_policy else ()
        return (*self.ignores, *of_policy_gradients, *of_q_values)

    @abstractmethod
    def make_worker(self, plan: Plan, index: int, stream: int) -> Worker[Any]: ...

    @abstractmethod
    def make_learner(self, plan: Plan, rank: int) -> Learner[Any]: ...

    @abstractmethod
    def make_flow(self, plan: Plan, context: FlowContext) -> Flow[Any, Any]: ...

    @abstractmethod
    def trial_batch(self, task: Task) -> Batch:
        """A few blank rows for the loss."""

    @abstractmethod
    def steps_at_once(self, plan: Plan) -> int:
        """The most that one call has to hold."""

    @abstractmethod
    def first_update(self, plan: Plan) -> FirstUpdate: ...

    def replay_layout(self, plan: Plan) -> ItemLayout:
        return ItemLayout(bytes_each=0)

    def check_actions(self, model: ModelSpec) -> None:
        """Raise InputError unless the head can serve the action space."""
        try:
            model.actions  # noqa: B018
        except TooManyActionsError as error:
            raise InputError(f"{error}. Use ppo, which needs an output only for each choice") from None

    def check(self, plan: Plan) -> None:
        """Raise SettingError for a combination that cannot work."""
        task, model = plan.task, plan.task.model
        if model.actions.reals and not self.head.has_policy:
            cause = f"{plan.algorithm_name} needs discrete actions, but {task.env.name} has {model.action_space}"
            raise SettingError("algorithm", f"{cause}; use ppo or sac")
        if model.has_critics and (model.actions.sizes or not model.actions.is_bounded):
            need = "continuous actions with finite bounds"
            cause = f"{plan.algorithm_name} needs {need}, but {task.env.name} has {model.action_space}"
            raise SettingError("algorithm", f"{cause}; use ppo")
        if isinstance(self.head, QHead) and self.head.rescaled and task.normalizes_returns:
            raise SettingError("learner.normalize_returns", "rescaled values take its place; use one of the two")
        if model.settings.lstm and model.settings.separate_value:
            raise SettingError("model.separate_value", "policy and value share the LSTM; leave this out")
        if plan.learner.replicas > plan.learner.batch_size:
            raise SettingError("learner.replicas", f"is above learner.batch_size ({plan.learner.batch_size})")

    def check_metrics(self, names: list[str]) -> None:  # noqa: B027
        """Raise SettingError if the loss should give another."""

    def check_exploration(self, strategy: Exploration) -> None:
        """Raise SettingError, with a key of the `exploration` section, to refuse a strategy."""
        if self.head.is_on_policy and not strategy.covers_policy(math.inf):
            while isinstance(strategy, Wrapper):
                strategy = strategy.inner
            raise SettingError(
                "type",
                f"{type(strategy).__name__} gives some of the policy's actions no chance, so no importance "
                "weight can make a policy gradient valid; use it with dqn or sac, or choose another strategy",
            )
