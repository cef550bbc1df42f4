"""SAC's loss with categorical critics and normalized layers, as in XQC (Palenicek et al. 2025)."""

from raylearn.algorithms.sac.settings import SACSettings
from raylearn.exploration.distributions import SquashedGaussian
from raylearn.exploration.frameworks import Tensor
from raylearn.learning.batches import Transitions
from raylearn.learning.equations import projected, td_target
from raylearn.learning.loss import Losses, Network, TransitionLoss
from raylearn.models.predictions import return_atoms

_UPDATES_PER_POLICY_UPDATE = 3
_TEMPERATURE_SLOWNESS = 20  # the few steps of a costly run should not lose their noise within the first thousand


class XQCLoss(TransitionLoss[SACSettings]):
    in_reward_units = ("q", "entropy_weight")

    def __call__(self, online: Network, target: Network, batch: Transitions, step: int) -> Losses:
        """The sum of the critics', the temperature's and at times the policy's losses."""
        next_prediction = online.frozen(batch.next_observations)
        assert isinstance(next_prediction.policy, SquashedGaussian) and batch.noise is not None
        a_t, log_pi_t = next_prediction.policy.draw(batch.noise[:, 1])
        alpha = self.settings.initial_temperature * next_prediction.temperature_factor ** (1 / _TEMPERATURE_SLOWNESS)

        # Replayed and fresh actions differ, so each critic is normalized by the statistics of both (Bhatt et al. 2024).
        replayed, fresh = (batch.observations, batch.actions), (batch.next_observations, a_t)
        log_p_tm1 = online.return_logits(*replayed, beside=fresh).log_softmax(2)
        p_t = target.return_logits(*fresh, beside=replayed).softmax(2)
        atoms = return_atoms(p_t)
        lower_p_t = p_t.take_along_dim((p_t @ atoms).argmin(1)[:, None, None], 1)[:, 0]
        # The bonus averages 0, so it takes up none of the atoms' range, and pays nothing for a longer or shorter life.
        bonus = alpha.detach() * (log_pi_t.mean() - log_pi_t)
        returns = td_target(batch.returns[:, None], batch.discounts[:, None], atoms + bonus[:, None])
        goal = projected(lower_p_t, returns, atoms)
        critic_losses = -(goal[:, None] * log_p_tm1).sum((1, 2))

        target_entropy = self.settings.target_entropy * batch.actions.shape[1]
        policy_losses = -alpha * (log_pi_t + target_entropy)
        # A policy that is held is not even run, since that would move its running statistics.
        if online.updates % _UPDATES_PER_POLICY_UPDATE == 0 and batch.policy_weight:
            policy_losses = policy_losses + self.policy_losses(online, batch, alpha.detach())

        loss = (batch.weights * (critic_losses + batch.policy_weight * policy_losses)).mean()
        q_tm1 = log_p_tm1.detach().exp() @ atoms
        metrics = {"q": q_tm1, "value_loss": critic_losses, "entropy": -log_pi_t, "entropy_weight": alpha}
        return Losses(loss, metrics, errors=((goal @ atoms)[:, None] - q_tm1).abs().mean(1))

    def policy_losses(self, online: Network, batch: Transitions, alpha: Tensor) -> Tensor:
        """α·log π − min Q, and on a teacher's rows the distance to its action (Fujimoto and Gu 2021)."""
        prediction = online(batch.observations)
        assert isinstance(prediction.policy, SquashedGaussian) and batch.noise is not None
        a_tm1, log_pi_tm1 = prediction.policy.draw(batch.noise[:, 0])
        losses = alpha * log_pi_tm1 - prediction.q_of(a_tm1)
        if batch.teaching is None:
            return losses
        return losses + batch.teaching.weights * (prediction.policy.mode() - batch.actions).square().sum(1)
