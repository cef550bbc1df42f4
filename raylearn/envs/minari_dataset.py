"""Reading the episodes of a Minari dataset, with the observations that the run's env would have given."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import ContractError, InputError, describe, import_extra
from raylearn.envs import masks, wrapper_stack, wrappers
from raylearn.envs.atari import shrunk_frame, shrunk_space
from raylearn.envs.factory import EnvFactory
from raylearn.envs.history import Previous, with_previous
from raylearn.spaces.leaves import MASK_KEY
from raylearn.spaces.observations import Observations, ObservationSpec
from raylearn.spaces.structure import leaf_spaces, space_layout

if TYPE_CHECKING:
    from minari import EpisodeData, MinariDataset

_SOURCES = "a function as file.py:function, a Minari dataset's folder, or the id of one that is on this machine"
_CHANGES_UNITS = re.compile(r"Normalize|Transform|Rescale|ClipReward")
_DATASET_ID = re.compile(r"[\w/.-]+-v\d+")


def is_dataset(source: object) -> bool:
    """Whether it names a Minari dataset, by its folder or by its id."""
    if not isinstance(source, str):
        return False
    folder = Path(source).expanduser()
    if folder.is_dir():
        return (folder / "metadata.json").is_file() or (folder / "data" / "metadata.json").is_file()
    return bool(_DATASET_ID.fullmatch(source))


def load_dataset(name: str) -> "MinariDataset":
    """Loads a dataset from its folder, or by id from Minari's own folder. Nothing is downloaded."""
    folder = Path(name).expanduser()
    if not folder.is_dir() and not _DATASET_ID.fullmatch(name):
        raise InputError(f"cannot take {name!r}; give {_SOURCES}")
    minari = import_extra("minari", "minari", "A Minari dataset")
    try:
        if (folder / "data").is_dir():
            return minari.MinariDataset(folder / "data")
        if folder.is_dir():
            return minari.MinariDataset(folder)
        return minari.load_dataset(name)
    except FileNotFoundError:
        cure = f"fetch it with `minari download {name}`, or name a function as file.py:function"
        raise InputError(f"there is no local Minari dataset {name!r}; {cure}") from None
    except Exception as error:  # each of its storage formats has errors of its own
        raise InputError(f"cannot read the Minari dataset {name!r}: {describe(error)}") from error


class RecordedEpisode(NamedTuple):
    observations: Observations
    """They have one row more than there are steps."""
    actions: list[Any]
    """As they were recorded, and not yet checked."""
    rewards: np.ndarray
    is_terminated: bool
    is_whole: bool
    """False if fewer steps were asked for than it has."""


class DatasetReader:
    """Its spaces are those of the episodes that it gives, which the caller has to hold against the run's."""

    def __init__(self, dataset: "MinariDataset", factory: EnvFactory) -> None:
        """Raises InputError if the dataset's units or pictures are not those that training sees."""
        self._dataset = dataset
        self._factory = factory
        (self._view,) = factory.policy_views
        _require_same_wrappers(dataset, factory)
        own_space = wrappers.space_without_text(dataset.observation_space)
        self._shrinks = factory.is_atari and _needs_shrinking(dataset, factory)
        if self._shrinks:
            own_space = shrunk_space(own_space, factory.settings.atari)
        elif not factory.is_atari:
            _refuse_jpeg(dataset, own_space)
        self._frame_spec = ObservationSpec(own_space)
        self.action_space = dataset.action_space
        self._history_space = factory.history.space(own_space, self.action_space)
        self.observation_space = self._view.mask.space(self._history_space)

    def episodes(self, most_steps: int) -> Iterator[RecordedEpisode]:
        """Raises ValueError or ContractError for an observation or a mask that is not of its space."""
        for number in range(len(self._dataset)):
            episode = self._dataset[number]
            ends = np.flatnonzero(episode.terminations | episode.truncations)
            length = int(min([*(ends + 1), len(episode.rewards)]))
            steps = min(length, most_steps)
            if steps:
                yield self._read(episode, steps, is_whole=steps == length)
            most_steps -= steps
            if not most_steps:
                return

    def _read(self, episode: "EpisodeData", steps: int, is_whole: bool) -> RecordedEpisode:
        is_terminated = bool(episode.terminations[steps - 1])
        actions = [_at(episode.actions, time) for time in range(steps)]
        rewards = np.asarray(episode.rewards[:steps], np.float64)
        frames = [self._frame(episode, time) for time in range(steps + 1)]
        if is_terminated:
            frames[-1] = wrappers.readable_or_blank(self._frame_spec, frames[-1])
        batch = self._with_history(self._frame_spec.conform_each(frames), actions, rewards)
        if self._view.mask.width:
            flags = [self._flags(episode, time, is_needed=True) for time in range(steps)]
            if is_terminated:  # no action follows, and many envs have no true mask to give there
                flags.append(np.ones_like(flags[0]))
            else:
                flags.append(self._flags(episode, steps, is_needed=not is_whole))
            batch = self._view.mask.joined(batch, np.stack(flags))
        observations = ObservationSpec(self.observation_space).flatten(batch)
        return RecordedEpisode(observations, actions, rewards, is_terminated, is_whole)

    def _frame(self, episode: "EpisodeData", time: int) -> Any:
        frame = _at(episode.observations, time)
        if self._shrinks:
            return shrunk_frame(frame, self._factory.settings.atari)
        return frame

    def _with_history(self, frames: Observations, actions: list[Any], rewards: np.ndarray) -> nest.Nest:
        history = self._factory.history
        if history.depth > 1:
            stacks = [history.first_stacks(nest.take(frames, slice(1)))]
            for time in range(1, len(actions) + 1):
                stacks.append(history.next_stacks(stacks[-1], nest.take(frames, slice(time, time + 1))))
            frames = nest.concatenate(stacks)
        previous = Previous(history, self._view.action_space)  # whose keys are in the order that training has
        rows = [previous.at_start(rows=1)]
        rows += [
            previous.of_actions(action, 1) | previous.of_rewards(reward) for action, reward in zip(actions, rewards)
        ]
        return with_previous(self._history_space, self._frame_spec.unflatten(frames), nest.concatenate(rows))

    def _flags(self, episode: "EpisodeData", time: int, is_needed: bool) -> np.ndarray:
        place, infos = self._view.mask, episode.infos or {}
        keys = {MASK_KEY, (place.key or MASK_KEY).partition("/")[0]}
        info = {key: _at(infos[key], time) for key in keys if key in infos}
        mask = masks.given_mask(place.key, _at(episode.observations, time), info)
        if mask is not None:
            return masks.flat_mask(mask, self._view.action_space)
        if not time:
            cure = "record it with DataCollector(env, record_infos=True), from an env that has the mask in its info"
            raise InputError(f"the dataset has no action masks, and {self._factory.name} has; {cure}")
        if is_needed:
            raise ContractError(masks.MISSING)
        return np.ones(place.width, np.int8)


def unordered_layout(space: Any, role: str) -> Any:
    """Minari sorts the keys of a Dict space."""
    if isinstance(space, spaces.Dict):
        return {key: unordered_layout(child, role) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return [unordered_layout(child, role) for child in space]
    return space_layout(space, role)


def _require_same_wrappers(dataset: "MinariDataset", factory: EnvFactory) -> None:
    recorded = {spec.name: spec.kwargs or {} for spec in getattr(dataset.env_spec, "additional_wrappers", ())}
    for name in filter(_CHANGES_UNITS.match, recorded):
        if name not in factory.layout.wrapper_names:  # as a normalizer never is, since it has been taken out
            raise InputError(f"the dataset was recorded under {name}, so its units are not those that training sees")
    for wrapper, settings in zip(factory.wrapper_classes(factory.layout.kind), factory.settings.wrappers):
        if isinstance(wrapper, type) and not wrapper_stack.changes_steps(wrapper):
            continue
        name = getattr(wrapper, "__name__", str(wrapper))
        arguments = recorded.get(name, {})
        is_same = all(np.array_equal(arguments.get(key, value), value) for key, value in settings.kwargs.items())
        if name not in recorded or not is_same:
            cause = f"the dataset does not say that it was recorded with the same {name}, so its units may be others"
            raise InputError(f"{cause}. If it was, apply the wrapper in the function that env.id names")


def _refuse_jpeg(dataset: "MinariDataset", space: spaces.Space[Any]) -> None:
    """This is not for Atari, whose frames lose more by being shrunk than by JPEG."""
    from minari.dataset.minari_storage import is_image_space

    if dataset.storage.jpeg_encoding and any(is_image_space(leaf) for _, leaf in leaf_spaces(space, "observation")):
        cause = "the dataset's pictures are stored as JPEG, which blurs them"
        raise InputError(f"{cause}; record it with DataCollector(env, jpeg_encoding=False)")


def _needs_shrinking(dataset: "MinariDataset", factory: EnvFactory) -> bool:
    atari = factory.settings.atari
    if (dataset.observation_space.shape or ())[:2] in ((), (atari.size, atari.size)):
        return False
    frame_skip = getattr(dataset.env_spec, "kwargs", {}).get("frameskip", atari.frame_skip)
    if frame_skip != atari.frame_skip:
        raise InputError(f"the dataset's frameskip is {frame_skip}, and env.atari.frame_skip is {atari.frame_skip}")
    return True


def _at(columns: Any, time: int) -> Any:
    if isinstance(columns, dict):
        return {key: _at(column, time) for key, column in columns.items()}
    if isinstance(columns, tuple):
        return tuple(_at(column, time) for column in columns)
    return columns[time]
