"""Reading the rows of metrics.jsonl, one at a time, since a long run has many."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raylearn.core.errors import InputError

FORMAT_VERSION = 1
METRICS = "metrics.jsonl"
Row = dict[str, Any]
_TAIL_BYTES = 1 << 20


def read_rows(run_folder: Path, from_byte: int = 0) -> Iterator[Row]:
    rows = (parse_row(line, run_folder) for line in read_lines(run_folder, from_byte))
    return (row for row in rows if row is not None)


def read_lines(run_folder: Path, from_byte: int = 0) -> Iterator[bytes]:
    if (path := run_folder / METRICS).exists():
        with path.open("rb") as file:
            file.seek(from_byte)
            yield from file


def refuse_newer_format(run_folder: Path) -> None:
    """Raises InputError if a newer release has written rows. Those would be the last, so only the tail is read."""
    path = run_folder / METRICS
    if not path.exists():
        return
    for line in read_lines(run_folder, max(0, path.stat().st_size - _TAIL_BYTES)):
        parse_row(line, run_folder)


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
