"""Telling the user, at training time, what was chosen for them, and where the env is not used or stored as it came."""

from functools import partial
from typing import Any

from raylearn.config.schema import Config
from raylearn.core import nest, plugins
from raylearn.core.errors import SettingError
from raylearn.core.observations import ObservationSpec
from raylearn.core.serialization import PRIVATE_URI, can_be_copied, decode, find_unsaved
from raylearn.envs.factory import EnvFactory
from raylearn.envs.probe import EnvDescription
from raylearn.envs.wrappers import NORMALIZERS


def default_notices(config: Config, written: Config, obstacle: str) -> list[str]:
    cause = f"{written.algorithm} cannot take {obstacle}"
    return [f"No algorithm was named, and {cause}: this is {config.algorithm}"] if obstacle else []


def env_notices(config: Config, written: Config, description: EnvDescription) -> list[str]:
    notices = []
    if "images" not in written.model.model_fields_set and config.model.images is not None and not config.model.encoder:
        for leaf in ObservationSpec(description.observation_space).images:
            if leaf.name not in config.model.images:
                cure = "list it in model.images for convolutions"
                notices.append(f"{leaf.name!r} {leaf.space.shape} is read as numbers, not as a picture; {cure}")
    if description.text_leaves:
        names = ", ".join(nest.path_name(path, "observation") for path in description.text_leaves)
        notices.append(f"The policy cannot read text, so it does not see: {names}")
    for wrapper in description.replaced:
        section, setting = NORMALIZERS[wrapper].split(".")
        state = "on" if getattr(getattr(config, section), setting) else "off"
        notices.append(f"{wrapper.__name__} is left out of the env, and {section}.{setting} is {state} in its place")
    return notices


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
