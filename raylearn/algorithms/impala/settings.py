"""The `impala` section."""

from typing import Annotated

from raylearn.learning.policy_gradient import ActorCriticSettings
from raylearn.settings.base import Count, Positive, PositiveCount, at_most


class IMPALASettings(ActorCriticSettings):
    rollout_steps: Annotated[PositiveCount, at_most(100_000)] = 20
    """Consecutive steps of each env in a trajectory. A minibatch is whole trajectories."""
    max_rho: Positive = 1.0
    """ρ̄: caps the importance weight of a step's own error, and so decides which policy's values are learned."""
    max_c: Positive = 1.0
    """c̄: caps the weights along the trace, and so its variance."""
    max_lag: Annotated[Count, at_most(1000)] = 1
    """Rounds that workers may play ahead of the learner."""
