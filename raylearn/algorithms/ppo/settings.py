"""The `ppo` section."""

from typing import Annotated

from raylearn.learning.policy_gradient import ActorCriticSettings
from raylearn.settings.base import AtLeastOne, Count, Positive, PositiveCount, at_most
from raylearn.settings.schedules import ScheduledPositive, constant


class PPOSettings(ActorCriticSettings):
    rollout_steps: Annotated[PositiveCount, at_most(100_000)] = 128
    """Consecutive steps of each env in a trajectory. An LSTM's gradient reaches back this far."""
    epochs: Annotated[PositiveCount, at_most(1000)] = 10
    """Passes over each round of trajectories."""
    clip: ScheduledPositive = constant(0.2)
    """An action's probability gains nothing by moving further than this share from the acting policy's. May be a
    schedule."""
    max_lag: Annotated[Count, at_most(1000)] = 1
    """Rounds that workers may play ahead of the learner. 0 is synchronous PPO, and the default with `max_kl`."""
    most_round_blocks: Annotated[PositiveCount | None, at_most(1_000_000)] = None
    """A round has one block for each worker, up to this many. Beyond 256 workers, the default is what the driver can
    hand out while one block is played."""
    max_kl: Positive | None = None
    """A round's updates end at the first minibatch whose KL divergence from the acting policy is above this."""
    max_importance_weight: AtLeastOne = 10.0
    """Caps the correction for exploration that is not the policy's own sampling."""
