"""Telling what a user's constructor gave. Each kind of env has an adapter, and any other interface is translated to
one of these kinds here."""

from enum import Enum, auto
from typing import Any

import gymnasium

from raylearn.envs.batched.envpool import with_seeded_pool
from raylearn.envs.constructing import adapt


class EnvKind(Enum):
    SINGLE = auto()
    """A Gymnasium env, of which a run makes copies."""
    BATCH = auto()
    """A Gymnasium vector env, which steps many copies at once."""
    GAME = auto()
    """An env with several agents, in either of PettingZoo's interfaces."""


def recognized(built: Any) -> tuple[EnvKind, Any]:
    """The env's kind, and the env in that kind's interface. Raises SettingError if it is none that is supported."""
    if isinstance(built, gymnasium.vector.VectorEnv):
        return EnvKind.BATCH, with_seeded_pool(built)
    if callable(getattr(built, "observation_space", None)) and callable(getattr(built, "action_space", None)):
        return EnvKind.GAME, built
    return EnvKind.SINGLE, adapt(built)
