"""Wrappers that bring an env into the form that training reads."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import InputError
from raylearn.envs.constructing import Env
from raylearn.spaces.leaves import MASK_KEY
from raylearn.spaces.observations import ObservationSpec

UNMASKED_KEY = "observation"
PREVIOUS_ACTION_KEY, PREVIOUS_REWARD_KEY = "previous_action", "previous_reward"
SIDE_KEY = "(side)"
ADDED_KEYS = {MASK_KEY, PREVIOUS_ACTION_KEY, PREVIOUS_REWARD_KEY, SIDE_KEY}
"""What may stand beside the env's own observation."""


class CostInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Safety-Gymnasium's `step` returns a cost after the reward. It goes into `info`, where a limit finds it."""

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        if type(result) is not tuple or len(result) != 6:
            return result
        observation, reward, cost, terminated, truncated, info = result
        return observation, reward, terminated, truncated, {**(info or {}), "cost": cost}


class ReadableLastObservation(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Nobody acts on the observation after a termination, so many envs give None, NaN or a state outside their space.
    A blank one takes its place."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._observations: ObservationSpec | None = None
        with suppress(InputError):  # a wrapper further out may turn it into a space that is supported
            self._observations = ObservationSpec(env.observation_space)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        observation, reward, terminated, truncated, info = result
        if terminated is False or not np.count_nonzero(terminated):
            return result
        if self._observations is not None:
            observation = readable_or_blank(self._observations, observation)
        elif observation is None:
            observation = self.observation_space.sample()
        return observation, reward, terminated, truncated, info


def readable_or_blank(spec: ObservationSpec, observation: Any) -> Any:
    with suppress(ValueError):
        if not spec.find_fault(spec.conform_each([observation])):
            return observation
    return spec.unflatten(nest.take(spec.blank(1), 0))


def has_mask(space: Any) -> bool:
    return isinstance(space, spaces.Dict) and MASK_KEY in space.spaces


def text_leaves(space: Any, path: nest.Path = ()) -> Iterator[nest.Path]:
    """Yields the paths of text inside a Dict or Tuple. MiniGrid's space for its mission is known by its dtype."""
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield from text_leaves(child, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space):
            yield from text_leaves(child, (*path, index))
    elif path and space.dtype is not None and space.dtype.kind in "US":
        yield path


def space_without_text(space: Any) -> Any:
    """In a Tuple an empty Dict keeps a leaf's place, so that a policy also reads the env's own observations."""
    left_out = list(text_leaves(space))

    def without(part: Any, path: nest.Path) -> Any:
        if isinstance(part, spaces.Dict):
            return spaces.Dict(
                [(key, without(part[key], (*path, key))) for key in part if (*path, key) not in left_out]
            )
        if isinstance(part, spaces.Tuple):
            return spaces.Tuple(without(child, (*path, index)) for index, child in enumerate(part))
        if path in left_out:
            return spaces.Dict()
        return part

    return without(space, ())


class WithoutText(gymnasium.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.left_out = list(text_leaves(env.observation_space))
        self.observation_space = space_without_text(env.observation_space)

    def observation(self, observation: Any) -> Any:
        return _part_in(self.observation_space, observation)


def without_text(env: Env) -> Env:
    if any(text_leaves(env.observation_space)):
        return WithoutText(env)
    return env


def _part_in(space: Any, value: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _part_in(child, value[key]) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_part_in, space, value))
    return value
