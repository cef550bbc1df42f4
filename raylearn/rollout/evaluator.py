"""Scoring the learner's weights beside the training."""

import io
import math
import statistics
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from raylearn.core.calls import Payload
from raylearn.core.interfaces import Snapshot, Weights
from raylearn.core.returns import ValueScale
from raylearn.core.seeding import derive_seed
from raylearn.core.settings import RESETS_BEST, Count, PositiveCount, Settings, at_most
from raylearn.envs.agents.settings import Opponent, as_list
from raylearn.envs.opening import EnvOptions, open_envs
from raylearn.models.network import make_network
from raylearn.rollout.episodes import MOST_EPISODES, Episode, EvaluationEnvs, GifFactory, counted_scores
from raylearn.rollout.gif import GifWriter
from raylearn.rollout.requirements import Requirement, breaches
from raylearn.rollout.selectors import ModelSelector
from raylearn.rollout.task import Task

_SLICE_SECONDS = 0.5
_CLIP_FRAMES = 500
_CLIP_SIDE = 320
_MOST_FURTHER_EPISODES = 1000
_CHEAP_EPISODES = 100
CLEAR_STANDARD_ERRORS = 2.0


def _env_keys(source: Any) -> Any:
    return {"id": source} if isinstance(source, str) or callable(source) else source


class EvaluationSettings(Settings):
    env: Annotated[dict[str, Any], BeforeValidator(_env_keys), RESETS_BEST] = Field(default={})
    """Keys of `env` that differ for evaluation, such as `evaluation.env.kwargs.history=1`. They decide the best
    checkpoint and `stop.score`, and `evaluate` uses them."""
    every_steps: PositiveCount = 10_000
    """Env steps between evaluations (250,000 for Atari). One that is due waits for the one before."""
    early: Annotated[Count, at_most(30)] = 0
    """Further evaluations before the first of those: at half of its steps, at a quarter, and so on. A long run on a
    quick env has 3 unless `every_steps` is set, so that it has a best checkpoint within seconds."""
    episodes: Annotated[Count, at_most(MOST_EPISODES), RESETS_BEST] = 10
    """Episodes in each. 0 turns evaluation off."""
    sample: Annotated[bool | None, RESETS_BEST] = None
    """Whether the policy samples its actions, here and wherever its checkpoints are used. Null: the episodes are played
    both ways, and it samples if that clearly scores better. Q-values are then always greedy."""
    confirm_steps: Annotated[Count, at_most(10**9)] = 10_000
    """The last weights, and any that would be the best or reach `stop.score`, play further episodes for about this many
    steps, up to 1,000 episodes, and the mean of all counts. Below `stop.score`, long episodes that all scored the same
    are believed. 0 believes any."""
    max_episode_steps: Annotated[PositiveCount, RESETS_BEST] = 10_000
    """An episode is cut off here (27,000 for Atari, or at the env's own limit if that is higher)."""
    part_steps: Annotated[PositiveCount | None, at_most(10**12), RESETS_BEST] = None
    """During training, play only this many of each episode's first steps. A costly env gets what its budget allows."""
    require: Annotated[dict[str, Requirement], RESETS_BEST] = Field(default={})
    """Limits on the numbers in an episode's last `info`, such as `{violation_share: {at_most: 0.02}}` or with
    `at_least`. The best checkpoint, `stop.score` and a sweep's winner must keep them, as means over the episodes."""
    opponents: Annotated[list[Opponent], BeforeValidator(as_list), RESETS_BEST] = Field(default=[])
    """With several teams: whom each team that learns is scored against. Each is `random`, `file.py:function` or a run.
    Without any, that is `random`, or the players of `agents.fixed` if only one team learns."""
    opening_moves: Annotated[Count, at_most(10_000), RESETS_BEST] = 0
    """With several agents: so many first steps of each game are played at random, so that games differ. It is 2 where
    teams play a game without chance or secrets."""
    video: bool = False
    """Put a clip of each evaluation's first episode in TensorBoard."""

    def due_by(self, steps: int) -> int:
        """How many evaluations have been due in the run's first `steps`."""
        return steps // self.every_steps + sum(
            steps << halvings >= self.every_steps for halvings in range(1, self.early + 1)
        )

    @property
    def played_steps(self) -> int:
        """The most steps that an episode has in an evaluation during training."""
        return min(self.max_episode_steps, self.part_steps or self.max_episode_steps)


class Merit(NamedTuple):
    """Orders policies: first by how nearly they keep the limits, and then by their mean score."""

    compliance: float
    """0 if all limits are kept, and else minus the sum of the breaches."""
    score: float


def merit_of(episodes: list[Episode], settings: EvaluationSettings, worst_episode: float) -> Merit:
    breached = sum(breaches(settings.require, episodes).values())
    return Merit(-breached, statistics.fmean(counted_scores(episodes, worst_episode)))


def open_evaluation_envs(
    task: Task, episodes: int, options: EnvOptions, render: bool, rule: object = None
) -> EvaluationEnvs:
    rollout, seed = task.rollout, derive_seed(task.seed, "global", "evaluator")
    identities = rollout.evaluator_identities(min(episodes, rollout.episodes_at_once), seed)
    return EvaluationEnvs(
        partial(open_envs, task.env, identities, options, for_evaluation=True, render=render, rule=rule)
    )


def first_evaluation_seed(task: Task, incarnation: int = 0) -> int:
    """All evaluations play the same episodes, so that luck in them favours no checkpoint. An evaluator that replaces
    another has others, since one of those may have been the end of it."""
    return derive_seed(task.seed, "evaluation", incarnation)


class ScoreThresholds(NamedTuple):
    """What the first episodes must reach to be a candidate for a new best, and to stop the run."""

    best: Merit
    goal: Merit
    worst_episode: float = math.inf
    """The lowest score of any episode of the run, which is what a failed episode counts as."""


class Rivals(NamedTuple):
    """Where teams that learn play against each other: what new weights are compared with."""

    best: list[Weights]
    pool: list[Snapshot]


class Challenge(NamedTuple):
    """How new weights did beside the best ones, in the same games."""

    holds_up: bool
    """They were not clearly worse."""
    pool_games: list[Episode]
    """Their games against past versions."""


class Clip(NamedTuple):
    gif: bytes
    width: int
    height: int


class EvaluationResult(NamedTuple):
    episodes: list[Episode]
    further_episodes: list[Episode]
    clip: Clip | None
    samples: bool
    """Whether the episodes were played by sampling the actions."""
    were_identical: bool
    challenge: Challenge | None = None


class EvaluationProgress(NamedTuple):
    calls: Counter[str]
    """The simulator's steps since the last answer, for `evaluation` and for `confirmation`."""
    result: EvaluationResult | None
    """None until all episodes are over."""


class Evaluator:
    """Plays in slices, so that a long evaluation is not taken for a hang."""

    def __init__(self, tasks: Sequence[Task], settings: EvaluationSettings, incarnation: int = 0) -> None:
        self._tasks, self._task = tasks, (task := tasks[0])
        self._settings, self._first_seed = settings, first_evaluation_seed(task, incarnation)
        self._networks = [make_network(each.model) for each in tasks]
        self._envs = open_evaluation_envs(task, settings.episodes, task.env_options, settings.video)
        self._value_scales: list[ValueScale | None] = []
        self._rivals: Rivals | None = None
        self._playing: Iterator[EvaluationResult | None] = iter(())
        self._calls: Counter[str] = Counter()

    def begin(
        self, weights: list[Payload[Weights]], thresholds: ScoreThresholds, rivals: Rivals | None = None
    ) -> EvaluationProgress:
        for network, own in zip(self._networks, weights):
            network.load(own.content)
        self._value_scales, self._rivals = [own.content["value_scale"] for own in weights], rivals
        self._playing = self._evaluate(self._first_seed, thresholds)
        return self.advance()

    def advance(self) -> EvaluationProgress:
        deadline, self._calls = time.monotonic() + _SLICE_SECONDS, Counter()
        for evaluation in self._playing:
            if evaluation is not None or time.monotonic() > deadline:
                return EvaluationProgress(self._calls, evaluation)
        raise RuntimeError("no evaluation is under way")

    def close(self) -> None:
        self._envs.close()

    def _evaluate(self, first_seed: int, thresholds: ScoreThresholds) -> Iterator[EvaluationResult | None]:
        """Both ways of acting play the same seeds. Sampling plays further episodes only if it is ahead."""
        chosen = self._settings.sample
        ways = list(self._task.model.head.sampling_choices) if chosen is None else [chosen]
        episodes = {samples: self._new_episodes(first_seed, self._settings.episodes) for samples in ways}
        clips, episode_count = {}, len(episodes[ways[0]])
        for samples in ways:
            clips[samples] = yield from self._play(episodes[samples], samples, "evaluation", self._settings.video)
        if len(ways) == 2 and not self._prefers_sampling(episodes, thresholds, standard_errors=0.0):
            ways = [False]
        count, side_by_side = self._further_count(episodes[ways[-1]], thresholds), self._envs.envs.slots
        for samples in ways:
            further = self._new_episodes(first_seed + episode_count, count)
            for first in range(0, len(further), side_by_side):
                if any(episode.has_hung for episode in episodes[samples]):  # each further one could cost a timeout
                    break
                yield from self._play(further[first : first + side_by_side], samples, "confirmation")
                episodes[samples] += further[first : first + side_by_side]
        samples = self._prefers_sampling(episodes, thresholds, CLEAR_STANDARD_ERRORS) if len(ways) == 2 else ways[0]
        first_episodes, further_episodes = episodes[samples][:episode_count], episodes[samples][episode_count:]
        yield EvaluationResult(
            first_episodes, further_episodes, clips[samples], samples, self._envs.were_identical(first_episodes)
        )

    def _play(
        self, episodes: list[Episode], samples: bool, purpose: str, films: bool = False
    ) -> Generator[None, None, Clip | None]:
        file = io.BytesIO()
        writer = GifWriter(file, self._envs.envs.metadata, _CLIP_FRAMES, _CLIP_SIDE)
        steps = self._steps_of(episodes, samples, lambda number: writer if films and not number else None)
        yield from self._counted(steps, purpose)
        return Clip(file.getvalue(), *writer.size) if writer.frames else None

    def _new_episodes(self, first_seed: int, count: int) -> list[Episode]:
        return [Episode(first_seed + number) for number in range(count)]

    def _selectors(self, samples: bool) -> list[ModelSelector]:
        each = zip(self._tasks, self._networks, self._value_scales)
        return [ModelSelector(task.model, network, scale, samples) for task, network, scale in each]

    def _steps_of(self, episodes: list[Episode], samples: bool, film: GifFactory) -> Iterator[None]:
        return self._envs.play(self._selectors(samples)[0], episodes, self._settings.played_steps, film)

    def _counted(self, steps: Iterator[None], purpose: str) -> Iterator[None]:
        counted = self._envs.step_calls
        for _ in steps:
            self._calls[purpose] += self._envs.step_calls - counted
            counted = self._envs.step_calls
            yield None

    def _further_count(self, episodes: list[Episode], thresholds: ScoreThresholds) -> int:
        """A few equal scores may hide a rare disaster. They are believed only where episodes are long and the run goes
        on, since a solved task would otherwise pay for further episodes at every evaluation."""
        scores = counted_scores(episodes, thresholds.worst_episode)
        merit = merit_of(episodes, self._settings, thresholds.worst_episode)
        count = math.ceil(
            self._settings.confirm_steps / max(1.0, statistics.fmean(episode.length for episode in episodes))
        )
        is_believed = len(set(scores)) == 1 and count < _CHEAP_EPISODES
        needs_more = merit >= thresholds.goal or (merit >= thresholds.best and not is_believed)
        return (
            min(count, _MOST_FURTHER_EPISODES) if needs_more and not all(episode.failure for episode in episodes) else 0
        )

    def _prefers_sampling(
        self, episodes: dict[bool, list[Episode]], thresholds: ScoreThresholds, standard_errors: float
    ) -> bool:
        """A policy that samples is harder to predict and to debug, so luck must not decide for it."""
        sampled, greedy = (merit_of(episodes[way], self._settings, thresholds.worst_episode) for way in (True, False))
        if sampled.compliance != greedy.compliance:
            return sampled.compliance > greedy.compliance
        scores, count = counted_scores(episodes[True] + episodes[False], thresholds.worst_episode), len(episodes[True])
        leads = [own - other for own, other in zip(scores[:count], scores[count:])]
        standard_error = statistics.stdev(leads) / math.sqrt(count) if count > 1 else 0.0
        return statistics.fmean(leads) > standard_errors * standard_error
