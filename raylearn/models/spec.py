"""What a model is made of. Needs no PyTorch, so compiled actors start without it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, field_validator

from raylearn.core.errors import InputError
from raylearn.exploration.distributions import Distribution, from_outputs
from raylearn.exploration.frameworks import Tensor
from raylearn.models.heads import ActionCounts, Head, HeadShape, head_from_json
from raylearn.models.predictions import Prediction
from raylearn.records.messages import DenseLayer, State
from raylearn.settings.base import FIXED, AnyCase, Positive, PositiveCount, Settings, at_most
from raylearn.settings.needs import Needs
from raylearn.settings.plugins import Reference, note_stored
from raylearn.settings.serialization import decode, encode
from raylearn.settings.variables import substituted
from raylearn.spaces.actions import ActionSpec, Ranges
from raylearn.spaces.choices import ChooseFrom, layout_at_any_size
from raylearn.spaces.leaves import FeatureSpec, Leaf
from raylearn.spaces.observations import STATE_KEY, ObservationSpec
from raylearn.spaces.packer import Packer
from raylearn.spaces.padding import own_name
from raylearn.spaces.sets import MOST_ROWS
from raylearn.spaces.structure import HasSpaces, different_space, space_from_json, space_layout, space_to_json
from raylearn.units import scales
from raylearn.units.returns import PLAIN, ValueScale
from raylearn.units.scales import ObservationStats, Standardizer

# The settings that the compiled path knows. A model with any other set runs in PyTorch.
_COMPILED_SETTINGS = {"hidden", "activation", "separate_value", "initial_std", "normalize_observations", "compiled"}
_COMPILED_SETTINGS |= {"images", "conv", "normalize_images", "layer_norm", "lstm"}
LANES = 16
"""The compiled convolutions and LSTM work on this many channels at once."""
_MOST_ATTENDING_ROWS = 1000  # the work grows with their square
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
    conv: Annotated[list[tuple[_Width, _Width, _Width]] | None, Field(max_length=256), FIXED, Needs.IMAGES] = None
    """[channels, kernel, stride] of each convolution for images. Null: those of Mnih et al. 2015, or two 3×3
    layers if a side is under 36 pixels."""
    residual: Annotated[list[_Width] | None, Field(min_length=1, max_length=16), FIXED, Needs.IMAGES] = None
    """In place of `conv`: the channels of each stage of IMPALA's residual encoder, whose own are `[16, 32, 32]`."""
    sets: Annotated[dict[str, str], FIXED] = Field(default={})
    """`{leaf: presence leaf}`: a padded Box whose rows are a set, and the flags of the rows that exist. `Sequence` and
    `Graph` leaves need no entry."""
    ordered: Annotated[list[str], FIXED] = Field(default=[])
    """The `Sequence` leaves whose rows know their places. By default all that are not chosen from. Any other is a
    set."""
    critic_only: Annotated[list[str], FIXED] = Field(default=[])
    """Keys of a Dict observation that only the critic reads. By default `critic`, if there is a `policy` beside it."""
    choose_from: Annotated[ChooseFrom | None, FIXED] = None
    """The leaf whose rows or nodes a Discrete action picks from. The policy then plays on any number of them. An
    action of several parts takes a list with a leaf or null for each, or `{action leaf: observation leaf}`."""
    set_encoder: Annotated[Literal["pooling", "attention"], AnyCase, FIXED, Needs.SET] = "pooling"
    """How a set's rows learn of each other: through their mean and maximum, or also by attending to one another."""
    row_width: Annotated[PositiveCount, at_most(4096), FIXED, Needs.SET] = 32
    """The width of the layers that all rows of a set, or all nodes and edges of a graph, share."""
    message_rounds: Annotated[PositiveCount, at_most(64), FIXED, Needs.GRAPH] = 8
    """How many edges away a graph's node can see."""
    encoder: Reference | None = None
    """`module:Class` of your own encoder, in place of the ones chosen per leaf."""
    encoder_kwargs: Annotated[dict[str, Any], FIXED, Needs.OWN_ENCODER] = Field(default={})
    """Passed to that class after the observation space."""
    normalize_observations: Annotated[bool, FIXED] = True
    """Standardize the numeric leaves that are no images, with statistics merged across workers. Off where there are
    none, and with `encoder`."""
    normalize_images: Annotated[bool, FIXED] = True
    """Standardize each pixel too, which takes away a still background and brings out what moves. Off where there
    are no pictures, and with `encoder`."""
    compiled: bool = True
    """On a CPU, use compiled kernels if they cover the model. False forces PyTorch."""

    @field_validator("choose_from", mode="before")
    @classmethod
    def _with_names_as_keys(cls, source: Any) -> Any:
        """YAML reads the place of a Tuple's leaf as a number."""
        if isinstance(source, dict):
            return {str(key): names for key, names in source.items()}
        return source

    def is_for_critic(self, leaf: Leaf) -> bool:
        return leaf.name == STATE_KEY or own_name(leaf).partition("/")[0] in self.critic_only

    def packer(self, env: HasSpaces) -> Packer:
        most_rows = MOST_ROWS
        if self.set_encoder == "attention":
            most_rows = _MOST_ATTENDING_ROWS
        return Packer(
            env,
            images=self.images,
            presence_names=self.sets,
            choose_from=self.choose_from,
            most_rows=most_rows,
            state_size=getattr(env, "state_size", 0),
        )

    def space_mismatch(self, offered: HasSpaces, trained: HasSpaces) -> tuple[str, Any, Any] | None:
        """As `different_space`, but sets may have room for other numbers of rows, and so may actions that pick one."""
        mismatch = different_space(offered, trained)
        if mismatch is None:
            return None
        with suppress(InputError):  # the settings may not even apply to those spaces
            if self._layouts_at_any_size(trained) == self._layouts_at_any_size(offered):
                return None
        return mismatch

    def _layouts_at_any_size(self, env: HasSpaces) -> tuple[Any, Any]:
        packer = self.packer(env)
        observations = space_layout(packer.observations.space, "observation")
        if packer.parts:
            return observations, layout_at_any_size(env.action_space, packer.parts)
        return observations, space_layout(env.action_space, "action")

    def can_be_compiled(self, observations: ObservationSpec) -> bool:
        if observations.sets or observations.leaves[-1].name == STATE_KEY:
            return False
        widths = [self.lstm or LANES]
        if observations.images:
            if self.conv == [] or not self.hidden:
                return False
            widths += [self.hidden[0], *(channels for channels, _, _ in self.conv or ())]
        is_known = self.model_dump(exclude_defaults=True).keys() <= _COMPILED_SETTINGS
        return is_known and not any(width % LANES for width in widths)


class Standardizers(NamedTuple):
    numbers: Standardizer | None
    tables: list[Standardizer]
    """One for the rows of each set, and for the nodes and the edges of each graph."""
    images: dict[str, Standardizer]
    """A standardizer for each image's flattened pixels, by the leaf's name."""


@dataclass(frozen=True)
class ModelSpec:
    settings: ModelSettings
    observation_space: Any
    action_space: Any
    head: Head
    action_range: Ranges | None = None
    state_size: int = 0
    """The entries of the env's global state, if the value network reads that too."""

    @cached_property
    def packer(self) -> Packer:
        return self.settings.packer(self)

    @cached_property
    def observations(self) -> ObservationSpec:
        return self.packer.observations

    @cached_property
    def critic_leaves(self) -> list[Leaf]:
        """Those that the policy does not read. A finished policy is not given them."""
        return list(filter(self.settings.is_for_critic, self.observations.leaves))

    @cached_property
    def actions(self) -> ActionSpec:
        return self.head.action_spec(self.action_space, self.observations, self.action_range)

    @cached_property
    def head_shape(self) -> HeadShape:
        return self.layer_shape(has_scores=False)

    def layer_shape(self, has_scores: bool) -> HeadShape:
        """If each choice has a score from elsewhere, the head's own layers give only what all choices share."""
        logits = 1 if has_scores else self.actions.logits
        counts = ActionCounts(logits, self.actions.reals, self.actions.reals_follow_row)
        return self.head.shape(counts, self.settings.separate_value, self.settings.initial_std)

    @cached_property
    def is_compiled(self) -> bool:
        return self.settings.compiled and self.settings.can_be_compiled(self.observations) and self.head.can_be_compiled

    @cached_property
    def standardized_widths(self) -> list[int]:
        """A standardizer covers the numbers, each table of a set and then each image, as far as the settings say."""
        widths = [part.number_width for part in self._feature_specs]
        if not self.settings.normalize_observations:
            widths = [0] * len(widths)
        if self.settings.normalize_images:
            widths += [leaf.size for leaf in self.observations.images]
        return widths

    @property
    def _feature_specs(self) -> list[FeatureSpec]:
        return [self.observations, *self.observations.tables]

    @property
    def standardizes(self) -> bool:
        return self.settings.normalize_observations or any(self.standardized_widths)

    def standardizer_for(self, seen: ObservationStats) -> Standardizer:
        parts = scales.split_columns(seen, self.standardized_widths)
        numbers = [scales.standardizer(part, spec.feature_dtype) for part, spec in zip(parts, self._feature_specs)]
        pixels = [scales.pixel_standardizer(part) for part in parts[len(numbers) :]]
        return reduce(scales.beside, [*numbers, *pixels])

    def split(self, standardizer: Standardizer) -> Standardizers:
        numbers, *others = scales.split_columns(standardizer, self.standardized_widths)
        table_count = len(self.observations.tables)
        tables, images = others[:table_count], others[table_count:]
        by_name = {leaf.name: own for leaf, own in zip(self.observations.images, images)}
        if not self.settings.normalize_observations:
            return Standardizers(None, [], by_name)
        return Standardizers(numbers, tables, by_name)

    @property
    def rough_size(self) -> int:
        """About how many parameters it has, without building it. An encoder of the user's is not counted."""
        settings = self.settings
        images = self.observations.images
        head = self.layer_shape(has_scores=bool(settings.choose_from))
        inputs = self.observations.feature_width + sum(leaf.size for leaf in images) // _PIXELS_PER_FEATURE
        if settings.encoder:
            inputs = 0
        widths = [inputs, *settings.hidden]
        size = sum(before * after for before, after in pairwise(widths)) * (1 + head.value_networks)
        if settings.lstm:
            size += 4 * settings.lstm * (widths[-1] + settings.lstm)
        channels = 1
        for width, kernel, _ in settings.conv or ():
            size += len(images) * channels * width * kernel**2
            channels = width
        size += len(images) * sum(5 * 3 * 3 * width**2 for width in settings.residual or ())
        for table in self.observations.tables:
            size += settings.row_width * (table.feature_width + 2 * (settings.row_width + max(widths)))
        last = settings.lstm or widths[-1]
        if head.stream_width:
            return size + 2 * last * head.stream_width + head.stream_width * head.last_width
        return size + last * head.last_width

    def in_spaces(self, env: HasSpaces) -> "ModelSpec":
        """The same model for an env that fits it, whose sets may have room for other numbers of rows."""
        if not self.observations.sets:
            return self
        return replace(self, observation_space=env.observation_space, action_space=env.action_space)

    def read(self, outputs: Tensor, mask: Tensor = None) -> Prediction:
        return self.head.read(self.actions, outputs, mask)

    def acting_policy(self, outputs: Tensor, mask: Tensor, scale: ValueScale | None) -> Distribution:
        """The distribution that a finished policy acts by. Q-values are sampled in the rewards' units."""
        logits = self.head.for_strategies(self.actions, outputs, mask, (scale or PLAIN)["unit"])
        return from_outputs(self.actions.model_space, logits, mask)

    def value_slices(self, layers: list[DenseLayer]) -> list[slice]:
        """Where the weights and biases that give values lie in the flat vector, given the layers that end in them."""
        slices = []
        for offset, inputs, outputs in layers:
            count = min(outputs, self.head_shape.value_outputs)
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
            "state_size": self.state_size,
            **self.head.to_json(),
        }

    @staticmethod
    def from_json(source: State) -> "ModelSpec":
        note_stored(source["settings"])
        return ModelSpec(
            settings=ModelSettings.parse(substituted(decode(source["settings"]), ("model",)), "model"),
            observation_space=space_from_json(source["observation_space"]),
            action_space=space_from_json(source["action_space"]),
            head=head_from_json(source),
            action_range=source["action_range"],
            state_size=source["state_size"],
        )
