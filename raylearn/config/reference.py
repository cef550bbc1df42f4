"""Every setting with its default and meaning, generated from the schema."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic.fields import FieldInfo

from raylearn.algorithms.base import Algorithm, Facts
from raylearn.algorithms.built_in import BUILT_IN as ALGORITHMS
from raylearn.algorithms.sizing import layered
from raylearn.config.schema import DEFAULT_STEPS, Config
from raylearn.exploration.base import BUILT_IN as STRATEGIES
from raylearn.exploration.base import strategy_class
from raylearn.settings.base import FIXED, LARGEST_COUNT, REFILLS_REPLAY, RESETS_BEST, Settings
from raylearn.settings.schedules import Schedule

_EXAMPLE_CORES = 4
_PLAIN = Facts(
    steps=DEFAULT_STEPS,
    is_slow=False,
    has_images=False,
    pixels=0,
    can_standardize=True,
    feature_width=8,
    has_continuous_actions=False,
    is_recurrent=False,
    can_be_compiled=True,
    cores=_EXAMPLE_CORES,
    workers=None,
)
_EXAMPLE_FACTS = {
    "a few numbers": _PLAIN,
    "continuous actions": replace(_PLAIN, has_continuous_actions=True),
    "an LSTM": replace(_PLAIN, is_recurrent=True),
    "a costly env": replace(_PLAIN, is_slow=True, step_seconds=0.05, steps=48_000),
    "pictures": replace(
        _PLAIN, has_images=True, has_plain_convolutions=True, pixels=4 * 84 * 84, can_standardize=False
    ),
}
_LEFT_OUT = {"dqn": ["continuous actions"], "sac": ["continuous actions", "an LSTM"]}


def _shown(default: object) -> str:
    if isinstance(default, Schedule):
        default = default.to_config()
    return "`" + json.dumps(default).replace('"', "") + "`"


def _remarks(field: FieldInfo) -> list[str]:
    limits = [rule.le for rule in field.metadata if 1 < getattr(rule, "le", 0) < LARGEST_COUNT]
    marks = [mark for mark in (FIXED, REFILLS_REPLAY, RESETS_BEST) if mark in field.metadata]
    remarks = [f"At most {limit:,}." for limit in limits]
    if marks:
        remarks.append(f"*On resume: {', '.join(marks)}.*")
    return remarks


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _header(*titles: str) -> list[str]:
    return [_row(*titles), _row(*["---"] * len(titles))]


def _rows(kind: type[Settings], prefix: str) -> Iterator[str]:
    for name, field in kind.model_fields.items():
        if field.description:
            if field.is_required():
                default = "required"
            else:
                default = _shown(field.default)
            meaning = " ".join([*field.description.split(), *_remarks(field)])
            yield _row(f"`{prefix}{name}`", default, meaning)
        elif prefix and name in kind.sections():
            yield from _rows(kind.sections()[name], f"{prefix}{name}.")


def _table(title: str, rows: Iterator[str], introduction: str = "") -> str:
    paragraphs = [f"### {title}"]
    if introduction:
        paragraphs.append(introduction)
    if listed := list(rows):
        paragraphs.append("\n".join(_header("key", "default", "meaning") + listed))
    return "\n\n".join(paragraphs)


def _defaults_table(name: str, kind: type[Algorithm[Any]]) -> str:
    """The algorithm's own defaults, wherever they differ from those above."""
    parts = kind().parts(kind.Settings())
    cases = {title: facts for title, facts in _EXAMPLE_FACTS.items() if title not in _LEFT_OUT.get(name, ())}
    columns = [
        layered(parts.defaults(DEFAULT_STEPS), kind().defaults(kind.Settings(), facts)) for facts in cases.values()
    ]
    lines = _header("key", *cases)
    for section, settings in Config.sections().items():
        chosen = [defaults.get(section, {}) for defaults in columns]
        for key, field in settings.model_fields.items():
            if any(key in values for values in chosen):
                cells = [_shown(values.get(key, field.default)) for values in chosen]
                lines.append(_row(f"`{section}.{key}`", *cells))
    for key in columns[0].get("exploration", {}):
        cells = [_shown(defaults["exploration"][key]) for defaults in columns]
        lines.append(_row(f"`exploration.{key}`, if no key of that section is set", *cells))
    example = f"{DEFAULT_STEPS:,} steps on {_EXAMPLE_CORES} cores"
    return f"With `algorithm: {name}` these defaults hold instead, here for {example}:\n\n" + "\n".join(lines)


def settings_reference() -> str:
    """Returns the whole reference as Markdown."""
    tables = [_table("top level", _rows(Config, ""))]
    for name, section in Config.sections().items():
        if name not in ALGORITHMS:
            tables.append(_table(name, _rows(section, f"{name}.")))
    for name, algorithm in ALGORITHMS.items():
        tables += [_table(name, _rows(algorithm.Settings, f"{name}.")), _defaults_table(name, algorithm)]
    for name in STRATEGIES:
        kind = strategy_class(name)
        about = " ".join((kind.__doc__ or "").split())
        tables.append(_table(f"exploration.type: {name}", _rows(kind.Settings, "exploration."), about))
    return "\n\n".join(tables)
