"""Scoring the policies of several agents beside the training."""

import math
import statistics
from collections.abc import Generator, Iterator, Sequence

from raylearn.core import plugins
from raylearn.envs.agents.roster import Roster
from raylearn.envs.agents.settings import RANDOM
from raylearn.rollout.episodes import Episode, GifFactory
from raylearn.rollout.evaluation_settings import EvaluationSettings
from raylearn.rollout.evaluator import (
    CLEAR_STANDARD_ERRORS,
    Challenge,
    EvaluationResult,
    Evaluator,
    Merit,
    Rivals,
    ScoreThresholds,
    paired_lead,
)
from raylearn.rollout.matches import games_of, matches_against, play_matches
from raylearn.rollout.selectors import loaded_selectors, opponent_selectors
from raylearn.rollout.task import Task

_MOST_CHALLENGE_GAMES = 2000


def opponent_names(roster: Roster, opponents: Sequence[object]) -> list[str]:
    """The scripted players that evaluations are against. There are none if the game is played as in training."""
    return [*dict.fromkeys(map(plugins.name_of, opponents))] or [RANDOM] * roster.is_competitive


class GameEvaluator(Evaluator):
    """A score against fixed opponents can be followed over a run, but soon stops telling its weights apart. So where
    teams that learn play against each other, new weights and the best ones also play the same games against the pool,
    the best ones and `evaluation.opponents`."""

    def __init__(self, tasks: Sequence[Task], settings: EvaluationSettings, incarnation: int = 0) -> None:
        super().__init__(tasks, settings, incarnation)
        assert self._task.env.roster is not None
        self._roster = self._task.env.roster
        self._matches = matches_against(self._roster, opponent_names(self._roster, settings.opponents))

    def _new_episodes(self, first_seed: int, count: int) -> list[Episode]:
        return games_of(self._matches, first_seed, count)

    def _steps_of(self, episodes: list[Episode], samples: bool, film: GifFactory) -> Iterator[None]:
        limits = self._settings.played_steps, self._settings.opening_moves
        return play_matches(self._envs, self._selectors(samples), self._matches, episodes, *limits, film)

    def _evaluate(self, first_seed: int, thresholds: ScoreThresholds) -> Iterator[EvaluationResult | None]:
        rivals = self._rivals if self._settings.confirm_steps else None
        if self._roster.is_competitive:  # the challenge takes the place of further episodes
            thresholds = thresholds._replace(best=Merit(math.inf, math.inf))
        for result in super()._evaluate(first_seed, thresholds):
            if result is not None and rivals is not None and not any(game.has_hung for game in result.episodes):
                result = result._replace(challenge=(yield from self._challenge(result, rivals, thresholds)))
            yield result

    def _challenge(
        self, result: EvaluationResult, rivals: Rivals, thresholds: ScoreThresholds
    ) -> Generator[None, None, Challenge]:
        """Training usually improves a policy by less than these games can show, so only a clear loss counts."""
        settings, specs = self._settings, [task.model for task in self._tasks]
        versions = [rivals.best, *(snapshot.weights for snapshot in rivals.pool)]
        past = [opponent_selectors(specs, weights) for weights in versions]
        named = opponent_names(self._roster, settings.opponents) if settings.opponents else []
        # The named opponents together get about as many games as the past versions.
        matches = matches_against(self._roster, [*past, *named * max(1, len(past) // max(1, len(named)))])
        game_steps = max(1.0, statistics.fmean(game.length for game in result.episodes))
        count = min(math.ceil(settings.confirm_steps / 2 / game_steps), _MOST_CHALLENGE_GAMES)
        first_seed = max(game.seed for game in (*result.episodes, *result.further_episodes)) + 1
        own, best = (games_of(matches, first_seed, count) for _ in range(2))
        contenders = self._selectors(result.samples), loaded_selectors(specs, rivals.best, result.samples)
        for players, games in zip(contenders, (own, best)):
            steps = play_matches(self._envs, players, matches, games, settings.played_steps, settings.opening_moves)
            yield from self._counted(steps, "confirmation")
        lead, standard_error = paired_lead(own, best, thresholds.worst_episode)
        pool_games = [game for game in own if not isinstance(matches[game.match].opponent, str)]
        return Challenge(lead >= -CLEAR_STANDARD_ERRORS * standard_error, pool_games)
