"""The `checkpoints/` folder of a run. A file that raylearn did not name is read only on request, and never deleted."""

import re
from pathlib import Path

from raylearn.core.errors import InputError
from raylearn.core.logging import log
from raylearn.records.messages import State
from raylearn.store import tensor_file
from raylearn.store.snapshots import Snapshots
from raylearn.store.tensor_file import SUFFIX, DamagedFileError, numbered

_STEP_NAME = re.compile(r"step-(\d{12}|[1-9]\d{12,})\.safetensors")
_PARTIAL_NAME = re.compile(r"\.(best|step-\d+)\.safetensors\.partial")


class Checkpoints:
    """`step-N` files resume the run, `best` holds a policy alone, and `replay-N/` is a replay snapshot."""

    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "checkpoints"
        self.best_path = self.folder / f"best{SUFFIX}"
        self.snapshots = Snapshots(self.folder)
        self._damaged: set[Path] = set()
        self._interim: Path | None = None

    def save(self, state: State, keep: int) -> Path:
        path = self._write(state)
        whole = [
            other
            for steps, other in numbered(self.folder, _STEP_NAME).items()
            if steps <= state["steps"] and other not in self._damaged
        ]
        for other in {*whole[keep:], *self._damaged}:
            other.unlink(missing_ok=True)
        self._damaged.clear()
        return path

    def save_interim(self, state: State) -> None:
        """It lasts only until the next one of either kind, so it pushes out none of those that are kept."""
        if state["steps"] not in numbered(self.folder, _STEP_NAME):
            self._interim = self._write(state)

    def _write(self, state: State) -> Path:
        path = self.folder / f"step-{state['steps']:012d}{SUFFIX}"
        tensor_file.save(path, state)
        self._damaged.discard(path)
        if self._interim is not None and self._interim != path:
            self._interim.unlink(missing_ok=True)
        self._interim = None
        return path

    def has_any(self) -> bool:
        return bool(numbered(self.folder, _STEP_NAME))

    def latest(self) -> State | None:
        """The newest that is whole; None if there never was one."""
        damage = None
        for steps, path in numbered(self.folder, _STEP_NAME).items():
            try:
                state = tensor_file.load(path)
            except DamagedFileError as error:
                damage = damage or error
                self._damaged.add(path)
                continue
            if state.get("steps") != steps or "flow" not in state:
                damage = damage or DamagedFileError(f"{path} is not the checkpoint of that step")
                continue
            if damage:
                log.warning("%s; using %s instead", damage, path.name)
            return state
        if damage:
            raise damage
        return None

    def load(self, name: str) -> State:
        """`best` (the latest, if the run has no evaluation), `latest`, or a file's name or path."""
        if name == "best" and self.best_path.exists():
            return _load_policy(self.best_path)
        if name in ("best", "latest"):
            if (state := self.latest()) is None:
                raise InputError(f"{self.folder} holds no checkpoint yet")
            if name == "best" and state["config"]["evaluation"]["episodes"]:
                cause = f"{self.best_path} is missing, because it was removed or no evaluation has given a score yet"
                raise InputError(f"{cause}; ask for the checkpoint 'latest' to get weights that were not evaluated")
            if name == "best":
                log.info("This run had no evaluation, so its latest checkpoint is used")
            return state
        for path in (self.folder / name, self.folder / f"{name}{SUFFIX}", Path(name)):
            if path.is_file():
                return _load_policy(path)
        present = ", ".join(path.stem for path in sorted(self.folder.glob(f"*{SUFFIX}")))
        raise InputError(f"the checkpoint {name!r} is missing from {self.folder}, which holds: {present or 'none'}")

    def set_best_aside(self, steps: int) -> Path:
        """Renames the best checkpoint to a name that is free, and returns its path."""
        path = self.folder / f"best-until-step-{steps}{SUFFIX}"
        number = 1
        while path.exists():
            number += 1
            path = self.folder / f"best-until-step-{steps}-{number}{SUFFIX}"
        return self.best_path.rename(path)

    def remove_leftovers(self) -> None:
        """Removes what is left of writes that a kill cut short."""
        for path in self.folder.iterdir():
            if _PARTIAL_NAME.fullmatch(path.name):
                path.unlink()


def _load_policy(path: Path) -> State:
    state = tensor_file.load(path)
    if "policies" not in state:
        raise InputError(f"{path} holds no policy")
    return state
