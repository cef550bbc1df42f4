"""PPO with the paper's KL penalty added to its clipped objective.

python -m raylearn.train --algo examples/own_loss.py:PenalizedPPO --env CartPole-v1 algorithm_settings.kl_weight=3
"""

from pydantic import Field

from raylearn.algorithms import PPO, Losses, Network, Steps


class PenalizedPPO(PPO):
    class Settings(PPO.Settings):
        kl_weight: float = Field(default=1.0, ge=0)

    class Loss(PPO.Loss):
        def __call__(self, online: Network, target: Network, batch: Steps, step: int) -> Losses:
            clipped = super().__call__(online, target, batch, step)
            penalty = self.settings.kl_weight * clipped.metrics["kl"].mean()
            return Losses(clipped.loss + penalty, {**clipped.metrics, "penalty": penalty})
