"""DQN's loss."""

from raylearn.algorithms.dqn.settings import DQNSettings
from raylearn.learning.batches import Transitions
from raylearn.learning.equations import huber
from raylearn.learning.loss import Losses, Network, TransitionLoss


class DQNLoss(TransitionLoss[DQNSettings]):
    in_reward_units = ("q",)

    def __call__(self, online: Network, target: Network, batch: Transitions, step: int) -> Losses:
        """The n-step double Q-learning error, weighted to undo the priorities (Horgan et al. 2018, section 3.1)."""
        q_tm1 = online(batch.observations).q_of(batch.actions)
        evaluator = target(batch.next_observations)
        selector = online.frozen(batch.next_observations) if self.settings.double else evaluator
        q_t = evaluator.q_of(selector.policy.mode())
        goal = batch.returns + batch.discounts * q_t
        loss = (batch.weights * huber(q_tm1, goal, self.settings.huber_delta)).mean()
        return Losses(loss, {"q": q_tm1}, errors=goal - q_tm1)
