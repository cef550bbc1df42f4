"""Telling a network that plays for opposed teams which of them it is playing for."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from raylearn.envs.constructing import Env
from raylearn.envs.wrappers import SIDE_KEY, UNMASKED_KEY


def space_with_side(space: Any, side_count: int) -> spaces.Dict:
    """The side joins the keys of a Dict, so that the env's own leaves keep their names."""
    if _has_room(space):
        own = [*space.spaces.items()]
    else:
        own = [(UNMASKED_KEY, space)]
    return spaces.Dict([*own, (SIDE_KEY, spaces.Discrete(side_count))])


def space_without_side(space: spaces.Dict) -> Any:
    own = [(key, child) for key, child in space.spaces.items() if key != SIDE_KEY]
    if [key for key, _ in own] == [UNMASKED_KEY]:
        return space[UNMASKED_KEY]
    return spaces.Dict(own)


def with_side(space: Any, observation: Any, side: int | np.ndarray) -> dict[str, Any]:
    """`space` is that of the observation, which may also be a batch."""
    if _has_room(space) and isinstance(observation, Mapping):
        return {**observation, SIDE_KEY: side}
    return {UNMASKED_KEY: observation, SIDE_KEY: side}


def _has_room(space: Any) -> bool:
    return isinstance(space, spaces.Dict) and [*space.spaces] != [UNMASKED_KEY]


class WithSide(gymnasium.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: Env, side: int, side_count: int) -> None:
        super().__init__(env)
        self._side, self.observation_space = side, space_with_side(env.observation_space, side_count)

    def observation(self, observation: Any) -> dict[str, Any]:
        return with_side(self.env.observation_space, observation, self._side)
