"""Scores, in words and as JSON."""

import statistics
from collections.abc import Iterator
from typing import Any

from raylearn.core.logging import number
from raylearn.core.privacy import redacted
from raylearn.envs.agents.settings import short_name
from raylearn.policy.scores import EpisodeScores, Scores
from raylearn.rollout.episodes import Episode, describe_failures


def as_json(scores: Scores) -> dict[str, Any]:
    report = {**_figures(scores), "checkpoint_steps": scores.checkpoint_steps, "sampled": scores.samples, "against": {}}
    if scores.breaches is not None:
        report |= {"limits_kept": not scores.breaches, "breaches": scores.breaches}
    if scores.opponents:
        report["opponents"] = {
            redacted(name): _record(_joined(by_team)) | {"as": {team: _record(own) for team, own in by_team.items()}}
            for name, by_team in scores.opponents.items()
        }
    if scores.policies:
        report["policies"] = scores.policies
    for name, rival in scores.rivals.items():
        lead = {"lead": statistics.fmean(scores.leads(name)), "lead_confidence_interval": scores.lead_interval(name)}
        report["against"][redacted(name)] = _figures(rival) | lead
    return report


def _figures(played: EpisodeScores) -> dict[str, Any]:
    return {
        "mean": played.mean,
        "scores": played.scores,
        "lengths": [episode.length for episode in played.episodes],
        "capped": [episode.capped for episode in played.episodes],
        "failures": [redacted(episode.failure) or None for episode in played.episodes],
        "identical": played.were_identical,
        "confidence_interval": played.interval,
        "info": played.numbers,
    }


def _record(played: EpisodeScores) -> dict[str, Any]:
    """A game that failed is lost."""
    outcomes = [game.outcome or 0.0 for game in played.episodes]
    counts = {"wins": outcomes.count(1), "draws": outcomes.count(0.5), "losses": outcomes.count(0)}
    return {"mean": played.mean, "confidence_interval": played.interval, **counts}


def _joined(by_team: dict[str, EpisodeScores]) -> EpisodeScores:
    each = by_team.values()
    games, scores = [game for own in each for game in own.episodes], [score for own in each for score in own.scores]
    return EpisodeScores(games, scores, all(own.were_identical for own in each))


def _record_in_words(played: EpisodeScores) -> str:
    counts = "wins {wins}, draws {draws}, losses {losses}".format(**_record(played))
    return f"mean {number(played.mean)}{_interval(played.interval)}; {counts}"


def in_words(scores: Scores) -> Iterator[str]:
    for index, episode in enumerate(scores.episodes):
        rivals = "".join(f"; {short_name(name)} {rival.scores[index]:g}" for name, rival in scores.rivals.items())
        yield f"episode {index + 1}: score {scores.scores[index]:g}, length {episode.length}{_ending(episode)}{rivals}"
    where = f"checkpoint of step {scores.checkpoint_steps:,}" + ", on evaluation.env" * scores.is_held_out
    where += ", sampling its actions" * scores.samples
    played = f"{len(scores.episodes)} episodes" if len(scores.episodes) > 1 else "1 episode"
    yield f"mean {number(scores.mean)} over {played}{_interval(scores.interval)} ({where})"
    yield from _numbers(scores)
    yield from (f"policy {name}: mean {number(mean)}" for name, mean in scores.policies.items())
    for name, by_team in scores.opponents.items():
        yield f"against {short_name(name, scores.opponents)}: {_record_in_words(_joined(by_team))}"
        yield from (f"  as {team}: {_record_in_words(own)}" for team, own in by_team.items() if len(by_team) > 1)
    if scores.breaches is not None:
        yield f"limits broken: {'; '.join(scores.breaches)}" if scores.breaches else "limits kept"
    for name, rival in scores.rivals.items():
        leads = scores.leads(name)
        yield f"{short_name(name)}: mean {number(rival.mean)}{_interval(rival.interval)}"
        yield from _numbers(rival)
        counts = f"ahead in {sum(lead > 0 for lead in leads)} episodes, behind in {sum(lead < 0 for lead in leads)}"
        interval = _interval(scores.lead_interval(name))
        yield f"lead over {short_name(name)}: {number(statistics.fmean(leads))}{interval}; {counts}"


def notes_on(scores: Scores) -> Iterator[str]:
    """What the figures alone would not say."""
    if capped := sum(episode.capped for episode in scores.episodes):
        yield f"{capped} of the episodes were capped at {scores.max_steps:,} steps; see --max-episode-steps"
    for name, played in {"policy": scores, **scores.rivals}.items():
        if failures := describe_failures(played.episodes):
            yield f"{short_name(name)}: {failures}"
    if scores.opening_moves:
        yield f"The first {scores.opening_moves} moves of each game were random; --opening-moves sets their number"
    if scores.were_identical:
        cure = "If the env should vary, draw its randomness from self.np_random, which reset(seed=...) seeds"
        yield f"The episodes were identical, whatever their seeds, so there is no confidence interval. {cure}"


def _ending(episode: Episode) -> str:
    return " (failed)" if episode.failure else " (cut off at the step limit)" * episode.capped


def _interval(interval: tuple[float, float] | None) -> str:
    return ", 95% confidence interval {} to {}".format(*map(number, interval)) if interval else ""


def _numbers(played: EpisodeScores) -> Iterator[str]:
    return (f"  {name}: {number(value)}" for name, value in played.numbers.items())
