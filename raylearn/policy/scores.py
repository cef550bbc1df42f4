"""What came of playing a stored policy, and how it is told in words and as JSON."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raylearn.core.logging import number
from raylearn.core.privacy import redacted, without_private_texts
from raylearn.evaluation.episodes import Episode, describe_failures
from raylearn.evaluation.intervals import Interval, interval_in_words
from raylearn.evaluation.scorecard import Lead, Scorecard
from raylearn.records.info_numbers import episodes_behind, plain_text
from raylearn.settings.plugins import short_name

_MOST_LISTED_TEAMS = 16


@dataclass(frozen=True)
class Scores(Scorecard):
    checkpoint_steps: int
    samples: bool
    max_steps: int
    asked_episodes: int
    """A batched simulator plays more, since all its copies count."""
    unit: int
    """Only multiples of so many episodes are a fair sample."""
    step_calls: int
    gifs: dict[Path, bool]
    """Each GIF, and whether it was cut off at MAX_GIF_FRAMES."""
    leads: dict[str, Lead]
    """The policy's lead over each rival, in the same episodes."""
    is_held_out: bool
    opening_moves: int
    opponents: dict[str, dict[str, Scorecard]]
    """Where teams are opposed: the games against each opponent, by the agents that the policy played."""
    policies: dict[str, float]
    """With several policies, the mean score of each one's agents."""
    teams: dict[str, float]
    """Where several teams each play for themselves, the mean score of each."""

    @property
    def rivals(self) -> dict[str, Scorecard]:
        return {name: lead.other for name, lead in self.leads.items()}

    def lead_interval(self, rival: str) -> Interval | None:
        return self.leads[rival].interval


def as_json(scores: Scores) -> dict[str, Any]:
    report = {**_figures(scores), "checkpoint_steps": scores.checkpoint_steps, "sampled": scores.samples, "against": {}}
    if scores.opponents:
        report["opponents"] = {
            redacted(name): _record(_joined(by_team)) | {"as": {team: _record(own) for team, own in by_team.items()}}
            for name, by_team in scores.opponents.items()
        }
    if scores.policies:
        report["policies"] = scores.policies
    if scores.teams:
        report["teams"] = scores.teams
    for name, lead in scores.leads.items():
        figures = _figures(lead.other) | {"lead": lead.mean, "lead_confidence_interval": lead.interval}
        report["against"][redacted(name)] = figures
    return report


def _figures(played: Scorecard) -> dict[str, Any]:
    figures = {
        "mean": played.mean,
        "scores": played.scores,
        "lengths": [episode.length for episode in played.episodes],
        "capped": [episode.capped for episode in played.episodes],
        "failures": [redacted(episode.failure) or None for episode in played.episodes],
        "identical": played.were_identical,
        "confidence_interval": played.interval,
        "info": {_public(name): mean for name, mean in played.numbers.items()},
        "info_episodes": {_public(name): count for name, count in _episodes_behind_numbers(played).items()},
    }
    if played.standard.limits:
        figures |= played.compliance.as_json()
    return figures


def _public(name: str) -> str:
    """An env may name a number after one of its arguments."""
    return without_private_texts(name, is_foreign=True)


def _episodes_behind_numbers(played: Scorecard) -> dict[str, int]:
    each = [episode.numbers for episode in played.episodes]
    return {name: episodes_behind(name, each) for name in played.numbers}


def _record(played: Scorecard) -> dict[str, Any]:
    """A game that failed is lost. Only opposed teams win or lose."""
    record: dict[str, Any] = {"mean": played.mean, "confidence_interval": played.interval}
    if played.win_rate is not None:
        outcomes = [game.outcome or 0.0 for game in played.episodes]
        record |= {"wins": outcomes.count(1), "draws": outcomes.count(0.5), "losses": outcomes.count(0)}
    return record


def _joined(by_team: dict[str, Scorecard]) -> Scorecard:
    cards = [*by_team.values()]
    return Scorecard([game for card in cards for game in card.episodes], cards[0].standard)


def _record_in_words(played: Scorecard) -> str:
    words = f"mean {number(played.mean)}{interval_in_words(played.interval)}"
    if played.win_rate is None:
        return words
    return words + "; wins {wins}, draws {draws}, losses {losses}".format(**_record(played))


def in_words(scores: Scores) -> Iterator[str]:
    yield from _episodes_in_words(scores)
    yield _mean_in_words(scores)
    yield from _numbers(scores)
    yield from _teams_in_words(scores)
    yield from _limits(scores, indent="")
    for name, lead in scores.leads.items():
        yield from _rival_in_words(short_name(name, scores.leads), lead, _is_of_same_episodes(lead, scores))


def _episodes_in_words(scores: Scores) -> Iterator[str]:
    beside = {name: lead.other for name, lead in scores.leads.items() if _is_of_same_episodes(lead, scores)}
    for index, episode in enumerate(scores.episodes[: scores.asked_episodes]):
        rivals = "".join(f"; {short_name(name, beside)} {rival.scores[index]:g}" for name, rival in beside.items())
        yield f"episode {index + 1}: score {scores.scores[index]:g}, length {episode.length}{_ending(episode)}{rivals}"


def _mean_in_words(scores: Scores) -> str:
    conditions = f"checkpoint of step {scores.checkpoint_steps:,}"
    if scores.is_held_out:
        conditions += ", on evaluation.env"
    if scores.samples:
        conditions += ", sampling its actions"
    played = "1 episode"
    if len(scores.episodes) > 1:
        played = f"{len(scores.episodes)} episodes"
    return f"mean {number(scores.mean)} over {played}{interval_in_words(scores.interval)} ({conditions})"


def _teams_in_words(scores: Scores) -> Iterator[str]:
    for name, mean in scores.policies.items():
        yield f"policy {name}: mean {number(mean)}"
    if len(scores.teams) <= _MOST_LISTED_TEAMS:
        for team, mean in scores.teams.items():
            yield f"team {plain_text(team)}: mean {number(mean)}"
    for name, by_team in scores.opponents.items():
        yield f"against {short_name(name, scores.opponents)}: {_record_in_words(_joined(by_team))}"
        if 1 < len(by_team) <= _MOST_LISTED_TEAMS:
            for team, games in by_team.items():
                yield f"  as {team}: {_record_in_words(games)}"


def _is_of_same_episodes(lead: Lead, scores: Scores) -> bool:
    return lead.own.episodes[0] is scores.episodes[0]


def _rival_in_words(name: str, lead: Lead, is_of_same_episodes: bool) -> Iterator[str]:
    rival = lead.other
    yield f"{name}: mean {number(rival.mean)}{interval_in_words(rival.interval)}"
    yield from _numbers(rival)
    yield from _limits(rival, indent="  ")
    if not is_of_same_episodes:
        yield f"the policy in one team's place, with {name} as the others: mean {number(lead.own.mean)}"
    ahead = sum(each > 0 for each in lead.each)
    behind = sum(each < 0 for each in lead.each)
    counts = f"ahead in {ahead} episodes, behind in {behind}"
    yield f"lead over {name}: {number(lead.mean)}{interval_in_words(lead.interval)}; {counts}"


def notes_on(scores: Scores) -> Iterator[str]:
    """What the figures alone would not say."""
    if len(scores.episodes) > scores.asked_episodes:
        cause = f"The simulator's {scores.unit:,} copies may differ"
        yield f"{cause}, so the figures are of {len(scores.episodes):,} episodes"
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
    if episode.failure:
        return " (failed)"
    if episode.capped:
        return " (cut off at the step limit)"
    return ""


def _numbers(played: Scorecard) -> Iterator[str]:
    counts = _episodes_behind_numbers(played)
    total = len(played.episodes)
    for name, value in played.numbers.items():
        line = f"  {_public(name)}: {number(value)}"
        if counts[name] < total:
            line += f" (in {counts[name]} of {total} episodes)"
        yield line


def _limits(played: Scorecard, indent: str) -> Iterator[str]:
    if not played.standard.limits:
        return
    compliance = played.compliance
    line = f"{indent}limits {compliance.status}"
    if compliance.breaches:
        line += f": {'; '.join(compliance.breaches)}"
    yield line
