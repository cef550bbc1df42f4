"""Where a run's files live, and who may write them."""

import json
import os
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from raylearn.config import yaml_reader
from raylearn.core import plugins
from raylearn.core.errors import InputError
from raylearn.store.checkpoints import Checkpoints
from raylearn.store.remote import Remote
from raylearn.store.tensor_file import write_atomically

CONFIG = "config.yaml"
_LOCK = ".lock"


class RunFolder:
    """`location` is what the user sees: a path or a URI. `path` is local: the same, or a temporary copy."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        text = os.fspath(location).removeprefix("file://")
        self._remote: Remote | None = None
        self.location: Path | str
        if "://" in text:
            self.location, self.path = text.rstrip("/"), Path(tempfile.mkdtemp(prefix="raylearn-run-"))
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
            self._remote = Remote(self.location, self.path)
        else:
            # A job's working directory is deleted when it ends.
            base = Path.home() / "raylearn" if plugins.in_job_copy() else Path.cwd()
            self.location = self.path = (base / Path(text).expanduser()).resolve()
        self.name = str(self.location).rpartition("/")[2]
        self.checkpoints = Checkpoints(self.path)

    @staticmethod
    def fresh(env_name: str, algorithm_name: str) -> "RunFolder":
        stem = re.sub(r"[^\w.]+", "-", f"{env_name.rpartition(':')[2]}-{algorithm_name.rpartition(':')[2]}").lower()
        stem = f"runs/{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
        number = 1
        while True:
            folder = RunFolder(stem if number == 1 else f"{stem}-{number}")
            try:
                folder.path.mkdir(parents=True)
                return folder
            except FileExistsError:
                number += 1
            except OSError as error:
                raise InputError(f"cannot make {folder.path}: {error.strerror}; set output") from None

    @staticmethod
    def existing(location: str | os.PathLike[str]) -> "RunFolder":
        """For reading, also while it is being written."""
        folder = RunFolder(location)
        folder.require_run()
        folder.download(with_replay=False)
        return folder

    def holds_run(self) -> bool:
        names = (CONFIG, "summary.json", "metrics.jsonl", "checkpoints")
        return any(self._remote.has(name) if self._remote else (self.path / name).exists() for name in names)

    def require_run(self) -> None:
        if not (self._remote.has(CONFIG) if self._remote else (self.path / CONFIG).is_file()):
            raise InputError(f"{self.location} is not a run folder: it has no {CONFIG}")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the right to write. It ends with this process, however that ends."""
        with ExitStack() as stack:
            if self._remote:
                stack.enter_context(self._remote.leased())
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                stack.callback(self._remove_if_unused)
                stack.enter_context(filelock.FileLock(self.path / _LOCK, timeout=0))
            except filelock.Timeout:
                stack.pop_all()
                raise InputError(f"another process is writing the run {self.location}") from None
            except OSError as error:
                raise InputError(f"output: cannot write to {self.location}: {error.strerror}") from None
            yield

    def _remove_if_unused(self) -> None:
        if {path.name for path in self.path.iterdir()} <= {_LOCK}:
            with suppress(OSError):
                (self.path / _LOCK).unlink(missing_ok=True)
                self.path.rmdir()

    def write_config(self, values: dict[str, Any]) -> None:
        if {path.name for path in self.path.iterdir()} <= {_LOCK}:
            # Keeps the run out of git, and out of what `ray job submit` uploads.
            (self.path / ".gitignore").write_text("*\n")
        write_atomically(self.path / CONFIG, yaml_reader.dump(values).encode())
        self.checkpoints.folder.mkdir(exist_ok=True)
        for leftover in self.path.rglob(".*.partial"):
            leftover.unlink()
        self.upload()

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.path / "summary.json", (json.dumps(summary, indent=2) + "\n").encode())

    def download(self, with_replay: bool) -> None:
        if self._remote:
            self._remote.download(with_replay)

    def upload(self) -> None:
        if self._remote:
            self._remote.upload()
