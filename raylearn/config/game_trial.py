"""Playing whole games at random, to see who plays against whom, and whether anything is hidden."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError, EnvError, SettingError
from raylearn.core.logging import log
from raylearn.core.machine import keeping_directory
from raylearn.core.observations import Observations, SetSizes
from raylearn.core.seeding import OwnGenerators
from raylearn.core.watchdog import watching_for_hangs
from raylearn.envs.adapters.agents import AgentEnvs
from raylearn.envs.agents.roster import Agents
from raylearn.envs.batch import BatchEnv
from raylearn.envs.trial import TrialResult
from raylearn.models.spec import ModelSpec
from raylearn.rollout.episodes import Episode, EvaluationEnvs, describe_failures
from raylearn.rollout.matches import Match, play_matches
from raylearn.rollout.selectors import RandomSelector

_FIRST_STEPS = 20
_MOST_GAMES = 200
_FEWEST_GAMES = 4
_TEAMMATES_CORRELATION = 0.5
_OPPOSED_SHARE = 0.3  # of the correlation that equal teams have in a zero-sum game
_CLEAR_STANDARD_ERRORS = 3.0


class GameFindings(NamedTuple):
    trial: TrialResult
    teams: list[Agents]
    has_seen_rewards: bool
    has_hidden_information: bool


class _Move(NamedTuple):
    observation: bytes
    action: bytes


class _NotingSelector(RandomSelector):
    """Notes each game's moves. The first two games get the same random choices, so that some moves recur."""

    def __init__(self, spec: ModelSpec, games: dict[int, list[_Move]], agents: int) -> None:
        super().__init__(spec)
        self._games, self._agents = games, agents
        self._next_game = 0
        self.set_sizes = SetSizes()

    def begin(self, seeds: list[int]) -> None:
        self._numbers = [self._next_game + slot // self._agents for slot in range(len(seeds))]
        self._next_game = self._numbers[-1] + 1
        super().begin(
            [seed if game > 1 else slot % self._agents for slot, (game, seed) in enumerate(zip(self._numbers, seeds))]
        )

    def select(self, envs: BatchEnv, observations: Observations, slots: np.ndarray) -> nest.Nest:
        actions = super().select(envs, observations, slots)
        self.set_sizes = self.set_sizes.at_least(self.spec.observations.largest_sets(observations))
        for row, slot in enumerate(slots.tolist()):
            move = _Move((slot % self._agents).to_bytes(2) + _as_bytes(observations, row), _as_bytes(actions, row))
            self._games[self._numbers[slot]].append(move)
        return actions


def try_games(
    open_envs: Callable[[], BatchEnv],
    specs: Sequence[ModelSpec],
    affordable_calls: Callable[[float], int],
    start_seconds: float,
) -> GameFindings:
    """`affordable_calls` leads from a step's seconds to the calls that may go into whole games."""
    moves: dict[int, list[_Move]] = defaultdict(list)
    scores: list[list[float]] = []
    games: list[Episode] = []

    def play(max_steps: int) -> list[float]:
        """One game in each copy. Returns the seconds of each step."""
        batch, times = [Episode(len(games) + copy) for copy in range(envs.envs.copies)], [time.monotonic()]
        for _ in play_matches(envs, selectors, [Match()], batch, max_steps, opening_moves=0):
            times.append(time.monotonic())
            assert isinstance(envs.envs, AgentEnvs)
            scores.extend(game.scores for game in envs.envs.finished if game.scores and np.isfinite(game.scores).all())
        games.extend(batch)
        return np.diff(times).tolist()

    try:
        with keeping_directory(), OwnGenerators().in_use(), watching_for_hangs(start_seconds):
            envs = EvaluationEnvs(open_envs)
            with closing(envs):
                assert isinstance(envs.envs, AgentEnvs)
                roster, metadata = envs.envs.roster, envs.envs.metadata
                selectors = [_NotingSelector(spec, moves, len(roster.agents)) for spec in specs]
                step_seconds = min(play(_FIRST_STEPS), default=0.0) / envs.envs.copies
                calls = affordable_calls(step_seconds)
                while envs.step_calls < calls and len(games) < _MOST_GAMES and not _keep_failing(games):
                    play(max(_FIRST_STEPS, calls // _FEWEST_GAMES))
    except (ContractError, EnvError) as error:
        raise SettingError("env", str(error)) from error
    if all(game.failure for game in games):
        raise SettingError("env", f"every game of a trial failed; the first: {games[0].failure}")
    if failures := describe_failures(games):
        log.warning("In a trial before training, %s", failures)
    whole = [game for game in games if not game.capped and not game.failure]
    trial = TrialResult(step_seconds, step_calls=envs.step_calls, has_ended=bool(whole))
    trial.episode_steps = round(statistics.fmean(game.length for game in whole or games))
    for selector in selectors:
        trial.set_sizes = trial.set_sizes.at_least(selector.set_sizes)
    trial.numbers = (whole or games)[0].numbers
    table = np.array(scores)
    if table.any():
        teams = teams_by_scores(roster.agents, table)
    else:  # games whose players take turns are mostly contests
        is_contest = roster.is_turn_based and not metadata.get("is_parallelizable")
        teams = [(agent,) for agent in roster.agents] if is_contest else [roster.agents]
    is_open = roster.is_turn_based and _shows_every_move(list(moves.values()))
    return GameFindings(trial, teams, bool(table.any()), not is_open)


def teams_by_scores(agents: Agents, scores: np.ndarray) -> list[Agents]:
    """From [games, agents]. Agents whose scores rise and fall together are a team, if the teams' scores are opposed."""
    from scipy.sparse.csgraph import connected_components  # slow to import, and most runs have one agent

    are_equal = np.array([np.isclose(scores, own[:, None]).all(0) for own in scores.T])
    count, labels = connected_components(are_equal | (_correlations(scores) > _TEAMMATES_CORRELATION))
    if count == 1:
        return [agents]
    by_team = np.stack([scores[:, labels == team].mean(1) for team in range(count)], 1)
    is_zero_sum = any(np.allclose(each.sum(1), 0, atol=1e-6 * np.abs(each).max()) for each in (scores, by_team))
    pairs, correlations = [*combinations(range(count), 2)], _correlations(by_team)
    correlation = statistics.fmean(correlations[pair] for pair in pairs)
    least = max(_OPPOSED_SHARE / (count - 1), min(0.9, _CLEAR_STANDARD_ERRORS / np.sqrt(len(scores) * len(pairs))))
    if not is_zero_sum and (correlation > -least or len(scores) < _FEWEST_GAMES):
        return [agents]
    return [tuple(agent for agent, label in zip(agents, labels) if label == team) for team in range(count)]


def _keep_failing(games: list[Episode]) -> bool:
    return any(game.has_hung for game in games) or sum(bool(game.failure) for game in games) >= _FEWEST_GAMES


def _correlations(scores: np.ndarray) -> np.ndarray:
    """Between columns. It is 0 for one that never varies."""
    centred = scores - scores.mean(0)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-9 * np.abs(scores).max())
    return unit.T @ unit


def _shows_every_move(games: list[list[_Move]]) -> bool:
    """Whether the same move has always led to the same next observation, and different moves to different ones. Then
    there is no chance, and each player sees what the last one did. A move must have recurred to show that."""
    results: dict[_Move, bytes] = {}
    causes: dict[tuple[bytes, bytes], bytes] = {}
    count = 0
    for moves in games:
        for move, (result, _) in pairwise(moves):
            count += 1
            if results.setdefault(move, result) != result:
                return False
            if causes.setdefault((move.observation, result), move.action) != move.action:
                return False
    return len(results) < count


def _as_bytes(batch: nest.Nest, row: int) -> bytes:
    return b"".join(leaf[row] if leaf.dtype == object else leaf[row].tobytes() for _, leaf in nest.leaves(batch))
