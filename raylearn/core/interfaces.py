"""What components hand each other."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

import numpy as np

from raylearn.core import nest
from raylearn.core.observations import Observations
from raylearn.core.returns import ReturnStats, ValueScale
from raylearn.core.scales import ObservationStats, Standardizer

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
    """None: the model's values are in the rewards' own units."""
    shared: State
    """What the learner shares with workers and a finished policy does not need."""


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
    """None: the one argument is an attribute's new value. Otherwise a method is called."""

    @property
    def sets_attribute(self) -> bool:
        return self.keywords is None


class Clock(NamedTuple):
    """Where the run stands."""

    step: int
    progress: float = 0.0
    """The share of its budget that is spent."""
    env_changes: tuple[EnvChange, ...] = ()
    """For a worker: those that it may not have made yet."""


@dataclass
class Experience:
    """Steps of a worker's environments, one row a step. Each env's rows are in the order it played them;
    with synchronous stepping the rows are [time, env], flattened."""

    env_ids: np.ndarray
    observations: Observations
    outputs: np.ndarray
    """The model's outputs for `observations`, with values in the rewards' units."""
    behaviour_outputs: np.ndarray
    """The outputs that actions were chosen from: the same, unless the strategy perturbs the weights."""
    actions: nest.Nest
    log_probs: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    """Nothing after this step counts towards its return. A time limit does not set it."""
    ended: np.ndarray
    """The env was reset after this step."""
    next_observations: Observations
    """What the step led to: at an episode's end its final observation, never the next one's first."""
    next_outputs: np.ndarray
    """For `next_observations`. They mean nothing where the episode terminated."""
    states: np.ndarray | None = None
    """The recurrent state with which the model read `observations`."""
    next_states: np.ndarray | None = None
    """The one with which it would read `next_observations`."""
    mask: np.ndarray | None = None
    """The actions that were legal."""

    def __len__(self) -> int:
        return len(self.rewards)


class NormalizerStats(NamedTuple):
    """What a worker has seen, for the statistics that all workers share."""

    observations: ObservationStats | None
    returns: ReturnStats | None
    exploration: State | None
    episodes: int = 0
    """How many have ended."""


class EpisodeStats(NamedTuple):
    score: float
    """Raw: before clipping, scaling and bonuses."""
    length: int
    numbers: dict[str, float] = {}  # noqa: RUF012
    """Of its last `info`."""


@dataclass
class Report:
    """The small part of a call's result, which the driver reads."""

    steps: int = 0
    samples: int = 0
    """Transitions made, or learned from."""
    version: int = 0
    """Of the weights that were used, or that result."""
    episodes: list[EpisodeStats] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    has_stats: bool = False
    """A worker's notes hold something."""
    largest_reward: float = 0.0
    """In size, of those that are learned from."""
    longest_episode: int = 0
    """In steps, finished or not."""
    has_time_limit: bool = False
    """An episode was cut off."""
    reward_sizes: float = 0.0
    """The sum of the sizes of the rewards."""
    truncated_reward_sizes: float = 0.0
    """The same for those that came with a truncation."""
