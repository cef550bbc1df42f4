"""Writing rows to metrics.jsonl and TensorBoard."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from raylearn.core.errors import writing
from raylearn.core.privacy import without_private_texts
from raylearn.evaluation.gif import Clip
from raylearn.store.rows import FORMAT_VERSION, METRICS, Row, parse_row, read_lines
from raylearn.store.tensor_file import replacing

_NOT_PLOTTED = ("format_version", "steps", "evaluation_steps")
_EPISODE_COUNTS = ("evaluation_capped", "evaluation_failed", "evaluation_sampled")
_GAME_SCORES = (
    "evaluation_win_rate",
    "evaluation_against",
    "evaluation_pool_score",
    "evaluation_pool_win_rate",
    "pool_win_rate",
)
# TensorBoard sorts its groups by name. Whatever is in none of these is about learning.
_GROUPS = {
    "1_scores": ("train_score", "evaluation_score", "evaluation_confirmed_score", *_GAME_SCORES),
    "4_speed": ("steps_per_second", "updates_per_second", "policy_lag", "staleness", "samples_per_insert"),
    "5_counts": ("episodes", "updates", "samples", "restarts", "train_seconds", "replay_size", *_EPISODE_COUNTS),
    "6_lengths": ("episode_length", "evaluation_length"),
}


def grouped_tag(name: str) -> str:
    if name.startswith(("train_info/", "evaluation_info/", "schedule/", "custom/")):
        return f"2_{name}"
    if name.startswith("busy_"):
        return f"4_speed/{name}"
    for group, names in _GROUPS.items():
        if name.partition("/")[0] in names:
            return f"{group}/{name}"
    return f"3_learning/{name}"


class MetricsLog:
    """One row per step count. Rows beyond `first_step`, from a run that then died, are dropped. Lines that
    someone else wrote stay."""

    def __init__(self, run_folder: Path, first_step: int) -> None:
        self._path = run_folder / METRICS
        last_line = b""
        with replacing(self._path) as file:
            for last_line in _kept_lines(run_folder, first_step):
                file.write(last_line)
        self._last: Row = parse_row(last_line, run_folder) or {}
        self._public_names: dict[str, str] = {}
        with writing(self._path):
            self._file = self._path.open("r+b")
            self._last_starts_at = self._file.seek(0, os.SEEK_END) - len(last_line)
            self._open_events(run_folder / "tensorboard", first_step)

    def _open_events(self, folder: Path, first_step: int) -> None:
        # Written directly: TensorBoard's own writer imports TensorFlow wherever that is installed.
        folder.mkdir(exist_ok=True)
        self._events = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
        self._add_event(file_version="brain.Event:2")
        # This makes TensorBoard drop the later steps of a run that died.
        self._add_event(step=first_step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, row: Row) -> None:
        row = {self._public_name(name): value for name, value in row.items()}
        known: Row = {}
        if self._last.get("steps") == row["steps"]:
            known = self._last
            self._file.seek(self._last_starts_at)
        if "evaluation_score" in row:  # a run's last evaluation may end at the same step count as the one before
            known = {name: value for name, value in known.items() if not name.startswith("evaluation_")}
        self._last = {"format_version": FORMAT_VERSION, **known, **row}
        self._last_starts_at = self._file.tell()
        with writing(self._path):
            self._file.write(_line(self._last))
            self._file.truncate()
            self._file.flush()
        names = [name for name in row if name not in known and name not in _NOT_PLOTTED]
        values = [Summary.Value(tag=grouped_tag(name), simple_value=row[name]) for name in names]
        self._add_event(step=row["steps"], summary=Summary(value=values))

    def _public_name(self, name: str) -> str:
        """A key of the env's `info` may be made of one of its arguments. Two that differ only there stay apart."""
        if name not in self._public_names:
            group, slash, own = name.partition("/")
            public = group + slash + without_private_texts(own, is_foreign=group.endswith("_info"))
            while public in self._public_names.values():
                public += "*"
            self._public_names[name] = public
        return self._public_names[name]

    def write_clip(self, step: int, clip: Clip) -> None:
        image = Summary.Image(height=clip.height, width=clip.width, colorspace=3, encoded_image_string=clip.gif)
        self._add_event(step=step, summary=Summary(value=[Summary.Value(tag="evaluation_clip", image=image)]))

    def _add_event(self, **fields: Any) -> None:
        with writing(self._path.with_name("tensorboard")):
            self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
            self._events.flush()

    def close(self) -> None:
        for file in (self._file, self._events):
            with suppress(OSError):  # it would write again what has failed, and been reported, already
                file.close()


def _kept_lines(run_folder: Path, first_step: int) -> Iterator[bytes]:
    for line in read_lines(run_folder):
        row = parse_row(line, run_folder)
        is_cut_short = row is None and line.startswith(b'{"format_version"')
        if not is_cut_short and (row is None or row["steps"] <= first_step):
            yield line.rstrip(b"\r\n") + b"\n"


def _line(row: Row) -> bytes:
    return json.dumps(row).encode() + b"\n"
