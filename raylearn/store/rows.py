"""Reading the rows of metrics.jsonl."""

import json
from pathlib import Path
from typing import Any

from raylearn.core.errors import InputError

FORMAT_VERSION = 1
Row = dict[str, Any]


def read_rows(run_folder: Path) -> list[Row]:
    """A line that a crash cut short is passed over."""
    path = run_folder / "metrics.jsonl"
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            rows.append(json.loads(line))
        except ValueError:
            continue
        if rows[-1]["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} has a format version newer than this raylearn reads; upgrade it")
    return rows
