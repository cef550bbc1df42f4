"""Playing as many episodes as an allowance pays for."""

import math
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence

from raylearn.evaluation.budget import Allowance
from raylearn.evaluation.player import Attempt, EpisodePlayer


class Spender:
    """What an episode will cost is known only once some have been played, so it plays them in pieces."""

    def __init__(self, player: EpisodePlayer, longest_steps: int) -> None:
        """No episode has more than `longest_steps`."""
        self._player = player
        self._longest_steps = longest_steps
        self.calls: Counter[str] = Counter()
        """The simulator's steps so far, by their purpose."""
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
            calls = self._player.step_calls
            began_at = time.monotonic()
            try:
                next(steps)
            except StopIteration:
                is_over = True
            self.calls[purpose] += self._player.step_calls - calls
            self.seconds += time.monotonic() - began_at
            yield

    def play(self, attempts: Sequence[Attempt], count: int, allowance: Allowance, purpose: str) -> Iterator[None]:
        """Brings the attempts to `count` episodes, or as near as is affordable. Each gets at least one."""
        unit = self._player.unit(attempts[0].fixture)
        if not all(attempt.episodes for attempt in attempts):
            first = max(unit, self._affordable(attempts, count, self.calls_left(allowance)))
            yield from self.counted(self._player.play(attempts, first), purpose)
        has_played = True
        while has_played:
            has_played = yield from self.play_further(attempts, count, self.calls_left(allowance), purpose)

    def play_further(
        self, attempts: Sequence[Attempt], count: int, calls: float, purpose: str
    ) -> Generator[None, None, bool]:
        """Plays one piece towards `count` episodes, for about `calls` at most. Returns whether it played any."""
        count = self._affordable(attempts, count, calls)
        has_hung = any(attempt.has_hung for attempt in attempts)  # each further episode could cost a timeout
        if has_hung or count <= min(len(attempt.episodes) for attempt in attempts):
            return False
        yield from self.counted(self._player.play(attempts, count), purpose)
        return True

    def episode_calls(self, attempt: Attempt) -> float:
        """Returns what one more of its episodes is likely to cost."""
        if not attempt.episodes:
            return self._longest_steps
        return self._player.episode_calls([episode.length for episode in attempt.episodes])

    def _affordable(self, attempts: Sequence[Attempt], count: int, calls: float) -> int:
        """The most episodes, up to `count`, that all attempts can be brought to."""
        unit = self._player.unit(attempts[0].fixture)
        each = [(self.episode_calls(own), len(own.episodes), self._player.replayed_episodes(own)) for own in attempts]

        def cost(total: int) -> float:
            return sum(price * (total - played + replayed) for price, played, replayed in each if total > played)

        count = math.ceil(count / unit) * unit
        while count and cost(count) > calls:
            count -= unit * max(1, count // unit // 16)
        return count
