"""Telling the user, at training time, what was chosen for them, and where the env is not used or stored as it came."""

from functools import partial
from typing import Any

from raylearn.algorithms.base import Facts
from raylearn.algorithms.sizing import FEW_WORKERS
from raylearn.config.schema import Config
from raylearn.core import nest
from raylearn.core.errors import SettingError
from raylearn.envs.factory import EnvFactory
from raylearn.envs.wrapper_stack import NORMALIZERS
from raylearn.planning.facts import AlgorithmChoice
from raylearn.settings import plugins
from raylearn.settings.serialization import PRIVATE_URI, can_be_copied, decode, find_unsaved
from raylearn.trial.info import EnvInfo
from raylearn.trial.inputs import choice_hint, leaves_by_shape

_SHOWN_RANGES = 12


def choice_notices(choice: AlgorithmChoice | None, config: Config, info: EnvInfo) -> list[str]:
    """The algorithm, the teams and the actions' ranges, where those were chosen for the user."""
    notices = []
    if choice is not None:
        notices.append(f"No algorithm was named, and {choice.reason}: this is {choice.name}")
    if info.teams is not None:
        notices += info.teams.notices(config, info.env.roster)
    ranges = info.ranges[0]
    if ranges.sources and not ranges.is_open.any() and ranges.as_setting is not None:
        each = [_range_in_words(pair) for pair in ranges.as_setting]
        if len(each) > _SHOWN_RANGES:
            each[_SHOWN_RANGES:] = ["…"]
        origin = " and ".join(ranges.sources)
        notices.append(f"The actions' useful ranges were {origin}: {', '.join(each)}. env.action_range sets others")
    return notices


def _range_in_words(pair: tuple[float, float] | None) -> str:
    if pair is None:
        return "as declared"
    return f"{pair[0]:g} to {pair[1]:g}"


def length_notices(config: Config, written: Config, facts: Facts) -> list[str]:
    """Says so where long episodes have cost the run its usual number of envs."""
    if facts.most_envs is None or "envs_per_worker" in written.rollout.model_fields_set:
        return []
    copies = config.rollout.workers * config.rollout.envs_per_worker
    if copies * 2 <= facts.most_envs:
        return []
    few = f"so the run has only {copies} copies of the env"
    if copies == 1:
        few = "so the run has only 1 copy of the env"
    if config.env.episode_steps is None:
        return [f"No episode ended in the trial, {few}. If you know their length, set env.episode_steps"]
    return [f"An episode has about {config.env.episode_steps:,} steps, {few}, and each gets as far as it can"]


def worker_notices(config: Config, facts: Facts, fewest_steps_per_env: int) -> list[str]:
    """Says so where the budget is too small for the many workers that the user asked for."""
    if facts.workers is None or config.stop.steps is None:
        return []
    steps_per_worker = fewest_steps_per_env * config.rollout.envs_per_worker
    useful_workers = max(FEW_WORKERS, config.stop.steps // steps_per_worker)
    if facts.workers <= useful_workers:
        return []
    steps_per_env = config.stop.steps // (facts.workers * config.rollout.envs_per_worker)
    return [
        f"With {facts.workers:,} workers, each env gets only {steps_per_env:,} of the {config.stop.steps:,} steps, "
        f"which usually gives a worse policy than fewer workers do. Use at most {useful_workers:,}, "
        f"or raise stop.steps to {facts.workers * steps_per_worker:,}"
    ]


def idle_worker_notices(workers: int, most_busy: int) -> list[str]:
    if workers <= most_busy:
        return []
    cause = "larger rounds would wait for the driver, so most_round_blocks limits them"
    return [f"Only {most_busy:,} of the {workers:,} workers will play at a time: {cause}. Use at most that many"]


def env_notices(config: Config, written: Config, env: EnvFactory) -> list[str]:
    """Where the env is not used as it came, or could be used better."""
    model, view = config.model, env.policy_views[0]
    notices = []
    if "images" not in written.model.model_fields_set and model.images is not None and not model.encoder:
        for leaf in leaves_by_shape(model, view).images:
            if leaf.name not in model.images:
                cure = "list it in model.images for convolutions"
                notices.append(f"{leaf.name!r} {leaf.space.shape} is read as numbers, not as a picture; {cure}")
    if hint := choice_hint(model, view):
        notices.append(hint)
    if view.text_leaves:
        names = ", ".join(nest.path_name(path, "observation") for path in view.text_leaves)
        notices.append(f"The policy cannot read text, so it does not see: {names}")
    for wrapper in env.layout.replaced_normalizers:
        section, setting = NORMALIZERS[wrapper].split(".")
        if getattr(getattr(config, section), setting):
            state = "on"
        else:
            state = "off"
        notices.append(f"{wrapper.__name__} is left out of the env, and {section}.{setting} is {state} in its place")
    for name in sorted(env.layout.whole_number_schedules):
        cure = "make it a float there to get fractions"
        notices.append(f"{name} is an integer in the env, so its schedule is rounded; {cure}")
    return notices


def normalizer_warnings(env: EnvFactory) -> list[str]:
    cause = "keeps statistics of its own in each copy of the env, which are not saved"
    return [f"{wrapper.__name__} {cause}, so scores and load_policy are off" for wrapper in env.layout.kept_normalizers]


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
