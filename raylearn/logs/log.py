"""What every kind of log gives: steps in their order, each in a stretch that is learned from or held out."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from rich.console import Console
from rich.progress import track

from raylearn.core import nest
from raylearn.logs.columns import Columns
from raylearn.models.spec import ModelSpec
from raylearn.records.experience import Experience
from raylearn.spaces.structure import HasSpaces

CHUNK_ROWS = 65_536
FEWEST_EPISODES = 20
"""With fewer, the rows are cut into blocks, and those are held out in place of episodes."""
_BLOCKS = 50
_MOST_BLOCK_ROWS = 5000
_HELD_OUT_EVERY = 5
_AMPLE_HELD_OUT_STEPS = 200_000


class LoggedSteps(NamedTuple):
    """Observations and actions are batches of an env's spaces."""

    observations: nest.Nest
    actions: nest.Nest
    rewards: np.ndarray
    next_observations: nest.Nest


class Course(NamedTuple):
    """How the rows of a whole log follow each other. Each field has an entry for each row."""

    is_step: np.ndarray
    """It has an observation, an action and a reward, and either terminates or has a next observation."""
    terminated: np.ndarray
    begins_episode: np.ndarray


class Log(ABC):
    name: str
    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    columns: Columns | None = None

    def __init__(self, course: Course) -> None:
        self._course = course
        self.rows = len(course.is_step)
        self.steps = int(course.is_step.sum())
        self.episodes = int(course.begins_episode.sum())
        self.has_blocks = self.episodes < FEWEST_EPISODES
        begins_part = course.begins_episode.copy()
        if self.has_blocks:
            begins_part[:: max(2, min(self.rows // _BLOCKS, _MOST_BLOCK_ROWS))] = True
        self._parts = begins_part.cumsum(dtype=np.int32) - 1
        """The number of each row's episode or block."""
        part_count = int(self._parts[-1]) + 1
        self.part_steps = max(1, round(self.steps / part_count))
        every = max(_HELD_OUT_EVERY, min(self.steps // _AMPLE_HELD_OUT_STEPS, part_count // FEWEST_EPISODES))
        self._is_held_out = self._parts % every == every - 1
        self._ended = course.terminated | np.append(~course.is_step[1:] | begins_part[1:], True)
        self.held_out_steps = int((course.is_step & self._is_held_out).sum())

    @abstractmethod
    def _read(self, rows: np.ndarray, env: HasSpaces) -> LoggedSteps:
        """The steps of these rows, which are in order and near each other."""

    def in_words(self) -> list[str]:
        counts = f"{self.rows:,} rows, {self.steps:,} steps, {self.episodes:,} episode{'s' * (self.episodes > 1)}"
        return [f"Read {self.name}: {counts}."]

    @property
    def learned_steps(self) -> int:
        return self.steps - self.held_out_steps

    def to_learn(self, model: ModelSpec) -> Iterator[Experience]:
        return self._experience(model, self._course.is_step & ~self._is_held_out)

    def held_out(self, model: ModelSpec) -> tuple[Experience, np.ndarray]:
        """Returns the steps, and the number of the episode or block of each."""
        is_wanted = self._course.is_step & self._is_held_out
        return Experience.concatenate(list(self._experience(model, is_wanted))), self._parts[is_wanted]

    def first_steps(self, model: ModelSpec, count: int) -> Experience:
        is_wanted = self._course.is_step & (self._course.is_step.cumsum() <= count)
        steps = Experience.concatenate(list(self._experience(model, is_wanted)))
        steps.ended[-1] = True
        return steps

    def _experience(self, model: ModelSpec, is_wanted: np.ndarray) -> Iterator[Experience]:
        """No model has played these steps, so its outputs are zeros."""
        has_bar = self.rows > 4 * CHUNK_ROWS and sys.stderr.isatty()
        firsts = range(0, self.rows, CHUNK_ROWS)
        for first in track(firsts, "Loading the log", console=Console(stderr=True), disable=not has_bar):
            rows = first + np.flatnonzero(is_wanted[first : first + CHUNK_ROWS])
            if not len(rows):
                continue
            steps = self._read(rows, model)
            observations, next_observations = (
                model.packer.pack(model.packer.given.conform(batch, (len(rows),)))
                for batch in (steps.observations, steps.next_observations)
            )
            outputs = np.zeros((len(rows), model.head_shape.output_width), np.float32)
            yield replace(
                Experience.unplayed(observations, model.actions.from_env(steps.actions), None, outputs),
                mask=model.actions.mask(observations),
                rewards=steps.rewards,
                terminated=self._course.terminated[rows],
                ended=self._ended[rows],
                next_observations=next_observations,
            )
