"""The component that plays the learner's weights beside the training, and at the end gives the verdict."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from raylearn.core.seeding import derive_seed
from raylearn.envs.batch import BatchEnv
from raylearn.envs.opening import EnvOptions, open_envs
from raylearn.evaluation.budget import Allowance
from raylearn.evaluation.episodes import Episode
from raylearn.evaluation.fixtures import Contestant, Fixture, matches_against, opponent_names
from raylearn.evaluation.player import Attempt, EpisodePlayer, Habits
from raylearn.evaluation.selection import MOST_CHOOSING_EPISODES, Assignment, Evaluation, Incumbent, Selection
from raylearn.evaluation.settings import EvaluationSettings
from raylearn.evaluation.spending import Spender
from raylearn.records.messages import Weights
from raylearn.rollout.behaviours import network_behaviours
from raylearn.rollout.task import Task
from raylearn.runtime.calls import Payload

_SLICE_SECONDS = 0.5
_SAFE_SHARE = 0.9  # of the verdict's allowance, since episodes may be longer than those before
# These are multiples of `confirm_steps`.
_SHARE_OF_VERDICT = 2.0
_SHARE_IF_ALL_EQUAL = 0.5


def verdict_seed(run_seed: int, incarnation: int = 0) -> int:
    """The seed of the first of a run's fresh episodes, which no evaluation has played."""
    return derive_seed(run_seed, "verdict", incarnation)


class EvaluationPlan(NamedTuple):
    tasks: Sequence[Task]
    """One for each policy, with the env that it is evaluated on."""
    settings: EvaluationSettings
    time_limit: int | None
    rehearsal_steps: int

    @property
    def longest_steps(self) -> int:
        return min(self.settings.played_steps, self.time_limit or self.settings.played_steps)

    def player(self, options: EnvOptions, render: bool = False, habits: Habits | None = None) -> EpisodePlayer:
        task = self.tasks[0]
        copies = min(self.settings.episodes, task.rollout.episodes_at_once)
        return EpisodePlayer(partial(_open_envs, task, options, render), copies, habits, task.env.layout.steps_together)

    def fixture(self, first_seed: int) -> Fixture:
        settings = self.settings
        roster = self.tasks[0].env.roster
        return Fixture(
            first_seed=first_seed,
            max_steps=settings.played_steps,
            matches=matches_against(roster, opponent_names(roster, settings.opponents)),
            opening_moves=settings.opening_moves,
            tallied=tuple(settings.require),
        )


class FreshEpisodes(NamedTuple):
    """How the best weights did in episodes that chose nothing, and what it takes to play a rule in the same ones."""

    episodes: list[Episode]
    fixture: Fixture
    habits: Habits
    unit: int


class EvaluationProgress(NamedTuple):
    calls: Counter[str]
    """The simulator's steps since the last answer, by their purpose."""
    seconds: float
    result: Evaluation | FreshEpisodes | None
    """None until all episodes are over."""
    may_end_run: bool


class Evaluator:
    """Plays in slices, so that a long evaluation is not taken for a hang."""

    def __init__(self, plan: EvaluationPlan, incarnation: int = 0) -> None:
        self._plan = plan
        self._specs = [task.model for task in plan.tasks]
        # An evaluator that replaces another plays other episodes, since one of those may have been the end of it.
        self._fixture = plan.fixture(derive_seed(plan.tasks[0].seed, "evaluation", incarnation))
        self._incarnation = incarnation
        self._player = plan.player(plan.tasks[0].env_options, plan.settings.video)
        self._player.open()
        self._spender = Spender(self._player, plan.longest_steps)
        self._playing: Iterator[Evaluation | FreshEpisodes | None] = iter(())
        self._selection: Selection | None = None
        self._has_rehearsed = False
        self._attempts: dict[int, Attempt] = {}
        """The attempts of the best weights and of the latest, by the serial numbers of their evaluations."""

    def begin(self, weights: list[Payload[Weights]], assignment: Assignment) -> EvaluationProgress:
        self._spender = Spender(self._player, self._plan.longest_steps)
        self._playing = self._evaluate([own.content for own in weights], assignment)
        return self.advance()

    def begin_verdict(self, best: Incumbent, allowance: Allowance, earlier_episodes: int) -> EvaluationProgress:
        """The run's evaluations have played up to `earlier_episodes`."""
        self._spender = Spender(self._player, self._plan.longest_steps)
        self._playing = self._play_fresh_episodes(best, allowance, earlier_episodes)
        return self.advance()

    def advance(self) -> EvaluationProgress:
        began_at = time.monotonic()
        calls_before = self._spender.calls.copy()
        could_end_run = self._may_end_run
        for result in self._playing:
            seconds = time.monotonic() - began_at
            if result is not None or seconds > _SLICE_SECONDS or self._may_end_run != could_end_run:
                calls = self._spender.calls - calls_before
                return EvaluationProgress(calls=calls, seconds=seconds, result=result, may_end_run=self._may_end_run)
        raise RuntimeError("no evaluation is under way")

    def close(self) -> None:
        self._player.close()

    @property
    def _may_end_run(self) -> bool:
        return self._selection is not None and self._selection.may_end_run

    def _rehearse(self) -> Iterator[None]:
        if not self._has_rehearsed:
            steps = self._player.rehearse(self._fixture, self._specs, self._plan.rehearsal_steps)
            yield from self._spender.counted(steps, "evaluation")
            self._has_rehearsed = True

    def _evaluate(self, weights: list[Weights], assignment: Assignment) -> Iterator[Evaluation | None]:
        yield from self._rehearse()
        incumbent = None
        kept = {}
        if assignment.best is not None:
            incumbent = self._attempt_of(assignment.best)
            kept[assignment.best.serial] = incumbent
        self._attempts = kept
        self._selection = Selection(self._spender, self._player, self._plan.settings, self._specs, assignment)
        evaluation, challenger = yield from self._selection.run(weights, self._fixture, incumbent)
        self._selection = None
        self._attempts[assignment.serial] = challenger
        yield evaluation

    def _attempt_of(self, best: Incumbent) -> Attempt:
        """After a resume there is none yet, so the best weights play again, on the env as it is now."""
        if best.serial in self._attempts:
            return self._attempts[best.serial]
        return Attempt(Contestant(network_behaviours(self._specs, best.weights, best.samples)), self._fixture)

    def _play_fresh_episodes(
        self, best: Incumbent, allowance: Allowance, earlier_episodes: int
    ) -> Iterator[FreshEpisodes | None]:
        """How many are played depends on their lengths, and on their scores only if those are all the same. To stop
        once the result looks clear would make the interval too narrow."""
        yield from self._rehearse()
        spender = self._spender
        settings = self._plan.settings
        allowance = allowance.times(_SAFE_SHARE)
        seed = verdict_seed(self._plan.tasks[0].seed, self._incarnation)
        fixture = replace(self._plan.fixture(seed), earlier_episodes=earlier_episodes)
        attempt = Attempt(self._attempt_of(best).contestant, fixture)
        unit = self._player.unit(fixture)
        # Only two rounds can show that the copies of a batch share their luck.
        fewest = max(settings.episodes, 2 * unit)
        yield from spender.play([attempt], fewest, settings.allowance_for_episodes(allowance), "verdict")
        for share in (_SHARE_IF_ALL_EQUAL, _SHARE_OF_VERDICT):
            further = min(int(share * settings.confirm_steps / spender.episode_calls(attempt)), MOST_CHOOSING_EPISODES)
            yield from spender.play([attempt], settings.episodes + further, allowance, "verdict")
            if len({episode.score for episode in attempt.episodes}) == 1 and not settings.require:
                break
        self._player.close()  # a simulator may allow only so many copies, and the rule is still to play
        yield FreshEpisodes(episodes=attempt.episodes, fixture=fixture, habits=attempt.habits, unit=unit)


def _open_envs(task: Task, options: EnvOptions, render: bool, copies: int, rule: object) -> BatchEnv:
    identities = task.rollout.evaluator_identities(copies, derive_seed(task.seed, "global", "evaluator"))
    return open_envs(task.env, identities, options, for_evaluation=True, render=render, rule=rule)
