"""What a model is made of. Needs no PyTorch, so compiled actors start without it."""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from raylearn.core import scales
from raylearn.core.actions import ActionSpec, Ranges
from raylearn.core.interfaces import DenseLayer, State
from raylearn.core.observations import ObservationSpec
from raylearn.core.plugins import Reference
from raylearn.core.returns import PLAIN, ValueScale
from raylearn.core.scales import ObservationStats, Standardizer
from raylearn.core.serialization import decode, encode
from raylearn.core.settings import FIXED, AnyCase, Positive, PositiveCount, Settings, at_most
from raylearn.core.spaces import space_from_json, space_to_json
from raylearn.core.variables import substituted
from raylearn.exploration.distributions import Distribution, from_outputs
from raylearn.exploration.frameworks import Tensor
from raylearn.models.heads import Head, HeadShape, head_from_json
from raylearn.models.predictions import Prediction

# The settings that the compiled path knows. A model with any other set runs in PyTorch.
_COMPILED_SETTINGS = {"hidden", "activation", "separate_value", "initial_std", "normalize_observations", "compiled"}
_COMPILED_SETTINGS |= {"images", "conv", "normalize_images", "layer_norm", "lstm"}
LANES = 16
"""The compiled convolutions and LSTM work on this many channels at once."""
_Width = Annotated[PositiveCount, at_most(65_536)]
_PIXELS_PER_FEATURE = 9  # after the usual convolutions


class ModelSettings(Settings):
    hidden: Annotated[list[_Width], Field(max_length=256), FIXED] = Field(default=[64, 64])
    """Widths of the fully connected layers: up to 256 of them, each up to 65,536 wide."""
    activation: Annotated[Literal["relu", "tanh"], AnyCase, FIXED] = "relu"
    """Of the fully connected layers."""
    layer_norm: Annotated[bool, FIXED] = False
    """Normalize each of those layers before its activation."""
    lstm: Annotated[PositiveCount | None, at_most(16_384), FIXED] = None
    """Width of a recurrent core after those layers. With `dqn` that is R2D2. Not with `sac`."""
    separate_value: Annotated[bool, FIXED] = False
    """Give a policy's value its own fully connected layers."""
    initial_std: Positive = 0.6
    """The standard deviation that a policy's continuous actions start with. A bounded range is [-1, 1]."""
    images: Annotated[list[str] | None, FIXED] = None
    """The observation's leaves that convolutions read, such as `[observation]` or `[camera/left]`; the others are
    flattened. By default those that look like pictures. Null, the default beside `conv` or `residual`:
    all with an image's axes."""
    conv: Annotated[list[tuple[_Width, _Width, _Width]] | None, Field(max_length=256), FIXED] = None
    """[channels, kernel, stride] of each convolution for images. Null: those of Mnih et al. 2015, or two 3×3
    layers if a side is under 36 pixels."""
    residual: Annotated[list[_Width] | None, Field(min_length=1, max_length=16), FIXED] = None
    """In place of `conv`: the channels of each stage of IMPALA's residual encoder, whose own are `[16, 32, 32]`."""
    encoder: Reference | None = None
    """`module:Class` of your own encoder, in place of the ones chosen per leaf."""
    encoder_kwargs: Annotated[dict[str, Any], FIXED] = Field(default={})
    """Passed to that class after the observation space."""
    normalize_observations: Annotated[bool, FIXED] = True
    """Standardize the numeric leaves that are no images, with statistics merged across workers. Off where there are
    none, and with `encoder`."""
    normalize_images: Annotated[bool, FIXED] = True
    """Standardize each pixel too, which takes away a still background and brings out what moves. Off where there
    are no pictures, and with `encoder`."""
    compiled: bool = True
    """On a CPU, use compiled kernels if they cover the model. False forces PyTorch."""

    def can_be_compiled(self, observations: ObservationSpec) -> bool:
        widths = [self.lstm or LANES]
        if observations.images:
            if self.conv == [] or not self.hidden:
                return False
            widths += [self.hidden[0], *(channels for channels, _, _ in self.conv or ())]
        is_known = self.model_dump(exclude_defaults=True).keys() <= _COMPILED_SETTINGS
        return is_known and not any(width % LANES for width in widths)


class Standardizers(NamedTuple):
    numbers: Standardizer | None
    images: dict[str, Standardizer]
    """A standardizer for each image's flattened pixels, by the leaf's name."""


@dataclass(frozen=True)
class ModelSpec:
    settings: ModelSettings
    observation_space: Any
    action_space: Any
    head: Head
    action_range: Ranges | None = None

    @cached_property
    def observations(self) -> ObservationSpec:
        return ObservationSpec(self.observation_space, self.settings.images)

    @cached_property
    def actions(self) -> ActionSpec:
        return self.head.action_spec(self.action_space, self.observations, self.action_range)

    @cached_property
    def head_shape(self) -> HeadShape:
        return self.head.shape(self.actions, self.settings.separate_value, self.settings.initial_std)

    @cached_property
    def is_compiled(self) -> bool:
        return self.settings.compiled and self.settings.can_be_compiled(self.observations) and self.head.can_be_compiled

    @cached_property
    def standardized_widths(self) -> list[int]:
        """A standardizer covers the numbers and then each image, as far as the settings say."""
        observations, settings = self.observations, self.settings
        pixels = [leaf.size for leaf in observations.images if settings.normalize_images]
        return [observations.number_width * settings.normalize_observations, *pixels]

    @property
    def standardizes(self) -> bool:
        return self.settings.normalize_observations or any(self.standardized_widths)

    def standardizer_for(self, seen: ObservationStats) -> Standardizer:
        numbers, *images = scales.split_columns(seen, self.standardized_widths)
        of_numbers = scales.standardizer(numbers, self.observations.feature_dtype)
        return reduce(scales.beside, map(scales.pixel_standardizer, images), of_numbers)

    def split(self, standardizer: Standardizer) -> Standardizers:
        numbers, *images = scales.split_columns(standardizer, self.standardized_widths)
        by_name = {leaf.name: own for leaf, own in zip(self.observations.images, images)}
        return Standardizers(numbers if self.settings.normalize_observations else None, by_name)

    @property
    def rough_size(self) -> int:
        """About how many parameters it has, without building it. An encoder of the user's is not counted."""
        settings, images, head = self.settings, self.observations.images, self.head_shape
        inputs = self.observations.feature_width + sum(leaf.size for leaf in images) // _PIXELS_PER_FEATURE
        widths = [0 if settings.encoder else inputs, *settings.hidden]
        size = sum(before * after for before, after in pairwise(widths)) * (1 + head.value_networks)
        if settings.lstm:
            size += 4 * settings.lstm * (widths[-1] + settings.lstm)
        channels = 1
        for width, kernel, _ in settings.conv or ():
            size, channels = size + len(images) * channels * width * kernel**2, width
        size += len(images) * sum(5 * 3 * 3 * width**2 for width in settings.residual or ())
        last = settings.lstm or widths[-1]
        return size + 2 * last * (head.stream_width or 0) + (head.stream_width or last) * head.last_width

    def read(self, outputs: Tensor, mask: Tensor = None) -> Prediction:
        return self.head.read(self.actions, outputs, mask)

    def acting_policy(self, outputs: Tensor, mask: Tensor, scale: ValueScale | None) -> Distribution:
        """The distribution that a finished policy acts by. Q-values are sampled in the rewards' units."""
        logits = self.head.for_strategies(self.actions, outputs, mask, (scale or PLAIN)["unit"])
        return from_outputs(self.actions.model_space, logits, mask)

    def value_slices(self, layers: list[DenseLayer]) -> list[slice]:
        """Where the weights and biases that give values lie in the flat vector, given the layers that end in them."""
        count, slices = self.head_shape.value_outputs, []
        for offset, inputs, outputs in layers:
            first_bias = offset + inputs * outputs
            end = first_bias + outputs
            slices += [slice(first_bias - count * inputs, first_bias), slice(end - count, end)]
        return slices

    def to_json(self) -> State:
        return {
            "settings": self.settings.model_dump() | {"encoder_kwargs": encode(self.settings.encoder_kwargs)},
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "action_range": self.action_range,
            **self.head.to_json(),
        }

    @staticmethod
    def from_json(source: State) -> "ModelSpec":
        return ModelSpec(
            ModelSettings.parse(substituted(decode(source["settings"]), ("model",)), "model"),
            space_from_json(source["observation_space"]),
            space_from_json(source["action_space"]),
            head_from_json(source),
            source["action_range"],
        )
