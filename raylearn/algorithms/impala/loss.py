"""IMPALA's loss: the actor-critic loss of `PolicyGradientLoss`, on V-trace."""

from raylearn.algorithms.impala.settings import IMPALASettings
from raylearn.learning.batches import Trajectories
from raylearn.learning.equations import Estimates, importance_weights, vtrace
from raylearn.learning.loss import takes_tensors
from raylearn.learning.policy_gradient import PolicyGradientLoss


class IMPALALoss(PolicyGradientLoss[IMPALASettings]):
    @takes_tensors
    def targets(self, trajectories: Trajectories) -> Estimates:
        """The values learn v_s, and the policy ρ_s·(r_s + γ·v_{s+1} − V(x_s)) (Espeholt et al. 2018, section 4.2)."""
        log_pi, log_mu = trajectories.log_probs, trajectories.behaviour_log_probs
        rho = importance_weights(log_pi, log_mu, self.settings.max_rho)
        c = importance_weights(log_pi, log_mu, self.settings.max_c)
        advantages, returns = vtrace(trajectories, self.settings.gae_lambda, rho, c)
        return Estimates(rho * advantages, returns)
