"""Where a run's files live, and who may write them."""

import json
import os
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from raylearn.config import yaml_reader
from raylearn.config.layers import Layers
from raylearn.core.errors import InputError, writing
from raylearn.core.logging import log
from raylearn.core.privacy import without_credentials, without_private_texts
from raylearn.process import heartbeat
from raylearn.settings import plugins
from raylearn.store.checkpoints import Checkpoints
from raylearn.store.lease import BusyError
from raylearn.store.remote import OutageError, Remote
from raylearn.store.tensor_file import write_atomically

CONFIG = "config.yaml"
_RETRY_SECONDS = 3.0
_LOCK = ".lock"
_UPLOAD_PATIENCE_SECONDS = 120.0


class RunFolder:
    """`location` is what the user sees: a path or a URI. `path` is local: the same, or a temporary copy, which lasts
    only as long as this object is held."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        text = os.fspath(location).removeprefix("file://")
        self._remote: Remote | None = None
        self._is_behind = False
        self.location: Path | str
        if "://" in text:
            self.location = text.rstrip("/")
            self.path = Path(tempfile.mkdtemp(prefix="raylearn-run-"))
            self._removal = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
            self._remote = Remote(self.location, self.path)
        else:
            if plugins.in_job_copy():  # a job's working directory is deleted when it ends
                base = Path.home() / "raylearn"
            else:
                base = Path.cwd()
            self.location = self.path = (base / Path(text).expanduser()).resolve()
        self.public_location = without_credentials(str(self.location))
        self.name = self.public_location.rpartition("/")[2]
        self.checkpoints = Checkpoints(self.path)

    @staticmethod
    def fresh(env_name: str, algorithm_name: str) -> "RunFolder":
        stem = re.sub(r"[^\w.]+", "-", f"{env_name.rpartition(':')[2]}-{algorithm_name.rpartition(':')[2]}").lower()
        stem = f"runs/{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
        folder = RunFolder(stem)
        number = 1
        while True:
            try:
                folder.path.mkdir(parents=True)
                return folder
            except FileExistsError:
                number += 1
                folder = RunFolder(f"{stem}-{number}")
            except OSError as error:
                raise InputError(f"cannot make {folder.path}: {error.strerror}; set output") from None

    @staticmethod
    def existing(location: str | os.PathLike[str]) -> "RunFolder":
        """Opens a run for reading, also while it is being written."""
        folder = RunFolder(location)
        folder.require_run()
        folder.download(with_replay=False)
        return folder

    def holds_run(self) -> bool:
        names = (CONFIG, "summary.json", "metrics.jsonl", "checkpoints")
        if self._remote:
            return any(file.partition("/")[0] in names for file in self._remote.files())
        return any((self.path / name).exists() for name in names)

    def read(self, name: str) -> bytes | None:
        """One file as it is at the location, without a download of the others. None if it is not there."""
        if self._remote:
            return self._remote.read(name)
        if not (self.path / name).exists():
            return None
        return (self.path / name).read_bytes()

    def remove(self, name: str) -> None:
        """Removes one file, if it is there."""
        (self.path / name).unlink(missing_ok=True)
        if self._remote:
            self._remote.remove(name)

    def layers(self) -> Layers:
        """The run's config, as it behaved when it was written."""
        values = yaml_reader.read_file(self.path / CONFIG)
        if not values and (saved := self.checkpoints.latest()):
            log.warning("%s/%s is empty; using the copy in the latest checkpoint", self.location, CONFIG)
            values = saved["config"]
        if not values:
            raise InputError(f"{self.location}/{CONFIG} is empty, and no checkpoint has a copy")
        plugins.note_stored(values)  # also if someone has taken its format_version out
        return Layers().add(values, f"{self.location}/{CONFIG}")

    def require_run(self) -> None:
        if self._remote:
            has_config = CONFIG in self._remote.files()
        else:
            has_config = (self.path / CONFIG).is_file()
        if not has_config:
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
                raise BusyError(self.location) from None
            except OSError as error:
                raise InputError(f"output: cannot write to {self.location}: {error.strerror}") from None
            yield

    def _remove_if_unused(self) -> None:
        with suppress(OSError):
            if {path.name for path in self.path.iterdir()} <= {_LOCK}:
                (self.path / _LOCK).unlink(missing_ok=True)
                self.path.rmdir()

    def write_config(self, values: dict[str, Any]) -> None:
        if {path.name for path in self.path.iterdir()} <= {_LOCK}:
            # Keeps the run out of git, and out of what `ray job submit` uploads.
            write_atomically(self.path / ".gitignore", b"*\n")
        write_atomically(self.path / CONFIG, yaml_reader.dump(values).encode())
        with writing(self.checkpoints.folder):
            self.checkpoints.folder.mkdir(exist_ok=True)
        self.checkpoints.remove_leftovers()

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.path / "summary.json", (json.dumps(_public(summary), indent=2) + "\n").encode())

    def download(self, with_replay: bool) -> None:
        if self._remote:
            self._remote.download(with_replay)

    def upload(self) -> None:
        """An outage only gets a warning, since the next upload makes up for it. Raises StorageError if another process
        has taken the run over meanwhile."""
        if self._remote is None:
            return
        try:
            self._remote.upload()
            self._is_behind = False
        except OutageError as error:
            if not self._is_behind:
                log.warning("%s. The files are kept in %s, and will be sent again", error, self.path)
            self._is_behind = True

    def upload_last(self, should_give_up: Callable[[], bool]) -> None:
        if self._remote is None:
            return
        self._removal.detach()  # until the upload is known to be whole
        deadline = time.monotonic() + _UPLOAD_PATIENCE_SECONDS
        self.upload()
        while self._is_behind:
            if time.monotonic() >= deadline or should_give_up():
                raise OutageError(f"{self.location} could not be brought up to date. The run is kept in {self.path}")
            time.sleep(_RETRY_SECONDS)
            heartbeat.note_progress()  # waiting is no hang, since it has a limit of its own
            self.upload()
        self._removal = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def _public(values: dict[str, Any]) -> dict[str, Any]:
    """The keys within a summary's entries may be those of the env's `info`, and so be made of one of its arguments."""
    public = dict(values)
    for key, entry in values.items():
        if isinstance(entry, dict):
            public[key] = {without_private_texts(str(name)): value for name, value in _public(entry).items()}
    return public
