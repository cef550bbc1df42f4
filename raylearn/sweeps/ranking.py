"""A sweep's settings, from the best to the worst."""

import json
import statistics
from collections import Counter
from dataclasses import dataclass

from raylearn.core.info_numbers import plain_text
from raylearn.core.messages import number
from raylearn.policy.scoring import interval_of
from raylearn.sweeps.ledger import Trial


@dataclass(frozen=True)
class Standing:
    """The trials of one point."""

    trials: list[Trial]

    @property
    def scored(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.scores]

    @property
    def means(self) -> list[float]:
        return [statistics.fmean(trial.scores) for trial in self.scored]

    @property
    def best(self) -> Trial:
        return max(self.scored, key=lambda trial: statistics.fmean(trial.scores))

    @property
    def order(self) -> tuple[int, float]:
        """Settings under which a run failed do not win by their other seeds."""
        return len(self.trials) - len(self.scored), -statistics.fmean(self.means or [0])


def ranked(trials: list[Trial]) -> list[Standing]:
    by_point: dict[str, list[Trial]] = {}
    for trial in trials:
        by_point.setdefault(json.dumps(trial.point), []).append(trial)
    return sorted(map(Standing, by_point.values()), key=lambda standing: standing.order)


def table(standings: list[Standing]) -> str:
    """In Markdown. With one seed the interval is over its games, and says nothing of another seed."""
    has_seeds = len(standings[0].trials) > 1
    interval_title = f"95% interval over {'seeds' if has_seeds else 'games'}"
    rows = [["rank", *standings[0].trials[0].point, "score", interval_title, "runs", "best run"]]
    for rank, standing in enumerate(standings, 1):
        values = [plain_text(value).replace("|", "/") for value in standing.trials[0].point.values()]
        statuses = Counter(trial.status for trial in standing.trials)
        runs = ", ".join(f"{count} {status}" for status, count in statuses.items())
        if not standing.scored:
            rows.append(["", *values, "", "", runs, ""])
            continue
        interval = interval_of(standing.means if has_seeds else standing.best.scores)
        ends = " to ".join(map(number, interval or ()))
        rows.append([str(rank), *values, number(statistics.fmean(standing.means)), ends, runs, standing.best.folder])
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
