"""A Minari dataset, as an env that plays its episodes again."""

from pathlib import Path
from typing import Any

import gymnasium

from raylearn.core.errors import InputError, describe, import_extra


def load_dataset(name: str) -> Any:
    """From its folder, or from Minari's own by id. Nothing is downloaded."""
    minari = import_extra("minari", "minari", "A Minari dataset")
    folder = Path(name).expanduser()
    try:
        if folder.is_dir():
            return minari.MinariDataset(folder / "data" if (folder / "data").is_dir() else folder)
        return minari.load_dataset(name)
    except FileNotFoundError:
        cure = f"fetch it with `minari download {name}`, or name a function as file.py:function"
        raise InputError(f"there is no local Minari dataset {name!r}; {cure}") from None
    except Exception as error:  # each of its storage formats has errors of its own
        raise InputError(f"cannot read the Minari dataset {name!r}: {describe(error)}") from error


class Replaying(gymnasium.Env[Any, Any]):
    """Whatever action it is given, it goes on as was recorded. After the last episode comes the first."""

    def __init__(self, dataset: Any) -> None:
        self.observation_space, self.action_space = dataset.observation_space, dataset.action_space
        self._dataset = dataset
        self._episode: Any = None
        self._number, self._time = -1, 0

    def scripted_action(self) -> Any:
        return _at(self._episode.actions, self._time)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._number, self._time = (self._number + 1) % len(self._dataset), 0
        self._episode = self._dataset[self._number]
        return _at(self._episode.observations, 0), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        episode, time = self._episode, self._time
        self._time += 1
        is_cut = bool(episode.truncations[time]) or self._time == len(episode.rewards)
        observation = _at(episode.observations, self._time)
        return observation, float(episode.rewards[time]), bool(episode.terminations[time]), is_cut, self._info()

    def _info(self) -> dict[str, Any]:
        masks = (self._episode.infos or {}).get("action_mask")
        return {} if masks is None else {"action_mask": _at(masks, self._time)}


def _at(columns: Any, time: int) -> Any:
    if isinstance(columns, dict):
        return {key: _at(column, time) for key, column in columns.items()}
    return tuple(_at(column, time) for column in columns) if isinstance(columns, tuple) else columns[time]
