"""Judging policies by the held-out part of a log, with no simulator.

A policy's lead is the sum, over an episode, of the advantages of its actions (Kakade and Langford 2002). Here those are
the logged actions' advantages, from the rewards that really followed, weighted by how much more often the policy would
take them. It is a first-order estimate: the states are those that the controller visited."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import signal

from raylearn.core import nest
from raylearn.evaluation.intervals import MISS_CHANCE, Interval, mean_interval, standard_error
from raylearn.logs.log import Log
from raylearn.models.heads import LoggedHead
from raylearn.models.network import make_network
from raylearn.models.predictions import LoggedPrediction, unsquashed
from raylearn.records.messages import Weights
from raylearn.rollout.task import Task
from raylearn.units.returns import PLAIN

_BOLDNESS = (0.5, 1.0, 2.0)
"""The candidates' gains, as multiples of one over the typical size of an advantage."""
_LAMBDA = 0.9
_LARGEST_WEIGHT = 30.0
_LEFT_NOISE = 0.5
"""No logged real action is exactly the policy's, so it is judged as if it kept this share of the controller's noise."""
_LEAST_VARIATION = 0.03
_MOST_PERSISTENCE = 0.3
_STANDARD_ERRORS_TO_DEPART = 1.5
_FEWEST_PARTS = 4
_FEWEST_FOR_TREND = 10
_FORWARD_ROWS = 4096


@dataclass(frozen=True)
class Judgement:
    head: LoggedHead
    """That of the policy to hand over."""
    parts: int
    """How many episodes or blocks were held out."""
    logged_score: float
    """The controller's mean sum of rewards in those."""
    reproduced: float
    """The share of the logged choices that the clone makes too, or of the logged reals' variance that it explains."""
    logged_actions: np.ndarray
    cloned_actions: np.ndarray
    own_actions: np.ndarray
    """These three are [held-out steps, entries], in the log's units."""
    features: np.ndarray
    """The held-out observations' numbers."""
    obstacle: str
    """Why the log cannot support a claim. It is empty if it can."""
    lead: float | None = None
    interval: Interval | None = None


class _Candidate(NamedTuple):
    head: LoggedHead
    prediction: LoggedPrediction
    leads: np.ndarray
    """[estimates, held-out episodes]. The first is the one that is reported, with an interval that covers all."""


class Judge:
    def __init__(self, log: Log, task: Task, weights: Weights) -> None:
        self._model = task.model
        self._env = task.env.settings
        self._weights = weights
        self._steps, parts = log.held_out(task.model)
        self._parts = np.unique(parts, return_inverse=True)[1]
        self._clone = self._predict(LoggedHead(), self._steps.observations)
        self._times = np.arange(len(self._parts)) - np.searchsorted(self._parts, self._parts)
        self._advantages = [self._without_trend(self._observed_advantages(task.gamma))]
        if self._may_end_early:
            self._advantages.append(self._undiscounted_advantages())
        self._deviations = self._clone.deviations(self._steps.actions)

    def judgement(self) -> Judgement:
        """The clone stays unless a bolder candidate is clearly ahead of it. The intervals hold for all candidates at
        once, so that choosing one does not flatter it."""
        reproduced = self._reproduced()
        obstacle = self._obstacle(reproduced)
        chosen = clone = self._candidate(gain=0.0)
        lead = interval = None
        if not obstacle:
            typical = float(np.sqrt(np.square(self._clone.advantage_of(self._steps.actions)).mean()))
            bolder = [self._candidate(boldness / max(typical, 1e-12)) for boldness in _BOLDNESS]
            chosen = max([clone, *bolder], key=lambda candidate: _assured(candidate.leads - clone.leads))
            lead = float(chosen.leads[0].mean())
            interval = _covering_interval(chosen.leads, MISS_CHANCE / (1 + len(bolder)))
        return Judgement(
            head=chosen.head,
            parts=len(chosen.leads[0]),
            logged_score=float(np.bincount(self._parts, self._steps.rewards).mean()),
            reproduced=reproduced,
            logged_actions=self._in_log_units(self._steps.actions),
            cloned_actions=self._in_log_units(self._clone.policy.mode()),
            own_actions=self._in_log_units(chosen.prediction.policy.mode()),
            features=self._model.observations.features(self._steps.observations),
            obstacle=obstacle,
            lead=lead,
            interval=interval,
        )

    def _predict(self, head: LoggedHead, observations: nest.Nest) -> LoggedPrediction:
        model = replace(self._model, head=head)
        network = make_network(model)
        network.load(self._weights)
        rows = np.arange(len(self._steps))
        chunks = np.array_split(rows, -(-len(rows) // _FORWARD_ROWS))
        outputs = np.concatenate([network.forward(nest.take(observations, chunk), None)[0].copy() for chunk in chunks])
        return LoggedPrediction(model.actions, outputs, model.actions.mask(observations))

    def _observed_advantages(self, gamma: float) -> np.ndarray:
        """Generalized advantage estimates, in the rewards' units."""
        steps = self._steps
        unit = (self._weights["value_scale"] or PLAIN)["unit"] / self._env.reward_scale
        next_values = self._predict(LoggedHead(), steps.next_observations).value
        errors = steps.rewards + unit * (steps.discounts(gamma) * next_values - self._clone.value)
        return self._sums_to_go(errors, gamma * _LAMBDA)

    @property
    def _may_end_early(self) -> bool:
        ends = self._times[self._steps.terminated]
        return bool(len(ends) and ends.min() < self._times.max())

    def _undiscounted_advantages(self) -> np.ndarray:
        """A policy may gain within the discount's horizon, and pay for it with an earlier end. Only the whole returns
        show that. They are noisy, so where they matter a departure needs much more evidence."""
        returns = self._sums_to_go(self._steps.rewards, 1.0)
        times = self._times / self._times.max()
        known = np.column_stack([np.ones_like(times), times, times**2, self._clone.value])
        return returns - known @ np.linalg.lstsq(known, returns)[0]

    def _sums_to_go(self, terms: np.ndarray, decay: float) -> np.ndarray:
        stretches = np.split(terms, np.flatnonzero(self._steps.ended[:-1]) + 1)
        return np.concatenate([signal.lfilter([1], [1, -decay], own[::-1])[::-1] for own in stretches])

    def _without_trend(self, advantages: np.ndarray) -> np.ndarray:
        """Values that cannot see an episode's end coming err alike in all episodes, whatever the actions are."""
        times = self._times
        counts = np.bincount(times)[times]
        others = (np.bincount(times, advantages)[times] - advantages) / (counts - 1).clip(1)
        return np.where(counts >= _FEWEST_FOR_TREND, advantages - others, advantages)

    def _candidate(self, gain: float) -> _Candidate:
        head = LoggedHead(gain)
        prediction = self._predict(head, self._steps.observations)
        actions = self._steps.actions
        if self._model.actions.reals:
            controller = self._clone.controller
            shifts = (unsquashed(prediction.policy.mode()) - controller.mean) / np.exp(controller.log_std)
            own_deviations = (self._deviations - shifts) / _LEFT_NOISE
            log_ratios = (0.5 * (self._deviations**2 - own_deviations**2) - np.log(_LEFT_NOISE)).sum(1)
            weights = np.exp(log_ratios.clip(max=np.log(_LARGEST_WEIGHT)))
        else:
            chances = np.exp(self._clone.controller.log_prob(actions))
            weights = (prediction.policy.mode() == actions) / chances.clip(1 / _LARGEST_WEIGHT)
        # Centred weights make a constant error of the values cancel.
        surplus = weights / max(weights.mean(), 1e-12) - 1
        leads = [np.bincount(self._parts, surplus * advantages) for advantages in self._advantages]
        return _Candidate(head, prediction, np.array(leads))

    def _reproduced(self) -> float:
        logged, cloned = self._steps.actions, self._clone.policy.mode()
        if not self._model.actions.reals:
            return float(np.mean(logged == cloned))
        unexplained = np.square(logged - cloned.clip(-1, 1)).mean(0) / logged.var(0).clip(1e-12)
        return float(np.mean(np.where(logged.var(0) > 0, 1 - unexplained.clip(max=1), 1)))

    def _obstacle(self, reproduced: float) -> str:
        if self._parts.max() + 1 < _FEWEST_PARTS:
            return "too few episodes could be held out"
        if reproduced > 1 - _LEAST_VARIATION:
            return "the controller hardly ever varied its action in the same state"
        if self._persistence() > _MOST_PERSISTENCE:
            return "the controller's deviations last over many steps, so they are no trials of single actions"
        return ""

    def _persistence(self) -> float:
        """The correlation of each step's deviation from the clone with the next step's."""
        follows = ~self._steps.ended[:-1]
        deviations = self._deviations.clip(-3, 3)
        products = (deviations[:-1] * deviations[1:])[follows].sum()
        return float(products / max(np.square(deviations).sum(), 1e-12))

    def _in_log_units(self, actions: nest.Nest) -> np.ndarray:
        leaves = [leaf for _, leaf in nest.leaves(self._model.actions.to_env(actions))]
        return np.column_stack([leaf.reshape(len(leaf), -1) for leaf in leaves]).astype(np.float64)


def _covering_interval(leads: np.ndarray, miss_chance: float) -> Interval:
    ends = [end for own in leads for end in mean_interval(own.tolist(), miss_chance=miss_chance) or ()]
    return min(ends), max(ends)


def _assured(leads: np.ndarray) -> float:
    """A lead that every estimate supports."""
    return min(float(own.mean()) - _STANDARD_ERRORS_TO_DEPART * standard_error(own.tolist()) for own in leads)
