"""Telling the user, at training time, where the env is not used or stored just as it came."""

from functools import partial
from typing import Any, NamedTuple

from raylearn.config.schema import Config
from raylearn.core import nest, plugins
from raylearn.core.arguments import decode, find_unsaved
from raylearn.core.errors import SettingError
from raylearn.envs.probe import Probed
from raylearn.envs.wrappers import NORMALIZERS


class Notices(NamedTuple):
    changes: list[str]
    warnings: list[str]


def env_notices(config: Config, probed: Probed) -> Notices:
    notices = Notices([], [])
    if probed.text_leaves:
        names = ", ".join(nest.path_name(path, "observation") for path in probed.text_leaves)
        notices.changes.append(f"The policy cannot read text, so it does not see: {names}")
    for wrapper in probed.normalizers:
        name, key = wrapper.__name__, NORMALIZERS[wrapper]
        section, setting = key.split(".")
        if config.env.replace_normalizers:
            state = "on" if getattr(getattr(config, section), setting) else "off"
            notices.changes.append(
                f"{name} is left out, so observations and scores are the env's own; {key} is {state}"
            )
        else:
            cause = "keeps statistics of its own in each copy of the env, and they are not saved"
            notices.warnings.append(f"{name} {cause}, so evaluations and load_policy will differ from training")
    return notices


def unsaved_warnings(config: Config, stored: dict[str, Any]) -> list[str]:
    kinds = {key: unsaved.kind for key, unsaved in find_unsaved(decode(stored)).items()}
    for key, kind in kinds.items():
        if key.startswith("model."):
            raise SettingError(key, f"is a {kind}, which a checkpoint cannot hold; build it inside the encoder")
    named = {"env.id": config.env.id, "model.encoder": config.model.encoder or ""}
    named |= {f"env.wrappers.{index}": wrapper.type for index, wrapper in enumerate(config.env.wrappers)}
    for key, code in named.items():
        if not plugins.can_be_named(code) and not (key == "env.id" and isinstance(code, partial)):
            kinds[key] = f"{type(code).__name__} without an importable name"
    cure = "Evaluating or resuming the run will have to set it again"
    return [f"{key} is a {kind}, which config.yaml cannot hold. {cure}" for key, kind in kinds.items()]
