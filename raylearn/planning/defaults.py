"""Filling in the settings that the user left out."""

import inspect
import json
from functools import partial
from typing import Any, NamedTuple

from raylearn.algorithms.base import OWN_SECTION, Algorithm, Facts
from raylearn.algorithms.built_in import BUILT_IN, algorithm_class
from raylearn.algorithms.parts import Defaults, Parts
from raylearn.algorithms.sizing import layered, within
from raylearn.config.schema import Config
from raylearn.core.errors import SettingError, blaming_code, suggest
from raylearn.settings import plugins
from raylearn.settings.base import IN_REWARD_UNITS, Settings
from raylearn.trial.allowance import default_steps
from raylearn.trial.findings import FOR_ENV

# The env is made before the defaults are known, and a strategy has settings of its own.
_OPEN_SECTIONS = [name for name in Config.sections() if name not in ("env", "exploration", *BUILT_IN)]


class Resolution(NamedTuple):
    config: Config
    own: Settings
    """The algorithm's settings."""
    make_parts: partial[Parts]
    exploration: dict[str, Any]
    """Settings for the algorithm's default strategy."""
    sources: dict[str, str]
    """For each key that was left out and does not have the schema's default, where its value came from."""
    notices: list[str]
    """One for each default that another setting has changed."""
    idle_keys: dict[str, str]
    """The algorithm's settings that were changed and mean nothing to this run, each with where."""


def resolve_defaults(given: Config, algorithm: Algorithm[Any], facts: Facts, for_env: Defaults) -> Resolution:
    """Each layer of defaults wins over those before it, and what the user wrote wins over all."""
    written = _written_for(algorithm, given)
    own = _parse_own(algorithm, written)
    with blaming_code("algorithm", "its defaults() fails"):
        of_algorithm, implied = dict(algorithm.defaults(own, facts)), algorithm.implied_defaults(own)
    own_defaults = layered(of_algorithm, *implied.values()).get(algorithm.section, {})
    own_values = {name: value for name, value in own_defaults.items() if not _is_redeclared(algorithm, name)} | written
    own = _parse_own(algorithm, own_values)
    make_parts = partial(_make_parts, plugins.portable(given.algorithm, "algorithm"), own_values)
    with blaming_code("algorithm", "its parts() fails"):
        parts = make_parts()

    layers = [
        (FOR_ENV, _inapplicable(facts)),
        (
            f"{plugins.name_of(given.algorithm)}'s default for this env, budget and machine",
            layered(parts.defaults(facts.steps), of_algorithm),
        ),
        (FOR_ENV, for_env),
    ]
    beneath = layered(*(defaults for _, defaults in layers))
    if facts.most_envs:
        layers.append(("follows from env.episode_steps", _fewer_envs(given, beneath, facts.most_envs)))
    implied |= _implied_by_shared_settings(given, algorithm, parts, beneath, for_env)
    layers += [(f"follows from {cause}", defaults) for cause, defaults in implied.items()]
    by_section = layered(*(defaults for _, defaults in layers))
    sources: dict[str, str] = {}
    for source, defaults in layers:
        sources |= {f"{section}.{name}": source for section, values in defaults.items() for name in values}
    exploration, _ = by_section.pop("exploration", {}), by_section.pop(algorithm.section, {})
    config = given.model_copy(update={name: _with_defaults(given, name, values) for name, values in by_section.items()})
    if (config.stop.steps, config.stop.seconds, config.stop.score) == (None, None, None):
        config = config.model_copy(update={"stop": config.stop.model_copy(update={"steps": default_steps(given)})})
    if "model.separate_value" in parts.ignored_keys:
        config = config.model_copy(update={"model": config.model.model_copy(update={"separate_value": False})})

    notices, set_by_user = [], given.given() | {algorithm.section: written}
    for cause, defaults in implied.items():
        for section, values in defaults.items():
            for name in values.keys() - set_by_user.get(section, {}).keys():
                notices.append(f"{section}.{name} is {json.dumps(values[name])}, which follows from {cause}")
    changed = own.model_dump(exclude_defaults=True).keys() & written.keys()
    idle = algorithm.idle_settings(own, facts)
    idle_keys = {f"{section_of(algorithm, name)}.{name}": where for name, where in idle.items() if name in changed}
    return Resolution(config, own, make_parts, exploration, sources, notices, idle_keys)


def _inapplicable(facts: Facts) -> Defaults:
    has_pictures = facts.has_images and not facts.has_grids_only and not facts.has_own_encoder
    applies = {"normalize_observations": facts.can_standardize, "normalize_images": has_pictures}
    return {"model": {name: False for name in applies if not applies[name]}}


def _fewer_envs(given: Config, beneath: Defaults, most_envs: int) -> Defaults:
    """For an algorithm whose own defaults have more copies than can get through an episode."""
    usual = _with_defaults(given, "rollout", beneath.get("rollout", {})).model_dump()
    if "workers" in given.rollout.model_fields_set:
        workers = usual["workers"]
    else:
        workers = min(usual["workers"], most_envs)
    fewer = {"workers": workers, "envs_per_worker": within(1, most_envs / workers, usual["envs_per_worker"])}
    return {"rollout": {name: count for name, count in fewer.items() if count < usual[name]}}


def _implied_by_shared_settings(
    given: Config, algorithm: Algorithm[Any], parts: Parts, beneath: Defaults, for_env: Defaults
) -> dict[str, Defaults]:
    implied: dict[str, Defaults] = {}
    if (
        parts.has_replay
        and "capacity" in given.replay.model_fields_set
        and beneath["replay"]["warmup"] > given.replay.capacity
    ):
        implied["replay.capacity"] = {"replay": {"warmup": given.replay.capacity}}
    if "lr" in given.learner.model_fields_set and not given.learner.lr.is_plain_number:
        implied["the schedule in learner.lr"] = {"learner": {"lr_decay": False}}
    # Whoever asked for scaled returns, by that setting or by a wrapper, chose the values for the scale.
    has_chosen_scale = "normalize_returns" in {*given.learner.model_fields_set, *for_env.get("learner", {})}
    if not has_chosen_scale and (keys := _set_in_reward_units(algorithm, given, parts)):
        implied[" and ".join(keys)] = {"learner": {"in_reward_units": keys}}
    for key in given.learner.in_reward_units:
        if key not in (known := marked_keys(algorithm, IN_REWARD_UNITS)):
            raise SettingError("learner.in_reward_units", f"cannot hold {key!r}{suggest(key, known)}")
    return implied


def marked_keys(algorithm: Algorithm[Any], mark: str) -> list[str]:
    shared = {section: kind for section, kind in Config.sections().items() if section not in BUILT_IN}
    keys = [f"{section}.{name}" for section, kind in shared.items() for name in kind.marked(mark)]
    return keys + [f"{section_of(algorithm, name)}.{name}" for name in algorithm.Settings.marked(mark)]


def _set_in_reward_units(algorithm: Algorithm[Any], given: Config, parts: Parts) -> list[str]:
    """Zero and null are the same in any units."""
    written, keys = given.model_dump(exclude_unset=True), []
    for key in marked_keys(algorithm, IN_REWARD_UNITS):
        section, name = key.split(".")
        if written.get(section, {}).get(name) and section not in parts.ignored_keys:
            keys.append(key)
    return keys


def own_sections(algorithm: Algorithm[Any], own: Settings) -> Defaults:
    """The algorithm's settings as a config holds them."""
    sections: Defaults = {algorithm.section: {}}
    for name, value in own.model_dump().items():
        sections.setdefault(section_of(algorithm, name), {})[name] = value
    return sections


def section_of(algorithm: Algorithm[Any], setting: str) -> str:
    """What a subclass adds to a built-in's settings stands apart from those."""
    built_in = BUILT_IN.get(algorithm.section)
    if built_in and setting in built_in.Settings.model_fields:
        return algorithm.section
    return OWN_SECTION


def _with_defaults(given: Config, section: str, defaults: dict[str, Any]) -> Settings:
    if section not in _OPEN_SECTIONS:
        raise SettingError("algorithm", f"its defaults() cannot set {section!r}{suggest(section, _OPEN_SECTIONS)}")
    try:
        return getattr(given, section).with_defaults(**defaults)
    except SettingError as error:
        raise SettingError("algorithm", f"its defaults() are wrong: {section}.{error}") from None


def _is_redeclared(algorithm: Algorithm[Any], setting: str) -> bool:
    """Whether a subclass gives a built-in's setting a default of its own, which the built-in's must not override."""
    built_in = BUILT_IN.get(algorithm.section)
    if built_in is None or setting not in built_in.Settings.model_fields:
        return False
    added = (kind for kind in algorithm.Settings.__mro__ if kind not in built_in.Settings.__mro__)
    return any(setting in inspect.get_annotations(kind) for kind in added)


def _written_for(algorithm: Algorithm[Any], given: Config) -> dict[str, Any]:
    if type(algorithm) in BUILT_IN.values():
        return getattr(given, algorithm.section).given()
    for name in given.algorithm_settings:
        if (section := section_of(algorithm, name)) != OWN_SECTION:
            raise SettingError(f"{OWN_SECTION}.{name}", f"is inherited; set it as {section}.{name}")
    inherited = {}
    if algorithm.section in BUILT_IN:
        inherited = getattr(given, algorithm.section).given()
    return {**inherited, **given.algorithm_settings}


def _parse_own(algorithm: Algorithm[Any], values: dict[str, Any]) -> Settings:
    try:
        return algorithm.Settings.parse(values)
    except SettingError as error:
        section = section_of(algorithm, error.key.partition(".")[0])
        raise SettingError(f"{section}.{error.key}".rstrip("."), error.cause) from None


def _make_parts(reference: object, own_values: dict[str, Any]) -> Parts:
    algorithm = algorithm_class(reference)()
    parts = algorithm.parts(algorithm.Settings.parse(own_values))
    if not isinstance(parts, Parts):
        raise SettingError("algorithm", f"its parts() should return a Replayed or a Queued, not {type(parts).__name__}")
    return parts
