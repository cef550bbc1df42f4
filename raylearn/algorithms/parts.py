"""What a run's components are built from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from raylearn.core.errors import InputError, SettingError
from raylearn.dataflow.context import FlowContext
from raylearn.dataflow.flow import Flow
from raylearn.exploration.base import Exploration
from raylearn.exploration.wrapper import Wrapper
from raylearn.learning.batches import Batch
from raylearn.learning.engine import TargetNetwork
from raylearn.learning.learner import Learner
from raylearn.learning.loss import Loss
from raylearn.learning.objective import KernelReference, Objective
from raylearn.learning.settings import LearnerSettings
from raylearn.models.heads import Head
from raylearn.models.spec import ModelSpec
from raylearn.replay.shard import ItemLayout, ReplaySettings
from raylearn.rollout.task import Task
from raylearn.rollout.worker import Worker
from raylearn.spaces.actions import TooManyActionsError

Defaults = dict[str, dict[str, Any]]
"""Values of settings, by section and then by key."""
REPLAY_KEYS = ("replay", "checkpoint.replay", "resources.replay", "learner.updates_per_call", "demonstrations.share")
"""The sections and keys that mean nothing without replay."""


class FirstUpdate(NamedTuple):
    steps: int
    """The steps that must be played before the first update."""
    cure: str
    """How to have it sooner."""
    fewest_steps: int = 1
    """The shortest run that has an update, since a run learns from what it has when its steps run out."""


@dataclass(frozen=True)
class Plan:
    """A run's settings, as they travel to its actors."""

    algorithm_name: str
    make_parts: Callable[[], "Parts"]
    """Each process makes its own, since a class from a user's file can only be named, not sent."""
    tasks: Sequence[Task]
    """One for each policy."""
    learner: LearnerSettings
    replay: ReplaySettings
    hold_steps: int = 0
    """Until this step only the critics learn, since the policy has imitated a teacher."""
    set_bytes: int = 0
    """As in `Facts`. Spaces do not say how much memory a set takes, and the trial does."""
    set_gradient_bytes: int = 0
    """As in `Facts`."""

    @property
    def task(self) -> Task:
        """The only task of a plan from `by_policy`. In any other, it is good for what all policies share."""
        return self.tasks[0]

    @property
    def by_policy(self) -> list["Plan"]:
        return [replace(self, tasks=[task]) for task in self.tasks]

    @property
    def learner_makers(self) -> list[Callable[[int], Learner[Any]]]:
        return [plan.make_learner for plan in self.by_policy]

    def make_worker(self, index: int, stream: int) -> Worker[Any]:
        return self.make_parts().make_worker(self, index, stream)

    def make_learner(self, rank: int) -> Learner[Any]:
        return self.make_parts().make_learner(replace(self, learner=self.learner.on_real_device()), rank)


def _is_valid_target(target: object) -> bool:
    return isinstance(target, TargetNetwork) and target.every >= 1 and 0 < target.tau <= 1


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
    advice: ClassVar[Mapping[str, str]]
    """What to change for each bottleneck, which is a role or else the `calls` between roles."""

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not isinstance(self.head, Head):
            raise SettingError(
                "algorithm", f"{kind}'s head should be a QHead(), an ActorCriticHead() or a TwinCriticHead()"
            )
        if not isinstance(self.loss, self.loss_class):
            raise SettingError("algorithm", f"{kind}'s loss should be an instance of a {self.loss_class.__name__}")
        if self.target is not None and not _is_valid_target(self.target):
            raise SettingError("algorithm", f"{kind}'s target should be a TargetNetwork(every ≥ 1, 0 < tau ≤ 1)")

    @property
    def objective(self) -> Objective:
        return Objective(self.loss, self.target, self.kernel)

    @property
    def has_replay(self) -> bool:
        return "replay" not in self.ignores

    @property
    def ignored_keys(self) -> tuple[str, ...]:
        return (*self.ignores, *self.head.unused_settings)

    def defaults(self, budget_steps: int) -> Defaults:
        """The defaults that hold wherever the algorithm gives none of its own."""
        return {}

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
        """The most steps that one call has to hold."""

    def most_busy_workers(self, plan: Plan) -> int:
        """How many workers can have work at one time."""
        return plan.task.rollout.workers

    def minibatch_steps(self, plan: Plan) -> int:
        """The most steps that are differentiated together."""
        return plan.learner.batch_size

    @abstractmethod
    def first_update(self, plan: Plan) -> FirstUpdate: ...

    def replay_layout(self, plan: Plan) -> ItemLayout:
        return ItemLayout(bytes_each=0)

    def check_actions(self, model: ModelSpec) -> None:
        """Raises InputError unless the head can serve the action space."""
        try:
            model.actions  # noqa: B018
        except TooManyActionsError as error:
            raise InputError(f"{error}. Use ppo, which needs an output only for each choice") from None

    def check(self, plan: Plan) -> None:
        """Raises SettingError for a combination that cannot work."""
        task = plan.task
        model = task.model
        if unmet := self.head.unmet_need(model.actions):
            needed_actions, other_algorithms = unmet
            cause = f"{plan.algorithm_name} needs {needed_actions}, but {task.env.name} has {model.action_space}"
            raise SettingError("algorithm", f"{cause}; use {other_algorithms}")
        self.head.check(bool(model.settings.lstm), task.normalizes_returns, plan.algorithm_name)
        if model.state_size and (self.has_replay or not model.settings.separate_value):
            raise SettingError("agents.critic_state", "needs ppo, impala or a3c, with model.separate_value")
        if model.settings.lstm and model.settings.separate_value and not model.critic_leaves:
            raise SettingError("model.separate_value", "policy and value share the LSTM; leave this out")
        if plan.learner.replicas > plan.learner.batch_size:
            raise SettingError("learner.replicas", f"is above learner.batch_size ({plan.learner.batch_size})")

    def check_metrics(self, names: list[str]) -> None:  # noqa: B027
        """Raises SettingError if these parts need a metric that is not among those that the loss gives."""

    def check_exploration(self, strategy: Exploration) -> None:
        """Raises SettingError, with a key of the `exploration` section, to refuse a strategy."""
        if not self.head.can_learn_from(strategy, math.inf):
            while isinstance(strategy, Wrapper):
                strategy = strategy.inner
            raise SettingError(
                "type",
                f"{type(strategy).__name__} gives some of the policy's actions no chance, so no importance "
                "weight can make a policy gradient valid; use it with dqn or sac, or choose another strategy",
            )
