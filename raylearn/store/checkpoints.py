"""The `checkpoints/` folder of a run."""

import logging
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from raylearn.core.errors import InputError
from raylearn.core.interfaces import State
from raylearn.store import tensor_file
from raylearn.store.tensor_file import DamagedFileError

log = logging.getLogger("raylearn")
_SUFFIX = ".safetensors"


class Checkpoints:
    """`step-N` files resume the run, `best` holds a policy alone, and `replay-N/` is a replay snapshot."""

    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "checkpoints"
        self.best_path = self.folder / f"best{_SUFFIX}"

    def _newest_first(self) -> list[Path]:
        return sorted(self.folder.glob(f"step-*{_SUFFIX}"), reverse=True)

    def save(self, state: State, keep: int) -> Path:
        path = self.folder / f"step-{state['steps']:012d}{_SUFFIX}"
        tensor_file.save(path, state)
        # Any with more steps are damaged ones that a resume passed over.
        earlier = [other for other in self._newest_first() if other <= path]
        for other in set(self._newest_first()) - set(earlier[:keep]):
            other.unlink()
        return path

    def latest(self) -> State | None:
        """The newest that is whole; None if there never was one."""
        damage = None
        for path in self._newest_first():
            try:
                state = tensor_file.load(path)
            except DamagedFileError as error:
                damage = damage or error
            else:
                if damage:
                    log.warning("%s; using %s instead", damage, path.name)
                return state
        if damage:
            raise damage
        return None

    def load(self, name: str) -> State:
        """`best` (the latest, if the run never evaluated), `latest`, or a file's name or path."""
        if name == "best" and self.best_path.exists():
            return tensor_file.load(self.best_path)
        if name in ("best", "latest"):
            if (state := self.latest()) is None:
                raise InputError(f"{self.folder} holds no checkpoint yet")
            if name == "best":
                log.warning("%s is missing, as when a run has not evaluated; using the latest", self.best_path)
            return state
        for path in (self.folder / name, self.folder / f"{name}{_SUFFIX}", Path(name)):
            if path.is_file():
                return tensor_file.load(path)
        present = ", ".join(path.stem for path in sorted(self.folder.glob(f"*{_SUFFIX}")))
        raise InputError(f"the checkpoint {name!r} is missing from {self.folder}, which holds: {present or 'none'}")

    def _snapshots(self) -> list[Path]:
        """Newest first. The manifest is written last, so those with one are whole."""
        return sorted((path.parent for path in self.folder.glob(f"replay-*/manifest{_SUFFIX}")), reverse=True)

    def save_replay(self, shards: Iterable[Iterator[State]]) -> None:
        """Each shard yields its header, then its pieces. The previous snapshot goes only once this is whole."""
        number = 1 + max((int(path.name.partition("-")[2]) for path in self.folder.glob("replay-*")), default=0)
        folder = self.folder / f"replay-{number:06d}"
        folder.mkdir()
        try:
            headers = []
            for shard, parts in enumerate(shards):
                headers.append(next(parts))
                for index, piece in enumerate(parts):
                    tensor_file.save(folder / f"{shard}-{index}{_SUFFIX}", piece)
            tensor_file.save(folder / f"manifest{_SUFFIX}", {"shards": headers})
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        for other in set(self.folder.glob("replay-*")) - {folder}:
            shutil.rmtree(other)

    def replay_shards(self) -> int | None:
        """How many shards the snapshot is of, if there is one that can be read."""
        try:
            return next((len(self._manifest(folder)) for folder in self._snapshots()), None)
        except DamagedFileError:
            return None

    def _manifest(self, folder: Path) -> list[State]:
        return tensor_file.load(folder / f"manifest{_SUFFIX}")["shards"]

    def load_replay(self, shard: int) -> Iterator[State]:
        for folder in self._snapshots()[:1]:
            try:
                header = self._manifest(folder)[shard]
                yield header
                for index in range(header["pieces"]):
                    yield tensor_file.load(folder / f"{shard}-{index}{_SUFFIX}")
            except DamagedFileError as error:
                log.warning("%s; this replay shard refills instead", error)
                yield {"discard": True}
