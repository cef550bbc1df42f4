"""A Minari dataset, as an env that plays its episodes again."""

import re
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from raylearn.core.errors import InputError, describe, import_extra
from raylearn.envs import wrapper_stack, wrappers
from raylearn.envs.atari import ShrunkFrames
from raylearn.envs.constructing import Env
from raylearn.envs.factory import EnvFactory
from raylearn.spaces.observations import MASK_KEY
from raylearn.spaces.structure import leaf_spaces, space_layout

_SOURCES = "a function as file.py:function, a Minari dataset's folder, or the id of one that is on this machine"
_CHANGES_UNITS = re.compile(r"Normalize|Transform|Rescale|ClipReward")
_DATASET_ID = re.compile(r"[\w/.-]+-v\d+")


def load_dataset(name: str) -> Any:
    """Loads a dataset from its folder, or by id from Minari's own folder. Nothing is downloaded."""
    folder = Path(name).expanduser()
    if not folder.is_dir() and not _DATASET_ID.fullmatch(name):
        raise InputError(f"cannot take {name!r}; give {_SOURCES}")
    minari = import_extra("minari", "minari", "A Minari dataset")
    try:
        if folder.is_dir():
            return minari.MinariDataset(folder / "data" if (folder / "data").is_dir() else folder)
        return minari.load_dataset(name)
    except FileNotFoundError:
        cure = f"fetch it with `minari download {name}`, or name a function as file.py:function"
        raise InputError(f"there is no local Minari dataset {name!r}; {cure}") from None
    except Exception as error:  # each of its storage formats has errors of its own
        raise InputError(f"cannot read the Minari dataset {name!r}: {describe(error)}") from error


def as_trained_on(dataset: Any, factory: EnvFactory, action_space: Any) -> Env:
    """The dataset as an env that gives the same inputs as those of the run. Raises InputError if it cannot."""
    env: Env = DatasetEnv(dataset, (MASK_KEY, (factory.mask_key or MASK_KEY).partition("/")[0]))
    if unordered_layout(env.action_space, "action") == unordered_layout(action_space, "action"):
        env.action_space = action_space
    _require_same_wrappers(dataset, factory)
    if factory.is_atari:
        env = _as_preprocessed(env, dataset, factory)
    else:
        _refuse_jpeg(dataset)
    if any(wrappers.text_leaves(env.observation_space)):
        env = wrappers.WithoutText(env)
    env = factory.with_mask_in_info(wrappers.ReadableLastObservation(env))
    if factory.info_mask_width and env.reset(seed=0)[1].get(MASK_KEY) is None:
        cure = "record it with DataCollector(env, record_infos=True), from an env that has the mask in its info"
        raise InputError(f"the dataset has no action masks, and {factory.name} has; {cure}")
    return factory.with_history_and_mask(env)


def unordered_layout(space: Any, role: str) -> Any:
    """Minari sorts the keys of a Dict space."""
    if isinstance(space, spaces.Dict):
        return {key: unordered_layout(child, role) for key, child in space.items()}
    is_tuple = isinstance(space, spaces.Tuple)
    return [unordered_layout(child, role) for child in space] if is_tuple else space_layout(space, role)


def _require_same_wrappers(dataset: Any, factory: EnvFactory) -> None:
    recorded = {spec.name: spec.kwargs or {} for spec in getattr(dataset.env_spec, "additional_wrappers", ())}
    for name in filter(_CHANGES_UNITS.match, recorded):
        if name not in factory.layer_names:  # as a normalizer never is, since it has been taken out
            raise InputError(f"the dataset was recorded under {name}, so its units are not those that training sees")
    for kind, wrapper in zip(factory.wrapper_classes(), factory.settings.wrappers):
        name = getattr(kind, "__name__", str(kind))
        arguments = recorded.get(name, {})
        is_same = all(np.array_equal(arguments.get(key, value), value) for key, value in wrapper.kwargs.items())
        if (not isinstance(kind, type) or wrapper_stack.changes_steps(kind)) and not (name in recorded and is_same):
            cause = f"the dataset does not say that it was recorded with the same {name}, so its units may be others"
            raise InputError(f"{cause}. If it was, apply the wrapper in the function that env.id names")


def _refuse_jpeg(dataset: Any) -> None:
    from minari.dataset.minari_storage import is_image_space

    readable = wrappers.WithoutText(DatasetEnv(dataset, ())).observation_space
    if dataset.storage.jpeg_encoding and any(is_image_space(leaf) for _, leaf in leaf_spaces(readable, "observation")):
        cause = "the dataset's pictures are stored as JPEG, which blurs them"
        raise InputError(f"{cause}; record it with DataCollector(env, jpeg_encoding=False)")


def _as_preprocessed(env: Env, dataset: Any, factory: EnvFactory) -> Env:
    """Atari's frames lose more by being shrunk than by JPEG."""
    atari = factory.settings.atari
    if (env.observation_space.shape or ())[:2] in ((), (atari.size, atari.size)):
        return env
    frame_skip = getattr(dataset.env_spec, "kwargs", {}).get("frameskip", atari.frame_skip)
    if frame_skip != atari.frame_skip:
        raise InputError(f"the dataset's frameskip is {frame_skip}, and env.atari.frame_skip is {atari.frame_skip}")
    return ShrunkFrames(env, atari)


class DatasetEnv(gymnasium.Env[Any, Any]):
    """Whatever action it is given, it goes on as was recorded. A reset with a seed goes back to the first
    episode, which also follows the last."""

    def __init__(self, dataset: Any, info_keys: tuple[str, ...]) -> None:
        self.observation_space, self.action_space = dataset.observation_space, dataset.action_space
        self._dataset, self._info_keys = dataset, info_keys
        self._episode: Any = None
        self._number, self._time = -1, 0

    def scripted_action(self) -> Any:
        return _at(self._episode.actions, self._time)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._number, self._time = (self._number + 1) % len(self._dataset) if seed is None else 0, 0
        self._episode = self._dataset[self._number]
        return _at(self._episode.observations, 0), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        episode, time = self._episode, self._time
        self._time += 1
        is_cut = bool(episode.truncations[time]) or self._time == len(episode.rewards)
        observation = _at(episode.observations, self._time)
        return observation, float(episode.rewards[time]), bool(episode.terminations[time]), is_cut, self._info()

    def _info(self) -> dict[str, Any]:
        infos = self._episode.infos or {}
        return {key: _at(infos[key], self._time) for key in self._info_keys if key in infos}


def _at(columns: Any, time: int) -> Any:
    if isinstance(columns, dict):
        return {key: _at(column, time) for key, column in columns.items()}
    return tuple(_at(column, time) for column in columns) if isinstance(columns, tuple) else columns[time]
