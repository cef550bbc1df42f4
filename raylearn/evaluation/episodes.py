"""The record of one episode."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from raylearn.envs.tallies import Tallies

MOST_EPISODES = 100_000
_TIMED_OUT = re.compile(r"no answer for|did not answer within")  # in this process, and in an env's own


@dataclass
class Episode:
    seed: int
    group: int = 0
    """Episodes of one group may share their luck: the copies of a batch, or one deal that is played from each seat."""
    match: int = 0
    """The place of its `Match` in the fixture."""
    score: float = 0.0
    """The sum of its rewards until it ended, was cut off or failed. With several agents, the mean of `agent_scores`."""
    length: int = 0
    capped: bool = False
    """The episode was still going at the step limit."""
    truncated: bool = False
    """The env ended it without terminating it."""
    failure: str = ""
    """Why the env could not finish it; empty if it could."""
    numbers: dict[str, float] = field(default_factory=dict)
    """The numbers in its last `info`."""
    checksum: int = field(default=0, compare=False)
    """A checksum of its observations, which tells whether the seeds made a difference."""
    agent_scores: dict[str, float] = field(default_factory=dict)
    """The score of each agent that is being evaluated."""
    tallies: dict[str, Tallies] = field(default_factory=dict)
    """For each of those agents, what it was told of the numbers that have limits."""
    outcome: float | None = None
    """Against an opposed team: 1 for a win, a half for a draw and 0 for a loss."""
    rewards: np.ndarray | None = field(default=None, compare=False)
    """[steps, agents], if the fixture asks for them."""
    has_drawn: bool = field(default=False, compare=False)
    """With those: whether a single env has drawn from its `np_random`."""

    @property
    def is_whole(self) -> bool:
        return not self.capped and not self.failure

    @property
    def has_hung(self) -> bool:
        return bool(_TIMED_OUT.search(self.failure))


def describe_failures(episodes: Sequence[Episode], counted_as_worst: bool = True) -> str:
    """Returns an empty text if none failed."""
    failed = [episode for episode in episodes if episode.failure]
    if not failed:
        return ""
    first = f"the one with seed {failed[0].seed}, after {failed[0].length:,} steps: {failed[0].failure}"
    count = f"{len(failed):,} of {len(episodes):,} episodes failed"
    if counted_as_worst:
        count += ", and count as the worst score seen"
    return f"{count}; first {first}"
