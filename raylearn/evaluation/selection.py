"""One evaluation: how new weights should act, whether they reach the goal, and whether they are the best so far."""

import io
import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from raylearn.core.seeding import derive_seed
from raylearn.evaluation.budget import Allowance
from raylearn.evaluation.compliance import Status
from raylearn.evaluation.fixtures import Contestant, Fixture, Side, matches_against, opponent_names
from raylearn.evaluation.gif import Clip, GifWriter
from raylearn.evaluation.intervals import standard_error
from raylearn.evaluation.player import Attempt, EpisodePlayer
from raylearn.evaluation.scorecard import CLEAR_STANDARD_ERRORS, Comparison, Scorecard, Standard, compare, scorecards
from raylearn.evaluation.settings import EvaluationSettings
from raylearn.evaluation.spending import Spender
from raylearn.models.spec import ModelSpec
from raylearn.records.messages import Snapshot, Weights
from raylearn.rollout.behaviours import network_behaviours, past_version

MOST_CHOOSING_EPISODES = 1000
_CLIP_FRAMES = 500
_CLIP_SIDE = 320
# Training usually improves a policy, and the best weights have been lucky in these very episodes.
_ERRORS_NEEDED_BY_LATER_WEIGHTS = -1.0
# Fewer episodes and steps than these may well hide a rare disaster.
_CONVINCING_EPISODES = 100
_CONVINCING_STEPS = 2000


class Incumbent(NamedTuple):
    """The best weights so far."""

    serial: int
    weights: list[Weights]
    samples: bool


class Assignment(NamedTuple):
    serial: int
    """Numbers the evaluations of a run."""
    standard: Standard
    allowance: Allowance
    goal: float | None
    goal_allowance: Allowance
    """Weights that reach the goal end the run, so they may also spend what was kept for the last ones."""
    best: Incumbent | None
    pool: list[Snapshot]
    """Past versions, where teams that learn play against each other."""


class Evaluation(NamedTuple):
    scorecard: Scorecard
    first_episodes: int
    """How many of the episodes were played before any was needed for a close comparison."""
    samples: bool
    is_best: bool
    reaches_goal: bool
    episode_calls: float
    """What one episode has cost."""
    unit: int
    """No fewer episodes than these can be played."""
    clip: Clip | None
    pool_scorecard: Scorecard | None


class Selection:
    """All that are compared play the same episodes, and play further ones only while the comparison is close."""

    def __init__(
        self,
        spender: Spender,
        player: EpisodePlayer,
        settings: EvaluationSettings,
        specs: Sequence[ModelSpec],
        assignment: Assignment,
    ) -> None:
        self._spender = spender
        self._player = player
        self._settings = settings
        self._specs = specs
        self._assignment = assignment
        self._standard = assignment.standard
        self._films: dict[bool, tuple[io.BytesIO, GifWriter]] = {}
        self._unbudgeted = Allowance(0, 0)
        self.may_end_run = False
        """Whether the episodes so far reach the goal."""

    def run(
        self, weights: list[Weights], fixture: Fixture, incumbent: Attempt | None
    ) -> Generator[None, None, tuple[Evaluation, Attempt]]:
        settings = self._settings
        ways = settings.ways_of_acting(self._specs[0].head)
        attempts = {samples: self._attempt(weights, samples, fixture) for samples in ways}
        allowance = settings.allowance_for_episodes(self._assignment.allowance)
        yield from self._spender.play([*attempts.values()], settings.episodes, allowance, "evaluation")
        if settings.fixed_schedule:
            self._unbudgeted = Allowance(self._spender.calls.total(), self._spender.seconds)
        first_episodes = min(len(attempt.episodes) for attempt in attempts.values())
        has_challenge = self._player.envs.roster.is_competitive and settings.confirm_steps > 0
        rival = None  # the best weights, unless they are met in games of their own
        if incumbent is not None and not has_challenge:
            rival = incumbent
            yield from self._spender.play([rival], first_episodes, allowance, "evaluation")

        samples = ways[0]
        if len(ways) == 2:
            samples = yield from self._prefers_sampling(attempts, rival)
        challenger = attempts[samples]
        reaches_goal = yield from self._reaches_goal(challenger)
        self.may_end_run = reaches_goal

        pool_scorecard = None
        if all(episode.failure for episode in challenger.episodes):
            is_best = False
        elif incumbent is None:
            is_best = True
        elif has_challenge and not challenger.has_hung:
            is_best, pool_scorecard = yield from self._challenge(challenger, incumbent)
        elif incumbent.episodes:
            is_best = yield from self._wins(challenger, incumbent, _ERRORS_NEEDED_BY_LATER_WEIGHTS)
        else:
            is_best = False

        challenger.film = lambda _: None
        evaluation = Evaluation(
            scorecard=self._scorecards(challenger)[0],
            first_episodes=first_episodes,
            samples=samples,
            is_best=is_best,
            reaches_goal=reaches_goal,
            episode_calls=self._spender.episode_calls(challenger),
            unit=self._player.unit(fixture),
            clip=self._clip(samples),
            pool_scorecard=pool_scorecard,
        )
        return evaluation, challenger

    def _attempt(self, weights: list[Weights], samples: bool, fixture: Fixture) -> Attempt:
        def film(number: int) -> GifWriter | None:
            if number or not self._settings.video:
                return None
            file = io.BytesIO()
            writer = GifWriter(file, self._player.envs.metadata, _CLIP_FRAMES, _CLIP_SIDE)
            self._films[samples] = (file, writer)
            return writer

        return Attempt(Contestant(network_behaviours(self._specs, weights, samples)), fixture, film)

    def _clip(self, samples: bool) -> Clip | None:
        if samples not in self._films:
            return None
        file, writer = self._films[samples]
        if not writer.frames:
            return None
        return Clip(file.getvalue(), *writer.size)

    def _scorecards(self, *attempts: Attempt) -> list[Scorecard]:
        cards = scorecards(self._standard, *(attempt.episodes for attempt in attempts))
        self._standard = cards[0].standard
        return cards

    def _compare(self, challenger: Attempt, incumbent: Attempt, needed_errors: float) -> Comparison:
        own, other = self._scorecards(challenger, incumbent)
        return compare(own, other, needed_errors)

    def _calls_left(self, allowance: Allowance) -> float:
        """Episodes that the user has asked for by number are outside the budget."""
        calls, seconds = self._unbudgeted
        return self._spender.calls_left(Allowance(allowance.calls + calls, allowance.seconds + seconds))

    def _most_episodes(self, attempt: Attempt, steps: float) -> int:
        further = math.ceil(steps / self._spender.episode_calls(attempt))
        return self._settings.episodes + min(further, MOST_CHOOSING_EPISODES)

    def _play_more(self, attempts: Sequence[Attempt], steps: float) -> Generator[None, None, bool]:
        """Doubles the episodes that they have in common. Half of the allowance is left for the next evaluations."""
        common = min(len(attempt.episodes) for attempt in attempts)
        count = min(2 * common, self._most_episodes(attempts[0], steps))
        calls = self._calls_left(self._assignment.allowance) / 2
        return (yield from self._spender.play_further(attempts, count, calls, "confirmation"))

    def _prefers_sampling(
        self, attempts: dict[bool, Attempt], incumbent: Attempt | None
    ) -> Generator[None, None, bool]:
        """A policy that samples is harder to predict and to debug, so luck must not decide for it."""
        while True:
            comparison = self._compare(attempts[True], attempts[False], CLEAR_STANDARD_ERRORS)
            is_in_doubt = comparison.is_close or self._are_thin(*attempts.values())
            is_worth_knowing = is_in_doubt and comparison.lead > 0
            if is_worth_knowing and incumbent is not None:
                with_best = self._compare(attempts[True], incumbent, _ERRORS_NEEDED_BY_LATER_WEIGHTS)
                is_worth_knowing = with_best.wins or with_best.is_close
            if not is_worth_knowing:
                return comparison.wins
            has_played = yield from self._play_more([*attempts.values()], self._settings.confirm_steps)
            if not has_played:
                return comparison.wins

    def _reaches_goal(self, attempt: Attempt) -> Generator[None, None, bool]:
        """The score of a part of an episode says nothing about that of the whole."""
        goal = self._assignment.goal
        (card,) = self._scorecards(attempt)
        if goal is None or card.mean < goal or card.are_parts or card.failures == len(card.episodes):
            return False
        self.may_end_run = True
        most = self._most_episodes(attempt, self._settings.confirm_steps)
        while card.mean + CLEAR_STANDARD_ERRORS * standard_error(card.scores) >= goal:
            if card.compliance.status is Status.BROKEN:
                return False
            count = min(4 * len(card.episodes), most)
            calls = self._calls_left(self._assignment.goal_allowance)
            has_played = yield from self._spender.play_further([attempt], count, calls, "confirmation")
            if not has_played:
                break
            (card,) = self._scorecards(attempt)
        return card.mean >= goal and not card.are_parts and card.compliance.status is Status.KEPT

    def _wins(
        self, challenger: Attempt, incumbent: Attempt, needed_errors: float, share_of_steps: float = 1.0
    ) -> Generator[None, None, bool]:
        steps = share_of_steps * self._settings.confirm_steps
        while True:
            if challenger.habits != incumbent.habits:  # one was played before a habit of the env was found
                yield from self._replay(challenger, incumbent)
            comparison = self._compare(challenger, incumbent, needed_errors)
            is_in_doubt = comparison.is_close or self._are_thin(challenger, incumbent)
            if not is_in_doubt:
                return comparison.wins
            has_played = yield from self._play_more([challenger, incumbent], steps)
            if not has_played:
                return comparison.wins

    def _are_thin(self, *attempts: Attempt) -> bool:
        """Whether their episodes are so few and so short that they may hide a rare disaster."""
        count = min(len(attempt.episodes) for attempt in attempts)
        return count < _CONVINCING_EPISODES and count * self._spender.episode_calls(attempts[0]) < _CONVINCING_STEPS

    def _replay(self, *attempts: Attempt) -> Iterator[None]:
        return self._spender.counted(self._player.play(attempts, 1), "confirmation")

    def _challenge(self, challenger: Attempt, incumbent: Attempt) -> Generator[None, None, tuple[bool, Scorecard]]:
        """A score against fixed opponents soon stops telling weights apart. So the new weights and the best ones play
        against the best ones, the pool and the opponents that the user named. Training usually improves a policy by
        less than these games can show, so only a clear loss counts.

        Policies that mix their actions do not meet the pool. An equilibrium loses to nobody, but it also gains less
        from poor opponents than a policy does that could itself be exploited."""
        settings = self._settings
        roster = self._player.envs.roster
        best = self._assignment.best
        assert best is not None
        versions = [best.weights]
        if not best.samples:
            versions += [snapshot.weights for snapshot in self._assignment.pool]
        opponents: list[Side] = [past_version(self._specs, weights) for weights in versions]
        if settings.opponents:  # together they get about as many games as the past versions
            named = opponent_names(roster, settings.opponents)
            opponents += named * max(1, len(versions) // len(named))
        seed = derive_seed(challenger.fixture.first_seed, "challenge")
        fixture = replace(challenger.fixture, first_seed=seed, matches=matches_against(roster, opponents))
        own = Attempt(challenger.contestant, fixture)
        other = Attempt(incumbent.contestant, fixture)
        affordable = self._calls_left(self._assignment.allowance) / 4 / self._spender.episode_calls(challenger)
        count = max(2, int(min(settings.episodes, affordable)))
        yield from self._spender.counted(self._player.play([own, other], count), "confirmation")
        wins = yield from self._wins(own, other, -CLEAR_STANDARD_ERRORS, share_of_steps=0.5)
        against_past = [number for number, match in enumerate(fixture.matches) if not isinstance(match.opponent, str)]
        return wins, self._scorecards(own)[0].of_matches(against_past)
