"""Past versions of the policies as opponents, in a worker's games."""

from collections.abc import Iterable, Sequence

import numpy as np

from raylearn.core.errors import EnvError
from raylearn.core.seeding import derive_seed
from raylearn.envs.adapters.agents import AgentEnvs
from raylearn.envs.batch import Player, TimeStep
from raylearn.records.messages import Snapshot
from raylearn.rollout.selectors import ModelSelector, act_in_turn, opponent_selectors
from raylearn.rollout.task import Task
from raylearn.spaces.packer import FaultyObservationError


class Sparring:
    """A game's opponent is chosen as it begins, and stays to its end. New games all meet the snapshot that was sent
    last, so that few networks act in any one step."""

    def __init__(self, envs: AgentEnvs, tasks: Sequence[Task], seed: int) -> None:
        self._envs, self._tasks, self._seed = envs, tasks, seed
        self._roster, self._share, self._generator = envs.roster, tasks[0].pool_share, np.random.default_rng(seed)
        self._selectors: dict[int, list[ModelSelector]] = {}
        self._games: dict[int, int] = {}
        """For each snapshot, how many of its games are under way."""
        self._newest = 0
        self._waiting: list[TimeStep] = []
        envs.cast = self._cast

    def meet(self, snapshot: Snapshot) -> None:
        self._newest = snapshot.number
        if snapshot.number not in self._selectors:
            selectors = opponent_selectors([task.model for task in self._tasks], snapshot.weights)
            first_seed = derive_seed(self._seed, int(self._generator.integers(2**62)))
            for selector in selectors:
                selector.begin(list(range(first_seed, first_seed + self._envs.slots)))
            self._selectors[snapshot.number], self._games[snapshot.number] = selectors, 0

    def reset(self, steps: Iterable[TimeStep]) -> None:
        self._waiting = list(steps)

    def observe(self, step: TimeStep) -> None:
        self._waiting.append(step)

    def act(self) -> None:
        for step in self._waiting:
            try:
                act_in_turn(self._envs, self._selectors[step.player.opponent][step.player.policy], step)
            except FaultyObservationError as error:  # which is the env's fault, not the user's input
                raise EnvError(f"{self._tasks[0].env.name}: {error}") from None
        self._waiting = []

    def take_results(self) -> list[tuple[int, float]]:
        """As `Report.pool_games`. Snapshots that no game needs any more are let go."""
        results = []
        for game in self._envs.finished:
            if (number := max(player.opponent for player in game.players)) and game.scores is not None:
                self._games[number] -= 1
                players = dict(zip(self._roster.agents, game.players))
                team = next(team for team in self._roster.learning_teams if not players[team[0]].opponent)
                results.append((number, self._roster.outcome(team, game.scores)))
        needed = {self._newest, *(step.player.opponent for step in self._waiting)}
        for number in [number for number, games in self._games.items() if not games and number not in needed]:
            del self._games[number], self._selectors[number]
        return results

    def _cast(self) -> Sequence[Player]:
        own = self._envs.own_players
        if not self._newest or self._generator.random() >= self._share:
            return own
        teams = self._roster.learning_teams
        team = teams[self._generator.integers(len(teams))]
        self._games[self._newest] += 1
        return [
            player if agent in team else Player(player.policy, self._newest)
            for agent, player in zip(self._roster.agents, own)
        ]
