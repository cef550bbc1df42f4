"""Playing a fixture's episodes so that a policy gets the same score however many copies of the env there are."""

from collections.abc import Callable, Generator, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from raylearn.envs.batch import BatchEnv
from raylearn.envs.episodes import EpisodeSetup
from raylearn.evaluation.episodes import Episode
from raylearn.evaluation.fixtures import Contestant, Fixture
from raylearn.evaluation.gif import GifWriter
from raylearn.evaluation.rounds import Round
from raylearn.evaluation.staggering import StaggerTest
from raylearn.models.spec import ModelSpec
from raylearn.rollout.behaviours import RandomBehaviour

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


class EpisodePlayer:
    """Its methods are generators that yield after every step, so that a caller can play in slices."""

    def __init__(
        self, open_envs: EnvOpener, copies: int, habits: Habits | None = None, steps_together: bool = False
    ) -> None:
        """With `habits`, which another player has found, it plays just as that one did. Copies that step together are
        always opened together."""
        self._open_envs, self._copies, self.habits = open_envs, copies, habits or Habits()
        self._steps_together = steps_together
        self._stagger_test = StaggerTest() if habits is None else None
        self._envs: BatchEnv | None = None
        self._rule: object = None
        self._last_user: Attempt | None = None
        self._is_used, self._earlier_calls = False, 0

    @property
    def step_calls(self) -> int:
        return self._earlier_calls + (0 if self._envs is None else self._envs.step_calls)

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
        self._envs, self._last_user, self._is_used = None, None, False

    def unit(self, fixture: Fixture) -> int:
        """Episodes are played in multiples of this: every copy of a batch, since they may differ, or a whole deal."""
        return self.envs.copies if self.envs.shares_seed else fixture.deal_size

    def rehearse(self, fixture: Fixture, specs: Sequence[ModelSpec], steps: int) -> Iterator[None]:
        """Finds the env's habits, by playing the same random beginning alone, beside another copy, and alone again."""
        fixture, side = replace(fixture, max_steps=min(steps, fixture.max_steps)), [*map(RandomBehaviour, specs)]

        def trace(has_neighbour: bool) -> Generator[None, None, list[Episode]]:
            envs = self.envs
            copies = envs.copies if envs.shares_seed else 1 + has_neighbour
            episodes = {copy: replace(fixture.episode(0), seed=fixture.first_seed + copy) for copy in range(copies)}
            round_ = Round(envs, fixture, side, episodes)
            round_.checks_every_step = self._is_used = True
            yield from round_.play({})
            return [*episodes.values()][: copies - has_neighbour]

        has_neighbour = self.envs.copies > 1 and not self.envs.shares_seed
        alone = yield from trace(has_neighbour=False)
        if any(episode.has_hung for episode in alone):  # each further try could cost a timeout
            self.habits = Habits(ignores_seeds=True)
        elif not _are_same(alone, (yield from trace(has_neighbour))):
            repeats_alone = has_neighbour and _are_same(alone, (yield from trace(has_neighbour=False)))
            self.habits = Habits(disturbs_others=repeats_alone, ignores_seeds=not repeats_alone)

    def play(self, attempts: Sequence[Attempt], count: int) -> Iterator[None]:
        """Brings each attempt to at least `count` episodes. If a habit is found meanwhile, all begin again."""
        while pending := [each for each in attempts if len(each.episodes) < count or each.habits != self.habits]:
            yield from self._play(pending[0], count)

    def replayed_episodes(self, attempt: Attempt) -> int:
        """How many of its episodes would have to be played again before any further one."""
        has_lost_place = self.habits.ignores_seeds and self._last_user is not attempt
        return len(attempt.episodes) if has_lost_place or attempt.habits != self.habits else 0

    def _play(self, attempt: Attempt, count: int) -> Iterator[None]:
        if self.replayed_episodes(attempt):
            attempt.episodes = []
        attempt.habits, fixture, rule = self.habits, attempt.fixture, attempt.contestant.rule
        starts_over = self.habits.ignores_seeds and not attempt.episodes
        if starts_over and self._is_used:
            self.close()
        self.open(rule)
        unit = self.unit(fixture)
        if starts_over:
            yield from self._skip(fixture)
        episodes = {
            number: fixture.episode(number) for number in range(len(attempt.episodes), -(-count // unit) * unit)
        }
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
        envs, fixture = self.envs, attempt.fixture
        # A rule may remember things in a place that the copies of a process share.
        is_alone = self.habits.disturbs_others or self.habits.ignores_seeds or attempt.contestant.rule is not None
        rounds: dict[tuple[int, int], dict[int, int]] = {}
        for number in numbers:
            lap, copy = divmod(number // fixture.deal_size, envs.copies)
            key = (number, 0) if is_alone and not envs.shares_seed else (lap, number % len(fixture.matches))
            rounds.setdefault(key, {})[copy] = number
        return [*rounds.values()]

    def _play_round(self, attempt: Attempt, episodes: dict[int, Episode], numbers: dict[int, int]) -> Iterator[None]:
        envs = self.envs
        self._last_user, self._is_used = attempt, True
        if envs.shares_seed:
            for episode in episodes.values():
                episode.group = episodes[0].seed
        round_ = Round(envs, attempt.fixture, attempt.contestant.side, episodes, self.habits.is_staggered)
        writers = {copy: writer for copy, number in numbers.items() if (writer := attempt.film(number)) is not None}
        try:
            yield from round_.play(writers, attempt.copies_to_cut)
        finally:
            for writer in writers.values():
                writer.close()
        if envs.shares_seed and self._stagger_test is not None and not self.habits.is_staggered:
            self._stagger_test.add(episodes, round_.second_lengths, round_.steps)
            self.habits = self.habits._replace(is_staggered=self._stagger_test.is_positive)


def _are_same(episodes: list[Episode], others: list[Episode]) -> bool:
    """The numbers in `info` are left out, since they may hold a time or a count of calls."""
    return all(
        (own.checksum, own.agent_scores, own.length) == (other.checksum, other.agent_scores, other.length)
        for own, other in zip(episodes, others)
    )
