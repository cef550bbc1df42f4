"""Telling what a user's constructor gave. Each kind of env has an adapter, and any other interface is translated to
one of these kinds here."""

from enum import Enum, auto
from typing import Any

import gymnasium

from raylearn.envs.batched.envpool import with_seeded_pool
from raylearn.envs.constructing import adapt
from raylearn.envs.foreign.agents import ListedAgents, RLlibAgents, lists_agents
from raylearn.envs.foreign.batches import PlainBatch, StableBaselinesBatch, is_plain_batch


class EnvKind(Enum):
    SINGLE = auto()
    """A Gymnasium env, of which a run makes copies."""
    BATCH = auto()
    """A Gymnasium vector env, which steps many copies at once."""
    GAME = auto()
    """An env with several agents, in either of PettingZoo's interfaces."""


def recognized(built: Any, registered_limit: int | None = None) -> tuple[EnvKind, Any]:
    """The env's kind, and the env in that kind's interface. Raises SettingError if it is none that is supported."""
    ancestors = {ancestor.__name__ for ancestor in type(built).__mro__}
    if isinstance(built, gymnasium.vector.VectorEnv):
        return EnvKind.BATCH, with_seeded_pool(built)
    if callable(getattr(built, "observation_space", None)) and callable(getattr(built, "action_space", None)):
        return EnvKind.GAME, built
    if "VecEnv" in ancestors:
        return EnvKind.BATCH, StableBaselinesBatch(built)
    if is_plain_batch(built):
        return EnvKind.BATCH, PlainBatch(built)
    if lists_agents(built):
        return EnvKind.GAME, ListedAgents(built, registered_limit)
    if "MultiAgentEnv" in ancestors:
        return EnvKind.GAME, RLlibAgents(built)
    return EnvKind.SINGLE, adapt(built)
