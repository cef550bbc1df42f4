"""What comes of a finished evaluation: its figures, and perhaps a new best checkpoint."""

import logging
import math
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from raylearn.config.planning import ResolvedConfig
from raylearn.core.info_numbers import mean_numbers
from raylearn.core.interfaces import State
from raylearn.learning.learner import policy_state
from raylearn.policy.policy import describe_policy
from raylearn.rollout.evaluator import Stakes
from raylearn.store import tensor_file
from raylearn.store.rows import Row
from raylearn.training.evaluations import Finished

log = logging.getLogger("raylearn")


class Verdict(NamedTuple):
    row: Row
    for_callbacks: dict[str, Any]
    reaches_goal: bool


class Scoreboard:
    def __init__(self, resolved: ResolvedConfig, best: State, best_path: Path) -> None:
        self.best = best
        """Its `score` and `steps`."""
        self._resolved, self._best_path, self._goal = resolved, best_path, resolved.config.stop.score
        self._has_warned_of_cap = False

    @property
    def stakes(self) -> Stakes:
        best = self.best["score"]
        return Stakes(best=-math.inf if best is None else best, goal=math.inf if self._goal is None else self._goal)

    def judge(self, finished: Finished) -> Verdict:
        games, further_games, _ = finished.evaluated
        scores, lengths = [game.score for game in games], [game.length for game in games]
        mean = statistics.fmean(scores)
        confirmed = statistics.fmean(game.score for game in games + further_games)
        is_best = self.best["score"] is None or confirmed >= self.best["score"]
        if is_best and (weights := finished.fetch_weights()) is not None:
            self.best = {"score": confirmed, "steps": finished.steps}
            state = {**describe_policy(self._resolved.plan.task), **self.best, "config": self._resolved.stored_config}
            tensor_file.save(self._best_path, {**state, "learner": policy_state(weights)})
        if (capped := sum(game.capped for game in games)) and not self._has_warned_of_cap:
            log.warning("%d evaluation games were cut off at evaluation.max_episode_steps", capped)
            self._has_warned_of_cap = True
        row = {
            "evaluation_score": mean,
            "evaluation_length": statistics.fmean(lengths),
            "evaluation_capped": capped,
            "evaluation_steps": finished.steps,
            **({"evaluation_confirmed_score": confirmed} if further_games else {}),
        }
        result = {"steps": finished.steps, "mean": mean, "scores": scores, "lengths": lengths, "is_best": is_best}
        result |= {"confirmed_mean": confirmed, "info": mean_numbers(game.numbers for game in games)}
        return Verdict(row, result, self._goal is not None and confirmed >= self._goal)
