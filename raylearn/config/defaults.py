"""Filling in the settings that the user left out."""

import inspect
from functools import partial
from typing import Any, NamedTuple

from raylearn.algorithms.base import OWN_SECTION, Algorithm, Facts
from raylearn.algorithms.built_in import BUILT_IN, algorithm_class
from raylearn.algorithms.parts import Defaults, Parts
from raylearn.algorithms.sizing import layered
from raylearn.config.schema import DEFAULT_STEPS, Config
from raylearn.core import plugins
from raylearn.core.errors import SettingError, blaming_code, suggest
from raylearn.core.settings import IN_REWARD_UNITS, Settings
from raylearn.replay.shard import ReplaySettings

# The env is made before the defaults are known, and a strategy has settings of its own.
_OPEN_SECTIONS = [name for name in Config.sections() if name not in ("env", "exploration", *BUILT_IN)]


class Completed(NamedTuple):
    config: Config
    own: Settings
    """The algorithm's settings."""
    make_parts: partial[Parts]
    exploration: dict[str, Any]
    """Settings for the algorithm's default strategy."""
    idle_keys: dict[str, str]
    """Those of the algorithm that were changed and mean nothing to this run, each with where."""


def complete(given: Config, algorithm: Algorithm[Any], facts: Facts, for_env: Defaults) -> Completed:
    """What the user wrote comes first, then `for_env`, the algorithm's defaults, and the defaults of its parts."""
    written = _written_for(algorithm, given)
    with blaming_code("algorithm", "its defaults() fails"):
        defaults = dict(algorithm.defaults(_parse_own(algorithm, written), facts))
    own_defaults = defaults.pop(algorithm.section, {})
    own_values = {name: value for name, value in own_defaults.items() if not _is_redeclared(algorithm, name)} | written
    own = _parse_own(algorithm, own_values)
    make_parts = partial(_make_parts, plugins.portable(given.algorithm, "algorithm"), own_values)
    with blaming_code("algorithm", "its parts() fails"):
        parts = make_parts()

    exploration = defaults.pop("exploration", {})
    beneath: Defaults = {"learner": {}, "replay": {"warmup": ReplaySettings().warmup}}
    by_section = layered(beneath, parts.defaults, defaults, for_env)
    by_section["replay"]["warmup"] = min(by_section["replay"]["warmup"], given.replay.capacity)
    if "lr" in given.learner.model_fields_set and not given.learner.lr.is_plain_number:
        by_section["learner"]["lr_decay"] = False
    # Whoever asked for scaled returns, by that setting or by a wrapper, chose the values for the scale.
    if "normalize_returns" not in {*given.learner.model_fields_set, *for_env.get("learner", {})}:
        by_section["learner"]["in_reward_units"] = _set_in_reward_units(algorithm, given, parts)
    for key in given.learner.in_reward_units:
        if key not in (known := marked_keys(algorithm, IN_REWARD_UNITS)):
            raise SettingError("learner.in_reward_units", f"cannot hold {key!r}{suggest(key, known)}")
    sections = {name: _with_defaults(given, name, values) for name, values in by_section.items()}
    config = given.model_copy(update=sections)
    if (config.stop.steps, config.stop.seconds, config.stop.score) == (None, None, None):
        config = config.model_copy(update={"stop": config.stop.model_copy(update={"steps": DEFAULT_STEPS})})
    if not parts.head.is_on_policy:
        config = config.model_copy(update={"model": config.model.model_copy(update={"separate_value": False})})
    changed = own.model_dump(exclude_defaults=True).keys() & written.keys()
    idle = algorithm.idle_settings(own, facts)
    idle_keys = {f"{section_of(algorithm, name)}.{name}": where for name, where in idle.items() if name in changed}
    return Completed(config, own, make_parts, exploration, idle_keys)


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
    return algorithm.section if built_in and setting in built_in.Settings.model_fields else OWN_SECTION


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
    inherited = getattr(given, algorithm.section).given() if algorithm.section in BUILT_IN else {}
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
