"""The statistics of observations and returns that all workers share, and how they forget."""

import math
from typing import Any, TypedDict, cast

import numpy as np

from raylearn.records.messages import NormalizerStats, State
from raylearn.rollout.task import Task
from raylearn.units import returns, scales

_CALM_RATIO = 20.0
_FEWEST_CALM_STEPS = 1024
_CALM_STEPS_PER_EARLIER_STEP = 3
_REVIEW_STEPS = 512
_INHERITED_STEPS = 10_000
_VALUE_MARGIN = 1.1


class Statistics(TypedDict):
    """The part of the normalizers' state that goes with the weights."""

    observations: scales.ObservationStats | None
    returns: returns.ReturnStats
    inherited_steps: int
    """How much of their weight is from another run."""
    mask_restricts_rows: bool
    """Where the action picks a row: whether the env's mask has ever said more than which rows exist."""


def for_warm_start(stored: State) -> Statistics:
    """Another run's statistics, light enough that the new env's steps soon count for more."""
    observations = stored["observations"]
    sizes: returns.ReturnStats = stored["returns"]
    steps = sizes["count"]
    if observations:
        steps = max(steps, observations["count"])
    steps = min(_INHERITED_STEPS, steps)
    if observations:
        observations = observations | {"count": steps}
    if sizes["count"]:
        sizes = returns.reweighted(sizes, steps)
    return {
        "observations": observations,
        "returns": {**sizes, "largest_sizes": [0.0, 0.0]},
        "inherited_steps": steps,
        "mask_restricts_rows": stored["mask_restricts_rows"],
    }


class Normalizers:
    """The statistics cover the whole run, which keeps the network's inputs and targets steady. But a wild start, a
    change of units or another run's env can leave a scale far too large. So the latest steps are also measured by
    themselves, for as long as they are calm: twenty times smaller than the scale. Once the calm has lasted three times
    as long as all before it, the older steps are forgotten. Each feature does so alone, and so do the returns."""

    def __init__(self, task: Task) -> None:
        self._model = task.model
        self._slots = task.rollout.workers * task.slots
        self._gamma = task.gamma
        self._is_timed = task.elapsed_key is not None
        width = sum(task.model.standardized_widths)
        self._observations: scales.ObservationStats | None = None
        if task.model.standardizes:
            self._observations = scales.no_observations(width)
        self._returns = returns.no_returns()
        self._calm_observations: scales.ObservationStats = {**scales.no_observations(width), "count": np.zeros(width)}
        self._calm_returns = returns.no_returns()
        self._inherited_steps = 0
        self._episodes = 0
        self._mask_restricts_rows = False

    @property
    def value_scale(self) -> returns.ValueScale | None:
        return self._model.head.value_scale(self._returns)

    @property
    def reward_limit(self) -> float:
        return returns.reward_limit(self._returns["largest_sizes"])

    @property
    def value_limit(self) -> float:
        """A little more than the largest reward could add up to if it came at every step."""
        sizes = self._returns
        largest = min(self.reward_limit, max(-sizes["lowest_reward"], sizes["highest_reward"], *sizes["largest_sizes"]))
        if not largest or self._gamma >= 1 or self._is_timed:
            return math.inf
        return _VALUE_MARGIN * largest / (1 - self._gamma)

    def standardizer(self) -> scales.Standardizer | None:
        if self._observations is None:
            return None
        return self._model.standardizer_for(self._observations)

    def take(self, stats: list[NormalizerStats]) -> float:
        """Returns the factor by which the network's values must be multiplied, so that their differences stay as the
        unit moves (van Hasselt et al. 2016). Their level follows the shift, which is the better estimate of it."""
        before = self.value_scale
        for note in stats:
            self._episodes += note.episodes
            self._mask_restricts_rows |= note.mask_restricts_rows
            if self._observations is not None and note.observations is not None:
                self._observations = self._with_inputs(self._observations, note.observations)
            if note.returns is not None:
                self._returns = returns.merge_returns(self._returns, note.returns)
                self._calm_returns = returns.merge_returns(self._calm_returns, note.returns)
        after = self.value_scale
        if after is None:
            return 1.0
        self._review_returns(after["unit"])
        if before is None:
            return 1.0
        factor = before["unit"] / after["unit"]
        # Values that were learned on a scale far too large are mostly noise, which must not be magnified.
        if factor < _CALM_RATIO:
            return factor
        return 1.0

    def statistics(self) -> Statistics:
        return {
            "observations": self._observations,
            "returns": self._returns,
            "inherited_steps": self._inherited_steps,
            "mask_restricts_rows": self._mask_restricts_rows,
        }

    def state_dict(self) -> State:
        calm = {"observations": self._calm_observations, "returns": self._calm_returns, "episodes": self._episodes}
        return {**self.statistics(), "calm": calm}

    def load_state_dict(self, state: State) -> None:
        self._observations = state["observations"]
        self._returns = state["returns"]
        self._inherited_steps = state["inherited_steps"]
        self._mask_restricts_rows = state["mask_restricts_rows"]
        if calm := state["calm"]:
            self._calm_observations = calm["observations"]
            self._calm_returns = calm["returns"]
            self._episodes = calm["episodes"]

    def _has_lasted(self, calm_steps: Any, all_steps: int) -> Any:
        """Whether a calm is long enough to forget what came before, for one count or for an array of them."""
        earlier_steps = all_steps - calm_steps
        # The first steps of episodes are often calm. After whole episodes, another run's steps need no outlasting.
        if self._episodes >= self._slots:
            earlier_steps = earlier_steps - self._inherited_steps
        return (calm_steps >= _FEWEST_CALM_STEPS) & (calm_steps >= _CALM_STEPS_PER_EARLIER_STEP * earlier_steps)

    def _review_returns(self, unit: float) -> None:
        calm: returns.ReturnStats = {**self._calm_returns, "largest_sizes": self._returns["largest_sizes"]}
        calm_scale = self._model.head.value_scale(calm)
        if calm_scale is None:
            return
        if _CALM_RATIO * calm_scale["unit"] > unit:
            self._calm_returns = returns.no_returns()
        elif self._has_lasted(calm["count"], self._returns["count"]):
            self._returns = returns.reweighted(calm, self._returns["count"])
            self._calm_returns = returns.no_returns()

    def _with_inputs(self, earlier: scales.ObservationStats, new: scales.ObservationStats) -> scales.ObservationStats:
        seen = scales.merge_observations(earlier, new)
        calm = self._calm_observations = scales.merge_observations(self._calm_observations, new)
        if seen["count"] // _REVIEW_STEPS == earlier["count"] // _REVIEW_STEPS:
            return seen
        scale = self._model.standardizer_for(seen)["scale"]
        calm_scale = self._model.standardizer_for(calm)["scale"]
        is_calm = calm_scale / _CALM_RATIO > scale
        has_varied = calm_scale > 0
        forgets = is_calm & self._has_lasted(calm["count"], seen["count"])
        starts_anew = forgets | (has_varied & ~is_calm)
        self._calm_observations = _select(starts_anew, scales.no_observations(len(scale)), calm)
        return {**_select(forgets, calm, seen), "count": seen["count"]}


def _select(
    columns: np.ndarray, chosen: scales.ObservationStats, otherwise: scales.ObservationStats
) -> scales.ObservationStats:
    first, second = cast(State, chosen), cast(State, otherwise)
    return cast(scales.ObservationStats, {name: np.where(columns, first[name], second[name]) for name in first})
