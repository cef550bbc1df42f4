"""Playing an env at random, with the player that evaluations use, and noting what that shows."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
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
from raylearn.evaluation.rounds import Round
from raylearn.models.spec import ModelSpec
from raylearn.process.machine import keeping_directory
from raylearn.process.watchdog import watching_for_hangs
from raylearn.rollout.behaviours import Behaviour, Choice, Situation
from raylearn.spaces.observations import Observations, SetSizes

FIRST_STEPS = 20
_FIRST_SECONDS = 0.25
_FEWEST_TIMED_STEPS = 2  # the first may load or compile something
_MOST_EPISODES = 200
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


class RandomPlay:
    """`play_beginning` comes first, and `play_while` then goes on for as long as the trial has a question."""

    def __init__(
        self, open_envs: Callable[[], BatchEnv], behaviours: Sequence[Behaviour], tallied: Sequence[str] = ()
    ) -> None:
        """There is a behaviour for each policy. `tallied` are the names in `info` to follow."""
        self._player = EpisodePlayer(lambda copies, rule: open_envs(), copies=1, habits=Habits())
        self._behaviours = [_Watched(behaviour) for behaviour in behaviours]
        self._tallied = tuple(tallied)
        self._rounds: list[list[Episode]] = []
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
                yield self._player.envs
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
    def episode_steps(self) -> int:
        if self._whole_lengths:
            return round(statistics.fmean(self._whole_lengths))
        return max(episodes[0].length for episodes in self._rounds)

    @property
    def _whole_lengths(self) -> list[int]:
        """Only the first copy's count, since the others' may be cut when it ends, which would leave the short ones."""
        return [episodes[0].length for episodes in self._rounds if episodes[0].is_whole]

    def play_beginning(self, processes: int, reads_clock: bool) -> None:
        """Times a few steps of all copies, which are spread over so many processes. With `reads_clock`, slow steps are
        fewer."""
        deadline = math.inf
        if reads_clock:
            deadline = time.monotonic() + _FIRST_SECONDS
        timings: list[float] = []

        def is_late(_: Round | None = None) -> bool:
            return len(timings) >= _FEWEST_TIMED_STEPS and time.monotonic() > deadline

        while not self._keeps_failing:
            began_at, calls_before = time.monotonic(), self.step_calls
            for step, _ in enumerate(self._play_round(FIRST_STEPS, self._player.envs.copies, is_late)):
                if step:  # the first also pays for the reset, which is most of the cost if episodes have one step
                    began_at = max(began_at, *(behaviour.chosen_at for behaviour in self._behaviours))
                calls = self.step_calls - calls_before
                timings.append((time.monotonic() - began_at) * min(processes, calls) / calls)
                began_at, calls_before = time.monotonic(), self.step_calls
            if self._has_stepped and (len(timings) >= FIRST_STEPS or is_late()):
                break
        self.step_seconds = min(timings, default=0.0)  # any other may have waited for a core

    def play_while(
        self, has_question: Callable[[], bool], last_call: int, in_all_copies: bool = False, longest: float = math.inf
    ) -> None:
        """Plays episodes of at most `longest` steps, until `step_calls` would pass `last_call`."""
        while has_question() and len(self._rounds) < _MOST_EPISODES and not self._keeps_failing:
            envs = self._player.envs
            copies = 1
            if in_all_copies or envs.shares_seed:
                copies = envs.copies
            steps = int(min(longest, (last_call - self.step_calls) // copies))
            if steps < FIRST_STEPS:
                return
            for _ in self._play_round(steps, copies, lambda round_: not in_all_copies and round_.has_ended(0)):
                pass

    @property
    def _has_stepped(self) -> bool:
        """A failure in the first step may be chance, so other seeds are tried."""
        return any(episode.length > 1 or not episode.failure for episode in self.episodes)

    @property
    def _keeps_failing(self) -> bool:
        """After a hang, each further try could cost a timeout."""
        failed_rounds = sum(any(episode.failure for episode in episodes) for episodes in self._rounds)
        return failed_rounds >= _MOST_FAILURES or any(episode.has_hung for episode in self.episodes)

    def _play_round(self, max_steps: int, copies: int, is_enough: Callable[[Round], bool]) -> Iterator[None]:
        fixture = Fixture(len(self.episodes), max_steps, tallied=self._tallied, is_trial=True)
        attempt = Attempt(Contestant(self._behaviours), fixture, is_enough=is_enough)
        yield from self._player.play([attempt], copies)
        self._rounds.append(attempt.episodes)
        self.episodes += attempt.episodes
