"""Replay snapshots: a folder of pieces for each, whole once its manifest is there."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from raylearn.core.errors import StorageError, writing
from raylearn.core.logging import log
from raylearn.records.messages import State
from raylearn.store import tensor_file
from raylearn.store.tensor_file import SUFFIX, DamagedFileError, numbered

_FOLDER_NAME = re.compile(r"replay-(\d{6}|[1-9]\d{6,})")
_FILE_NAME = re.compile(r"\.?(\d+-\d+|manifest)\.safetensors(\.partial)?")
_MANIFEST = f"manifest{SUFFIX}"
_SPARE_CHECKPOINTS = 3
_SPARE_BYTES = 8 << 20  # a piece, and as much again for the metrics


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def begin(self) -> Path:
        folder = self._folder / f"replay-{1 + max(numbered(self._folder, _FOLDER_NAME), default=0):06d}"
        with writing(folder):
            folder.mkdir()
        return folder

    def write_piece(self, folder: Path, shard: int, index: int, piece: State) -> None:
        """It leaves room on the disk for the checkpoints and metrics, which matter more."""
        with writing(folder):
            largest_checkpoint_bytes = max(map(_size, self._folder.glob(f"*{SUFFIX}")), default=0)
            if shutil.disk_usage(folder).free < _SPARE_CHECKPOINTS * largest_checkpoint_bytes + _SPARE_BYTES:
                raise StorageError(f"the disk of {folder} is almost full")
        tensor_file.save(folder / f"{shard}-{index}{SUFFIX}", piece, compresses=True)

    def finish(self, folder: Path, headers: list[State], steps: int) -> None:
        """`steps` are the run's when the snapshot began. The previous one goes only once this is whole."""
        tensor_file.save(folder / _MANIFEST, {"shards": [{**header, "run_steps": steps} for header in headers]})
        self.remove_all(but=folder)

    def remove_all(self, but: Path | None = None) -> None:
        for folder in numbered(self._folder, _FOLDER_NAME).values():
            if folder != but:
                self.remove(folder)

    def remove(self, folder: Path) -> None:
        with suppress(OSError):  # as when it holds a file of the user's
            (folder / _MANIFEST).unlink(missing_ok=True)
            for path in folder.iterdir():
                if _FILE_NAME.fullmatch(path.name):
                    path.unlink()
            folder.rmdir()

    def newest(self) -> Path | None:
        folders = numbered(self._folder, _FOLDER_NAME).values()
        return next((folder for folder in folders if (folder / _MANIFEST).exists()), None)

    def shards(self) -> int | None:
        """The number of shards in the snapshot, if there is one that can be read."""
        if (folder := self.newest()) is None:
            return None
        try:
            return len(_headers(folder))
        except DamagedFileError:
            return None

    def steps(self) -> int | None:
        """The step up to which replay is saved: 0 without a snapshot, and None if it is damaged or does not say."""
        if (folder := self.newest()) is None:
            return 0
        try:
            return _headers(folder)[0]["run_steps"]
        except DamagedFileError:
            return None

    def load(self, shard: int) -> Iterator[State]:
        """The shard's header, then its pieces."""
        if (folder := self.newest()) is None:
            return
        header = None
        try:
            header = _headers(folder)[shard]
            yield header
            for index in range(header["pieces"]):
                yield tensor_file.load(folder / f"{shard}-{index}{SUFFIX}")
        except DamagedFileError as error:
            log.warning("%s; this replay shard refills instead", error)
            if header is not None:
                yield {"discard": True}


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):  # the best checkpoint may be set aside meanwhile
        return path.stat().st_size
    return 0


def _headers(folder: Path) -> list[State]:
    manifest = tensor_file.load(folder / _MANIFEST)
    if "shards" not in manifest:
        raise DamagedFileError(f"{folder / _MANIFEST} is no manifest")
    return manifest["shards"]
