"""A model's outputs by name, in any framework and in learned units."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from raylearn.core import nest
from raylearn.exploration.distributions import ILLEGAL, DiagonalGaussian, Distribution, from_outputs
from raylearn.exploration.frameworks import Tensor, framework_of
from raylearn.models.rescaling import unsqueezed
from raylearn.spaces.actions import ActionSpec

TEMPERATURE_SPEED = 10.0
"""How much faster than a weight the temperature's logarithm moves. It may have orders of magnitude to go."""


SQUASHED_SHARE = 0.995
_FARTHEST_DEVIATION = 4.0

LARGEST_ATOM = 5.0
"""A categorical critic's returns lie evenly between minus this and this, in learned units."""


def return_atoms(logits: Tensor) -> Tensor:
    """The return that each entry of a categorical critic's last axis stands for, in PyTorch."""
    count = logits.shape[-1]
    return (logits.new_ones(count).cumsum(0) - 1) * (2 * LARGEST_ATOM / (count - 1)) - LARGEST_ATOM


class Prediction(ABC):
    """A model's outputs for a batch of observations, by name. Illegal actions are masked in all of them."""

    def __init__(self, actions: ActionSpec, outputs: Tensor, mask: Tensor) -> None:
        self._actions = actions
        self._outputs = outputs
        self._mask = mask

    @cached_property
    def policy(self) -> Distribution:
        """The distribution over actions; for Q-values, their softmax."""
        return from_outputs(self._actions.model_space, self._outputs, self._mask)

    @property
    @abstractmethod
    def value(self) -> Tensor:
        """[batch]: the state's value; for Q-values, the largest."""

    @property
    def q(self) -> Tensor:
        """The Q-values, as [batch, actions]."""
        raise TypeError("this model has no Q-values; they need a QHead")

    def q_of(self, actions: nest.Nest) -> Tensor:
        """[batch]: the Q-value of one action in each row."""
        return framework_of(self._outputs).pick(self.q, actions)

    def return_estimates(self, actions: nest.Nest) -> Tensor:
        """[batch, estimates]: each output that is trained towards the return that follows these actions."""
        return self.value[:, None]

    @property
    def quantiles(self) -> Tensor:
        """[batch, actions, N]: the quantiles of each action's return, at the levels (i + ½) / N."""
        raise TypeError("this model has no quantiles; they need a QHead with quantiles")

    def quantiles_of(self, actions: Tensor) -> Tensor:
        """[batch, N]: the quantiles of one action in each row. It needs PyTorch's tensors."""
        return self.quantiles.take_along_dim(actions[:, None, None], 1)[:, 0]

    def q_pair(self, actions: Tensor) -> Tensor:
        """[batch, 2]: what each of two critics makes of one action in each row."""
        raise TypeError("this model has no critics; they need a TwinCriticHead, inside a loss")

    @property
    def temperature_factor(self) -> Tensor:
        """A learned positive scalar that starts at 1."""
        raise TypeError("this model has no temperature; that needs a TwinCriticHead, inside a loss")


class PolicyPrediction(Prediction):
    """The outputs describe a policy, and the last one is the state's value."""

    @property
    def value(self) -> Tensor:
        return self._outputs[:, -1]


class LoggedPrediction(PolicyPrediction):
    """After the policy's outputs come as many for the logged controller, an advantage for each choice or a slope for
    each real, and the controller's value."""

    @cached_property
    def controller(self) -> Any:
        """The distribution of its choices, or a Gaussian of its `unsquashed` reals."""
        reals = self._actions.reals
        if reals:
            return DiagonalGaussian(self._outputs[:, 2 * reals : 3 * reals], self._outputs[:, 3 * reals : 4 * reals])
        return from_outputs(self._actions.model_space, self._outputs[:, self._actions.logits :], self._mask)

    def deviations(self, actions: Tensor) -> Tensor:
        """[batch, entries]: how the actions differ from the controller's habit. They have no gradient, and average 0 in
        each state: reals in standard deviations, and choices as a one-hot code less the choices' chances."""
        ops = framework_of(self._outputs)
        if self._actions.reals:
            deviations = (unsquashed(actions) - self.controller.mean) / ops.exp(self.controller.log_std)
            deviations = ops.clip(deviations, -_FARTHEST_DEVIATION, _FARTHEST_DEVIATION)
        else:
            logits = self.controller.logits
            chances = ops.exp(logits - ops.pick(logits, ops.argmax(logits))[:, None])
            places = (ops.zeros_like(logits) + 1).cumsum(1) - 1
            deviations = 1.0 * (places == actions[:, None]) - chances / ops.sum(chances)[:, None]
        return deviations if isinstance(deviations, np.ndarray) else deviations.detach()

    def advantage_of(self, actions: Tensor) -> Tensor:
        count = self._actions.reals or self._actions.logits
        return framework_of(self._outputs).sum(self._outputs[:, -1 - count : -1] * self.deviations(actions))


def unsquashed(reals: Tensor) -> Tensor:
    """Stretches the ends of [-1, 1], near which small doses lie, and keeps the bounds themselves finite."""
    ops = framework_of(reals)
    inside = SQUASHED_SHARE * ops.clip(reals, -1.0, 1.0)
    return 0.5 * ops.log((1 + inside) / (1 - inside))


class Critics(Protocol):
    def __call__(self, actions: Tensor, trains_critics: bool) -> Tensor:
        """[batch, 2], for the observations that they were made for."""


class CriticPrediction(Prediction):
    """A `TwinCriticHead` as a loss sees it, which may ask the critics about any actions."""

    def __init__(self, actions: ActionSpec, outputs: Tensor, critics: Critics, temperature_weight: Tensor) -> None:
        super().__init__(actions, outputs, None)
        self._critics = critics
        self._temperature_weight = temperature_weight

    @property
    def value(self) -> Tensor:
        return self.q_of(self.policy.mode())

    def q_of(self, actions: Tensor) -> Tensor:
        """The lower of the two. Its gradient reaches the actions alone."""
        return self._critics(actions, trains_critics=False).min(1).values

    def q_pair(self, actions: Tensor) -> Tensor:
        return self._critics(actions, trains_critics=True)

    def return_estimates(self, actions: Tensor) -> Tensor:
        return self.q_pair(actions)

    @property
    def temperature_factor(self) -> Tensor:
        return (TEMPERATURE_SPEED * self._temperature_weight[0]).exp()


class QPrediction(Prediction):
    def __init__(self, actions: ActionSpec, outputs: Tensor, mask: Tensor, dueling: bool, rescaled: bool) -> None:
        super().__init__(actions, outputs, mask)
        self._dueling = dueling
        self._rescaled = rescaled
        self._count = actions.logits
        if mask is not None:  # a choice among rows may be of any size
            self._count = mask.shape[1]

    @cached_property
    def policy(self) -> Distribution:
        if self._rescaled:
            return from_outputs(self._actions.model_space, self.q, self._mask)
        return from_outputs(self._actions.model_space, self._outputs, self._mask)

    def return_estimates(self, actions: Tensor) -> Tensor:
        return self.q_of(actions)[:, None]

    @property
    def value(self) -> Tensor:
        return self.q_of(framework_of(self._outputs).argmax(self.q))

    @cached_property
    def q(self) -> Tensor:
        if self._dueling:
            q = self._plain(self._dueling_q())
        else:
            q = self._plain(self._outputs[:, : self._count])
        if self._mask is None:
            return q
        return framework_of(q).where(self._mask, q, ILLEGAL)

    @property
    def quantiles(self) -> Tensor:
        count = self._count
        quantiles = self._outputs[:, count + int(self._dueling) :]
        if not quantiles.shape[1]:
            return super().quantiles
        return self._plain(quantiles).reshape(-1, count, quantiles.shape[1] // count)

    def _plain(self, values: Tensor) -> Tensor:
        if self._rescaled:
            return unsqueezed(values)
        return values

    def _dueling_q(self) -> Tensor:
        """Q = V + A − mean A (Wang et al. 2016, eq. 9), where the mean is over the legal actions."""
        count = self._count
        advantages = self._outputs[:, :count]
        value = self._outputs[:, count : count + 1]
        if self._mask is None:
            mean = advantages.mean(1, keepdims=True)
        else:
            mean = (advantages * self._mask).sum(1, keepdims=True) / self._mask.sum(1, keepdims=True, dtype=value.dtype)
        return advantages + (value - mean)
