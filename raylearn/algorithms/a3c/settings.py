"""The `a3c` section."""

from typing import Annotated, Literal

from pydantic import Field

from raylearn.core.schedules import Scheduled, constant
from raylearn.core.settings import AnyCase, Count, Fraction, NonNegative, Number, PositiveCount, Settings


class A3CSettings(Settings):
    rollout_steps: PositiveCount = 20
    """Steps of each env behind one gradient."""
    sharing: Annotated[Literal["learner", "memory"], AnyCase] = "learner"
    """`learner`: the learner applies the gradients. `memory`: workers on the learner's node update shared
    memory without locks; faster, but Linux only and never deterministic."""
    gae_lambda: Fraction = 0.95
    """1 gives plain n-step returns; less leans more on the learned values."""
    entropy_weight: Scheduled = constant(0.001)
    """Of the entropy bonus in the loss (0.01 with images). May be a schedule."""
    value_weight: NonNegative = 0.5
    """Of the squared value error in the loss."""
    max_staleness: Count = 64
    """A gradient is dropped if more updates than this happened since its weights were read (at least 16
    per worker)."""
    max_importance_weight: Annotated[Number, Field(ge=1)] = 10.0
    """Caps the correction for exploration that is not the policy's own sampling."""
