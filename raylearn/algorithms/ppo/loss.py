"""PPO's loss."""

import numpy as np

from raylearn.algorithms.ppo.settings import PPOSettings
from raylearn.learning.batches import Steps, Trajectories
from raylearn.learning.equations import (
    Estimates,
    capped_weights,
    explained_variance,
    importance_weights,
    standardized,
    vtrace,
)
from raylearn.learning.loss import Losses, Network, TrajectoryLoss

MAX_LOG_RATIO = 20.0  # keeps the ratio and its gradient finite
_SMALLEST_DEVIATION = 0.01  # below it, advantages are the values' noise, and not worth magnifying


class PPOLoss(TrajectoryLoss[PPOSettings, Estimates]):
    def targets(self, trajectories: Trajectories) -> Estimates:
        """GAE(λ), standardized. ρ is 1, unless an exploration strategy chose other than the acting policy would."""
        cap = self.settings.max_importance_weight
        rho = importance_weights(trajectories.acting_log_probs, trajectories.behaviour_log_probs, cap)
        advantages, returns = vtrace(trajectories, self.settings.gae_lambda, rho, c=np.minimum(rho, 1))
        return Estimates(rho * standardized(advantages, _SMALLEST_DEVIATION), returns)

    def __call__(self, online: Network, target: Network, batch: Steps[Estimates], step: int) -> Losses:
        """The clipped objective, the value error and the entropy (Schulman et al. 2017, eq. 7 and 9)."""
        prediction = online(batch.observations)
        advantages, clip = batch.targets.advantages, self.settings.clip(step)
        log_ratio = (prediction.policy.log_prob(batch.actions) - batch.acting_log_probs).clamp(max=MAX_LOG_RATIO)
        ratio = log_ratio.exp()
        clipped_ratio = ratio.clamp(1 - clip, 1 + clip)
        policy_loss = -(ratio * advantages).minimum(clipped_ratio * advantages).mean()
        value_loss = (batch.targets.returns - prediction.value).square().mean()
        entropy = prediction.policy.entropy().mean()
        loss = policy_loss + self.settings.value_weight * value_loss - self.settings.entropy_weight(step) * entropy
        metrics = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": ratio - 1 - log_ratio,  # an estimate of KL(acting ‖ online) that is never negative
            "clip_share": ratio != clipped_ratio,
        }
        return Losses(loss, metrics)

    def describe(self, trajectories: Trajectories, targets: Estimates) -> dict[str, float]:
        cap = self.settings.max_importance_weight
        capped = capped_weights(trajectories.acting_log_probs, trajectories.behaviour_log_probs, cap)
        return explained_variance(trajectories.values, targets.returns) | capped
