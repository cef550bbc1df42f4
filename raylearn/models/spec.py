"""What a model is made of. Needs no PyTorch, so compiled actors start without it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from raylearn.core.actions import ActionSpec
from raylearn.core.interfaces import State
from raylearn.core.observations import ObservationSpec
from raylearn.core.plugins import Reference
from raylearn.core.settings import AnyCase, PositiveCount, Settings
from raylearn.core.spaces import space_from_json, space_to_json

Head = Literal["q", "dueling_q", "actor_critic"]


class ModelSettings(Settings):
    hidden: list[PositiveCount] = Field(default=[64, 64])
    """Widths of the fully connected layers ([512] with images)."""
    activation: Annotated[Literal["relu", "tanh"], AnyCase] = "relu"
    """Of the fully connected layers (tanh for A3C without images)."""
    lstm: PositiveCount | None = None
    """Width of a recurrent core after those layers. A3C only."""
    separate_value: bool = False
    """Give A3C's value its own fully connected layers (on without images or an LSTM)."""
    conv: list[tuple[PositiveCount, PositiveCount, PositiveCount]] | None = None
    """[channels, kernel, stride] of each convolution for images. Null: the Nature DQN's, or two 3×3
    layers if a side is under 36 pixels."""
    encoder: Reference | None = None
    """`module:Class` of your own encoder, in place of the ones chosen per leaf."""
    encoder_kwargs: dict[str, Any] = Field(default={})
    """Passed to that class after the observation space."""
    normalize_observations: bool = False
    """Standardize the numeric leaves that are no images, with statistics merged across workers."""
    compiled: bool = True
    """Run plain perceptrons on a CPU with compiled kernels. False forces PyTorch."""


@dataclass(frozen=True)
class ModelSpec:
    """A model's outputs are, in order: logits (or Q-values, or advantages), Gaussian means, their log
    standard deviations, and a value unless the head is plain `q`."""

    settings: ModelSettings
    observation_space: Any
    action_space: Any
    head: Head

    @cached_property
    def observations(self) -> ObservationSpec:
        return ObservationSpec(self.observation_space)

    @cached_property
    def actions(self) -> ActionSpec:
        return ActionSpec(self.action_space, self.observations, joint=self.head != "actor_critic")

    @property
    def head_width(self) -> int:
        """Outputs of the main head: log standard deviations and a separate value lie elsewhere."""
        shares_value = self.head != "q" and not self.settings.separate_value
        return self.actions.logits + self.actions.reals + shares_value

    @property
    def is_perceptron(self) -> bool:
        return not (self.observations.images or self.settings.lstm or self.settings.encoder)

    @property
    def is_compiled(self) -> bool:
        return self.settings.compiled and self.is_perceptron

    def to_json(self) -> State:
        return {
            "settings": self.settings.model_dump(),
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "head": self.head,
        }

    @staticmethod
    def from_json(source: State) -> "ModelSpec":
        spaces = (space_from_json(source[name]) for name in ("observation_space", "action_space"))
        return ModelSpec(ModelSettings.parse(source["settings"], "model"), next(spaces), next(spaces), source["head"])
