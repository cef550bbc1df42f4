"""Playing whole episodes with fixed weights."""

import math
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import EnvLostError
from raylearn.core.observations import Observations
from raylearn.core.packer import FaultyObservationError
from raylearn.core.seeding import seed_global_generators
from raylearn.envs.batch import BatchEnv
from raylearn.rollout.gif import GifWriter
from raylearn.rollout.selectors import ActionSelector

MOST_EPISODES = 100_000
_TIMED_OUT = re.compile(r"no answer for|did not answer within")  # in this process, and in an env's own
GifFactory = Callable[[int], GifWriter | None]
"""Gives the episode of this number a GIF to fill, or none."""


@dataclass
class Episode:
    seed: int
    score: float = 0.0
    """The sum of its rewards until it ended, was cut off or failed."""
    length: int = 0
    capped: bool = False
    """The episode was still going at the step limit."""
    numbers: dict[str, float] = field(default_factory=dict)
    """The numbers in its last `info`."""
    failure: str = ""
    """Why the env could not finish it; empty if it could."""
    checksum: int = 0
    """A checksum of its observations, which tells whether the seeds made a difference."""
    match: int = 0
    """With several agents: the number of its `Match`."""
    agent_scores: dict[str, float] = field(default_factory=dict)
    """With several agents: the score of each that is being evaluated. `score` is their mean."""
    outcome: float | None = None
    """Against another team: 1 for a win, a half for a draw and 0 for a loss."""

    @property
    def has_hung(self) -> bool:
        return bool(_TIMED_OUT.search(self.failure))


def counted_scores(episodes: Sequence[Episode], worst_elsewhere: float = math.inf) -> list[float]:
    """An episode that failed counts as the worst that is known, so that failing can never pay."""
    worst = min([worst_elsewhere, *(episode.score for episode in episodes)])
    return [worst if episode.failure else episode.score for episode in episodes]


def describe_failures(episodes: Sequence[Episode]) -> str:
    """Returns an empty text if none failed."""
    if not (failed := [episode for episode in episodes if episode.failure]):
        return ""
    first = f"the one with seed {failed[0].seed}, after {failed[0].length:,} steps: {failed[0].failure}"
    return f"{len(failed):,} of {len(episodes):,} episodes failed, and count as the worst score seen; first {first}"


class EpisodeBatch(Protocol):
    """One episode in each of the first copies of some envs."""

    def play(self, max_steps: int, writers: list[GifWriter | None]) -> Iterator[None]: ...

    def fail(self, failure: str) -> None:
        """Ends all episodes that go on."""


class EvaluationEnvs:
    """Envs in which episodes are played side by side. They are opened anew if one of their processes is lost."""

    def __init__(self, open_envs: Callable[[], BatchEnv]) -> None:
        self._open_envs, self.envs = open_envs, open_envs()
        self._earlier_calls = 0

    @property
    def step_calls(self) -> int:
        return self._earlier_calls + self.envs.step_calls

    def close(self) -> None:
        self.envs.close()

    def were_identical(self, episodes: Sequence[Episode]) -> bool:
        """Whether the seeds made no difference. Copies of an env that ignores its seed go through the same episodes
        in step, so only episodes that were played side by side are compared."""
        size = self.envs.copies if self.envs.copies > 1 else len(episodes)
        batches = (episodes[first : first + size] for first in range(0, len(episodes), size))
        return len(episodes) > 1 and all(
            len({(episode.checksum, episode.score) for episode in each}) == 1 for each in batches
        )

    def play(
        self, selector: ActionSelector, episodes: list[Episode], max_steps: int, film: GifFactory = lambda _: None
    ) -> Iterator[None]:
        """Fills in `episodes`, and yields after every step. All are played to their end from their own seed, so unless
        the env draws on the global generators, it makes no difference how many run side by side."""
        return self.play_batches(lambda envs, some: _SingleAgentBatch(envs, selector, some), episodes, max_steps, film)

    def play_batches(
        self,
        make_batch: Callable[[BatchEnv, list[Episode]], EpisodeBatch],
        episodes: list[Episode],
        max_steps: int,
        film: GifFactory,
    ) -> Iterator[None]:
        for first in range(0, len(episodes), self.envs.copies):
            if self.envs.closed:
                self._earlier_calls, self.envs = self.step_calls, self._open_envs()
            batch = make_batch(self.envs, some := episodes[first : first + self.envs.copies])
            writers = [film(first + copy) for copy in range(len(some))]
            try:
                yield from batch.play(max_steps, writers)
            except EnvLostError as error:
                batch.fail(str(error))
            finally:
                for writer in filter(None, writers):
                    writer.close()


class _SingleAgentBatch:
    """One episode in each env. `slots` are those whose episodes go on, and the observations have a row for each."""

    def __init__(self, envs: BatchEnv, selector: ActionSelector, episodes: list[Episode]) -> None:
        self._envs, self._selector, self._packer, self.episodes = envs, selector, selector.spec.packer, episodes
        self.slots, self._scores, self._steps = np.arange(len(episodes)), np.zeros(len(episodes)), 0
        self._observations: Observations = {}
        self._have_differed = False

    def play(self, max_steps: int, writers: list[GifWriter | None]) -> Iterator[None]:
        seeds = [episode.seed for episode in self.episodes]
        self._selector.begin(seeds)
        seed_global_generators(seeds[0])
        self._observations = self._envs.reset(seeds).observations
        self.end(np.array([bool(ending.failure) for ending in self._envs.episode_ends(self.slots.tolist())]))
        while self._pack_observations() and self._steps < max_steps:
            for slot in self.slots if any(writers) else ():
                if (writer := writers[slot]) is not None and writer.wants_frame():
                    writer.add(self._envs.render(int(slot)))
            self._step()
            yield
        for slot in self.slots:
            self.episodes[slot].capped = True
        self.end(np.ones(len(self.slots), np.bool_))
        for episode, ending in zip(self.episodes, self._envs.episode_ends(range(len(self.episodes)))):
            episode.failure = ending.failure or episode.failure
            episode.numbers = {} if episode.failure else ending.numbers

    def _step(self) -> None:
        if not self._have_differed:
            for values in self._observations.values():
                for slot, row in zip(self.slots.tolist(), values):
                    self.episodes[slot].checksum = zlib.crc32(
                        row if type(row) is bytes else row.tobytes(), self.episodes[slot].checksum
                    )
            # That settles it, and for a batched simulator this loop would cost more than its step.
            self._have_differed = self._envs.shares_seed and len({episode.checksum for episode in self.episodes}) > 1
        self._envs.send(self._selector.select(self._envs, self._observations, self.slots), self.slots)
        _, self._observations, rewards, terminated, truncated, *_ = self._envs.receive()
        self._steps += 1
        is_finite = np.isfinite(rewards)
        self._scores[self.slots] += np.where(is_finite, rewards, 0)
        self.end(~is_finite, "its reward is NaN or infinite")
        self.end((terminated | truncated)[is_finite])

    def _pack_observations(self) -> bool:
        """An episode fails if the model cannot take its observation. Returns whether any goes on."""
        while len(self.slots):
            try:
                self._observations = self._packer.pack(self._observations)
                return True
            except FaultyObservationError as error:
                self.end(np.arange(len(self.slots)) == error.fault.row, str(error))
        return False

    def fail(self, failure: str) -> None:
        self.end(np.ones(len(self.slots), np.bool_), failure)

    def end(self, has_ended: np.ndarray, failure: str = "") -> None:
        if has_ended.any():
            for slot in self.slots[has_ended]:
                episode = self.episodes[slot]
                episode.score, episode.length, episode.failure = float(self._scores[slot]), self._steps, failure
            self.slots, self._observations = self.slots[~has_ended], nest.take(self._observations, ~has_ended)
