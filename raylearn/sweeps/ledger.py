"""A sweep's folder: its trials, and how far each has come."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

import fsspec

from raylearn.core.arguments import encode
from raylearn.core.errors import InputError, describe
from raylearn.store.run_folder import RunFolder
from raylearn.store.tensor_file import write_atomically
from raylearn.sweeps.search import Point, Search

FORMAT_VERSION = 1
_FILE = "sweep.json"
_LONGEST_SLUG = 60


@dataclass
class Trial:
    folder: str
    point: Point
    seed: int
    status: Literal["open", "finished", "stopped early", "failed"] = "open"
    error: str = ""
    scores: list[float] = field(default_factory=list)
    """Of its best checkpoint, on fresh games."""


class Ledger:
    """A trial that failed is tried again by the next command. More seeds or samples add to those that are there."""

    def __init__(self, folder: RunFolder, search: Search, seeds: range) -> None:
        self._folder = folder
        shared = {key: value for key, value in search.base.values.items() if key not in ("output", "ray")}
        self._base = hashlib.sha256(json.dumps(encode(shared), sort_keys=True).encode()).hexdigest()[:16]
        self._all = self._stored_trials()
        self.trials = [self._trial(point, seed) for seed in seeds for point in search.points]
        for trial in self.trials:
            if trial.status == "failed":
                trial.status, trial.error = "open", ""

    def location(self, name: str) -> str:
        return f"{self._folder.location}/{name}"

    def save(self) -> None:
        state = {"format_version": FORMAT_VERSION, "base": self._base, "trials": [*map(asdict, self._all)]}
        self.write(_FILE, json.dumps(state, indent=1).encode())

    def write(self, name: str, content: bytes) -> None:
        if isinstance(self._folder.location, Path):
            write_atomically(self._folder.location / name, content)
        else:
            with fsspec.open(self.location(name), "wb") as file:
                file.write(content)

    def _stored_trials(self) -> list[Trial]:
        try:
            system, path = fsspec.url_to_fs(self.location(_FILE))
            if not system.exists(path):
                return []
            stored = json.loads(system.cat_file(path))
            is_newer = stored["format_version"] > FORMAT_VERSION
            trials = [] if is_newer else [Trial(**trial) for trial in stored["trials"]]
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"cannot read {self.location(_FILE)}: {describe(error)}") from error
        if is_newer:
            raise InputError(f"{self.location(_FILE)} has a format version newer than this raylearn reads; upgrade it")
        if stored["base"] != self._base:
            cure = "repeat that command to go on with it, or choose another output"
            raise InputError(f"{self._folder.location} holds a sweep with other fixed settings; {cure}")
        return trials

    def _trial(self, point: Point, seed: int) -> Trial:
        for trial in self._all:
            if (trial.point, trial.seed) == (point, seed):
                trial.point = point  # in this command's order of keys
                return trial
        words = [f"{key.rpartition('.')[2]}={value}" for key, value in point.items()]
        slug = re.sub(r"[^\w.=+-]+", "_", "-".join(words))[:_LONGEST_SLUG].replace("=", "_")
        self._all.append(Trial("-".join(filter(None, [f"{len(self._all):03d}", slug, f"seed_{seed}"])), point, seed))
        return self._all[-1]
