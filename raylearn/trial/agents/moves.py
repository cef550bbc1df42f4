"""The moves of some random games, and what they show: whether anything is hidden, and whether sides look alike."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.envs.agents.roster import Agents
from raylearn.envs.batch import BatchEnv
from raylearn.models.spec import ModelSpec
from raylearn.rollout.behaviours import Choice, RandomBehaviour, Situation
from raylearn.spaces.observations import STATE_KEY

_MOST_NOTED_MOVES = 20_000
_FEWEST_TELLING_MOVES = 20


class _Move(NamedTuple):
    agent: str
    observation: bytes
    action: bytes


class Moves:
    def __init__(self) -> None:
        self.by_game: dict[int, list[_Move]] = defaultdict(list)

    def tell_apart(self, teams: Sequence[Agents]) -> bool:
        """Whether an agent of one of these teams could tell from its observation which team that is. Either some part
        of the observation names the team, or observations recur, and yet no two teams ever had the same."""
        moves = [move for game in self.by_game.values() for move in game]
        seen = [[move.observation for move in moves if move.agent in team] for team in teams]
        distinct = [set(own) for own in seen]
        if min(map(len, seen)) < _FEWEST_TELLING_MOVES or any(one & other for one, other in combinations(distinct, 2)):
            return False
        return all(len(kinds) < len(own) for kinds, own in zip(distinct, seen)) or _have_own_marks(distinct)

    def are_all_shown(self) -> bool:
        """Whether the same move has always led to the same next observation, and different moves to different ones.
        Then there is no chance, and each player sees what the last one did. A move must have recurred to show that."""
        results: dict[_Move, tuple[str, bytes]] = {}
        causes: dict[tuple[object, ...], bytes] = {}
        count = 0
        for moves in self.by_game.values():
            for move, following in pairwise(moves):
                count += 1
                result = following.agent, following.observation
                if results.setdefault(move, result) != result:
                    return False
                if causes.setdefault((move.agent, move.observation, result), move.action) != move.action:
                    return False
        return len(results) < count


class NotingBehaviour(RandomBehaviour):
    """Notes each game's moves. The first two games get the same random choices, so that some moves recur."""

    def __init__(self, spec: ModelSpec, moves: Moves) -> None:
        super().__init__(spec)
        self._moves = moves
        self._first_game = self._next_game = self._noted_moves = 0

    def begin(self, envs: BatchEnv, seeds: Sequence[int]) -> None:
        agents = len(envs.roster.agents)
        self._first_game = self._next_game
        self._next_game += len(seeds) // agents
        seeds = list(seeds)
        for slot in range(len(seeds)):
            if self._first_game + slot // agents < 2:
                seeds[slot] = slot % agents
        super().begin(envs, seeds)

    def choose(self, situation: Situation, timestep: int) -> Choice:
        choice = super().choose(situation, timestep)
        if self._noted_moves < _MOST_NOTED_MOVES:
            self._noted_moves += len(situation.env_ids)
            agents = self._envs.roster.agents
            seen = {name: values for name, values in situation.observations.items() if name != STATE_KEY}
            for row, slot in enumerate(situation.env_ids.tolist()):
                copy, agent = divmod(slot, len(agents))
                move = _Move(agents[agent], _as_bytes(seen, row), _as_bytes(choice.env_actions, row))
                self._moves.by_game[self._first_game + copy].append(move)
        return choice


def _have_own_marks(observations: list[set[bytes]]) -> bool:
    """Whether the bytes that never change within a team tell all the teams apart."""
    if len({len(observation) for own in observations for observation in own}) > 1:
        return False
    tables = [np.frombuffer(b"".join(own), np.uint8).reshape(len(own), -1) for own in observations]
    is_constant = np.all([(table == table[0]).all(axis=0) for table in tables], axis=0)
    return len({table[0, is_constant].tobytes() for table in tables}) == len(tables)


def _as_bytes(batch: nest.Nest, row: int) -> bytes:
    parts = []
    for _, leaf in nest.leaves(batch):
        if leaf.dtype == object:  # a set, which is bytes already
            parts.append(leaf[row])
        else:
            parts.append(leaf[row].tobytes())
    return b"".join(parts)
