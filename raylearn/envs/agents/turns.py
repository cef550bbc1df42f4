"""What a game tells its adapter."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Turn(NamedTuple):
    """An agent must act, or its life has ended."""

    agent: int
    observation: Any
    """None if the agent has terminated."""
    reward: float = 0.0
    """All that it was paid since its last action."""
    is_first: bool = False
    terminated: bool = False
    truncated: bool = False
    numbers: dict[str, float] | None = None
    """At a life's end, the numbers in its last `info`."""
    watched: Sequence[float] | None = None
    """The numbers of the game's `Watch`, since its last action."""
    team_reward: float | None = None
    """The mean of what its team was paid since then, if it has teammates and the game is one of training."""


class Turns(NamedTuple):
    """What came of a reset or a step."""

    turns: list[Turn]
    state: np.ndarray | None
    is_first: bool = False
    is_last: bool = False
    scores: list[float] | None = None
    """In the last of a game, the sum of each agent's rewards. It is None there if the env failed."""
    is_capped: bool = False
    """The game has reached the `max_steps` of its setup."""
    is_truncated: bool = False
    """The game's last step truncated a life."""
