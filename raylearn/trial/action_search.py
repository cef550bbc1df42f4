"""Finding the useful size of actions whose declared bounds are very wide, by trying several and seeing which pays."""

import itertools
import math
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError, EnvError
from raylearn.core.seeding import seed_global_generators
from raylearn.envs.batch import BatchEnv
from raylearn.envs.random_actions import random_actions
from raylearn.spaces.actions import UNBOUNDED_FROM, ActionSpec
from raylearn.spaces.packer import FaultyObservationError, Packer

_SCALE_RATIO = math.sqrt(10)
_SMALLEST_SCALE = 0.03
_LARGEST_UNBOUNDED_SCALE = 1e7
_SEGMENT_STEPS = 60  # in a longer one, chaos would let the smallest action change everything
_STEPS_PER_SCALE = (20, 400)
_PAYING_SHARE = 0.5  # of the largest upside
_NOTICEABLE_EFFECT = 0.5  # of an observed feature's own deviation
_SATURATED_SHARE = 0.4  # of a scale's whole effect. A linear response is 0.68 of that away from the next smaller one's
_MOST_FEATURES = 256


class Bounds(NamedTuple):
    """Of each real entry of an action."""

    low: np.ndarray
    high: np.ndarray

    @property
    def rest(self) -> np.ndarray:
        """The allowed value that is nearest to 0, from which an entry's size is counted."""
        return np.clip(0.0, self.low, self.high)

    @property
    def reach(self) -> np.ndarray:
        reach = np.maximum(self.high - self.rest, self.rest - self.low)
        return np.where(reach < UNBOUNDED_FROM, reach, np.inf)

    def narrowed(self, sizes: np.ndarray) -> "Bounds":
        """No entry goes further from its rest than its size."""
        return Bounds(np.maximum(self.low, self.rest - sizes), np.minimum(self.high, self.rest + sizes))


class _Outcome(NamedTuple):
    """What came of one scale, with a row for each step of each copy. After an episode's end the rows are zeros."""

    rewards: np.ndarray
    features: np.ndarray
    is_played: np.ndarray


def scales_up_to(reach: float) -> list[float]:
    if math.isinf(reach):
        largest = _LARGEST_UNBOUNDED_SCALE
    else:
        largest = reach
    count = math.floor(math.log(largest / _SMALLEST_SCALE, _SCALE_RATIO))
    return [largest / _SCALE_RATIO**power for power in range(count, -1, -1)]


class ActionSearch:
    """The same few stretches of play, with the same seeds and the same random numbers, are repeated with some entries
    at rest and then at ever larger scales. A scale's upside is the mean of what its steps earn above the same steps at
    rest, with losses counted as 0. It grows while larger actions can still help, and falls once they overshoot."""

    def __init__(self, open_envs: Callable[[], BatchEnv], packer: Packer, actions: ActionSpec, bounds: Bounds) -> None:
        self._open_envs, self._packer, self._actions, self._bounds = open_envs, packer, actions, bounds
        self.step_calls = 0

    def useful_size(self, entries: np.ndarray, other_sizes: np.ndarray, most_calls: int) -> float | None:
        """The one size for the entries that are flagged, or None if the steps do not show one."""
        reach = float(self._bounds.reach[entries].max())
        scales = scales_up_to(reach)
        with closing(self._open_envs()) as envs:
            try:
                steps = min(most_calls // (len(scales) + 1) // envs.slots, _STEPS_PER_SCALE[1])
                if steps < _STEPS_PER_SCALE[0]:
                    return None
                outcomes = self._climb(envs, [np.where(entries, scale, other_sizes) for scale in (0.0, *scales)], steps)
            finally:
                self.step_calls += envs.step_calls
        if len(outcomes) < 2 or (index := _chosen(*outcomes)) is None:
            return None
        if math.isinf(reach) and index == len(scales) - 1:
            return None
        return scales[index]

    def _climb(self, envs: BatchEnv, sizes: list[np.ndarray], steps: int) -> list[_Outcome]:
        """The outcomes at rest and at each scale, as far as they tell something new and the env survives them."""
        outcomes: list[_Outcome] = []
        try:
            lengths, at_rest = self._plan_segments(envs, sizes[0], steps)
            outcomes.append(at_rest)
            for each in sizes[1:]:
                played = [self._play(envs, each, seed, length) for seed, length in enumerate(lengths)]
                outcomes.append(nest.concatenate(played))
                if _has_overshot(*outcomes):
                    break
        except ContractError:
            raise
        except (EnvError, FaultyObservationError):
            pass
        return outcomes

    def _plan_segments(self, envs: BatchEnv, sizes: np.ndarray, steps: int) -> tuple[list[int], _Outcome]:
        """Where an episode ends early, a segment leaves room for other actions to make it last twice as long."""
        lengths: list[int] = []
        played = []
        for seed in itertools.count():
            if (most := min(_SEGMENT_STEPS, steps - sum(lengths))) <= 0:
                break
            outcome = self._play(envs, sizes, seed, most)
            lengths.append(min(most, 2 * math.ceil(outcome.is_played.sum() / envs.slots)))
            played.append(_Outcome(*(column[: lengths[-1] * envs.slots] for column in outcome)))
        return lengths, nest.concatenate(played)

    def _play(self, envs: BatchEnv, sizes: np.ndarray, seed: int, length: int) -> _Outcome:
        actions, (low, high), generator = (
            self._actions,
            self._bounds.narrowed(sizes),
            np.random.default_rng(seed + 2**32),
        )
        width = min(self._packer.observations.summary_width, _MOST_FEATURES)
        rewards, features = np.zeros((length, envs.slots)), np.zeros((length, envs.slots, width))
        is_played, goes_on = np.zeros((length, envs.slots), np.bool_), np.ones(envs.slots, np.bool_)
        seed_global_generators(seed)
        (step,) = envs.reset(range(seed, seed + envs.slots))
        for time in range(length):
            mask = actions.mask(self._packer.pack(step.observations))
            legal = random_actions(actions, envs.slots, mask, generator)
            reals = generator.uniform(low, high, (envs.slots, actions.reals))
            envs.send(actions.to_env(actions.with_env_reals(legal, reals)), step.slots)
            (step,) = envs.receive()
            if not np.isfinite(step.rewards).all():
                raise EnvError("the simulator has blown up")
            rewards[time], is_played[time] = step.rewards * goes_on, goes_on
            features[time] = (
                self._packer.observations.summary(self._packer.pack(step.next_observations))[:, :width]
                * goes_on[:, None]
            )
            if not (goes_on := goes_on & ~(step.terminated | step.truncated)).any():
                break
        return _Outcome(rewards.ravel(), features.reshape(rewards.size, width), is_played.ravel())


def _upsides(at_rest: _Outcome, tried: tuple[_Outcome, ...]) -> np.ndarray:
    return np.array([np.maximum(outcome.rewards - at_rest.rewards, 0).mean() for outcome in tried])


def _is_faint(at_rest: _Outcome, outcome: _Outcome) -> bool:
    """Whether the actions move the observations, but by less than those move anyway. Such a scale may pay a little and
    still be too weak to reach a goal."""
    both = at_rest.is_played & outcome.is_played
    deviations = at_rest.features[both].std(0)
    moves = np.sqrt(np.square(outcome.features - at_rest.features)[both].mean(0))
    return bool(0 < np.max(moves[deviations > 0] / deviations[deviations > 0], initial=0) < _NOTICEABLE_EFFECT)


def _has_overshot(at_rest: _Outcome, *tried: _Outcome) -> bool:
    upsides = _upsides(at_rest, tried)
    return bool(upsides[-3:].max() < _PAYING_SHARE * upsides.max()) and not _is_faint(at_rest, tried[-1])


def _chosen(at_rest: _Outcome, *tried: _Outcome) -> int | None:
    """The index of the largest scale that pays, or of a smaller one that the env answers in much the same way. Where
    none pays, as before a sparse reward, the observations may still show that the env clips its actions."""
    upsides, last = _upsides(at_rest, tried), len(tried) - 1
    if not upsides.any():
        index = _saturating(at_rest.features, [outcome.features for outcome in tried])
        if index == last:
            return None
        return index
    paying = int(np.flatnonzero(upsides >= _PAYING_SHARE * upsides.max())[-1])
    index = _saturating(at_rest.rewards[:, None], [outcome.rewards[:, None] for outcome in tried[: paying + 1]])
    return next((later for later in range(index, last + 1) if not _is_faint(at_rest, tried[later])), index)


def _saturating(at_rest: np.ndarray, responses: list[np.ndarray]) -> int:
    """The index of the smallest scale whose typical step is still much like the last scale's."""
    index, effects = len(responses) - 1, np.linalg.norm(responses[-1] - at_rest, axis=1)
    while index and effects.any():
        distances = np.linalg.norm(responses[-1] - responses[index - 1], axis=1)
        if np.median(distances[effects > 0] / effects[effects > 0]) > _SATURATED_SHARE:
            break
        index -= 1
    return index
