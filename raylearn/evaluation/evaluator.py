"""Scoring the learner's weights beside the training."""

import io
import math
import statistics
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from raylearn.core.calls import Payload
from raylearn.core.interfaces import Snapshot, Weights
from raylearn.core.returns import ValueScale
from raylearn.core.seeding import derive_seed
from raylearn.envs.opening import EnvOptions, open_envs
from raylearn.models.network import make_network
from raylearn.rollout.episodes import Episode, EvaluationEnvs, GifFactory, counted_scores
from raylearn.rollout.evaluation_settings import EvaluationSettings
from raylearn.rollout.gif import GifWriter
from raylearn.rollout.requirements import breaches
from raylearn.rollout.selectors import ModelSelector
from raylearn.rollout.task import Task

_SLICE_SECONDS = 0.5
_CLIP_FRAMES = 500
_CLIP_SIDE = 320
_MOST_FURTHER_EPISODES = 1000
_CHEAP_EPISODES = 100
CLEAR_STANDARD_ERRORS = 2.0


class Merit(NamedTuple):
    """Orders policies: first by how nearly they keep the limits, and then by their mean score."""

    compliance: float
    """0 if all limits are kept, and else minus the sum of the breaches."""
    score: float


def merit_of(episodes: list[Episode], settings: EvaluationSettings, worst_episode: float) -> Merit:
    breached = sum(breaches(settings.require, episodes).values())
    return Merit(-breached, statistics.fmean(counted_scores(episodes, worst_episode)))


def paired_lead(own: list[Episode], others: list[Episode], worst_episode: float) -> tuple[float, float]:
    """The mean lead over the episodes with the same seeds, and its standard error."""
    scores = counted_scores(own + others, worst_episode)
    leads = [score - other for score, other in zip(scores[: len(own)], scores[len(own) :])]
    return statistics.fmean(leads), statistics.stdev(leads) / math.sqrt(len(leads)) if len(leads) > 1 else 0.0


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
        lead, standard_error = paired_lead(episodes[True], episodes[False], thresholds.worst_episode)
        return lead > standard_errors * standard_error
