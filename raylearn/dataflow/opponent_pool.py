"""Past versions of the policies, which are met in proportion to how hard they are (Vinyals et al. 2019)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from raylearn.core.seeding import derive_seed
from raylearn.envs.agents.settings import AgentSettings
from raylearn.records.messages import Snapshot, State, Weights

_RECENT_GAMES = 200
_LEAST_PRIORITY = 0.01  # an opponent that is always beaten may become hard again


@dataclass
class _Entry:
    number: int
    steps: int
    weights: list[Weights]
    win_rate: float = 0.5
    """The newest weights' share of wins in about the last `_RECENT_GAMES` against it. A draw is half a win."""
    games: int = 0


class OpponentPool:
    def __init__(self, settings: AgentSettings, seed: int, saved: State | None) -> None:
        self._size = settings.pool_size
        self._every_steps = settings.snapshot_steps
        self._generator = np.random.default_rng(seed)
        self._entries: list[_Entry] = []
        if saved:
            self._entries = [_Entry(**entry) for entry in saved["entries"]]
            self._generator.bit_generator.state = saved["generator"]
        self._make_room()

    @staticmethod
    def of_run(settings: AgentSettings, seed: int, checkpoint: State | None) -> "OpponentPool | None":
        """Only a run with self-play has a pool."""
        if not settings.self_play:
            return None
        saved = None
        if checkpoint:
            saved = checkpoint["flow"]["pool"]
        return OpponentPool(settings, derive_seed(seed, "pool"), saved)

    def is_due(self, steps: int) -> bool:
        """Whether the run has passed a multiple of `agents.snapshot_steps` since the newest snapshot."""
        newest_steps = 0
        if self._entries:
            newest_steps = self._entries[-1].steps
        return steps // self._every_steps > newest_steps // self._every_steps

    def add(self, steps: int, weights: Sequence[Weights]) -> None:
        """A3C's weights may be a view of memory that goes on changing, so they are copied."""
        number = 1
        if self._entries:
            number = self._entries[-1].number + 1
        frozen: list[Weights] = [{**own, "parameters": own["parameters"].copy(), "shared": {}} for own in weights]
        self._entries.append(_Entry(number=number, steps=steps, weights=frozen))
        self._make_room()

    def draw(self) -> Snapshot | None:
        if not self._entries:
            return None
        priorities = np.array([(1 - entry.win_rate) ** 2 + _LEAST_PRIORITY for entry in self._entries])
        entry = self._entries[self._generator.choice(len(priorities), p=priorities / priorities.sum())]
        return Snapshot(entry.number, entry.weights)

    def spread(self, count: int) -> list[Snapshot]:
        """Returns at most `count` snapshots, evenly spaced from the newest to the oldest."""
        places = np.linspace(len(self._entries) - 1, 0, min(count, len(self._entries))).round().astype(int)
        return [Snapshot(self._entries[place].number, self._entries[place].weights) for place in places]

    def record(self, games: Iterable[tuple[int, float]]) -> None:
        entries = {entry.number: entry for entry in self._entries}
        for number, outcome in games:
            if number in entries:  # the snapshot may have left the pool during the game
                entry = entries[number]
                entry.games += 1
                entry.win_rate += (outcome - entry.win_rate) / min(entry.games + 1, _RECENT_GAMES)

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {"pool_size": len(self._entries)}
        win_rates = [entry.win_rate for entry in self._entries if entry.games]
        if win_rates:
            metrics["pool_win_rate"] = float(np.mean(win_rates))
        return metrics

    def state_dict(self) -> State:
        return {
            "entries": [dict(vars(entry)) for entry in self._entries],
            "generator": self._generator.bit_generator.state,
        }

    def _make_room(self) -> None:
        """Drops the opponents that are easiest to beat, but never the newest."""
        while len(self._entries) > self._size:
            win_rates = [entry.win_rate for entry in self._entries[:-1]]
            del self._entries[int(np.argmax(win_rates))]
