"""Noticing that a batched simulator begins its first episodes midway, as many do so that they do not end together."""

import math
from collections.abc import Mapping

import numpy as np

from raylearn.evaluation.episodes import Episode

_CLEAR_STANDARD_ERRORS = 2.5


class StaggerTest:
    """A log-rank test of whether first episodes end sooner than second ones. Most second ones are still under way when
    a round ends, which this test allows for. It adds up the evidence of all rounds."""

    def __init__(self) -> None:
        self._surplus_ends = self._variance = 0.0

    @property
    def is_positive(self) -> bool:
        return self._surplus_ends > _CLEAR_STANDARD_ERRORS * math.sqrt(self._variance)

    def add(self, firsts: Mapping[int, Episode], second_lengths: Mapping[int, int], round_steps: int) -> None:
        ended = {copy: episode for copy, episode in firsts.items() if not episode.capped and not episode.failure}
        first_ends = np.array([episode.length for episode in ended.values()], np.int64)
        second_ends = np.array([second_lengths[copy] for copy in ended if copy in second_lengths], np.int64)
        first_spans = np.array([episode.length for episode in firsts.values()], np.int64)
        # One step may have gone into the reset.
        spans = [second_lengths.get(copy, round_steps - episode.length - 1) for copy, episode in ended.items()]
        second_spans = np.array(spans, np.int64)

        lengths, ends = np.unique(np.concatenate([first_ends, second_ends]), return_counts=True)
        firsts_going, seconds_going = (
            len(each) - np.searchsorted(np.sort(each), lengths) for each in (first_spans, second_spans)
        )
        going = firsts_going + seconds_going
        share = firsts_going / going
        self._surplus_ends += len(first_ends) - float((ends * share).sum())
        self._variance += float((ends * share * (1 - share) * (going - ends) / np.maximum(going - 1, 1)).sum())
        if self._surplus_ends < 1e-6:  # a policy that never got as far as a time limit says nothing of later ones
            self._surplus_ends = self._variance = 0.0
