"""What a model's outputs mean, in any framework."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import ClassVar, Protocol

from raylearn.core import nest
from raylearn.core.actions import ActionSpec
from raylearn.core.interfaces import State
from raylearn.exploration.distributions import ILLEGAL, Distribution, from_outputs
from raylearn.exploration.frameworks import Tensor, framework_of
from raylearn.models.rescaling import unsqueezed

TEMPERATURE_SPEED = 10.0
"""How much faster than a weight the temperature's logarithm moves. It may have orders of magnitude to go."""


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

    @property
    def quantiles(self) -> Tensor:
        """[batch, actions, N]: of each action's return, at the levels (i + ½) / N."""
        raise TypeError("this model has no quantiles; they need a QHead with quantiles")

    def quantiles_of(self, actions: Tensor) -> Tensor:
        """[batch, N], in PyTorch."""
        return self.quantiles.take_along_dim(actions[:, None, None], 1)[:, 0]

    def q_pair(self, actions: Tensor) -> Tensor:
        """[batch, 2]: what each of two critics makes of one action in each row."""
        raise TypeError("this model has no critics; they need a TwinCriticHead, inside a loss")

    @property
    def temperature_factor(self) -> Tensor:
        """A learned positive scalar that starts at 1."""
        raise TypeError("this model has no temperature; that needs a TwinCriticHead, inside a loss")


@dataclass(frozen=True)
class Head(ABC):
    """The last layer of a model: how wide it is, and what its outputs are."""

    has_policy: ClassVar[bool]
    """Whether it learns a policy of its own. Otherwise every combination of choices is one action."""
    is_on_policy: ClassVar[bool] = False
    """Whether that policy learns by policy gradients, beside a state value."""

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

    def for_strategies(self, actions: ActionSpec, outputs: Tensor, mask: Tensor) -> Tensor:
        """Outputs that begin with what a distribution over actions is made from."""
        return outputs

    @property
    def can_be_compiled(self) -> bool:
        return True

    def to_json(self) -> State:
        return {"head": self.name, "head_options": asdict(self)}


@dataclass(frozen=True)
class QHead(Head):
    """A Q-value for each discrete action. `dueling` learns them as advantages, followed by a state value.

    `quantiles` follow those outputs. The Q-values are not their mean, which would miss whatever is rarer than the
    outermost level. With `stream_width` the state value and the other outputs each have a hidden layer of their own.
    A `rescaled` head's outputs are `squeezed` values; its predictions are plain ones."""

    dueling: bool = False
    quantiles: int | None = None
    stream_width: int | None = None
    rescaled: bool = False
    has_policy = False

    @property
    def name(self) -> str:
        return "dueling_q" if self.dueling else "q"

    def width(self, actions: ActionSpec) -> int:
        return actions.logits + self.dueling + actions.logits * (self.quantiles or 0)

    def value_outputs(self, actions: ActionSpec) -> int:
        return self.width(actions)

    def read(self, actions: ActionSpec, outputs: Tensor, mask: Tensor) -> Prediction:
        return _QValues(self, actions, outputs, mask)

    def for_strategies(self, actions: ActionSpec, outputs: Tensor, mask: Tensor) -> Tensor:
        # Advantages differ from Q by a constant in each row, which changes no distribution.
        return self.read(actions, outputs, mask).q if self.rescaled else outputs

    @property
    def can_be_compiled(self) -> bool:
        return not self.rescaled


@dataclass(frozen=True)
class ActorCriticHead(Head):
    """A policy and a state value. The outputs are logits, Gaussian means, their log standard deviations, the value."""

    has_policy = True
    is_on_policy = True

    @property
    def name(self) -> str:
        return "actor_critic"

    def width(self, actions: ActionSpec) -> int:
        return actions.logits + actions.reals + 1

    def value_outputs(self, actions: ActionSpec) -> int:
        return 1

    def read(self, actions: ActionSpec, outputs: Tensor, mask: Tensor) -> Prediction:
        return _ActorCritic(actions, outputs, mask)


@dataclass(frozen=True)
class TwinCriticHead(Head):
    """A squashed Gaussian policy, and two critics of its actions with layers of their own. The outputs are the means,
    the log standard deviations, and the lower of the critics' values for the policy's mode."""

    has_policy = True

    @property
    def name(self) -> str:
        return "twin_critic"

    def width(self, actions: ActionSpec) -> int:
        return 2 * actions.reals

    def value_outputs(self, actions: ActionSpec) -> int:
        return 1

    def read(self, actions: ActionSpec, outputs: Tensor, mask: Tensor) -> Prediction:
        return _ActorCritic(actions, outputs, mask)


HEADS = {head.name: head for head in (QHead(), QHead(dueling=True), ActorCriticHead(), TwinCriticHead())}


def head_from_json(source: State) -> Head:
    plain = HEADS[source["head"]]
    return replace(plain, **source.get("head_options", {}))


class _ActorCritic(Prediction):
    @property
    def value(self) -> Tensor:
        return self._outputs[:, -1]


class Critics(Protocol):
    def __call__(self, actions: Tensor, trains_critics: bool) -> Tensor:
        """[batch, 2], for the observations that they were made for."""


class WithCritics(Prediction):
    """A `TwinCriticHead` as a loss sees it, which may ask the critics about any actions."""

    def __init__(self, actions: ActionSpec, outputs: Tensor, critics: Critics, temperature_weight: Tensor) -> None:
        super().__init__(actions, outputs, None)
        self._critics, self._temperature_weight = critics, temperature_weight

    @property
    def value(self) -> Tensor:
        return self.q_of(self.policy.mode())

    def q_of(self, actions: Tensor) -> Tensor:
        """The lower of the two. Its gradient reaches the actions alone."""
        return self._critics(actions, trains_critics=False).min(1).values

    def q_pair(self, actions: Tensor) -> Tensor:
        return self._critics(actions, trains_critics=True)

    @property
    def temperature_factor(self) -> Tensor:
        return (TEMPERATURE_SPEED * self._temperature_weight[0]).exp()


class _QValues(Prediction):
    def __init__(self, head: QHead, actions: ActionSpec, outputs: Tensor, mask: Tensor) -> None:
        super().__init__(actions, outputs, mask)
        self._head = head

    @cached_property
    def policy(self) -> Distribution:
        logits = self._head.for_strategies(self._actions, self._outputs, self._mask)
        return from_outputs(self._actions.model_space, logits, self._mask)

    @property
    def value(self) -> Tensor:
        return self.q_of(framework_of(self._outputs).argmax(self.q))

    @cached_property
    def q(self) -> Tensor:
        q = self._plain(self._dueling_q() if self._head.dueling else self._outputs[:, : self._actions.logits])
        return q if self._mask is None else framework_of(q).where(self._mask, q, ILLEGAL)

    @property
    def quantiles(self) -> Tensor:
        if not self._head.quantiles:
            return super().quantiles
        count = self._actions.logits
        return self._plain(self._outputs[:, count + self._head.dueling :]).reshape(-1, count, self._head.quantiles)

    def _plain(self, values: Tensor) -> Tensor:
        return unsqueezed(values) if self._head.rescaled else values

    def _dueling_q(self) -> Tensor:
        """Q = V + A − mean A (Wang et al. 2016, eq. 9), where the mean is over the legal actions."""
        count = self._actions.logits
        advantages, value = self._outputs[:, :count], self._outputs[:, count : count + 1]
        if self._mask is None:
            mean = advantages.mean(1, keepdims=True)
        else:
            mean = (advantages * self._mask).sum(1, keepdims=True) / self._mask.sum(1, keepdims=True, dtype=value.dtype)
        return advantages + (value - mean)
