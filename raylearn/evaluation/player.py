"""Playing a fixture's episodes so that a policy gets the same score however many copies of the env there are."""

import math
import statistics
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from raylearn.envs.batch import BatchEnv
from raylearn.envs.episodes import EpisodeSetup
from raylearn.evaluation.episodes import Episode
from raylearn.evaluation.fixtures import Contestant, Fixture, Side
from raylearn.evaluation.gif import GifWriter
from raylearn.evaluation.rounds import Round
from raylearn.models.spec import ModelSpec
from raylearn.rollout.behaviours import RandomBehaviour

_STAGGER_STANDARD_ERRORS = 2.5
MOST_REHEARSAL_STEPS = 500
EnvOpener = Callable[[int, object], BatchEnv]
"""From a number of copies, and a rule or None, to envs for evaluation."""
GifFactory = Callable[[int], GifWriter | None]
"""Gives the episode of this number a GIF to fill, or none."""


class Habits(NamedTuple):
    """What playing has shown about an env."""

    disturbs_others: bool = False
    """Its copies share something, such as the global generators, so a seed fixes an episode only if it is alone."""
    ignores_seeds: bool = False
    """A seed does not fix an episode. Each may follow on the last, as recorded days do, so they are played in order in
    one copy or batch, which is new for each contestant."""
    is_staggered: bool = False
    """It is a batched simulator whose first episodes are only parts."""


@dataclass(eq=False)
class Attempt:
    """A contestant's episodes of a fixture so far."""

    contestant: Contestant
    fixture: Fixture
    film: GifFactory = lambda _: None
    copies_to_cut: Callable[[Set[int]], Set[int]] | None = None
    """It is asked at every step which of the copies whose episodes go on should stop where they are."""
    episodes: list[Episode] = field(default_factory=list)
    habits: Habits = Habits()  # noqa: RUF009
    """What was known when they were played."""

    @property
    def has_hung(self) -> bool:
        return any(episode.has_hung for episode in self.episodes)


class _StaggerTest:
    """Many batched simulators begin their first episodes midway, so that they do not end together.

    This is a log-rank test of whether first episodes end sooner than second ones. Most second ones are still under way
    when a round ends, which the test allows for. It adds up the evidence of all rounds."""

    def __init__(self) -> None:
        self._surplus_ends = self._variance = 0.0

    @property
    def is_positive(self) -> bool:
        return self._surplus_ends > _STAGGER_STANDARD_ERRORS * math.sqrt(self._variance)

    def add(self, firsts: Mapping[int, Episode], second_lengths: Mapping[int, int], round_steps: int) -> None:
        ended = {copy: episode for copy, episode in firsts.items() if episode.is_whole}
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


class EpisodePlayer:
    """Its methods are generators that yield after every step, so that a caller can play in slices."""

    def __init__(
        self, open_envs: EnvOpener, copies: int, habits: Habits | None = None, steps_together: bool = False
    ) -> None:
        """With `habits`, which another player has found, it plays just as that one did. Copies that step together are
        always opened together."""
        self._open_envs = open_envs
        self._copies = copies
        self._steps_together = steps_together
        self.habits = habits or Habits()
        self._stagger_test = None
        if habits is None:
            self._stagger_test = _StaggerTest()
        self._envs: BatchEnv | None = None
        self._rule: object = None
        self._last_attempt: Attempt | None = None
        """The attempt whose episodes the envs played last."""
        self._is_used = False
        self._earlier_calls = 0

    @property
    def step_calls(self) -> int:
        if self._envs is None:
            return self._earlier_calls
        return self._earlier_calls + self._envs.step_calls

    @property
    def envs(self) -> BatchEnv:
        """They are opened anew if one of their processes is lost."""
        if self._envs is None or self._envs.closed:
            self.close()
            copies = self._copies
            if self.habits.ignores_seeds and not self._steps_together:
                copies = 1
            self._envs = self._open_envs(copies, self._rule)
        return self._envs

    def open(self, rule: object = None) -> BatchEnv:
        """Returns envs in which this rule, if there is one, can be asked."""
        if rule != self._rule:
            self.close()
        self._rule = rule
        return self.envs

    def close(self) -> None:
        if self._envs is not None:
            self._earlier_calls = self.step_calls
            self._envs.close()
        self._envs = None
        self._last_attempt = None
        self._is_used = False

    def unit(self, fixture: Fixture) -> int:
        """Episodes are played in multiples of this: every copy of a batch, since they may differ, or a whole deal."""
        if self.envs.steps_together:
            return self.envs.copies
        return fixture.deal_size

    def episode_calls(self, lengths: Sequence[int]) -> float:
        """Returns what an episode costs, given the lengths of some. All copies of a batch step until the last ends."""
        if not self.envs.steps_together:
            return max(1.0, statistics.fmean(lengths))
        calls = max(lengths) + 1
        if self.habits.is_staggered:  # each copy first plays an episode that does not count
            return 2 * calls
        return calls

    def rehearse(self, fixture: Fixture, specs: Sequence[ModelSpec], steps: int) -> Iterator[None]:
        """Finds the env's habits, by playing the same random beginning alone, beside another copy, and alone again."""
        fixture = replace(fixture, max_steps=min(steps, fixture.max_steps))
        side = [RandomBehaviour(spec) for spec in specs]
        has_neighbour = self.envs.copies > 1 and not self.envs.steps_together
        alone = yield from self._trace(fixture, side, has_neighbour=False)
        if any(episode.has_hung for episode in alone):  # each further try could cost a timeout
            self.habits = Habits(ignores_seeds=True)
            return
        second = yield from self._trace(fixture, side, has_neighbour)
        if _are_same(alone, second):
            return
        if has_neighbour:
            alone_again = yield from self._trace(fixture, side, has_neighbour=False)
            if _are_same(alone, alone_again):
                self.habits = Habits(disturbs_others=True)
                return
        self.habits = Habits(ignores_seeds=True)

    def _trace(self, fixture: Fixture, side: Side, has_neighbour: bool) -> Generator[None, None, list[Episode]]:
        """Plays one round of the rehearsal, and returns its episodes without the neighbour's."""
        envs = self.envs
        if envs.steps_together:
            copies = envs.copies
        elif has_neighbour:
            copies = 2
        else:
            copies = 1
        episodes = [replace(fixture.episode(0), seed=fixture.first_seed + copy) for copy in range(copies)]
        round_ = Round(envs, fixture, side, dict(enumerate(episodes)))
        round_.checks_every_step = True
        self._is_used = True
        yield from round_.play({})
        if has_neighbour:
            return episodes[:-1]
        return episodes

    def play(self, attempts: Sequence[Attempt], count: int) -> Iterator[None]:
        """Brings each attempt to at least `count` episodes. If a habit is found meanwhile, all begin again."""
        while pending := [each for each in attempts if len(each.episodes) < count or each.habits != self.habits]:
            yield from self._play(pending[0], count)

    def replayed_episodes(self, attempt: Attempt) -> int:
        """How many of its episodes would have to be played again before any further one."""
        has_lost_place = self.habits.ignores_seeds and self._last_attempt is not attempt
        if has_lost_place or attempt.habits != self.habits:
            return len(attempt.episodes)
        return 0

    def _play(self, attempt: Attempt, count: int) -> Iterator[None]:
        if self.replayed_episodes(attempt):
            attempt.episodes = []
        attempt.habits = self.habits
        fixture = attempt.fixture
        starts_over = self.habits.ignores_seeds and not attempt.episodes
        if starts_over and self._is_used:
            self.close()
        self.open(attempt.contestant.rule)
        unit = self.unit(fixture)
        if starts_over:
            yield from self._skip(fixture)
        total = math.ceil(count / unit) * unit
        episodes = {number: fixture.episode(number) for number in range(len(attempt.episodes), total)}
        for by_copy in self._rounds(attempt, [*episodes]):
            yield from self._play_round(attempt, {copy: episodes[number] for copy, number in by_copy.items()}, by_copy)
            if attempt.habits != self.habits:
                return
        attempt.episodes += episodes.values()

    def _skip(self, fixture: Fixture) -> Iterator[None]:
        """Resets alone move a list of recorded days on, and cost no steps."""
        envs = self.envs
        for number in range(0, fixture.earlier_episodes, envs.copies):
            setup = EpisodeSetup(envs.roster.fixed, max_steps=fixture.max_steps)
            envs.begin_episodes(dict.fromkeys(range(envs.copies), number), setup)
            yield

    def _rounds(self, attempt: Attempt, numbers: list[int]) -> list[dict[int, int]]:
        """For each round, the number of the episode in each copy. An episode has the same copy for every contestant."""
        envs = self.envs
        fixture = attempt.fixture
        # A rule may remember things in a place that the copies of a process share.
        is_alone = self.habits.disturbs_others or self.habits.ignores_seeds or attempt.contestant.rule is not None
        rounds: dict[tuple[int, int], dict[int, int]] = {}
        for number in numbers:
            lap, copy = divmod(number // fixture.deal_size, envs.copies)
            if is_alone and not envs.steps_together:
                key = (number, 0)
            else:
                key = (lap, number % len(fixture.matches))
            rounds.setdefault(key, {})[copy] = number
        return [*rounds.values()]

    def _play_round(self, attempt: Attempt, episodes: dict[int, Episode], numbers: dict[int, int]) -> Iterator[None]:
        envs = self.envs
        self._last_attempt = attempt
        self._is_used = True
        if envs.steps_together:
            for episode in episodes.values():
                episode.group = episodes[0].seed
        round_ = Round(envs, attempt.fixture, attempt.contestant.side, episodes, self.habits.is_staggered)
        writers = {}
        for copy, number in numbers.items():
            writer = attempt.film(number)
            if writer is not None:
                writers[copy] = writer
        try:
            yield from round_.play(writers, attempt.copies_to_cut)
        finally:
            for writer in writers.values():
                writer.close()
        if envs.steps_together and self._stagger_test is not None and not self.habits.is_staggered:
            self._stagger_test.add(episodes, round_.second_lengths, round_.steps)
            self.habits = self.habits._replace(is_staggered=self._stagger_test.is_positive)


def _are_same(episodes: list[Episode], others: list[Episode]) -> bool:
    """The numbers in `info` are left out, since they may hold a time or a count of calls."""
    return all(
        (own.checksum, own.agent_scores, own.length) == (other.checksum, other.agent_scores, other.length)
        for own, other in zip(episodes, others)
    )
