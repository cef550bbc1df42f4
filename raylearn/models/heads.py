"""What a model's outputs mean, in any framework."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from raylearn.core import nest
from raylearn.core.actions import ActionSpec
from raylearn.exploration.distributions import ILLEGAL, Distribution, from_outputs
from raylearn.exploration.frameworks import Tensor, framework_of


class Prediction(ABC):
    """A model's outputs for a batch of observations, by name. Illegal actions are masked in all of them."""

    def __init__(self, actions: ActionSpec, outputs: Tensor, mask: Tensor) -> None:
        self._actions, self._outputs, self._mask = actions, outputs, mask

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
        """[batch, actions]."""
        raise TypeError("this model has no Q-values; they need a QHead")

    def q_of(self, actions: nest.Nest) -> Tensor:
        """[batch]: the Q-value of one action in each row."""
        return framework_of(self._outputs).pick(self.q, actions)


class Head(ABC):
    """The last layer of a model: how wide it is, and what its outputs are."""

    has_policy: ClassVar[bool]
    """Whether it learns a policy of its own. Otherwise every combination of choices is one action."""

    @property
    @abstractmethod
    def name(self) -> str:
        """What checkpoints call it."""

    @abstractmethod
    def width(self, actions: ActionSpec) -> int:
        """Outputs that depend on the observation."""

    @abstractmethod
    def value_outputs(self, actions: ActionSpec) -> int:
        """How many of the last outputs are in units of reward."""

    @abstractmethod
    def read(self, actions: ActionSpec, outputs: Tensor, mask: Tensor) -> Prediction: ...


@dataclass(frozen=True)
class QHead(Head):
    """A Q-value for each discrete action. `dueling` learns them as advantages, followed by a state value."""

    dueling: bool = False
    has_policy = False

    @property
    def name(self) -> str:
        return "dueling_q" if self.dueling else "q"

    def width(self, actions: ActionSpec) -> int:
        return actions.logits + self.dueling

    def value_outputs(self, actions: ActionSpec) -> int:
        return self.width(actions)

    def read(self, actions: ActionSpec, outputs: Tensor, mask: Tensor) -> Prediction:
        return (_DuelingQ if self.dueling else _PlainQ)(actions, outputs, mask)


@dataclass(frozen=True)
class ActorCriticHead(Head):
    """A policy and a state value. The outputs are logits, Gaussian means, their log standard deviations, the value."""

    has_policy = True

    @property
    def name(self) -> str:
        return "actor_critic"

    def width(self, actions: ActionSpec) -> int:
        return actions.logits + actions.reals + 1

    def value_outputs(self, actions: ActionSpec) -> int:
        return 1

    def read(self, actions: ActionSpec, outputs: Tensor, mask: Tensor) -> Prediction:
        return _ActorCritic(actions, outputs, mask)


HEADS = {head.name: head for head in (QHead(), QHead(dueling=True), ActorCriticHead())}


class _ActorCritic(Prediction):
    @property
    def value(self) -> Tensor:
        return self._outputs[:, -1]


class _PlainQ(Prediction):
    @property
    def value(self) -> Tensor:
        return self.q_of(framework_of(self._outputs).argmax(self.q))

    @cached_property
    def q(self) -> Tensor:
        q = self._unmasked_q()
        return q if self._mask is None else framework_of(q).where(self._mask, q, ILLEGAL)

    def _unmasked_q(self) -> Tensor:
        return self._outputs


class _DuelingQ(_PlainQ):
    def _unmasked_q(self) -> Tensor:
        """Q = V + A − mean A (Wang et al. 2016, eq. 9), where the mean is over the legal actions."""
        advantages, value = self._outputs[:, :-1], self._outputs[:, -1:]
        if self._mask is None:
            mean = advantages.mean(1, keepdims=True)
        else:
            mean = (advantages * self._mask).sum(1, keepdims=True) / self._mask.sum(1, keepdims=True, dtype=value.dtype)
        return advantages + (value - mean)
