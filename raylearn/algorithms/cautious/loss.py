"""The losses of learning from logs. Both fit the controller, its values, and what its deviations were worth."""

from raylearn.exploration.frameworks import Tensor
from raylearn.learning.batches import Transitions
from raylearn.learning.equations import td_target, within_reach
from raylearn.learning.loss import Losses, Network, TransitionLoss
from raylearn.models.predictions import LoggedPrediction, unsquashed
from raylearn.settings.base import Settings


class CautiousLoss(TransitionLoss[Settings]):
    """It evaluates only the controller, and never asks about an action that the log lacks (Brandfonbrener et al. 2021).
    The advantages are regressed on the actions' deviations from the controller's habit, so that whatever the state
    alone explains drops out (Robinson 1988). `LoggedHead` turns them into a policy."""

    in_reward_units = ("q",)

    def __call__(self, online: Network, target: Network, batch: Transitions, step: int) -> Losses:
        prediction = online(batch.observations)
        assert isinstance(prediction, LoggedPrediction)
        if batch.actions.is_floating_point():
            cloning_losses = self.cloning_of_reals(prediction, batch.actions)
        else:
            cloning_losses = self.cloning_of_choices(prediction, batch.actions)

        v_t = within_reach(target(batch.next_observations).value, batch.value_limit)
        errors = td_target(batch.returns, batch.discounts, v_t) - prediction.value
        value_losses = 0.5 * errors.square()
        advantage_losses = 0.5 * (errors.detach() - prediction.advantage_of(batch.actions)).square()

        loss = (batch.weights * (cloning_losses + value_losses + advantage_losses)).mean()
        metrics = {"q": prediction.value, "value_loss": value_losses, "cloning_loss": cloning_losses}
        return Losses(loss, metrics, errors=errors)

    def cloning_of_choices(self, prediction: LoggedPrediction, actions: Tensor) -> Tensor:
        return -prediction.controller.log_prob(actions)

    def cloning_of_reals(self, prediction: LoggedPrediction, actions: Tensor) -> Tensor:
        """Weighted by σ, so that a state which is fitted badly is not explained away as noise (Seitzer et al. 2022)."""
        controller = prediction.controller
        sigma = controller.log_std.exp()
        losses = 0.5 * ((unsquashed(actions) - controller.mean) / sigma).square() + controller.log_std
        return (sigma.detach() * losses).sum(1)
