"""Keeping a run folder at a URI, through a local copy."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec

from raylearn.core.errors import InputError, TrainingError, describe, import_extra

log = logging.getLogger("raylearn")
_LEASE = ".lease"
_RENEW_SECONDS = 3.0


class Remote:
    def __init__(self, uri: str, local: Path) -> None:
        if uri.startswith("s3://"):
            import_extra("s3fs", "s3", "An s3:// run folder")
        self._uri, self._local = uri, local
        self._uploaded: dict[str, tuple[int, int]] = {}
        with self._reaching(InputError):
            self._system, self._root = fsspec.url_to_fs(uri, use_listings_cache=False)

    @contextmanager
    def _reaching(self, kind: type[Exception]) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # each storage service has errors of its own
            raise kind(f"cannot use {self._uri}: {describe(error)}") from error

    def _local_files(self) -> dict[str, tuple[int, int]]:
        paths = (path for path in self._local.rglob("*") if path.is_file() and not path.name.startswith("."))
        return {str(path.relative_to(self._local)): (path.stat().st_mtime_ns, path.stat().st_size) for path in paths}

    def has(self, name: str) -> bool:
        with self._reaching(InputError):
            return bool(self._system.exists(f"{self._root}/{name}"))

    def download(self, with_replay: bool) -> None:
        with self._reaching(InputError):
            for path in self._system.find(self._root):
                name = path.removeprefix(self._root).lstrip("/")
                if ".." in name.split("/") or (name.startswith("checkpoints/replay-") and not with_replay):
                    continue
                (self._local / name).parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):  # a run that is still training has removed it
                    self._system.get_file(path, str(self._local / name))
        self._uploaded = self._local_files()

    def upload(self) -> None:
        """New files first, a snapshot's manifest after its pieces, and only then are old ones removed."""
        files = self._local_files()
        with self._reaching(TrainingError):
            for name in sorted(files, key=lambda name: ("replay-" in name, "manifest" in name)):
                if files[name] != self._uploaded.get(name):
                    self._system.makedirs(f"{self._root}/{name}".rpartition("/")[0], exist_ok=True)
                    self._system.put_file(str(self._local / name), f"{self._root}/{name}")
            for name in self._uploaded.keys() - files.keys():
                self._system.rm_file(f"{self._root}/{name}")
        self._uploaded = files

    def _read_lease(self) -> bytes | None:
        with suppress(FileNotFoundError):
            return bytes(self._system.cat_file(f"{self._root}/{_LEASE}"))
        return None

    def _write_lease(self) -> None:
        self._system.pipe_file(f"{self._root}/{_LEASE}", uuid.uuid4().hex.encode())

    @contextmanager
    def leased(self) -> Iterator[None]:
        """Object stores have no locks. The writer keeps changing a lease file, so one that stops
        changing was left by a process that died."""
        with self._reaching(InputError):
            if (lease := self._read_lease()) is not None:
                log.info("%s has a lease; watching whether its holder is alive", self._uri)
                for _ in range(8):
                    time.sleep(_RENEW_SECONDS / 2)
                    if self._read_lease() not in (lease, None):
                        raise InputError(f"another process is writing the run {self._uri}")
            self._system.makedirs(self._root, exist_ok=True)
            self._write_lease()
        released = threading.Event()

        def renew() -> None:
            while not released.wait(_RENEW_SECONDS):
                with suppress(Exception):  # the next upload reports an outage
                    self._write_lease()

        renewer = threading.Thread(target=renew, daemon=True)
        renewer.start()
        try:
            yield
        finally:
            released.set()
            renewer.join(_RENEW_SECONDS)
            with suppress(Exception):
                self._system.rm_file(f"{self._root}/{_LEASE}")
