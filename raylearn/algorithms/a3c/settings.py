"""The `a3c` section."""

from typing import Annotated, Literal

from raylearn.learning.policy_gradient import ActorCriticSettings
from raylearn.settings.base import IN_REWARD_UNITS, AnyCase, AtLeastOne, Count, PositiveCount, at_most
from raylearn.settings.schedules import Scheduled, constant


class A3CSettings(ActorCriticSettings):
    entropy_weight: Annotated[Scheduled, IN_REWARD_UNITS] = constant(0.001)
    """Of the entropy bonus in the loss. May be a schedule."""
    rollout_steps: Annotated[PositiveCount, at_most(100_000)] = 20
    """Steps of each env behind one gradient."""
    sharing: Annotated[Literal["learner", "memory"], AnyCase] = "learner"
    """`learner`: the learner applies the gradients. `memory`: workers on the learner's node update shared
    memory without locks; faster, but Linux only and never deterministic."""
    gradients_per_update: Annotated[PositiveCount, at_most(10_000)] = 1
    """The learner makes one update from the mean of this many gradients, as they arrive. By default one for each 8
    workers, which keeps a gradient about 8 updates old however many there are. Not with `sharing=memory`."""
    max_staleness: Count = 64
    """A gradient is dropped if more updates than this happened since its weights were read. By default 16
    for each worker, and at least 64."""
    max_importance_weight: AtLeastOne = 10.0
    """Caps the correction for exploration that is not the policy's own sampling."""
