"""Playing an env at random, with the player that evaluations use, and noting what that shows."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import closing, contextmanager

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import EnvError, SettingError
from raylearn.core.seeding import OwnGenerators
from raylearn.envs.batch import BatchEnv
from raylearn.envs.random_actions import random_actions
from raylearn.evaluation.episodes import Episode
from raylearn.evaluation.fixtures import Contestant, Fixture
from raylearn.evaluation.player import Attempt, EpisodePlayer, Habits
from raylearn.models.spec import ModelSpec
from raylearn.process.machine import keeping_directory
from raylearn.process.watchdog import watching_for_hangs
from raylearn.rollout.behaviours import Behaviour, Choice, Situation
from raylearn.spaces.observations import Observations, SetSizes

FIRST_STEPS = 20
_FIRST_SECONDS = 0.25
_MOST_ROUNDS = 100
_ENDLESS_STEPS = 2**62
_MOST_FAILURES = 4
_DRAWN_AHEAD = 256


class QuickRandomBehaviour(Behaviour):
    """Random moves from one generator. They are drawn ahead where no mask can forbid them, which is quicker."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._random = np.random.default_rng(0)
        self._drawn: list[nest.Nest] = []

    def choose(self, situation: Situation, timestep: int) -> Choice:
        rows = len(situation.env_ids)
        if situation.mask is not None or rows > 1:
            return self._choice_of(random_actions(self.spec.actions, rows, situation.mask, self._random), situation)
        if not self._drawn:
            actions = random_actions(self.spec.actions, _DRAWN_AHEAD, None, self._random)
            both = actions, self.spec.actions.to_env(actions)
            self._drawn = [nest.take(both, slice(row, row + 1)) for row in range(_DRAWN_AHEAD)]
        actions, env_actions = self._drawn.pop()
        return Choice(actions, env_actions, np.zeros(1, np.float32), situation.outputs)


class _Watched(Behaviour):
    """Another behaviour, of whose observations this notes the sizes of the sets and the first images."""

    def __init__(self, inner: Behaviour) -> None:
        super().__init__(inner.spec)
        self._inner = inner
        self.set_sizes = SetSizes()
        self.images: list[Observations] = []
        self.chosen_at = 0.0

    def begin(self, envs: BatchEnv, seeds: Sequence[int]) -> None:
        self._inner.begin(envs, seeds)

    def choose(self, situation: Situation, timestep: int) -> Choice:
        inputs = self.spec.observations
        if inputs.sets:
            self.set_sizes = self.set_sizes.at_least(inputs.largest_sets(situation.observations))
        if inputs.images and len(self.images) < FIRST_STEPS:
            self.images.append({leaf.name: situation.observations[leaf.name][0].copy() for leaf in inputs.images})
        choice = self._inner.choose(situation, timestep)
        self.chosen_at = time.monotonic()
        return choice

    @property
    def moving_share(self) -> float:
        if not self.images:
            return 0.0
        earlier, latest = self.images[(len(self.images) - 1) // 2], self.images[-1]
        return float(max(np.mean(earlier[name] != latest[name]) for name in latest))


class _StepClock:
    def __init__(self, processes: int, reads_clock: bool) -> None:
        self._processes = processes
        self._reads_clock = reads_clock
        self._durations: list[float] = []
        self.step_seconds = math.inf
        """The least that a step of one copy took. The others may have compiled something, or waited for a core."""

    def note(self, seconds: float, calls: int) -> None:
        self._durations.append(seconds)
        self.step_seconds = min(self.step_seconds, seconds * min(self._processes, calls) / calls)

    @property
    def is_late(self) -> bool:
        return self._reads_clock and sum(self._durations[1:]) > _FIRST_SECONDS

    @property
    def has_enough(self) -> bool:
        return self.is_late or len(self._durations) >= FIRST_STEPS


class RandomPlay:
    """Once it is `opened`, `play_beginning` comes first. Then either `play_while` goes on for as long as the trial has
    a question, or `stop` ends it. A round is an episode in each of some copies."""

    def __init__(
        self, open_envs: Callable[[], BatchEnv], behaviours: Sequence[Behaviour], tallied: Sequence[str] = ()
    ) -> None:
        """There is a behaviour for each policy. `tallied` are the names in `info` to follow."""
        self._player = EpisodePlayer(lambda copies, rule: open_envs(), copies=1, habits=Habits())
        self._behaviours = [_Watched(behaviour) for behaviour in behaviours]
        self._tallied = tuple(tallied)
        self._rounds: list[list[Episode]] = []
        self._playing: Iterator[None] = iter(())
        self._steps = 0
        """Those of the round that is under way."""
        self._last_step = math.inf
        self._follows_first_copy = False
        self.repeats_seed = False
        """Whether new rounds have the seed of the first whole episode, which shows what the actions decide."""
        self.episodes: list[Episode] = []
        self.step_seconds = 0.0
        """What one step of one copy takes."""

    @contextmanager
    def opened(self, start_seconds: float) -> Iterator[BatchEnv]:
        try:
            with (
                keeping_directory(),
                OwnGenerators().in_use(),
                watching_for_hangs(start_seconds),
                closing(self._player),
            ):
                envs = self._player.envs
                self._copies = envs.copies
                self._fewest_copies = self._player.unit(Fixture(first_seed=0, max_steps=1))
                yield envs
        except EnvError as error:
            raise SettingError("env", str(error)) from error

    @property
    def step_calls(self) -> int:
        return self._player.step_calls

    @property
    def set_sizes(self) -> SetSizes:
        sizes = SetSizes()
        for behaviour in self._behaviours:
            sizes = sizes.at_least(behaviour.set_sizes)
        return sizes

    @property
    def moving_share(self) -> float:
        return max(behaviour.moving_share for behaviour in self._behaviours)

    @property
    def has_ended(self) -> bool:
        return bool(self._whole_lengths)

    @property
    def repeats(self) -> int:
        """How many whole episodes have had the first one's seed."""
        seeds = [episodes[0].seed for episodes in self._rounds if episodes[0].is_whole]
        return seeds.count(seeds[0]) if seeds else 0

    @property
    def episode_steps(self) -> int:
        if self._whole_lengths:
            return round(statistics.fmean(self._whole_lengths))
        return max((episodes[0].length for episodes in self._rounds), default=0)

    @property
    def _whole_lengths(self) -> list[int]:
        """Only the first copy's count, since the others' may be cut when it ends, which would leave the short ones."""
        return [episodes[0].length for episodes in self._rounds if episodes[0].is_whole]

    def play_beginning(self, processes: int, reads_clock: bool) -> None:
        """Times a few steps of all copies, which are spread over so many processes. With `reads_clock`, slow steps are
        fewer. A round that is still going is left where it is, so that `play_while` can go on with it."""
        clock = _StepClock(processes, reads_clock)
        while not self._keeps_failing and not (clock.has_enough and self._has_stepped):
            began_at, calls_before = time.monotonic(), self.step_calls
            self._begin_round(self._copies)
            for _ in self._playing:
                if self._steps > 1:  # the first also pays for the reset, which may be most of a short episode's cost
                    began_at = max(began_at, *(behaviour.chosen_at for behaviour in self._behaviours))
                clock.note(time.monotonic() - began_at, self.step_calls - calls_before)
                self.step_seconds = clock.step_seconds
                if self._steps >= FIRST_STEPS or (clock.is_late and self._steps > 1):
                    return
                began_at, calls_before = time.monotonic(), self.step_calls

    def play_while(
        self, has_question: Callable[[], bool], last_call: int, in_all_copies: bool = False, longest: float = math.inf
    ) -> None:
        """Plays episodes of at most `longest` steps, until `step_calls` would pass `last_call`."""
        self._follows_first_copy = not in_all_copies
        while has_question() and len(self._rounds) < _MOST_ROUNDS and not self._keeps_failing:
            copies = self._fewest_copies
            if in_all_copies:
                copies = self._copies
            affordable_steps = (last_call - self.step_calls) // copies
            if not self._steps:
                if affordable_steps < FIRST_STEPS:
                    break
                self._begin_round(copies)
            self._end_round(at_step=min(longest, self._steps + affordable_steps))
        self.stop()

    def stop(self) -> None:
        """Cuts the episodes that are still going, which makes them part of `episodes`."""
        self._follows_first_copy = True
        self._end_round(at_step=0)

    def hopeless_copy(self) -> tuple[int, Episode] | None:
        """A copy that has failed by its first step in every round, as one does that cannot live beside another, and
        its first episode. That may be chance, so it gets another seed, unless that could cost another timeout."""
        for copy, first in enumerate(self._rounds[0]):
            if not _failed_at_once(first):
                continue
            if len(self._episodes_of(copy)) == 1 and not first.has_hung:
                self._follows_first_copy = False
                self._begin_round(self._copies)
                self._end_round(at_step=2)
            if all(map(_failed_at_once, self._episodes_of(copy))):
                return copy, first
        return None

    def _episodes_of(self, copy: int) -> list[Episode]:
        return [episodes[copy] for episodes in self._rounds if copy < len(episodes)]

    def _begin_round(self, copies: int) -> None:
        self._last_step = math.inf
        self._playing = self._play_round(copies)

    def _end_round(self, at_step: float) -> None:
        self._last_step = at_step
        if self._tallied:  # a number may come only now and then, so it gets some steps whatever they cost
            self._last_step = max(at_step, FIRST_STEPS)
        for _ in self._playing:
            pass

    def _play_round(self, copies: int) -> Iterator[None]:
        seed = len(self.episodes)
        if self.repeats_seed:
            seed = next((episodes[0].seed for episodes in self._rounds if episodes[0].is_whole), seed)
        fixture = Fixture(seed, _ENDLESS_STEPS, tallied=self._tallied, is_trial=True)
        attempt = Attempt(Contestant(self._behaviours), fixture, copies_to_cut=self._copies_to_cut)
        for _ in self._player.play([attempt], copies):
            self._steps += 1
            yield
        self._steps = 0
        self._rounds.append(attempt.episodes)
        self.episodes += attempt.episodes

    def _copies_to_cut(self, unfinished: Set[int]) -> Set[int]:
        if self._steps >= self._last_step or (self._follows_first_copy and 0 not in unfinished):
            return unfinished
        if self._follows_first_copy:
            return {copy for copy in unfinished if copy >= self._fewest_copies}
        return set()

    @property
    def _has_stepped(self) -> bool:
        """A failure in the first step may be chance, so other seeds are tried."""
        return not all(map(_failed_at_once, self.episodes))

    @property
    def _keeps_failing(self) -> bool:
        """After a hang, each further try could cost a timeout."""
        failed_rounds = sum(any(episode.failure for episode in episodes) for episodes in self._rounds)
        return failed_rounds >= _MOST_FAILURES or any(episode.has_hung for episode in self.episodes)


def _failed_at_once(episode: Episode) -> bool:
    return bool(episode.failure) and episode.length <= 1
