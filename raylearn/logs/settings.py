"""The `logs` section."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator

from raylearn.settings.base import FIXED, Positive, Settings
from raylearn.settings.plugins import in_job_copy
from raylearn.settings.serialization import UnsavedValue, encode


class Frame:
    """Holds a DataFrame, whose own `==` and truth value would confuse the code that merges settings."""

    def __init__(self, table: object) -> None:
        self.table = table


def is_frame(source: object) -> bool:
    return hasattr(source, "columns")


def _as_source(source: Any) -> str | Frame | None:
    if source is None or isinstance(source, Frame):
        return source
    if is_frame(source):
        return Frame(source)
    if not isinstance(source, str | os.PathLike) or not str(source):
        raise ValueError("should be a file, a folder, a pattern, a URI, a Minari dataset or a DataFrame")
    path = Path(source).expanduser()
    is_local = "://" not in str(source) and (path.exists() or "*" in str(source))
    if is_local and not in_job_copy():  # so that a resume finds it from any directory
        return str(path.absolute())
    return str(source)


def _stored_source(source: str | Frame | None) -> Any:
    if isinstance(source, Frame):
        return encode(UnsavedValue("DataFrame", ""))
    return source


def _as_name(name: Any) -> Any:
    """YAML reads a column that is called 1 as a number."""
    return str(name) if isinstance(name, int) else name


def _as_names(names: Any) -> Any:
    if isinstance(names, list | tuple):
        return [_as_name(name) for name in names]
    return [_as_name(names)]


Name = Annotated[str | None, BeforeValidator(_as_name)]
Names = Annotated[list[str], BeforeValidator(_as_names)]


class LogSettings(Settings):
    source: Annotated[Any, PlainValidator(_as_source), PlainSerializer(_stored_source)] = None
    """A CSV or Parquet file, a folder or a pattern of them, a URI, a DataFrame, or a Minari dataset, which needs no
    other key. Without an env the run learns from it alone, and with one it holds the demonstrations."""
    observation: Annotated[Names, FIXED] = Field(default=[])
    """The columns that the controller knew when it chose the row's action."""
    action: Annotated[Names, FIXED] = Field(default=[])
    """The columns of what it chose."""
    reward: Name = None
    """The column of the reward that followed the row's action."""
    episode: Name = None
    """The column whose value is the same for all rows of an episode."""
    time: Name = None
    """A column of numbers or dates by which the rows are sorted. Without it they are taken in their order."""
    terminated: Name = None
    """A column that is true where nothing after the row's reward counts. Without it, that is each episode's last row,
    if the row has an action and a reward."""
    categories: Annotated[Names, FIXED] = Field(default=[])
    """Columns whose numbers are only labels. Text always is, and so is an action all of whose columns are whole
    numbers in a range of 64."""
    longest_gap: Positive | None = None
    """Rows further apart than this, in the units of `time` or in seconds, do not follow each other. Null: one and a
    half times the median."""
