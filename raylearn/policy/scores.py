"""What came of playing a stored policy."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scipy import special

from raylearn.core.info_numbers import mean_numbers
from raylearn.rollout.episodes import Episode


def interval_of(values: Sequence[float]) -> tuple[float, float] | None:
    """The mean's 95% confidence interval, by Student's t."""
    if len(values) < 2:
        return None
    half = float(special.stdtrit(len(values) - 1, 0.975)) * statistics.stdev(values) / len(values) ** 0.5
    return statistics.fmean(values) - half, statistics.fmean(values) + half


@dataclass(frozen=True)
class EpisodeScores:
    episodes: list[Episode]
    scores: list[float]
    """An episode that failed counts as the worst that the policy or any rival had."""
    were_identical: bool
    """The seeds made no difference, so the episodes say nothing about other episodes."""

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.were_identical else interval_of(self.scores)

    @property
    def numbers(self) -> dict[str, float]:
        return mean_numbers(episode.numbers for episode in self.episodes)


@dataclass(frozen=True)
class Scores(EpisodeScores):
    checkpoint_steps: int
    samples: bool
    max_steps: int
    gifs: dict[Path, bool]
    """Each GIF, and whether it was cut off at MAX_GIF_FRAMES."""
    rivals: dict[str, EpisodeScores]
    """How each rival did in the same episodes."""
    is_held_out: bool
    breaches: list[str] | None
    """The limits of `evaluation.require` that these episodes do not keep, in words. None if there are no limits."""
    opponents: dict[str, dict[str, EpisodeScores]] = field(default_factory=dict)
    """Where teams play against each other: the games against each opponent, by the agents that the policy played."""
    policies: dict[str, float] = field(default_factory=dict)
    """With several policies, the mean score of each one's agents."""
    opening_moves: int = 0

    def leads(self, rival: str) -> list[float]:
        """The policy's score less the rival's, episode by episode."""
        return [own - other for own, other in zip(self.scores, self.rivals[rival].scores)]

    def lead_interval(self, rival: str) -> tuple[float, float] | None:
        return None if self.were_identical else interval_of(self.leads(rival))
