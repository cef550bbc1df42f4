"""What envs that were opened for evaluation are told about an episode, and what they tell of it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from raylearn.envs.tallies import Tallies

SOLE_AGENT = ""
"""The name of the agent in an env that has one."""


class EpisodeSetup(NamedTuple):
    """What differs from training in one episode."""

    scripted: Mapping[str, str]
    """For each agent that a script plays, that script's name."""
    opening_moves: int = 0
    """So many steps at the start of a game are played at random."""
    max_steps: int | None = None
    tallied: tuple[str, ...] = ()
    """The names in `info` that are followed at every step."""
    notes_rewards: bool = False
    """Whether every reward is kept: in each copy of a game, and in the first copy of any other env."""


class EpisodeEnd(NamedTuple):
    failure: str
    """What the env raised. It is empty if the env raised nothing."""
    numbers: dict[str, float]
    """The numbers in the episode's latest `info`."""
    tallies: dict[str, Tallies]
    """For each agent that took part."""
    rewards: np.ndarray | None = None
    """[steps, agents], if the setup asked for them."""
    has_drawn: bool = False
    """With those: whether a single env has drawn from its `np_random`."""


class EpisodeResult(NamedTuple):
    copy: int
    scores: list[float]
    """The sum of each agent's rewards."""
    length: int
    is_capped: bool
    end: EpisodeEnd
    is_truncated: bool = False
    """The env ended it without terminating it."""


NOT_FINITE = EpisodeEnd("a reward is NaN or infinite", {}, {})
