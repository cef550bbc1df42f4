"""A sweep's folder: its trials, and how far each has come."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from raylearn.core.errors import InputError, describe
from raylearn.old_formats import sweep_identities, upgraded_sweep_trial
from raylearn.settings.serialization import encode
from raylearn.store.run_folder import RunFolder
from raylearn.store.tensor_file import write_atomically
from raylearn.sweeps.search import Point, Search, identity, public

FORMAT_VERSION = 3
_FILE = "sweep.json"
_LONGEST_SLUG = 60


@dataclass
class Trial:
    """One run of a sweep, as sweep.json records it."""

    folder: str
    point: Point
    """The settings that this trial tries, without credentials."""
    seed: int
    status: Literal["open", "finished", "stopped early", "failed"] = "open"
    error: str = ""
    scores: list[float] = field(default_factory=list)
    """The scores of its best checkpoint, on fresh episodes."""
    failed_games: list[int] = field(default_factory=list)
    were_identical: bool = False
    groups: list[int] = field(default_factory=list)
    """Episodes with the same number here may share their luck."""
    unit: int = 1
    """Only multiples of so many episodes are a fair sample."""
    asked_episodes: int | None = None
    """The `--episodes` that it was scored with. Without that, the scores are those of the run's own verdict."""
    part_steps: int | None = None
    """Where the episodes were cut, if they were only parts."""
    limits: str = "kept"
    breaches: list[str] = field(default_factory=list)
    """The limits of `evaluation.require` that those episodes do not show to be kept, in words."""
    run_calls: int = 0
    ranking_calls: int = 0
    """The simulator's calls for scoring it, beyond those that its run counts."""
    rung_scores: dict[str, float] = field(default_factory=dict)
    """For early stopping: its evaluations, by the share of the steps at which they were compared."""


class Ledger:
    """A trial that failed is tried again by the next command. More seeds or samples add to those that are there."""

    def __init__(self, folder: RunFolder, search: Search, seeds: range) -> None:
        self._folder = folder
        self._shared = encode({key: value for key, value in search.base.values.items() if key not in ("output", "ray")})
        self._all = {(identity(trial.point), trial.seed): trial for trial in self._stored_trials()}
        self.trials = [self._trial(public(point), seed) for seed in seeds for point in search.points]
        for trial in self.trials:
            if trial.status == "failed":
                trial.status = "open"
                trial.error = ""

    def location(self, name: str) -> str:
        return f"{self._folder.location}/{name}"

    def save(self) -> None:
        trials = [*map(asdict, self._all.values())]
        state = {"format_version": FORMAT_VERSION, "base": _digest(identity(self._shared)), "trials": trials}
        self.write(_FILE, json.dumps(state, indent=1).encode())

    def write(self, name: str, content: bytes) -> None:
        write_atomically(self._folder.path / name, content)
        self._folder.upload()

    def remove(self, name: str) -> None:
        self._folder.remove(name)

    def _stored_trials(self) -> list[Trial]:
        try:
            if (content := self._folder.read(_FILE)) is None:
                return []
            stored = json.loads(content)
            version = stored["format_version"]
            trials = []
            if version <= FORMAT_VERSION:
                trials = [_read_trial(each, version) for each in stored["trials"]]
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"cannot read {self.location(_FILE)}: {describe(error)}") from error
        if version > FORMAT_VERSION:
            raise InputError(f"{self.location(_FILE)} has a format version newer than this raylearn reads; upgrade it")
        if stored["base"] not in map(_digest, sweep_identities(identity(self._shared), self._shared)):
            cure = "repeat that command to go on with it, or choose another output"
            raise InputError(f"{self._folder.location} holds a sweep with other fixed settings; {cure}")
        return trials

    def _trial(self, point: Point, seed: int) -> Trial:
        words = [f"{key.rpartition('.')[2]}={value}" for key, value in point.items()]
        slug = re.sub(r"[^\w.=+-]+", "_", "-".join(words))[:_LONGEST_SLUG].replace("=", "_")
        folder = "-".join(filter(None, [f"{len(self._all):03d}", slug, f"seed_{seed}"]))
        trial = self._all.setdefault((identity(point), seed), Trial(folder, point, seed))
        trial.point = point  # as this command spells it
        return trial


def _read_trial(stored: dict[str, Any], version: int) -> Trial:
    return Trial(**{**upgraded_sweep_trial(stored, version), "point": public(stored["point"])})


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
