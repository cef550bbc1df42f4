"""Which parts of an observation are images or sets, and what that leaves of the model's settings for each policy."""

from collections.abc import Sequence

from gymnasium import spaces

from raylearn.core.errors import SettingError, suggest
from raylearn.envs.layout import View
from raylearn.models.heads import Head
from raylearn.models.spec import ModelSettings, ModelSpec
from raylearn.spaces.actions import Ranges
from raylearn.spaces.choices import choosable_leaves, source_names
from raylearn.spaces.leaves import MASK_KEY, looks_like_grid, looks_like_picture
from raylearn.spaces.observations import ObservationSpec
from raylearn.spaces.padding import own_name

MOST_OUTPUTS = 1_000_000


def require_at_most(key: str, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise SettingError(key, f"makes for {count:,} {what}, and the limit is {limit:,}")


def leaves_by_shape(model: ModelSettings, view: View) -> ObservationSpec:
    """The model's inputs, if all that have an image's axes were images."""
    return model.model_copy(update={"images": None}).packer(view).observations


def with_images(model: ModelSettings, views: Sequence[View]) -> ModelSettings:
    """With `model.images` checked, or else chosen."""
    inputs = [leaves_by_shape(model, view) for view in views]
    if model.conv is None and model.residual is None:
        names = []
        for own in inputs:
            images = list(filter(looks_like_picture, own.images)) or filter(looks_like_grid, own.images)
            names += [leaf.name for leaf in images]
        model = model.with_defaults(images=list(dict.fromkeys(names)))
    shapes = {leaf.name: leaf.space.shape for own in inputs for leaf in own.numbers}
    shapes |= {leaf.name: leaf.space.shape for own in inputs for leaf in own.images}
    for name in model.images or ():
        if name not in shapes:
            raise SettingError("model.images", f"the observation has no numeric leaf {name!r}{suggest(name, shapes)}")
        if not 2 <= len(shapes[name]) <= 4:
            raise SettingError("model.images", f"{name!r} has the shape {shapes[name]}; an image has 2 to 4 axes")
    return model


def with_roles(model: ModelSettings, views: Sequence[View]) -> ModelSettings:
    """With `model.ordered` and `model.critic_only` checked, or else chosen."""
    leaves = [leaf for view in views for leaf in ObservationSpec(view.observation_space, model.images).leaves]
    sequences = [own_name(leaf) for leaf in leaves if isinstance(leaf.space, spaces.Sequence)]
    keys = {own_name(leaf).partition("/")[0] for leaf in leaves}
    chosen = source_names(model.choose_from)
    if not model.encoder:
        model = model.with_defaults(ordered=[name for name in dict.fromkeys(sequences) if name not in chosen])
    if {"policy", "critic"} <= keys:
        model = model.with_defaults(critic_only=["critic"])
    for name in set(model.ordered) - set(sequences):
        raise SettingError("model.ordered", f"the observation has no Sequence {name!r}{suggest(name, sequences)}")
    for name in set(model.critic_only) - keys:
        raise SettingError("model.critic_only", f"the observation has no key {name!r}{suggest(name, keys)}")
    if not model.critic_only:
        return model
    if not keys - {MASK_KEY, *model.critic_only} or MASK_KEY in model.critic_only:
        raise SettingError("model.critic_only", "should leave the policy an input, and its mask")
    are_vectors = all(leaf.kind in ("numbers", "categories") for leaf in filter(model.is_for_critic, leaves))
    if model.encoder or not are_vectors or {*model.sets, *model.sets.values(), *chosen} & {*model.critic_only}:
        cause = f"{', '.join(model.critic_only)} can be hidden only as numbers or categories under the built-in encoder"
        raise SettingError("model.critic_only", f"{cause}; with [] the policy reads everything")
    return model


def settings_for(model: ModelSettings, view: View) -> ModelSettings:
    """The settings are one for all policies. This leaves out those for inputs that this one does not have."""
    if model.images:
        own = {leaf.name for leaf in ObservationSpec(view.observation_space, ()).numbers if len(leaf.shape) > 1}
        model = model.model_copy(update={"images": [name for name in model.images if name in own]})
    inputs = model.packer(view).observations
    if not inputs.has_numbers:
        model = model.model_copy(update={"normalize_observations": False})
    if not inputs.images:
        model = model.model_copy(update={"normalize_images": False, "conv": None, "residual": None})
    return model


def model_for(model: ModelSettings, view: View, head: Head, ranges: Ranges | None) -> ModelSpec:
    return ModelSpec(
        settings_for(model, view), view.observation_space, view.action_space, head, ranges, view.state_size
    )


def choice_hint(model: ModelSettings, view: View) -> str | None:
    """Advice for an env whose actions may stand for the rows of just one leaf."""
    inputs = ObservationSpec(view.observation_space, settings_for(model, view).images)
    leaves = choosable_leaves(inputs, view.action_space)
    if model.choose_from or model.encoder or len(leaves) != 1:
        return None
    name = own_name(leaves[0])
    gain = "which learns far sooner and plays on any number of rows"
    return f"If an action picks a row of {name!r}, set model.choose_from={name}, {gain}"
