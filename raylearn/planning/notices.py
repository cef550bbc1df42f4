"""Telling the user, at training time, what was chosen for them, and where the env is not used or stored as it came."""

from functools import partial
from typing import Any

from raylearn.algorithms.base import Facts
from raylearn.config.schema import Config
from raylearn.core import nest
from raylearn.core.errors import SettingError
from raylearn.envs.factory import EnvFactory
from raylearn.envs.probe import EnvDescription
from raylearn.envs.wrapper_stack import NORMALIZERS
from raylearn.planning.action_ranges import ActionRanges
from raylearn.planning.facts import AlgorithmChoice, leaves_by_shape, settings_for
from raylearn.settings import plugins
from raylearn.settings.serialization import PRIVATE_URI, can_be_copied, decode, find_unsaved
from raylearn.spaces.observations import ObservationSpec
from raylearn.spaces.padding import choosable_leaves, own_name

_SHOWN_RANGES = 12


def default_notices(choice: AlgorithmChoice | None) -> list[str]:
    return [f"No algorithm was named, and {choice.reason}: this is {choice.name}"] if choice else []


def range_notices(ranges: ActionRanges) -> list[str]:
    if not ranges.sources or ranges.is_open.any() or (pairs := ranges.as_setting) is None:
        return []
    each = ", ".join("as declared" if pair is None else f"{pair[0]:g} to {pair[1]:g}" for pair in pairs[:_SHOWN_RANGES])
    each += ", …" * (len(pairs) > _SHOWN_RANGES)
    return [f"The actions' useful ranges were {' and '.join(ranges.sources)}: {each}. env.action_range sets others"]


def length_notices(config: Config, written: Config, facts: Facts) -> list[str]:
    """Says so where long episodes have cost the run its usual number of envs."""
    copies = config.rollout.workers * config.rollout.envs_per_worker
    if (
        facts.most_envs is None
        or copies * 2 <= facts.most_envs
        or "envs_per_worker" in written.rollout.model_fields_set
    ):
        return []
    few = f"so the run has only {copies} {'copy' if copies == 1 else 'copies'} of the env"
    if config.env.episode_steps is None:
        return [f"No episode ended in the trial, {few}. If you know their length, set env.episode_steps"]
    return [f"An episode has about {config.env.episode_steps:,} steps, {few}, and each gets as far as it can"]


def env_notices(config: Config, written: Config, description: EnvDescription) -> list[str]:
    notices = []
    if "images" not in written.model.model_fields_set and config.model.images is not None and not config.model.encoder:
        for leaf in leaves_by_shape(config, description).images:
            if leaf.name not in config.model.images:
                cure = "list it in model.images for convolutions"
                notices.append(f"{leaf.name!r} {leaf.space.shape} is read as numbers, not as a picture; {cure}")
    notices += choice_notices(config, description)
    if description.text_leaves:
        names = ", ".join(nest.path_name(path, "observation") for path in description.text_leaves)
        notices.append(f"The policy cannot read text, so it does not see: {names}")
    for wrapper in description.replaced:
        section, setting = NORMALIZERS[wrapper].split(".")
        state = "on" if getattr(getattr(config, section), setting) else "off"
        notices.append(f"{wrapper.__name__} is left out of the env, and {section}.{setting} is {state} in its place")
    return notices


def choice_notices(config: Config, description: EnvDescription) -> list[str]:
    """Says so if the actions may stand for the rows of just one leaf."""
    images = settings_for(config.model, description).images
    leaves = choosable_leaves(ObservationSpec(description.observation_space, images), description.action_space)
    if config.model.choose_from or config.model.encoder or len(leaves) != 1:
        return []
    name = own_name(leaves[0])
    gain = "which learns far sooner and plays on any number of rows"
    return [f"If an action picks a row of {name!r}, set model.choose_from={name}, {gain}"]


def normalizer_warnings(description: EnvDescription) -> list[str]:
    cause = (
        "keeps statistics of its own in each copy of the env, which are not saved, so scores and load_policy are off"
    )
    return [f"{wrapper.__name__} {cause}" for wrapper in description.kept_normalizers]


def schedule_notices(env: EnvFactory) -> list[str]:
    cause = "is an integer in the env, so its schedule is rounded; make it a float there to get fractions"
    return [f"{name} {cause}" for name in sorted(env.whole_number_schedules)]


def unsaved_warnings(config: Config, stored: dict[str, Any]) -> list[str]:
    kinds = {key: unsaved.kind for key, unsaved in find_unsaved(decode(stored)).items()}
    for key, kind in kinds.items():
        if key.startswith("model."):
            raise SettingError(key, f"is a {kind}, which a checkpoint cannot hold; build it inside the encoder")
    for path, name in nest.leaves(stored["env"]):
        if path[-1] == "$import" and str(name).startswith("__main__:"):
            kinds[".".join(map(str, ("env", *path[:-1])))] = "name in the training script"
    named = {"env.id": config.env.id, "model.encoder": config.model.encoder or ""}
    named |= {"demonstrations.source": config.demonstrations.source or ""}
    named |= {"evaluation.env.id": config.evaluation.env.get("id", "")}
    named |= {f"env.wrappers.{index}": wrapper.type for index, wrapper in enumerate(config.env.wrappers)}
    named |= {f"agents.fixed.{agents}": player for agents, player in config.agents.fixed.items()}
    named |= {f"evaluation.opponents.{index}": player for index, player in enumerate(config.evaluation.opponents)}
    for key, code in named.items():
        if not plugins.can_be_named(code) and not (key.endswith("env.id") and isinstance(code, partial)):
            kinds[key] = f"{type(code).__name__} without an importable name"
    cure = "Evaluating or resuming the run will have to set it again"
    hints = {PRIVATE_URI: ", unless it takes them from an environment variable, as in user:${env:PASSWORD}@host"}
    warnings = [
        f"{key} is a {kind}, which config.yaml cannot hold. {cure}{hints.get(kind, '')}" for key, kind in kinds.items()
    ]
    for name, value in config.env.kwargs.items():
        if f"env.kwargs.{name}" in kinds and not can_be_copied(value):
            warnings.append(f"env.kwargs.{name} cannot be copied, so the envs of one process share it")
    return warnings
