"""Keeping a run folder at a URI, through a local copy."""

import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec

from raylearn.core.errors import InputError, StorageError, describe, import_extra
from raylearn.process import heartbeat
from raylearn.store.lease import LEASE, Lease

_PARTIAL = ".partial"
# These have no folders. Asked to make one, they would create its bucket.
_OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "abfs", "az")
_S3 = ("s3://", "s3a://")
_MANIFEST = "manifest.safetensors"
_PIECE = re.compile(r"checkpoints/replay-\d+/\d+-\d+\.safetensors")
_OWN_PARTIAL = re.compile(r"(config\.yaml|summary\.json|metrics\.jsonl|(checkpoints|tensorboard)/.*)\.partial")
_OWN_FOLDERS = re.compile(r"tensorboard|checkpoints(/replay-\d+)?")


class UnreachableError(InputError):
    """The store did not answer when a run was to be opened. It may a little later."""


class OutageError(StorageError):
    """The store did not take a run's files. It may a little later."""


class Remote:
    def __init__(self, uri: str, local: Path) -> None:
        if uri.startswith("s3://"):
            import_extra("s3fs", "s3", "An s3:// run folder")
        self._uri = uri
        self._local = local
        self._uploaded: dict[str, tuple[int, int]] = {}
        with self._reaching(InputError):
            self._system, self._root = fsspec.url_to_fs(uri)
        self._is_object_store = uri.partition("://")[0] in _OBJECT_STORES
        self._lease: Lease | None = None

    @contextmanager
    def _reaching(self, kind: type[Exception]) -> Iterator[None]:
        try:
            yield
        except (InputError, StorageError):
            raise
        except Exception as error:  # each storage service has errors of its own
            raise kind(f"cannot use {self._uri}: {describe(error)}") from error

    def _local_files(self) -> dict[str, tuple[int, int]]:
        """Leaves out a snapshot that is not whole yet. Another thread may be writing and deleting meanwhile."""
        snapshots = [manifest.parent for manifest in self._local.glob(f"checkpoints/replay-*/{_MANIFEST}")]
        files = {}
        for folder in [self._local, self._local / "tensorboard", self._local / "checkpoints", *snapshots]:
            for path in folder.glob("[!.]*"):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    if stat.S_ISREG(status.st_mode):
                        files[str(path.relative_to(self._local))] = (status.st_mtime_ns, status.st_size)
        return files

    def _make_folder(self, path: str) -> None:
        if not self._is_object_store:
            self._system.makedirs(path, exist_ok=True)

    def files(self) -> list[str]:
        """Lists the files, without the empty objects by which some tools mark a folder."""
        with self._reaching(UnreachableError):
            self._system.invalidate_cache()
            names = [path.removeprefix(self._root).lstrip("/") for path in self._find()]
        folders = {str(parent) for name in names for parent in Path(name).parents}
        markers = {name for name in names if name in folders or name.endswith("/") or _OWN_FOLDERS.fullmatch(name)}
        return [name for name in names if name not in ("", LEASE, *markers) and ".." not in name.split("/")]

    def _find(self) -> list[str]:
        """With rights to a prefix only, S3 answers a question about a missing key with 403. s3fs asks one about a
        folder in which it finds nothing, unless it was told to look for a prefix."""
        parent, _, name = self._root.rpartition("/")
        if parent and self._uri.startswith(_S3):
            return self._system.find(parent, prefix=f"{name}/")
        return self._system.find(self._root)

    def read(self, name: str) -> bytes | None:
        """None if there is no such file, which only a listing can tell under every kind of rights."""
        if name not in self.files():
            return None
        with self._reaching(UnreachableError):
            return bytes(self._system.cat_file(f"{self._root}/{name}"))

    def remove(self, name: str) -> None:
        if name in self.files():
            with self._reaching(OutageError):
                self._require_lease()
                self._system.rm_file(f"{self._root}/{name}")
        self._uploaded.pop(name, None)

    def download(self, with_replay: bool) -> None:
        with self._reaching(UnreachableError):
            names = self.files()
            whole = {name.rpartition("/")[0] for name in names if name.endswith(f"/{_MANIFEST}")}
            pieces = {name for name in names if _PIECE.fullmatch(name)}
            cut_short = {name for name in pieces if name.rpartition("/")[0] not in whole}
            cut_short |= {name for name in names if _OWN_PARTIAL.fullmatch(name)}
            for name in set(names) - cut_short:
                if with_replay or not name.startswith("checkpoints/replay-"):
                    self._get(name)
                    heartbeat.note_progress()
        # What an upload left when it was cut short has no local copy, so the next upload removes it.
        self._uploaded = self._local_files() | dict.fromkeys(cut_short, (0, 0))

    def _get(self, name: str) -> None:
        """A run that is still training may have removed the file since it was listed."""
        (self._local / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            with suppress(FileNotFoundError):
                self._system.get_file(f"{self._root}/{name}", str(self._local / name))
        except PermissionError:
            if name in self.files():
                raise

    def upload(self) -> None:
        """Checkpoints first, also those that come meanwhile; a snapshot's manifest after its pieces; and only then
        are old files removed. After a failure, the next upload goes on from there."""
        with self._reaching(OutageError):
            logs_sent: set[str] = set()
            while True:
                files = self._local_files()
                due = [name for name in files if files[name] != self._uploaded.get(name) and name not in logs_sent]
                if not due:
                    break
                # Step checkpoints, other files, replay's pieces, and last the manifest that makes those count.
                name = min(due, key=lambda name: ("replay-" in name, "manifest" in name, "step-" not in name))
                self._require_lease()
                self._make_folder(f"{self._root}/{name}".rpartition("/")[0])
                try:
                    self._put(name)
                except FileNotFoundError:
                    if (self._local / name).exists():
                        raise
                self._uploaded[name] = files[name]
                heartbeat.note_progress()
                if not name.endswith(".safetensors"):  # logs keep growing, so each goes once
                    logs_sent.add(name)
            for name in sorted(self._uploaded.keys() - files.keys(), key=lambda name: "manifest" not in name):
                self._require_lease()
                with suppress(FileNotFoundError):
                    self._system.rm_file(f"{self._root}/{name}")
                del self._uploaded[name]

    def _put(self, name: str) -> None:
        """Read in one go, since the file may grow or be replaced. Only an object store replaces a file whole."""
        content = (self._local / name).read_bytes()
        path = f"{self._root}/{name}"
        if self._is_object_store:
            self._system.pipe_file(path, content)
            return
        partial = path + _PARTIAL
        self._system.pipe_file(partial, content)
        with suppress(OSError):
            self._system.mv(partial, path)
        if self._system.exists(partial):  # SMB and HDFS do not rename onto a file
            self._system.rm_file(path)
            self._system.mv(partial, path)

    def _require_lease(self) -> None:
        if self._lease is not None and self._lease.is_lost():
            cause = f"another process has taken over {self._uri}, as after an outage, so this one writes there no more"
            raise StorageError(f"{cause}. Its own files are kept in {self._local}")

    @contextmanager
    def leased(self) -> Iterator[None]:
        with self._reaching(UnreachableError):
            self._make_folder(self._root)
            # It is renewed in a thread, and a connection such as FTP's serves only one.
            self._lease = Lease(fsspec.url_to_fs(self._uri, skip_instance_cache=True)[0], self._root, self._uri)
            self._lease.take()
        with self._lease.renewed():
            yield
