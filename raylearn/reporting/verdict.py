"""The report's first screen, for a reader who knows no reinforcement learning."""

from collections.abc import Iterator
from typing import NamedTuple

from raylearn.core.logging import number
from raylearn.evaluation.compliance import Status
from raylearn.evaluation.episodes import describe_failures
from raylearn.evaluation.intervals import Interval, mean_interval
from raylearn.evaluation.scorecard import Scorecard
from raylearn.policy.scores import Scores
from raylearn.reporting.page import Page, Statement, Tone
from raylearn.settings.plugins import short_name
from raylearn.store.rows import Row

LIMIT_TONES: dict[Status, Tone] = {
    Status.KEPT: "good",
    Status.TOO_CLOSE: "open",
    Status.UNKNOWN: "open",
    Status.BROKEN: "bad",
}


class Standing(NamedTuple):
    """How the policy stands to one rival."""

    rival: str
    leads: list[float]
    """In each episode. Against an opponent in a game, that is the policy's own score."""
    interval: Interval | None
    own: Scorecard
    other: Scorecard | None
    """None for an opponent."""

    @property
    def mean(self) -> float:
        return sum(self.leads) / len(self.leads)

    @property
    def outcome(self) -> Statement:
        if self.interval is None and not self.own.were_identical:
            return Statement("too close to call", "open")
        low, high = self.interval or (self.mean, self.mean)
        if low > 0:
            return Statement("ahead", "good")
        if high < 0:
            return Statement("behind", "bad")
        return Statement("too close to call", "open")


def standing_of(scores: Scores) -> Standing | None:
    for name, lead in scores.leads.items():
        return Standing(_called(name), lead.each, lead.interval, lead.own, lead.other)
    for name, by_team in scores.opponents.items():
        games = Scorecard([game for card in by_team.values() for game in card.episodes], scores.standard)
        if games.win_rate is not None:
            margins = [2 * (game.outcome or 0.0) - 1 for game in games.episodes]
            return Standing(_called(name), margins, mean_interval(margins, games.groups), games, None)
    return None


def _called(rival: str) -> str:
    name = short_name(rival)
    return {"random": "random play", "rule": "the rule"}.get(name, f"“{name}”")


def range_in_words(interval: Interval | None) -> str:
    if interval is None or interval[0] == interval[1]:
        return "none"
    return " to ".join(map(number, interval))


def add_verdict(page: Page, scores: Scores, summary: Row) -> None:
    standing = standing_of(scores)
    page.headline = _headline(standing, scores)
    page.findings += _findings(standing, scores)
    page.limits += _limits(scores, standing, summary)
    page.caveats += _caveats(standing, scores, summary)


def _headline(standing: Standing | None, scores: Scores) -> Statement:
    if standing is None:
        text, tone = Statement(f"The policy scores {number(scores.mean)}, and was compared with no rule", "open")
    else:
        outcome, tone = standing.outcome
        text = {
            "ahead": f"The policy does better than {standing.rival}",
            "behind": f"The policy does worse than {standing.rival}",
            "too close to call": f"The policy is not shown to be better or worse than {standing.rival}",
        }[outcome]
    if scores.were_identical:
        text = f"{text}, in the one case that the simulator plays"
        tone = "bad" if tone == "bad" else "open"
    status = scores.compliance.status
    if status is Status.BROKEN:
        return Statement(f"{text}. It breaks a limit.", "bad")
    if status is not Status.KEPT:
        return Statement(f"{text}. It is not shown to keep its limits.", "bad" if tone == "bad" else "open")
    return Statement(f"{text}.", tone)


def _findings(standing: Standing | None, scores: Scores) -> Iterator[str]:
    played = f"{len(scores.episodes):,} simulated episodes with new seeds"
    if standing is None:
        yield f"That is its mean over {played}. A higher score is better.{_confidence(scores.interval, 'score')}"
        return
    ahead, behind = sum(lead > 0 for lead in standing.leads), sum(lead < 0 for lead in standing.leads)
    if standing.other is None:
        draws = len(standing.leads) - ahead - behind
        record = f"Of {len(standing.leads):,} games it won {ahead:,}, drew {draws:,} and lost {behind:,}."
        margin = f"With 1 for a win and −1 for a loss, its mean is {number(standing.mean)}."
        yield f"{record} {margin}{_confidence(standing.interval, 'mean')}"
        return
    means = (
        f"the policy scores {number(standing.own.mean)} on average, and {standing.rival} {number(standing.other.mean)}"
    )
    yield f"On the same {played}, {means}. A higher score is better."
    counts = f"It is ahead in {ahead:,} episodes and behind in {behind:,}."
    yield f"Its lead is {number(standing.mean)} for each episode.{_confidence(standing.interval, 'lead')} {counts}"


def _confidence(interval: Interval | None, figure: str) -> str:
    if interval is None or interval[0] == interval[1]:
        return ""
    return f" With 95% confidence, its true {figure} lies between {number(interval[0])} and {number(interval[1])}."


def _limits(scores: Scores, standing: Standing | None, summary: Row) -> Iterator[Statement]:
    for finding in scores.compliance.findings:
        yield Statement(f"{finding.status.capitalize()}: {finding.words}.", LIMIT_TONES[finding.status])
    if scores.standard.limits:
        yield from (Statement(f"{words}.") for words in summary.get("prices_in_words", ()))
        if standing is not None and standing.other is not None:
            yield Statement(f"For {standing.rival}, the limits are {standing.other.compliance.status}.")


def _caveats(standing: Standing | None, scores: Scores, summary: Row) -> Iterator[str]:
    yield "All figures come from the simulator. They hold for the real thing only as far as that is like it."
    count = len(scores.episodes)
    if scores.were_identical:
        yield "All episodes were identical, whatever their seeds, so the figures are those of a single case."
    if not scores.is_held_out:
        yield "If the simulator replays recorded data, the policy may have trained on the same, and do worse on new."
    if count > 3 and not scores.were_identical:
        yield f"A mishap that is rarer than about one episode in {max(2, count // 3):,} may well not have occurred."
    if capped := sum(episode.capped for episode in scores.episodes):
        yield f"{capped:,} episodes were cut off after {scores.max_steps:,} steps, and what follows is unknown."
    if failures := describe_failures(scores.episodes):
        yield f"The simulator had trouble: {failures}."
    if standing is not None and standing.other is not None and standing.other.failures:
        yield f"The lead flatters the policy, since for {standing.rival} {describe_failures(standing.other.episodes)}."
    if scores.opponents:
        yield "Other opponents may find weaknesses that this one did not."
    if summary.get("sparred_with_rule"):
        yield "The policy has trained against the rule that the run was given."
    if scores.samples:
        yield "The policy draws its actions at random, so it may act differently in the same situation."
