"""The kinds of head. A head says which layers end a model and what its outputs mean, so no other code has to know."""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from raylearn.core.errors import SettingError
from raylearn.exploration.base import Exploration
from raylearn.exploration.frameworks import Tensor
from raylearn.models.predictions import LARGEST_ATOM, LoggedPrediction, PolicyPrediction, Prediction, QPrediction
from raylearn.records.messages import State
from raylearn.spaces.actions import ActionSpec, Ranges
from raylearn.spaces.observations import ObservationSpec
from raylearn.units import returns
from raylearn.units.returns import ReturnStats, ValueScale

_OF_POLICY_GRADIENTS = ("model.separate_value", "model.initial_std")
_OF_Q_VALUES = ("demonstrations.margin", "demonstrations.fade_steps")
_OF_CRITICS = ("demonstrations.hold_steps",)
_ATOMS = 51
_LARGEST_RETURN = 0.8 * LARGEST_ATOM  # leaves room for a policy that is better than any episode so far


class ActionCounts(NamedTuple):
    logits: int
    reals: int
    reals_follow_row: bool = False


class HeadShape(NamedTuple):
    """The sizes of a head's layers, for PyTorch and the compiled path alike."""

    last_width: int
    """The outputs of the last layer."""
    output_width: int
    """The outputs of the whole model, which may include free weights and the values of separate networks."""
    value_outputs: int = 1
    """How many of the last outputs are values."""
    free_weights: tuple[float, ...] = ()
    """The initial values of weights that read no input, such as log standard deviations."""
    stream_width: int | None = None
    """The width of a dueling head's two hidden layers, if it has those."""
    value_networks: int = 0
    """How many separate networks lead from the encoder's features to a value."""
    value_network_outputs: int = 1
    """The width of each one's last layer."""
    action_inputs: int = 0
    """How many entries of the action those networks read beside the features."""
    outputs_per_choice: int = 1
    """A logit or a Q-value, and its quantiles or the means of its reals if it has those."""
    choices_are_values: bool = False
    """Whether those are values, which follow the scale of the returns."""
    starts_orthogonal: bool = False
    """Whether the model's layers begin with orthogonal weights."""


@dataclass(frozen=True)
class Head(ABC):
    layers: ClassVar[str]
    """The name of its PyTorch module in `head_layers`, which is loaded only where it is used."""
    unused_settings: ClassVar[tuple[str, ...]]
    learns_from: ClassVar[tuple[str, ...]]
    """The kinds of data that can train it: `replay`, `trajectories` or both."""
    sampling_choices: ClassVar[tuple[bool, ...]] = (False, True)
    """The ways of acting that an evaluation compares: greedily (False), and by sampling (True)."""
    value_needs_mask: ClassVar[bool] = False
    """Whether a state's value depends on which actions are legal."""
    section: ClassVar[str | None] = None
    """The built-in algorithm whose settings choose among heads of this kind."""
    sparse_reward_strategies: ClassVar[str] = "rnd"
    """What to recommend to a run that finds no reward."""

    @property
    @abstractmethod
    def name(self) -> str:
        """What checkpoints call it."""

    @abstractmethod
    def shape(self, actions: ActionCounts, separate_value: bool, initial_std: float) -> HeadShape: ...

    def action_spec(self, space: spaces.Space[Any], observations: ObservationSpec, ranges: Ranges | None) -> ActionSpec:
        return ActionSpec(space, observations, joint=False, ranges=ranges)

    def unmet_need(self, actions: ActionSpec) -> tuple[str, str] | None:
        """If it cannot serve these actions: the kind that it needs, and the algorithms to use instead."""
        return None

    def check(self, is_recurrent: bool, normalizes_returns: bool, algorithm: str) -> None:  # noqa: B027
        """Raises SettingError for settings that this head cannot work with."""

    def read(self, actions: ActionSpec, outputs: Tensor, mask: Tensor) -> Prediction:
        return PolicyPrediction(actions, outputs, mask)

    def for_strategies(self, actions: ActionSpec, outputs: Tensor, mask: Tensor, reward_unit: float = 1.0) -> Tensor:
        """The outputs that an exploration strategy's distribution is made from. Q-values get the rewards' units."""
        return outputs

    def value_scale(self, stats: ReturnStats) -> ValueScale | None:
        """Q-values are not centred: under costs, their start at 0 is the optimism that makes them explore."""
        return returns.value_scale(stats, is_centred=False)

    def can_learn_from(self, strategy: Exploration, step: float) -> bool:
        """Whether the steps that this strategy plays at this point of a run can be learned from."""
        return True

    def replayed_actions(self, actions: np.ndarray) -> np.ndarray:
        """The actions as replay should store them."""
        return actions

    def loss_noise(self, actions: ActionSpec, rows: int, generator: np.random.Generator) -> np.ndarray | None:
        """The random numbers that a loss needs for so many transitions."""
        return None

    def imitation_temperature(self, q_temperature: float) -> float:
        """What the outputs are divided by to give the logits that imitate a teacher."""
        return 1.0

    @property
    def can_be_compiled(self) -> bool:
        return True

    def as_settings(self) -> dict[str, object]:
        """The keys of its `section` that give this head."""
        return {}

    def to_json(self) -> State:
        return {"head": self.name, "head_options": asdict(self)}


@dataclass(frozen=True)
class QHead(Head):
    """A Q-value for each combination of discrete actions. `dueling` learns them as advantages, followed by a state
    value. `quantiles` follow those outputs. The Q-values are not their mean, which would miss whatever is rarer than
    the outermost level. With `stream_width` the state value and the other outputs each have a hidden layer of their
    own. A `rescaled` head's outputs are `squeezed` values; its predictions are plain ones."""

    dueling: bool = False
    quantiles: int | None = None
    stream_width: int | None = None
    rescaled: bool = False

    layers = "QLayers"
    section = "dqn"
    unused_settings = (*_OF_POLICY_GRADIENTS, *_OF_CRITICS)
    learns_from = ("replay", "trajectories")
    sampling_choices = (False,)
    value_needs_mask = True
    sparse_reward_strategies = "ez_greedy or rnd"

    @property
    def name(self) -> str:
        return "dueling_q" if self.dueling else "q"

    def shape(self, actions: ActionCounts, separate_value: bool, initial_std: float) -> HeadShape:
        per_choice = 1 + (self.quantiles or 0)
        width = actions.logits * per_choice + int(self.dueling)
        return HeadShape(
            last_width=width,
            output_width=width,
            value_outputs=width,
            stream_width=self.stream_width,
            outputs_per_choice=per_choice,
            choices_are_values=True,
        )

    def action_spec(self, space: spaces.Space[Any], observations: ObservationSpec, ranges: Ranges | None) -> ActionSpec:
        return ActionSpec(space, observations, joint=True)

    def unmet_need(self, actions: ActionSpec) -> tuple[str, str] | None:
        if actions.reals:
            return "discrete actions", "ppo or sac"
        return None

    def check(self, is_recurrent: bool, normalizes_returns: bool, algorithm: str) -> None:
        if self.rescaled and normalizes_returns:
            raise SettingError("learner.normalize_returns", "rescaled values take its place; use one of the two")

    def read(self, actions: ActionSpec, outputs: Tensor, mask: Tensor) -> Prediction:
        return QPrediction(actions, outputs, mask, self.dueling, self.rescaled)

    def for_strategies(self, actions: ActionSpec, outputs: Tensor, mask: Tensor, reward_unit: float = 1.0) -> Tensor:
        if self.rescaled:
            return self.read(actions, outputs, mask).q
        # Advantages differ from Q by a constant in each row, which changes no distribution.
        return outputs * reward_unit

    def imitation_temperature(self, q_temperature: float) -> float:
        return q_temperature

    @property
    def can_be_compiled(self) -> bool:
        return not self.rescaled

    def as_settings(self) -> dict[str, object]:
        return {
            "dueling": self.dueling,
            "quantiles": self.quantiles,
            "stream_width": self.stream_width,
            "rescale_values": self.rescaled,
        }


@dataclass(frozen=True)
class ActorCriticHead(Head):
    """A policy and a state value. The outputs are logits, Gaussian means, their log standard deviations, the value."""

    name = "actor_critic"
    layers = "ActorCriticLayers"
    unused_settings = (*_OF_Q_VALUES, *_OF_CRITICS)
    learns_from = ("trajectories",)

    def shape(self, actions: ActionCounts, separate_value: bool, initial_std: float) -> HeadShape:
        per_choice, means = 1, actions.reals
        if actions.reals_follow_row:
            per_choice, means = 1 + actions.reals, actions.logits * actions.reals
        return HeadShape(
            last_width=actions.logits + actions.reals + int(not separate_value),
            output_width=actions.logits + means + actions.reals + 1,
            outputs_per_choice=per_choice,
            free_weights=(math.log(initial_std),) * actions.reals,
            value_networks=int(separate_value),
            starts_orthogonal=True,
        )

    def value_scale(self, stats: ReturnStats) -> ValueScale | None:
        return returns.value_scale(stats, is_centred=True)

    def can_learn_from(self, strategy: Exploration, step: float) -> bool:
        """No importance weight can correct a policy gradient for actions that had no chance."""
        return strategy.covers_policy(step)


@dataclass(frozen=True)
class TwinCriticHead(Head):
    """A squashed Gaussian policy, and two critics of its actions with layers of their own. The outputs are the means,
    the log standard deviations, and the lower of the critics' values for the policy's mode. The one free weight gives
    the temperature."""

    name = "twin_critic"
    layers = "TwinCriticLayers"
    section = "sac"
    unused_settings = (*_OF_POLICY_GRADIENTS, *_OF_Q_VALUES)
    learns_from = ("replay",)

    def shape(self, actions: ActionCounts, separate_value: bool, initial_std: float) -> HeadShape:
        return HeadShape(
            last_width=2 * actions.reals,
            output_width=2 * actions.reals + 1,
            free_weights=(0.0,),
            value_networks=2,
            action_inputs=actions.reals,
        )

    def action_spec(self, space: spaces.Space[Any], observations: ObservationSpec, ranges: Ranges | None) -> ActionSpec:
        return ActionSpec(space, observations, joint=False, squashed=True, ranges=ranges)

    def unmet_need(self, actions: ActionSpec) -> tuple[str, str] | None:
        if actions.sizes:
            return "continuous actions", "ppo"
        if not actions.is_bounded:
            return "continuous actions with finite bounds", "ppo, or set env.action_range"
        return None

    def check(self, is_recurrent: bool, normalizes_returns: bool, algorithm: str) -> None:
        if is_recurrent:
            raise SettingError("model.lstm", f"{algorithm}'s critics have no memory; use ppo")

    def replayed_actions(self, actions: np.ndarray) -> np.ndarray:
        """The critics should value what the env got, and a strategy's noise may have gone beyond the bounds."""
        return actions.clip(-1, 1)

    def loss_noise(self, actions: ActionSpec, rows: int, generator: np.random.Generator) -> np.ndarray:
        return generator.standard_normal((rows, 2, actions.reals), np.float32)

    def as_settings(self) -> dict[str, object]:
        return {"variant": "quick"}


@dataclass(frozen=True)
class CategoricalCriticHead(TwinCriticHead):
    """The same outputs from normalized layers. Each critic gives a distribution over fixed returns, and its value is
    that distribution's mean."""

    name = "categorical_critic"
    layers = "CategoricalCriticLayers"
    unused_settings = (*_OF_POLICY_GRADIENTS, "model.layer_norm", "demonstrations.margin")

    def shape(self, actions: ActionCounts, separate_value: bool, initial_std: float) -> HeadShape:
        # No weight is proportional to the value, so none follows a change of the returns' scale.
        shape = super().shape(actions, separate_value, initial_std)
        return shape._replace(value_outputs=0, value_network_outputs=_ATOMS)

    def check(self, is_recurrent: bool, normalizes_returns: bool, algorithm: str) -> None:
        super().check(is_recurrent, normalizes_returns, algorithm)
        if not normalizes_returns:
            cause = "categorical critics have a fixed range of returns, and need it; or set sac.variant=quick"
            raise SettingError("learner.normalize_returns", cause)

    def value_scale(self, stats: ReturnStats) -> ValueScale | None:
        return returns.bounded_value_scale(stats, _LARGEST_RETURN)

    @property
    def can_be_compiled(self) -> bool:
        return False

    def as_settings(self) -> dict[str, object]:
        return {"variant": "xqc"}


@dataclass(frozen=True)
class LoggedHead(Head):
    """A model of a logged controller β and of its advantages A, and the policy π ∝ β·exp(gain·A) that follows from
    them. With a gain of 0 that is the controller's clone. `LoggedPrediction` names the outputs."""

    gain: float = 0.0

    name = "logged"
    layers = "LoggedLayers"
    unused_settings = _OF_POLICY_GRADIENTS
    learns_from = ("replay",)

    def shape(self, actions: ActionCounts, separate_value: bool, initial_std: float) -> HeadShape:
        controller_width = actions.logits + 2 * actions.reals
        advantages = actions.logits + actions.reals
        return HeadShape(
            last_width=controller_width,
            output_width=2 * controller_width + advantages + 1,
            value_outputs=advantages,
            value_networks=2,
            value_network_outputs=advantages,
        )

    def action_spec(self, space: spaces.Space[Any], observations: ObservationSpec, ranges: Ranges | None) -> ActionSpec:
        return ActionSpec(space, observations, joint=True, ranges=ranges)

    def unmet_need(self, actions: ActionSpec) -> tuple[str, str] | None:
        if not actions.is_bounded or (actions.reals and actions.sizes):
            return "choices, or reals with finite bounds", "the logs as demonstrations beside an env"
        return None

    def check(self, is_recurrent: bool, normalizes_returns: bool, algorithm: str) -> None:
        if is_recurrent:
            raise SettingError("model.lstm", "a run from logs has no memory; add columns for what it should remember")

    def read(self, actions: ActionSpec, outputs: Tensor, mask: Tensor) -> Prediction:
        return LoggedPrediction(actions, outputs, mask)

    @property
    def can_be_compiled(self) -> bool:
        return False


_KINDS = (QHead(), QHead(dueling=True), ActorCriticHead(), TwinCriticHead(), CategoricalCriticHead(), LoggedHead())
HEADS = {head.name: head for head in _KINDS}


def head_from_json(source: State) -> Head:
    return replace(HEADS[source["head"]], **source["head_options"])
