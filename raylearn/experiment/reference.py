"""Every setting with its default and meaning, generated from the schema."""

import json
from collections.abc import Iterator

from raylearn.core.schedules import Schedule
from raylearn.core.settings import Settings
from raylearn.experiment.config import Config
from raylearn.exploration.base import BUILT_IN, strategy_class


def _rows(kind: type[Settings], prefix: str) -> Iterator[str]:
    for name, field in kind.model_fields.items():
        if field.description:
            default = field.default.to_config() if isinstance(field.default, Schedule) else field.default
            shown = "required" if field.is_required() else f"`{json.dumps(default).replace(chr(34), '')}`"
            yield f"| `{prefix}{name}` | {shown} | {' '.join(field.description.split())} |"
        elif prefix and name in kind.sections():
            yield from _rows(kind.sections()[name], f"{prefix}{name}.")


def _table(title: str, rows: Iterator[str], introduction: str = "") -> str:
    listed = list(rows)
    table = "\n".join(["| key | default | meaning |", "| --- | --- | --- |", *listed]) if listed else ""
    return "\n\n".join(filter(None, [f"### {title}", introduction, table]))


def settings_reference() -> str:
    """In Markdown."""
    tables = [_table("top level", _rows(Config, ""))]
    tables += [_table(name, _rows(kind, f"{name}.")) for name, kind in Config.sections().items()]
    for name in BUILT_IN:
        kind = strategy_class(name)
        about = " ".join((kind.__doc__ or "").split())
        tables.append(_table(f"exploration.type: {name}", _rows(kind.Settings, "exploration."), about))
    return "\n\n".join(tables)
