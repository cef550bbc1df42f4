"""The price of one bound of a limit: a Lagrange multiplier, set by a PI controller (Stooke et al. 2020)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from raylearn.rollout.costs import Bound, Charge

# The controller works on the price's logarithm, with an error that is relative to the numbers' own spread. So it has
# no units.
_INTEGRAL_GAIN = 15.0
"""For each run's worth of steps."""
_PROPORTIONAL_GAIN = 1.2
_LARGEST_ERROR = 3.0
_SWING_ERROR = 0.3
_GAIN_AFTER_SWING = 0.6
_LOWEST_GAIN = 0.1
_GAIN_DECAY = 4.0
_GAIN_RECOVERY = 6.0
"""The rates at which the gain falls while the error is small, and grows while it is large, for each run's worth of
steps."""
# These are multiples of the price at which the costs vary as much as the scores.
_LINEAR_BELOW = 0.03
_FIRST_PRICE = 0.3
_HIGH_PRICE = 2.0
_HIGHEST_PRICE = 15.0

_MEMORY_EPISODES = 20
_MEMORY_PROGRESS = 0.02
_MARGIN_ERRORS = 3.0
"""The verdict needs two standard errors of room, and its episodes may be unlucky."""
_OFFSET_RATE = 0.5


class Episodes(NamedTuple):
    """Some of training's episodes, as in `CostSamples` but for one bound."""

    agents: np.ndarray
    scores: np.ndarray
    lengths: np.ndarray
    numbers: np.ndarray
    costs: np.ndarray


@dataclass
class Recent:
    """The mean and the variance of the latest episodes."""

    count: float = 0.0
    mean: float = 0.0
    variance: float = 0.0

    def add(self, values: np.ndarray, progress: float) -> None:
        """`progress` is the share of the run that has passed since the last values came."""
        if not len(values):
            return
        kept = self.count * math.exp(-min(len(values) / _MEMORY_EPISODES, progress / _MEMORY_PROGRESS))
        self.count = kept + len(values)
        share = len(values) / self.count
        change = float(values.mean()) - self.mean
        self.mean += share * change
        self.variance += share * (float(values.var()) - self.variance) + share * (1 - share) * change**2

    @property
    def size(self) -> float:
        """A spread that is not 0 for values that are all the same."""
        return math.sqrt(self.variance + (0.1 * self.mean) ** 2)


@dataclass
class PriceState:
    price: float = 0.0
    base: float = 0.0
    """The price is base × (e^level − 1), which can reach 0. The base is 0 until the bound is first broken."""
    level: float = 0.0
    gain: float = 1.0
    side: float = 0.0
    """The sign of the latest large error."""
    is_highest: bool = False
    lowest_number: float = math.inf
    scores: Recent = field(default_factory=Recent)
    costs: Recent = field(default_factory=Recent)
    lengths: Recent = field(default_factory=Recent)
    numbers: dict[str, Recent] = field(default_factory=dict)
    """By the agent's place in the roster."""
    breaches: dict[str, Recent] = field(default_factory=dict)
    """The same of whether an episode was beyond the bound."""
    offset: float = 0.0
    """What the finished policy's figure is above that of training, which explores."""
    offset_noise: float = 0.0
    """The variance of that estimate. All evaluations play the same episodes, so further ones hardly lower it."""
    evaluated_variance: float | None = None


class Price:
    """It steers a figure to an aim: the episodes' mean number, or the share of them that are beyond the bound."""

    def __init__(self, bound: Bound, verdict_steps: float, state: PriceState) -> None:
        """The verdict will have about `verdict_steps` to show that the limit is kept."""
        self.bound = bound
        self.state = state
        self._verdict_steps = verdict_steps
        if bound.fixed_price is not None:
            state.price = bound.fixed_price / self.costs_per_unit

    @property
    def costs_per_unit(self) -> float:
        """By how much an episode's costs rise with its number."""
        if self.bound.charge in (Charge.DEPARTURE, Charge.CONTRIBUTION):
            return max(1.0, self.state.lengths.mean)
        return 1.0

    def follow(self, episodes: Episodes, progress: float) -> None:
        """Takes the episodes that have ended in the latest `progress`, which is a share of the run."""
        state = self.state
        self._note(episodes, progress)
        if self.bound.fixed_price is not None:
            state.price = self.bound.fixed_price / self.costs_per_unit
            return
        if not state.numbers:
            return
        error = self._error()
        even_price = (state.scores.size or 1.0) / (state.costs.size or math.inf)
        if not state.base:
            if error <= 0 or not even_price:
                return
            state.base = _LINEAR_BELOW * even_price
            state.level = math.log1p(_FIRST_PRICE / _LINEAR_BELOW)
        self._adapt_gain(error, progress)
        change = state.gain * _INTEGRAL_GAIN * progress * error
        # Once the costs drown the rewards, a higher price changes little but the time that it takes to fall.
        multiple = state.price / (even_price or math.inf)
        state.is_highest = error > 0 and multiple >= _HIGHEST_PRICE
        if error > 0 and multiple > _HIGH_PRICE:
            change *= _HIGH_PRICE / multiple
        if not state.is_highest:
            state.level = max(0.0, state.level + change)
        state.price = state.base * math.expm1(max(0.0, state.level + state.gain * _PROPORTIONAL_GAIN * error))

    def _adapt_gain(self, error: float, progress: float) -> None:
        """Each swing from one side of the aim to the other lowers the gain, so that the price settles (Kesten 1958)."""
        state = self.state
        if abs(error) < _SWING_ERROR:  # what is left is mostly noise
            state.gain = max(_LOWEST_GAIN, state.gain * math.exp(-_GAIN_DECAY * progress))
            return
        if state.side * error < 0:
            state.gain = max(_LOWEST_GAIN, state.gain * _GAIN_AFTER_SWING)
        else:
            state.gain = min(1.0, state.gain * math.exp(_GAIN_RECOVERY * progress * error**2))
        state.side = math.copysign(1.0, error)

    def follow_evaluation(self, by_agent: Sequence[np.ndarray]) -> None:
        """Takes each agent's numbers in an evaluation."""
        state = self.state
        if not state.numbers or not by_agent:
            return
        state.lowest_number = min(state.lowest_number, *(float(numbers.min()) for numbers in by_agent))
        if self._allowed_share is not None:
            by_agent = [numbers > self.bound.highest for numbers in by_agent]
        evaluated = max(by_agent, key=np.mean)
        if len(evaluated) < 2:
            return
        state.evaluated_variance = float(evaluated.var(ddof=1))
        noise = self._variance / len(evaluated) + self._trained.variance / self._trained.count
        state.offset += _OFFSET_RATE * (float(evaluated.mean()) - self._trained.mean - state.offset)
        state.offset_noise += _OFFSET_RATE * (noise - state.offset_noise)

    def _note(self, episodes: Episodes, progress: float) -> None:
        state = self.state
        state.scores.add(episodes.scores, progress)
        state.costs.add(episodes.costs, progress)
        state.lengths.add(episodes.lengths, progress)
        is_known = ~np.isnan(episodes.numbers)
        for agent in np.unique(episodes.agents[is_known]).tolist():
            numbers = episodes.numbers[is_known & (episodes.agents == agent)]
            state.lowest_number = min(state.lowest_number, float(numbers.min()))
            state.numbers.setdefault(str(agent), Recent()).add(numbers, progress)
            state.breaches.setdefault(str(agent), Recent()).add(numbers > self.bound.highest, progress)

    @property
    def _allowed_share(self) -> float | None:
        """The share of the episodes that may be beyond the bound, if that is the figure."""
        bound = self.bound
        if bound.share is not None:
            return 1 - bound.share
        allows_no_exception = bound.highest in (0, -1) and self.state.lowest_number >= bound.highest
        if allows_no_exception:
            return 0.0
        return None

    @property
    def _trained(self) -> Recent:
        """The figure in training, for the agent that does worst."""
        by_agent = self.state.numbers if self._allowed_share is None else self.state.breaches
        return max(by_agent.values(), key=lambda recent: recent.mean)

    @property
    def _verdict_episodes(self) -> float:
        return min(1000.0, max(10.0, self._verdict_steps / self.state.lengths.mean))

    @property
    def _variance(self) -> float:
        """The figure's variance over episodes. That of a rare event does not show in a few of them."""
        variance = self.state.evaluated_variance
        if variance is None:
            variance = self._trained.variance
        if (share := self._event_share) is not None:
            share = max(share, 1 / self._verdict_episodes)
            return max(variance, share * (1 - share))
        return variance

    @property
    def _event_share(self) -> float | None:
        """If the figure is the share of the episodes with some event: the highest that is allowed."""
        bound = self.bound
        if self._allowed_share is None and bound.is_flag and bound.over in ("max", "min", "last"):
            return min(1.0, max(0.0, bound.highest + (bound.sign < 0)))
        return self._allowed_share

    def _aim(self) -> float:
        highest = self.bound.highest if self._allowed_share is None else self._allowed_share
        episodes = self._verdict_episodes
        if (share := self._event_share) is not None:
            margin = _MARGIN_ERRORS * math.sqrt(share * (1 - share) / episodes)
            return highest - share + max(share - margin, share / 5, 0.2 / episodes)
        margin = _MARGIN_ERRORS * math.sqrt(self._variance / episodes)
        if self.bound.highest > 0 <= self.state.lowest_number:  # an aim below 0 could never be reached
            margin = min(margin, 0.8 * self.bound.highest)
        return highest - margin

    def _error(self) -> float:
        offset = self.state.offset
        if offset:  # one within two standard errors may be the luck of the evaluations' episodes
            offset *= max(0.0, 1 - 4 * self.state.offset_noise / offset**2)
        excess = self._trained.mean + offset - self._aim()
        spread = math.sqrt(self._variance + excess**2)
        room = self.bound.highest - self.state.lowest_number
        if self._event_share is None and room > 0:  # a figure can be far above the bound, but only so far below
            spread = min(spread, room)
        return min(math.asinh(excess / (spread or 1.0)), _LARGEST_ERROR)
