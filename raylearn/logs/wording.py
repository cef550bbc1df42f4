"""A judgement of logs as the user reads it, and as summary.json holds it."""

import numpy as np

from raylearn.core.logging import number
from raylearn.evaluation.intervals import interval_in_words
from raylearn.logs.judging import Judgement
from raylearn.logs.log import Log
from raylearn.records.messages import State

_POOR_REPRODUCTION = 0.5
_NOTICEABLE_SHARE = 0.01  # of a real action's range
_MOST_ENTRIES_SHOWN = 4


def summary_of(judgement: Judgement, log: Log, is_continuous: bool) -> State:
    words = _Words(judgement, log, is_continuous)
    return {
        "logged_steps": log.steps,
        "held_out_steps": log.held_out_steps,
        "held_out_episodes": judgement.parts,
        "reproduced": judgement.reproduced,
        "is_clone": not judgement.head.gain,
        "departing_share": float(words.departs.mean()),
        "estimated_lead": judgement.lead,
        "estimated_lead_interval": judgement.interval and list(judgement.interval),
        "log_verdict": [words.reproduction(), words.departure(), words.lead()],
    }


class _Words:
    def __init__(self, judgement: Judgement, log: Log, is_continuous: bool) -> None:
        self._judgement = judgement
        self._log = log
        self._is_continuous = is_continuous
        self._part = f"block of about {log.part_steps:,} steps" if log.has_blocks else "episode"
        self._names = [f"entry {place}" for place in range(judgement.own_actions.shape[1])]
        if log.columns is not None:
            self._names = [column.name for column in log.columns.action]
        least = _NOTICEABLE_SHARE * np.ptp(judgement.logged_actions, axis=0) * is_continuous
        self.departs = (np.abs(judgement.own_actions - judgement.cloned_actions) > least).any(1)

    def reproduction(self) -> str:
        judgement = self._judgement
        parts = "blocks" if self._log.has_blocks else "episodes"
        words = f"On {judgement.parts:,} held-out {parts} ({self._log.held_out_steps:,} steps), the clone of the "
        if self._is_continuous:
            words += f"controller explains {judgement.reproduced:.1%} of the variance of the logged actions. "
            words += f"Its mean against the log's: {self._means(judgement.cloned_actions, judgement.logged_actions)}."
        else:
            words += f"controller chooses {judgement.reproduced:.1%} of the logged actions."
        if judgement.reproduced < _POOR_REPRODUCTION:
            words += " So the controller was largely random, or it read something that the observation lacks."
        return words

    def departure(self) -> str:
        judgement = self._judgement
        if judgement.obstacle:
            return "The policy is that clone."
        if not judgement.head.gain:
            return "No departure was clearly better, so the policy is that clone, which varies nothing at random."
        words = f"The policy departs from the clone in {self.departs.mean():.1%} of the steps{self._where()}."
        if self._is_continuous:
            words += f" Its mean against the clone's: {self._means(judgement.own_actions, judgement.cloned_actions)}."
        return words

    def lead(self) -> str:
        judgement = self._judgement
        if judgement.lead is None or judgement.interval is None:
            return f"The log cannot show whether it is better or worse than the controller: {judgement.obstacle}."
        low, high = judgement.interval
        words = f"The controller scored {number(judgement.logged_score)} in each {self._part}. "
        words += f"The policy's estimated lead over that is {number(judgement.lead)}"
        words += interval_in_words(judgement.interval)
        if low <= 0 <= high:
            words += ", which is too close to call"
        return f"{words}. That assumes that the observation holds all that the controller reacted to."

    def _means(self, first: np.ndarray, second: np.ndarray) -> str:
        each = zip(self._names[:_MOST_ENTRIES_SHOWN], first.mean(0), second.mean(0))
        return ", ".join(f"{name} {number(own)} against {number(other)}" for name, own, other in each)

    def _where(self) -> str:
        """Names the input whose upper and lower half differ most in how often the policy departs."""
        columns, features = self._log.columns, self._judgement.features
        if columns is None or any(column.is_category for column in columns.observation):
            return ""
        medians = np.median(features, axis=0)
        is_above = features > medians
        above = (is_above & self.departs[:, None]).sum(0) / is_above.sum(0).clip(1)
        below = (~is_above & self.departs[:, None]).sum(0) / (~is_above).sum(0).clip(1)
        place = int((np.abs(above - below) * is_above.any(0)).argmax())
        where = f"{columns.observation[place].name} is above {number(medians[place])}"
        return f": in {above[place]:.1%} where {where}, and in {below[place]:.1%} elsewhere"
