"""How much a run may spend on all that is not training, in calls of the simulator and in time."""

import math
from dataclasses import dataclass
from typing import NamedTuple

FREE_SECONDS = 3.0
"""So much evaluation bothers nobody, so even the shortest run may have it."""
FREE_SECONDS_WITH_GOAL = 6.0
"""An evaluation that finds `stop.score` reached ends the run, so to put one off would save no time."""
SHARE_BEFORE_END = 0.6
"""Evaluations during training get this share of the budget. The rest is for the last weights and the verdict."""
_OVERHEAD_SECONDS = 25e-6  # of choosing an action for one step of one copy
_BATCHED_OVERHEAD_SECONDS = 0.5e-6


def free_calls(step_seconds: float, is_batched: bool, seconds: float = FREE_SECONDS) -> int:
    """Returns how many calls of the simulator take about `seconds`."""
    overhead_seconds = _OVERHEAD_SECONDS
    if is_batched:
        overhead_seconds = _BATCHED_OVERHEAD_SECONDS
    return int(seconds / (step_seconds + overhead_seconds))


class Allowance(NamedTuple):
    calls: float = math.inf
    seconds: float = math.inf

    def times(self, share: float) -> "Allowance":
        return Allowance(self.calls * share, self.seconds * share)


@dataclass(frozen=True)
class Budget:
    steps: int
    """The steps of training that are planned, from the start or from the resume on."""
    share: float
    free_calls: int
    calls_before: int = 0
    """What trials and demonstrations have taken."""
    free_seconds: float = FREE_SECONDS

    @property
    def calls(self) -> float:
        """The calls that all evaluations of the planned steps may take."""
        return self.calls_by(self.steps)

    def calls_by(self, steps: int) -> float:
        """What evaluations may have taken once so many steps are trained. Half of the free calls are there at once, so
        that a run which learns quickly is seen to do so. The other half come bit by bit, so that none goes unseen."""
        progress = 1.0
        if self.steps:
            progress = steps / self.steps
        earned = (self.share * self.steps - self.calls_before) * progress
        free = max(self.free_calls / 2, self.free_calls - self.calls_before)
        return max(earned, free * (1 + min(progress, 1.0)) / 2)

    def seconds_by(self, train_seconds: float) -> float:
        """How long the run may have waited for evaluations by then."""
        return max(self.free_seconds, self.share * train_seconds)
