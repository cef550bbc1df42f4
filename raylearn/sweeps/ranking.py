"""A sweep's settings, from the best to the worst."""

import statistics
from collections import Counter
from dataclasses import dataclass

from raylearn.core.logging import number
from raylearn.evaluation.compliance import Status
from raylearn.evaluation.intervals import mean_interval
from raylearn.records.info_numbers import plain_text
from raylearn.sweeps.ledger import Trial
from raylearn.sweeps.search import identity


@dataclass(frozen=True)
class Standing:
    """The trials of one point."""

    trials: list[Trial]
    worst_score: float
    """The worst episode of the trials that it is compared with. An episode that failed counts as that."""
    common_episodes: dict[int, int]
    """For each seed, how many episodes all those trials have played."""

    @property
    def scored(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.scores]

    def scores(self, trial: Trial) -> list[float]:
        """The trial's scores in the episodes that it has in common with the others."""
        count = max(trial.unit, self.common_episodes[trial.seed] // trial.unit * trial.unit)
        failed = set(trial.failed_games)
        scores = trial.scores[:count]
        return [self.worst_score if episode in failed else score for episode, score in enumerate(scores)]

    @property
    def means(self) -> list[float]:
        return [statistics.fmean(self.scores(trial)) for trial in self.scored]

    @property
    def best(self) -> Trial:
        return max(self.scored, key=lambda trial: (not trial.breaches, statistics.fmean(self.scores(trial))))

    @property
    def breaching_runs(self) -> int:
        return sum(trial.limits == Status.BROKEN for trial in self.scored)

    @property
    def doubtful_runs(self) -> int:
        """Those that are not shown to keep the limits, nor to break them."""
        return sum(trial.limits not in (Status.KEPT, Status.BROKEN) for trial in self.scored)

    @property
    def failed_games(self) -> int:
        return sum(len(trial.failed_games) for trial in self.scored)

    @property
    def interval(self) -> str:
        if len(self.trials) == 1 and self.best.were_identical:
            return "none: identical episodes"
        scores = self.scores(self.best)
        if len(self.trials) > 1:
            ends = mean_interval(self.means)
        else:
            ends = mean_interval(scores, self.best.groups[: len(scores)] or None)
        if ends is None:
            return ""
        if ends[0] == ends[1]:
            return "none: all scored the same"
        return " to ".join(map(number, ends))

    @property
    def runs_in_words(self) -> str:
        statuses = Counter(trial.status for trial in self.trials)
        parts = [", ".join(f"{count} {status}" for status, count in statuses.items())]
        if self.failed_games:
            parts.append(f"{self.failed_games} episodes failed")
        if self.breaching_runs:
            parts.append(f"{self.breaching_runs} broke the limits")
        if self.doubtful_runs:
            parts.append(f"{self.doubtful_runs} not shown to keep the limits")
        return "; ".join(parts)

    @property
    def order(self) -> tuple[int, int, int, float, int]:
        """Settings under which a run failed or broke a limit do not win by their other seeds."""
        unscored = len(self.trials) - len(self.scored)
        return (
            unscored + self.breaching_runs,
            unscored,
            self.doubtful_runs,
            -statistics.fmean(self.means or [0]),
            self.failed_games,
        )


def ranked(trials: list[Trial]) -> list[Standing]:
    """Ranks trials that were scored on one env."""
    by_point: dict[str, list[Trial]] = {}
    for trial in trials:
        by_point.setdefault(identity(trial.point), []).append(trial)
    worst = min((score for trial in trials for score in trial.scores), default=0.0)
    common: dict[int, int] = {}
    for trial in trials:
        if trial.scores:
            common[trial.seed] = min(len(trial.scores), common.get(trial.seed, len(trial.scores)))
    return sorted((Standing(own, worst, common) for own in by_point.values()), key=lambda standing: standing.order)


def table(standings: list[Standing]) -> str:
    """Returns Markdown. With one seed the interval is over its episodes, and says nothing of another seed."""
    interval_title = "95% interval over episodes"
    if len(standings[0].trials) > 1:
        interval_title = "95% interval over seeds"
    part_steps = next((trial.part_steps for standing in standings for trial in standing.scored), None)
    score_title = "score"
    if part_steps:
        score_title = f"score of the first {part_steps:,} steps"
    rows = [["rank", *standings[0].trials[0].point, score_title, interval_title, "runs", "best run"]]
    for rank, standing in enumerate(standings, 1):
        values = [plain_text(value).replace("|", "/") for value in standing.trials[0].point.values()]
        runs = standing.runs_in_words
        if not standing.scored:
            rows.append(["", *values, "", "", runs, ""])
            continue
        score = number(statistics.fmean(standing.means))
        rows.append([str(rank), *values, score, standing.interval, runs, standing.best.folder])
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
