"""Playing as many episodes as an allowance pays for."""

import math
import statistics
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence

from raylearn.evaluation.budget import Allowance
from raylearn.evaluation.player import Attempt, EpisodePlayer


class Spender:
    """What an episode will cost is known only once some have been played, so it plays them in pieces."""

    def __init__(self, player: EpisodePlayer, longest_steps: int) -> None:
        """No episode has more than `longest_steps`."""
        self._player, self._longest_steps = player, longest_steps
        self.calls: Counter[str] = Counter()
        """By their purpose."""
        self.seconds = 0.0

    def calls_left(self, allowance: Allowance) -> float:
        """The seconds are turned into calls at the pace so far."""
        calls = self.calls.total()
        if self.seconds and calls and allowance.seconds < math.inf:
            return min(allowance.calls, allowance.seconds * calls / self.seconds) - calls
        return allowance.calls - calls

    def counted(self, steps: Iterator[None], purpose: str) -> Iterator[None]:
        """Counts the calls and the time of each step. The time between steps is the caller's."""
        is_over = False
        while not is_over:
            calls, began_at = self._player.step_calls, time.monotonic()
            is_over = next(steps, True) is not None
            self.calls[purpose] += self._player.step_calls - calls
            self.seconds += time.monotonic() - began_at
            yield

    def play(self, attempts: Sequence[Attempt], count: int, allowance: Allowance, purpose: str) -> Iterator[None]:
        """Brings the attempts to `count` episodes, or as near as is affordable. Each gets at least one."""
        unit = self._player.unit(attempts[0].fixture)
        if not all(attempt.episodes for attempt in attempts):
            first = max(unit, self._affordable(attempts, count, self.calls_left(allowance)))
            yield from self.counted(self._player.play(attempts, first), purpose)
        while (yield from self.play_further(attempts, count, self.calls_left(allowance), purpose)):
            pass

    def play_further(
        self, attempts: Sequence[Attempt], count: int, calls: float, purpose: str
    ) -> Generator[None, None, bool]:
        """One piece towards `count` episodes, for about so many calls at most. Returns whether it played any."""
        count = self._affordable(attempts, count, calls)
        has_hung = any(attempt.has_hung for attempt in attempts)  # each further episode could cost a timeout
        if has_hung or count <= min(len(attempt.episodes) for attempt in attempts):
            return False
        yield from self.counted(self._player.play(attempts, count), purpose)
        return True

    def episode_calls(self, attempt: Attempt) -> float:
        """All copies of a batch step until the last one has ended."""
        lengths = [episode.length for episode in attempt.episodes]
        if not lengths:
            return self._longest_steps
        if self._player.envs.shares_seed:
            return (max(lengths) + 1) * (1 + self._player.habits.is_staggered)
        return max(1.0, statistics.fmean(lengths))

    def _affordable(self, attempts: Sequence[Attempt], count: int, calls: float) -> int:
        """The most episodes, up to `count`, that all attempts can be brought to."""
        unit = self._player.unit(attempts[0].fixture)
        each = [(self.episode_calls(own), len(own.episodes), self._player.replayed_episodes(own)) for own in attempts]

        def cost(total: int) -> float:
            return sum(price * (total - played + replayed) for price, played, replayed in each if total > played)

        count = -(-count // unit) * unit
        while count and cost(count) > calls:
            count -= unit * max(1, count // unit // 16)
        return count
