"""Scores, in words and as JSON."""

import statistics
from collections.abc import Iterator
from typing import Any

from raylearn.core.messages import number
from raylearn.policy.scoring import Played, Scores, interval_of


def as_json(scores: Scores) -> dict[str, Any]:
    report = {**_figures(scores), "checkpoint_steps": scores.checkpoint_steps, "against": {}}
    for name, rival in scores.rivals.items():
        leads = scores.leads(name)
        lead = {"lead": statistics.fmean(leads), "lead_confidence_interval": interval_of(leads)}
        report["against"][name] = _figures(rival) | lead
    return report


def _figures(played: Played) -> dict[str, Any]:
    return {
        "mean": played.mean,
        "scores": played.scores,
        "lengths": [game.length for game in played.games],
        "capped": [game.capped for game in played.games],
        "confidence_interval": played.interval,
        "info": played.numbers,
    }


def in_words(scores: Scores) -> Iterator[str]:
    for index, game in enumerate(scores.games):
        cut = " (cut off at the step limit)" if game.capped else ""
        rivals = "".join(f"; {_short(name)} {rival.games[index].score:g}" for name, rival in scores.rivals.items())
        yield f"game {index + 1}: score {game.score:g}, length {game.length}{cut}{rivals}"
    where = f"checkpoint of step {scores.checkpoint_steps:,}" + ", on evaluation.env" * scores.is_held_out
    yield f"mean {number(scores.mean)} over {len(scores.games)} games{_interval(scores.scores)} ({where})"
    yield from _numbers(scores)
    for name, rival in scores.rivals.items():
        leads = scores.leads(name)
        yield f"{_short(name)}: mean {number(rival.mean)}{_interval(rival.scores)}"
        yield from _numbers(rival)
        counts = f"ahead in {sum(lead > 0 for lead in leads)} games, behind in {sum(lead < 0 for lead in leads)}"
        yield f"policy less {_short(name)}: {number(statistics.fmean(leads))}{_interval(leads)}; {counts}"


def _short(name: str) -> str:
    return name.rpartition(":")[2]


def _interval(values: list[float]) -> str:
    interval = interval_of(values)
    return ", 95% confidence interval {} to {}".format(*map(number, interval)) if interval else ""


def _numbers(played: Played) -> Iterator[str]:
    return (f"  {name}: {number(value)}" for name, value in played.numbers.items())
