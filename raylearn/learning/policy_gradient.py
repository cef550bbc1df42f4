"""The actor-critic loss that several algorithms minimize, each with advantages of its own."""

from abc import abstractmethod
from typing import TypeVar

from raylearn.learning.batches import Steps, Trajectories
from raylearn.learning.equations import Estimates, explained_variance
from raylearn.learning.loss import Losses, Network, TrajectoryLoss
from raylearn.learning.objective import KernelReference
from raylearn.settings.base import Fraction, NonNegative, Settings
from raylearn.settings.schedules import Scheduled, constant

POLICY_GRADIENT_KERNEL = KernelReference(
    "raylearn.learning.compiled.actor_critic:PolicyGradientKernel", checksum=3242806757
)


class ActorCriticSettings(Settings):
    gae_lambda: Fraction = 0.95
    """1 gives plain n-step returns; less leans more on the learned values."""
    entropy_weight: Scheduled = constant(0.001)
    """Of the entropy bonus in the loss. May be a schedule."""
    value_weight: NonNegative = 0.5
    """Of the squared value error in the loss."""


OwnSettings = TypeVar("OwnSettings", bound=ActorCriticSettings)


class PolicyGradientLoss(TrajectoryLoss[OwnSettings, Estimates]):
    @abstractmethod
    def targets(self, trajectories: Trajectories) -> Estimates: ...

    def __call__(self, online: Network, target: Network, batch: Steps[Estimates], step: int) -> Losses:
        """−A·log π(a) + value_weight·(R − V)² − entropy_weight·H(π) (Mnih et al. 2016, section 4)."""
        prediction = online(batch.observations)
        policy_loss = -(batch.targets.advantages * prediction.policy.log_prob(batch.actions)).mean()
        value_loss = (batch.targets.returns - prediction.value).square().mean()
        entropy = prediction.policy.entropy().mean()
        loss = policy_loss + self.settings.value_weight * value_loss - self.settings.entropy_weight(step) * entropy
        return Losses(loss, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy})

    def describe(self, trajectories: Trajectories, targets: Estimates) -> dict[str, float]:
        return explained_variance(trajectories.values, targets.returns)
