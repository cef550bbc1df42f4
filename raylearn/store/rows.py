"""Reading the rows of metrics.jsonl."""

import json
from pathlib import Path
from typing import Any

from raylearn.core.errors import InputError

FORMAT_VERSION = 1
METRICS = "metrics.jsonl"
Row = dict[str, Any]


def read_rows(run_folder: Path) -> list[Row]:
    rows = (parse_row(line, run_folder) for line in read_lines(run_folder))
    return [row for row in rows if row is not None]


def read_lines(run_folder: Path) -> list[bytes]:
    path = run_folder / METRICS
    return path.read_bytes().splitlines(keepends=True) if path.exists() else []


def parse_row(line: bytes, run_folder: Path) -> Row | None:
    """None for a line that a crash cut short, or that someone else wrote."""
    try:
        row = json.loads(line)
    except ValueError:
        return None
    if not isinstance(row, dict) or not all(isinstance(row.get(key), int) for key in ("format_version", "steps")):
        return None
    if row["format_version"] > FORMAT_VERSION:
        raise InputError(f"{run_folder / METRICS} has a format version newer than this raylearn reads; upgrade it")
    return row
