"""A Minari dataset as a log."""

from typing import Any

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import InputError
from raylearn.envs.minari_dataset import load_dataset
from raylearn.logs.log import Course, Log, LoggedSteps
from raylearn.spaces.structure import HasSpaces


class DatasetLog(Log):
    def __init__(self, name: str) -> None:
        self._dataset = dataset = load_dataset(name)
        if not dataset.total_steps:
            raise InputError(f"{name} is empty")
        self.name = str(dataset.id)
        self.observation_space = dataset.observation_space
        self.action_space = dataset.action_space
        terminations = [np.asarray(episode.terminations, np.bool_) for episode in dataset.iterate_episodes()]
        terminated = np.concatenate(terminations)
        lengths = np.array([len(own) for own in terminations])
        self._first_rows = lengths.cumsum() - lengths
        begins_episode = np.isin(np.arange(len(terminated)), self._first_rows)
        super().__init__(Course(np.ones_like(terminated), terminated, begins_episode))

    def in_words(self) -> list[str]:
        return [*super().in_words(), f"Observation: {self.observation_space}.", f"Action: {self.action_space}."]

    def _read(self, rows: np.ndarray, env: HasSpaces) -> LoggedSteps:
        episodes = np.searchsorted(self._first_rows, rows, side="right") - 1
        numbers, firsts = np.unique(episodes, return_index=True)
        parts: list[Any] = []
        for number, own_rows in zip(numbers.tolist(), np.split(rows, firsts[1:])):
            episode = self._dataset[number]
            times = own_rows - self._first_rows[number]
            rewards = np.asarray(episode.rewards, np.float64)[times]
            if not np.isfinite(rewards).all():
                raise InputError(f"episode {number} of {self.name} has a reward that is NaN or infinite")
            observations = [nest.take(episode.observations, own) for own in (times, times + 1)]
            parts.append((observations[0], nest.take(episode.actions, times), rewards, observations[1]))
        return LoggedSteps(*nest.concatenate(parts))
