"""Keeping a run folder at a URI, through a local copy."""

import logging
import re
import stat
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
# These have no folders. Asked to make one, they would create its bucket.
_OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "abfs", "az")
_OWN_FOLDERS = re.compile(r"tensorboard|checkpoints(/replay-\d+)?")


class Remote:
    def __init__(self, uri: str, local: Path) -> None:
        if uri.startswith("s3://"):
            import_extra("s3fs", "s3", "An s3:// run folder")
        self._uri, self._local = uri, local
        self._uploaded: dict[str, tuple[int, int]] = {}
        with self._reaching(InputError):
            self._system, self._root = fsspec.url_to_fs(uri)

    @contextmanager
    def _reaching(self, kind: type[Exception]) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # each storage service has errors of its own
            raise kind(f"cannot use {self._uri}: {describe(error)}") from error

    def _local_files(self) -> dict[str, tuple[int, int]]:
        """Without a snapshot that is not whole yet. Another thread may be writing and deleting meanwhile."""
        snapshots = [manifest.parent for manifest in self._local.glob("checkpoints/replay-*/manifest.safetensors")]
        files = {}
        for folder in [self._local, self._local / "tensorboard", self._local / "checkpoints", *snapshots]:
            for path in folder.glob("[!.]*"):
                with suppress(FileNotFoundError):
                    if stat.S_ISREG((status := path.stat()).st_mode):
                        files[str(path.relative_to(self._local))] = (status.st_mtime_ns, status.st_size)
        return files

    def _make_folder(self, path: str) -> None:
        if self._uri.partition("://")[0] not in _OBJECT_STORES:
            self._system.makedirs(path, exist_ok=True)

    def files(self) -> list[str]:
        """Without the empty objects by which some tools mark a folder."""
        with self._reaching(InputError):
            self._system.invalidate_cache()
            names = [path.removeprefix(self._root).lstrip("/") for path in self._system.find(self._root)]
        folders = {str(parent) for name in names for parent in Path(name).parents}
        markers = {name for name in names if name in folders or name.endswith("/") or _OWN_FOLDERS.fullmatch(name)}
        return [name for name in names if name not in ("", _LEASE, *markers) and ".." not in name.split("/")]

    def download(self, with_replay: bool) -> None:
        with self._reaching(InputError):
            for name in self.files():
                if with_replay or not name.startswith("checkpoints/replay-"):
                    (self._local / name).parent.mkdir(parents=True, exist_ok=True)
                    with suppress(FileNotFoundError):  # a run that is still training has removed it
                        self._system.get_file(f"{self._root}/{name}", str(self._local / name))
        self._uploaded = self._local_files()

    def upload(self) -> None:
        """Checkpoints first, also those that come meanwhile; a snapshot's manifest after its pieces; and only then
        are old files removed. After a failure, the next upload goes on from there."""
        with self._reaching(TrainingError):
            logs_sent: set[str] = set()
            while True:
                files = self._local_files()
                due = [name for name in files if files[name] != self._uploaded.get(name) and name not in logs_sent]
                if not due:
                    break
                # Step checkpoints, other files, replay's pieces, and last the manifest that makes those count.
                name = min(due, key=lambda name: ("replay-" in name, "manifest" in name, "step-" not in name))
                self._make_folder(f"{self._root}/{name}".rpartition("/")[0])
                try:
                    self._put(name)
                except FileNotFoundError:
                    if (self._local / name).exists():
                        raise
                self._uploaded[name] = files[name]
                if not name.endswith(".safetensors"):  # logs keep growing, so each goes once
                    logs_sent.add(name)
            for name in sorted(self._uploaded.keys() - files.keys(), key=lambda name: "manifest" not in name):
                with suppress(FileNotFoundError):
                    self._system.rm_file(f"{self._root}/{name}")
                del self._uploaded[name]

    def _put(self, name: str) -> None:
        """Read in one go, since the file may grow or be replaced."""
        self._system.pipe_file(f"{self._root}/{name}", (self._local / name).read_bytes())

    def _read_lease(self) -> bytes | None:
        self._system.invalidate_cache()
        with suppress(FileNotFoundError, PermissionError):  # which is how S3 says it, given rights to a prefix only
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
                for _ in range(8):  # twice in each of four renewals
                    time.sleep(_RENEW_SECONDS / 2)
                    if self._read_lease() not in (lease, None):
                        raise InputError(f"another process is writing the run {self._uri}")
            self._make_folder(self._root)
            try:
                self._write_lease()
            except FileNotFoundError as error:
                raise InputError(f"cannot use {self._uri}: {error}; raylearn creates no bucket") from error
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
