"""Scoring the learner's weights beside the training."""

import io
import math
import statistics
import time
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from raylearn.core.calls import Payload
from raylearn.core.interfaces import Weights
from raylearn.core.seeding import derive_seed
from raylearn.core.settings import RESETS_BEST, Count, PositiveCount, Settings, at_most
from raylearn.models.network import make_network
from raylearn.rollout.choosers import ModelChooser
from raylearn.rollout.games import MOST_GAMES, Game, play_games
from raylearn.rollout.gif import GifWriter
from raylearn.rollout.task import Task

_SLICE_SECONDS = 0.5
_CLIP_FRAMES = 500
_CLIP_SIDE = 320
_MOST_FURTHER_GAMES = 1000
_CHEAP_GAMES = 100


def _env_keys(source: Any) -> Any:
    return {"id": source} if isinstance(source, str) or callable(source) else source


class EvaluationSettings(Settings):
    env: Annotated[dict[str, Any], BeforeValidator(_env_keys), RESETS_BEST] = Field(default={})
    """Keys of `env` that differ for evaluation, such as `evaluation.env.kwargs.history=1`. They decide the best
    checkpoint and `stop.score`, and `evaluate` uses them."""
    every_steps: PositiveCount = 10_000
    """Env steps between evaluations (250,000 for Atari). One that is due waits for the one before."""
    episodes: Annotated[Count, at_most(MOST_GAMES), RESETS_BEST] = 10
    """Greedy games in each. 0 turns evaluation off."""
    confirm_steps: Annotated[Count, at_most(10**9)] = 10_000
    """Weights that would be the best, or reach `stop.score`, play further games for about this many steps, up to
    1,000 games, and the mean of all counts. Below `stop.score`, long games that all scored the same are believed.
    0 believes any."""
    max_episode_steps: Annotated[PositiveCount, RESETS_BEST] = 10_000
    """A game is cut off here (27,000 for Atari, or at the env's own limit if that is higher)."""
    video: bool = False
    """Put a clip of each evaluation's first game in TensorBoard."""


class Stakes(NamedTuple):
    """The mean scores that would make a new best, and stop the run."""

    best: float
    goal: float


class Clip(NamedTuple):
    gif: bytes
    width: int
    height: int


class Evaluated(NamedTuple):
    games: list[Game]
    further_games: list[Game]
    clip: Clip | None


class Evaluator:
    """Plays in slices, so that a long evaluation is not taken for a hang. Between evaluations it has no
    state: the games' seeds follow from the run's seed and the step."""

    def __init__(self, task: Task, settings: EvaluationSettings) -> None:
        self._task, self._settings = task, settings
        self._network = make_network(task.model)
        rollout, seed = task.rollout, derive_seed(task.seed, "global", "evaluator")
        seats = rollout.evaluator_seats(min(settings.episodes, rollout.games_at_once), seed)
        self._envs = task.make_envs(seats, render=settings.video)
        self._playing: Iterator[None] = iter(())
        self._games: list[Game] = []
        self._further_games: list[Game] = []
        self._new_clip()

    def _new_clip(self) -> None:
        self._file = io.BytesIO()
        self._writer = GifWriter(self._file, self._envs.metadata, _CLIP_FRAMES, _CLIP_SIDE)

    def begin(self, weights: Payload[Weights], step: int, stakes: Stakes) -> Evaluated | None:
        self._network.load(weights.content)
        self._new_clip()
        first_seed = derive_seed(self._task.seed, "evaluation", step)
        self._games = [Game(first_seed + number) for number in range(self._settings.episodes)]
        self._further_games = []
        self._playing = self._play(stakes)
        return self.advance()

    def _play(self, stakes: Stakes) -> Iterator[None]:
        chooser = ModelChooser(self._task.model, self._network)
        play = partial(play_games, self._envs, chooser, max_steps=self._settings.max_episode_steps)
        yield from play(self._games, film=lambda number: self._writer if self._settings.video and number == 0 else None)
        if count := self._further_count(stakes):
            next_seed = self._games[-1].seed + 1
            self._further_games = [Game(next_seed + number) for number in range(count)]
            yield from play(self._further_games)

    def _further_count(self, stakes: Stakes) -> int:
        """A few equal scores may hide a rare disaster. They are believed only where games are long and the run goes
        on, since a solved task would otherwise pay for further games at every evaluation."""
        scores = [game.score for game in self._games]
        mean = statistics.fmean(scores)
        count = math.ceil(self._settings.confirm_steps / statistics.fmean(game.length for game in self._games))
        is_believed = len(set(scores)) == 1 and count < _CHEAP_GAMES
        needs_more = mean >= stakes.goal or (mean >= stakes.best and not is_believed)
        return min(count, _MOST_FURTHER_GAMES) if needs_more else 0

    def advance(self) -> Evaluated | None:
        """Play on. None until all games are over."""
        deadline = time.monotonic() + _SLICE_SECONDS
        for _ in self._playing:
            if time.monotonic() > deadline:
                return None
        clip = Clip(self._file.getvalue(), *self._writer.size) if self._writer.frames else None
        return Evaluated(self._games, self._further_games, clip)

    def close(self) -> None:
        self._envs.close()
