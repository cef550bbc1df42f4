"""A3C's loss: the actor-critic loss of `PolicyGradientLoss`, on generalized advantages."""

import numpy as np

from raylearn.algorithms.a3c.settings import A3CSettings
from raylearn.learning.batches import Trajectories
from raylearn.learning.equations import Estimates, capped_weights, importance_weights, vtrace
from raylearn.learning.policy_gradient import PolicyGradientLoss


class A3CLoss(PolicyGradientLoss[A3CSettings]):
    def targets(self, trajectories: Trajectories) -> Estimates:
        """GAE(λ). ρ is 1, unless an exploration strategy chose other than the policy would."""
        cap = self.settings.max_importance_weight
        rho = importance_weights(trajectories.log_probs, trajectories.behaviour_log_probs, cap)
        advantages, returns = vtrace(trajectories, self.settings.gae_lambda, rho, c=np.minimum(rho, 1))
        return Estimates(rho * advantages, returns)

    def describe(self, trajectories: Trajectories, targets: Estimates) -> dict[str, float]:
        cap = self.settings.max_importance_weight
        capped = capped_weights(trajectories.log_probs, trajectories.behaviour_log_probs, cap)
        return super().describe(trajectories, targets) | capped
