"""SAC's loss."""

from raylearn.algorithms.sac.settings import SACSettings
from raylearn.exploration.distributions import SquashedGaussian
from raylearn.learning.batches import Transitions
from raylearn.learning.equations import td_target, within_reach
from raylearn.learning.loss import Losses, Network, TransitionLoss


class SACLoss(TransitionLoss[SACSettings]):
    in_reward_units = ("q", "entropy_weight")

    def __call__(self, online: Network, target: Network, batch: Transitions, step: int) -> Losses:
        """The sum of the critics', the policy's and the temperature's losses, each of which reaches only its own
        weights (Haarnoja et al. 2018, "Algorithms and Applications", eqs. 5, 9 and 18)."""
        prediction = online(batch.observations)
        policy, next_policy = prediction.policy, online.frozen(batch.next_observations).policy
        assert isinstance(policy, SquashedGaussian) and isinstance(next_policy, SquashedGaussian)
        assert batch.noise is not None
        alpha = self.settings.initial_temperature * prediction.temperature_factor
        target_entropy = self.settings.target_entropy * batch.actions.shape[1]

        # The bonus counts from the target entropy, so that it averages 0 and pays nothing for a longer or shorter life.
        a_t, log_pi_t = next_policy.draw(batch.noise[:, 1])
        q_t = within_reach(target(batch.next_observations).q_of(a_t), batch.value_limit)
        v_t = q_t - alpha.detach() * (log_pi_t + target_entropy)
        q_tm1 = prediction.q_pair(batch.actions)
        errors = td_target(batch.returns, batch.discounts, v_t)[:, None] - q_tm1
        critic_losses = 0.5 * errors.square().sum(1)

        a_tm1, log_pi_tm1 = policy.draw(batch.noise[:, 0])
        policy_losses = alpha.detach() * log_pi_tm1 - prediction.q_of(a_tm1)
        temperature_losses = -alpha * (log_pi_tm1.detach() + target_entropy)

        loss = (batch.weights * (critic_losses + batch.policy_weight * (policy_losses + temperature_losses))).mean()
        metrics = {"q": q_tm1, "value_loss": critic_losses, "entropy": -log_pi_tm1, "entropy_weight": alpha}
        return Losses(loss, metrics, errors=errors.abs().mean(1))
