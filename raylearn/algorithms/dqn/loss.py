"""DQN's loss."""

from raylearn.algorithms.dqn.settings import DQNSettings
from raylearn.learning.batches import Transitions
from raylearn.learning.equations import huber, margin_loss, pinball, soft_value, td_target, within_reach
from raylearn.learning.loss import Losses, Network, TransitionLoss
from raylearn.models.rescaling import squeezed

LOWEST_LOG_POLICY = -1 / 0.03
"""Munchausen's l₀ over its τ, so that the clip follows the temperature."""


class DQNLoss(TransitionLoss[DQNSettings]):
    in_reward_units = ("q",)

    def __call__(self, online: Network, target: Network, batch: Transitions, step: int) -> Losses:
        """The n-step double Q-learning error, weighted to undo the priorities (Horgan et al. 2018, section 3.1)."""
        settings = self.settings
        prediction, evaluator = online(batch.observations), target(batch.next_observations)
        is_double = settings.double and not settings.munchausen
        a_t = (online.frozen(batch.next_observations) if is_double else evaluator).policy.mode()
        q_t = evaluator.q_of(a_t)
        v_t = within_reach(q_t, batch.value_limit)

        if settings.munchausen:  # Vieillard et al. 2020, eq. 2
            tau, previous = settings.munchausen_temperature, target(batch.observations)
            log_policy = (previous.q_of(batch.actions) - soft_value(previous.q, tau)) / tau
            bonus = settings.munchausen_share * tau * log_policy.clamp(min=LOWEST_LOG_POLICY)
            goal = td_target(batch.returns + bonus, batch.discounts, v_t + soft_value(evaluator.q, tau) - q_t)
        else:
            goal = td_target(batch.returns, batch.discounts, v_t)

        h = squeezed if settings.rescale_values else lambda values: values  # Kapturowski et al. 2019, section 2.3
        q_tm1 = prediction.q_of(batch.actions)
        losses = huber(h(q_tm1), h(goal), settings.huber_delta)
        if settings.quantiles:  # Dabney et al. 2018, algorithm 1
            samples = td_target(batch.returns[:, None], batch.discounts[:, None], evaluator.quantiles_of(a_t))
            losses = losses + pinball(h(prediction.quantiles_of(batch.actions)), h(samples))
        if batch.teaching is not None:  # Hester et al. 2018
            margins = batch.teaching.margins[:, None]
            losses = losses + batch.teaching.weights * margin_loss(prediction.q, batch.actions, margins)
        return Losses((batch.weights * losses).mean(), {"q": q_tm1}, errors=goal - q_tm1)
