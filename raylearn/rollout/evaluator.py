"""Scoring the learner's weights beside the training."""

import io
import time
from collections.abc import Iterator
from typing import Annotated, NamedTuple

from raylearn.core.calls import Payload
from raylearn.core.interfaces import Weights
from raylearn.core.seeding import derive_seed
from raylearn.core.settings import RESETS_BEST, Count, PositiveCount, Settings, at_most
from raylearn.models.network import make_network
from raylearn.rollout.games import MOST_GAMES, Game, play_games
from raylearn.rollout.gif import GifWriter
from raylearn.rollout.task import Task

_SLICE_SECONDS = 0.5
_CLIP_FRAMES = 500
_CLIP_SIDE = 320


class EvaluationSettings(Settings):
    every_steps: PositiveCount = 10_000
    """Env steps between evaluations (250,000 for Atari). One that is due waits for the one before."""
    episodes: Annotated[Count, at_most(MOST_GAMES), RESETS_BEST] = 10
    """Greedy games in each. 0 turns evaluation off."""
    max_episode_steps: Annotated[PositiveCount, RESETS_BEST] = 10_000
    """A game is cut off here (27,000 for Atari, or at the env's own limit if that is higher)."""
    video: bool = False
    """Put a clip of each evaluation's first game in TensorBoard."""


class Clip(NamedTuple):
    gif: bytes
    width: int
    height: int


class Evaluated(NamedTuple):
    games: list[Game]
    clip: Clip | None


class Evaluator:
    """Plays in slices, so that a long evaluation is not taken for a hang. Between evaluations it has no
    state: the games' seeds follow from the run's seed and the step."""

    def __init__(self, task: Task, settings: EvaluationSettings) -> None:
        self._task, self._settings = task, settings
        self._network = make_network(task.model)
        rollout, seed = task.rollout, derive_seed(task.seed, "global", "evaluator")
        seats = rollout.seats(rollout.workers, min(settings.episodes, rollout.lanes), seed)
        self._envs = task.make_envs(seats, render=settings.video)
        self._playing: Iterator[None] = iter(())
        self._games: list[Game] = []
        self._file = io.BytesIO()
        self._writer = self._new_writer()

    def _new_writer(self) -> GifWriter:
        return GifWriter(self._file, self._envs.metadata, _CLIP_FRAMES, _CLIP_SIDE)

    def begin(self, weights: Payload[Weights], step: int) -> Evaluated | None:
        self._network.load(weights.content)
        self._file = io.BytesIO()
        self._writer = self._new_writer()
        first_seed = derive_seed(self._task.seed, "evaluation", step)
        self._games = [Game(first_seed + number) for number in range(self._settings.episodes)]
        self._playing = play_games(
            self._envs,
            self._task.model,
            self._network,
            self._games,
            self._settings.max_episode_steps,
            film=lambda number: self._writer if self._settings.video and number == 0 else None,
        )
        return self.advance()

    def advance(self) -> Evaluated | None:
        """Play on. None until all games are over."""
        deadline = time.monotonic() + _SLICE_SECONDS
        for _ in self._playing:
            if time.monotonic() > deadline:
                return None
        clip = Clip(self._file.getvalue(), *self._writer.size) if self._writer.frames else None
        return Evaluated(self._games, clip)

    def close(self) -> None:
        self._envs.close()
