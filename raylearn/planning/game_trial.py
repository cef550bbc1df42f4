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
from raylearn.core.seeding import OwnGenerators
from raylearn.envs.agents.roster import Agents
from raylearn.envs.batch import BatchEnv
from raylearn.envs.trial import TrialResult
from raylearn.evaluation.episodes import Episode, describe_failures
from raylearn.evaluation.fixtures import Contestant, Fixture
from raylearn.evaluation.player import Attempt, EpisodePlayer, Habits
from raylearn.models.spec import ModelSpec
from raylearn.planning.alliances import Alliances, find_alliances
from raylearn.process.machine import keeping_directory
from raylearn.process.watchdog import watching_for_hangs
from raylearn.rollout.selectors import RandomSelector
from raylearn.spaces.observations import STATE_KEY, Observations, SetSizes

_FIRST_STEPS = 20
_MOST_GAMES = 200
_FEWEST_GAMES = 4
_MOST_NOTED_MOVES = 20_000
_FEWEST_TELLING_MOVES = 20


class _Move(NamedTuple):
    agent: str
    observation: bytes
    action: bytes


class GameFindings(NamedTuple):
    trial: TrialResult
    alliances: Alliances
    has_hidden_information: bool
    games: list[list[_Move]]

    def observations_tell_apart(self, teams: Sequence[Agents]) -> bool:
        """Whether an agent of one of these teams could tell from its observation which team that is. Either some part
        of the observation names the team, or observations recur, and yet no two teams ever had the same."""
        team_of = {agent: number for number, team in enumerate(teams) for agent in team}
        seen: list[list[bytes]] = [[] for _ in teams]
        for move in (move for game in self.games for move in game if move.agent in team_of):
            seen[team_of[move.agent]].append(move.observation)
        distinct = [set(own) for own in seen]
        if min(map(len, seen)) < _FEWEST_TELLING_MOVES or any(one & other for one, other in combinations(distinct, 2)):
            return False
        return all(len(kinds) < len(own) for kinds, own in zip(distinct, seen)) or _have_own_marks(distinct)


class _NotingSelector(RandomSelector):
    """Notes each game's moves. The first two games get the same random choices, so that some moves recur."""

    def __init__(self, spec: ModelSpec, games: dict[int, list[_Move]], agents: Agents) -> None:
        super().__init__(spec)
        self._games, self._agents = games, agents
        self._next_game = self._noted_moves = 0
        self.set_sizes = SetSizes()

    def begin(self, seeds: list[int]) -> None:
        count = len(self._agents)
        self._numbers = [self._next_game + slot // count for slot in range(len(seeds))]
        self._next_game = self._numbers[-1] + 1
        super().begin(
            [seed if game > 1 else slot % count for slot, (game, seed) in enumerate(zip(self._numbers, seeds))]
        )

    def select(self, envs: BatchEnv, observations: Observations, slots: np.ndarray) -> nest.Nest:
        actions = super().select(envs, observations, slots)
        self.set_sizes = self.set_sizes.at_least(self.spec.observations.largest_sets(observations))
        if self._noted_moves < _MOST_NOTED_MOVES:
            self._noted_moves += len(slots)
            seen = {name: values for name, values in observations.items() if name != STATE_KEY}
            for row, slot in enumerate(slots.tolist()):
                move = _Move(self._agents[slot % len(self._agents)], _as_bytes(seen, row), _as_bytes(actions, row))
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
    games: list[Episode] = []
    player = EpisodePlayer(lambda copies, rule: open_envs(), 1, Habits())

    def play(max_steps: int) -> list[float]:
        """One game in each copy. Returns the seconds of each step."""
        attempt = Attempt(Contestant(selectors), Fixture(len(games), max_steps, notes_rewards=True))
        times = [time.monotonic(), *(time.monotonic() for _ in player.play([attempt], copies))]
        games.extend(attempt.episodes)
        return np.diff(times).tolist()

    try:
        with keeping_directory(), OwnGenerators().in_use(), watching_for_hangs(start_seconds), closing(player):
            roster, copies = player.envs.roster, player.envs.copies
            selectors = [_NotingSelector(spec, moves, roster.agents) for spec in specs]
            step_seconds = min(play(_FIRST_STEPS), default=0.0) / copies
            calls = affordable_calls(step_seconds)
            while player.step_calls < calls and len(games) < _MOST_GAMES and not _keep_failing(games):
                play(max(_FIRST_STEPS, min(calls // _FEWEST_GAMES, (calls - player.step_calls) // copies)))
    except (ContractError, EnvError) as error:
        raise SettingError("env", str(error)) from error
    if all(game.failure for game in games):
        raise SettingError("env", f"every game of a trial failed; the first: {games[0].failure}")
    if failures := describe_failures(games):
        log.warning("In a trial before training, %s", failures)
    whole = [game for game in games if not game.capped and not game.failure]
    trial = TrialResult(step_seconds, step_calls=player.step_calls, has_ended=bool(whole))
    trial.episode_steps = round(statistics.fmean(game.length for game in whole or games))
    for selector in selectors:
        trial.set_sizes = trial.set_sizes.at_least(selector.set_sizes)
    alliances = find_alliances(roster.agents, _rewards_of(games), _rewards_of(whole))
    is_open = roster.is_turn_based and _shows_every_move([*moves.values()])
    return GameFindings(trial, alliances, not is_open, [*moves.values()])


def _rewards_of(games: list[Episode]) -> list[np.ndarray]:
    return [game.rewards for game in games if game.rewards is not None]


def _keep_failing(games: list[Episode]) -> bool:
    return any(game.has_hung for game in games) or sum(bool(game.failure) for game in games) >= _FEWEST_GAMES


def _have_own_marks(observations: list[set[bytes]]) -> bool:
    """Whether the bytes that never change within a team tell all the teams apart."""
    if len({len(observation) for own in observations for observation in own}) > 1:
        return False
    tables = [np.frombuffer(b"".join(own), np.uint8).reshape(len(own), -1) for own in observations]
    is_constant = np.all([(table == table[0]).all(axis=0) for table in tables], axis=0)
    return len({table[0, is_constant].tobytes() for table in tables}) == len(tables)


def _shows_every_move(games: list[list[_Move]]) -> bool:
    """Whether the same move has always led to the same next observation, and different moves to different ones. Then
    there is no chance, and each player sees what the last one did. A move must have recurred to show that."""
    results: dict[_Move, tuple[str, bytes]] = {}
    causes: dict[tuple[object, ...], bytes] = {}
    count = 0
    for moves in games:
        for move, following in pairwise(moves):
            count, result = count + 1, (following.agent, following.observation)
            if results.setdefault(move, result) != result:
                return False
            if causes.setdefault((move.agent, move.observation, result), move.action) != move.action:
                return False
    return len(results) < count


def _as_bytes(batch: nest.Nest, row: int) -> bytes:
    return b"".join(leaf[row] if leaf.dtype == object else leaf[row].tobytes() for _, leaf in nest.leaves(batch))
