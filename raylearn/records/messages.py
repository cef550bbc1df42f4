"""What components hand each other."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

import numpy as np

from raylearn.units.returns import ReturnStats, ValueScale
from raylearn.units.scales import ObservationStats, Standardizer

State = dict[str, Any]
"""A component's `state_dict`: dicts and lists of arrays and JSON values."""


class Weights(TypedDict):
    """All that acting needs from the learner."""

    version: int
    """The number of updates behind these weights."""
    parameters: np.ndarray
    buffers: dict[str, np.ndarray]
    standardizer: Standardizer | None
    value_scale: ValueScale | None
    """The scale of the model's values. It is None while they are in the rewards' own units."""
    shared: State
    """What the learner shares with workers and a finished policy does not need."""


class Snapshot(NamedTuple):
    """A past version of a run's policies, which plays as an opponent."""

    number: int
    """Counts a run's snapshots from 1."""
    weights: list[Weights]


class DenseLayer(NamedTuple):
    """From `offset` a flat parameter vector holds its weight [outputs, inputs], and then its bias."""

    offset: int
    inputs: int
    outputs: int


class EnvChange(NamedTuple):
    """Something that a callback has asked of every training env."""

    number: int
    """Counts a run's changes from 1."""
    name: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any] | None
    """The keywords of a method's call. If they are None, the one argument is an attribute's new value."""

    @property
    def sets_attribute(self) -> bool:
        return self.keywords is None


class Clock(NamedTuple):
    """Where the run stands."""

    step: int
    progress: float = 0.0
    """The share of its budget that is spent."""
    env_changes: tuple[EnvChange, ...] = ()
    """The changes to the envs that the receiving worker may not have made yet."""
    prices: tuple[float, ...] = ()
    """What a unit of each bound's cost takes from the rewards that are learned from."""


class NormalizerStats(NamedTuple):
    """What a worker has seen, for the statistics that all workers share."""

    observations: ObservationStats | None
    returns: ReturnStats | None
    exploration: State | None
    episodes: int = 0
    """How many episodes have ended."""
    mask_restricts_rows: bool = False
    """Where the action picks a row: whether the env's mask has said more than which rows exist."""


LONG_EPISODE_STEPS = 1000
"""A longer episode is reported on while it goes on, and limits the number of envs."""
RECENT_EPISODES = 100
"""The training metrics are means over this many episodes."""


class EpisodeStats(NamedTuple):
    score: float
    """The sum of the raw rewards, before clipping, scaling and bonuses."""
    length: int
    """The number of its steps."""
    numbers: dict[str, float] = {}  # noqa: RUF012
    """The numbers in its last `info`."""


class CostSamples(NamedTuple):
    """How some of training's episodes stood towards the bounds of the limits. Each has a row."""

    slots: np.ndarray
    scores: np.ndarray
    lengths: np.ndarray
    numbers: np.ndarray
    """[episode, bound]: the number that the bound is on, negated for a lower bound. It is NaN if it never came."""
    costs: np.ndarray
    """[episode, bound]: the sum of the steps' costs."""


@dataclass
class RewardSizes:
    """The absolute values of the rewards that are learned from."""

    largest: float = 0.0
    total: float = 0.0
    at_truncations: float = 0.0

    def add(self, rewards: np.ndarray, truncated: np.ndarray) -> None:
        sizes = np.abs(rewards)
        self.largest = max(self.largest, float(sizes.max()))
        self.total += float(sizes.sum())
        self.at_truncations += float(sizes[truncated].sum())


@dataclass
class Report:
    """The small part of a call's result, which the driver reads."""

    steps: int = 0
    samples: int = 0
    """The transitions that a worker made, or that a learner learned from."""
    version: int = 0
    """The version of the weights that a worker used, or that a learner has reached."""
    scores: list[float] = field(default_factory=list)
    """The raw score of each episode that ended."""
    episodes: list[EpisodeStats] = field(default_factory=list)
    """The last RECENT_EPISODES of those episodes."""
    raw_rewards: float = 0.0
    """The sum of the steps' rewards, before clipping, scaling and bonuses."""
    ongoing_numbers: list[dict[str, float]] = field(default_factory=list)
    """The numbers in the latest `info` of some long episodes that are still going."""
    metrics: dict[str, float] = field(default_factory=dict)
    has_stats: bool = False
    """Whether the worker has statistics for the learner."""
    rewards: RewardSizes = field(default_factory=RewardSizes)
    longest_episode: int = 0
    """The steps of the longest episode, finished or not."""
    has_time_limit: bool = False
    """Whether an episode was truncated."""
    is_empty: bool = False
    """None of the policy's agents completed a step, so a worker's result has no block."""
    policy: str = ""
    """In a run with several policies, the name of the one that this is about."""
    cost_samples: list[CostSamples] = field(default_factory=list)
    pool_games: list[tuple[int, float]] = field(default_factory=list)
    """For each game against a snapshot: its number, and 1 for a win, a half for a draw or 0 for a loss."""
