"""The `impala` section."""

from raylearn.core.settings import Count, Positive, PositiveCount
from raylearn.learning.policy_gradient import ActorCriticSettings


class IMPALASettings(ActorCriticSettings):
    rollout_steps: PositiveCount = 20
    """Consecutive steps of each env in a trajectory. A minibatch is whole trajectories."""
    max_rho: Positive = 1.0
    """ρ̄: caps the importance weight of a step's own error, and so decides which policy's values are learned."""
    max_c: Positive = 1.0
    """c̄: caps the weights along the trace, and so its variance."""
    max_lag: Count = 1
    """Rounds that workers may play ahead of the learner."""
