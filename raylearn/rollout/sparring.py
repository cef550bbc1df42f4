"""Past versions of the policies, and the user's rule, as opponents in a worker's games."""

from collections.abc import Sequence

import numpy as np

from raylearn.core.errors import EnvError
from raylearn.core.seeding import derive_seed
from raylearn.envs.adapters.agents import AgentEnvs, GameResult
from raylearn.envs.batch import BatchEnv, Player, TimeStep
from raylearn.records.messages import Snapshot
from raylearn.rollout.behaviours import RuleBehaviour, past_version
from raylearn.rollout.performer import Performer
from raylearn.rollout.task import Task
from raylearn.settings import plugins
from raylearn.spaces.packer import FaultyObservationError

_RULE = -1
"""It stands in a `Player` in place of a snapshot's number."""
_RULE_SHARE = 0.2


class Sparring:
    """A game's opponent is chosen as it begins, and stays to its end. New games all meet the snapshot that was sent
    last, so that few networks act in any one step."""

    def __init__(self, envs: BatchEnv, tasks: Sequence[Task], seed: int) -> None:
        assert isinstance(envs, AgentEnvs)
        self._envs = envs
        self._tasks = tasks
        self._seed = seed
        self._generator = np.random.default_rng(seed)
        self._performers: dict[int, list[Performer]] = {}
        """For each snapshot, one for each policy."""
        self._games: dict[int, int] = {}
        """For each snapshot, how many of its games are under way."""
        self._newest = 0
        self._waiting: list[TimeStep] = []
        self._results: list[tuple[int, float]] = []
        if (rule := tasks[0].sparring_rule) is not None:
            behaviours = [RuleBehaviour(task.model, plugins.name_of(rule)) for task in tasks]
            self._performers[_RULE] = [Performer(envs, behaviour, range(envs.slots)) for behaviour in behaviours]
        envs.cast = self._cast

    def meet(self, snapshot: Snapshot) -> None:
        self._newest = snapshot.number
        if snapshot.number in self._performers:
            return
        first_seed = derive_seed(self._seed, int(self._generator.integers(2**62)))
        seeds = range(first_seed, first_seed + self._envs.slots)
        behaviours = past_version([task.model for task in self._tasks], snapshot.weights)
        self._performers[snapshot.number] = [Performer(self._envs, behaviour, seeds) for behaviour in behaviours]
        self._games[snapshot.number] = 0

    def observe(self, steps: list[TimeStep]) -> None:
        """Takes the opponents' part of each reset and step."""
        self._waiting = steps
        for game in self._envs.finished:
            self._note(game)

    def act(self) -> None:
        for step in self._waiting:
            try:
                self._performers[step.player.opponent][step.player.policy].act(step, step.must_act)
            except FaultyObservationError as error:  # which is the env's fault, not the user's input
                raise EnvError(f"{self._tasks[0].env.name}: {error}") from None
        self._waiting = []

    def take_results(self) -> list[tuple[int, float]]:
        """As `Report.pool_games`. Snapshots that no game needs any more are let go."""
        needed = {self._newest, *(step.player.opponent for step in self._waiting)}
        for number, games in list(self._games.items()):
            if not games and number not in needed:
                del self._games[number], self._performers[number]
        results, self._results = self._results, []
        return results

    def _note(self, game: GameResult) -> None:
        number = max(player.opponent for player in game.players)
        if number <= 0 or game.scores is None:
            return
        roster = self._envs.roster
        players = dict(zip(roster.agents, game.players))
        team = next(team for team in roster.learning_teams if not players[team[0]].opponent)
        self._games[number] -= 1
        self._results.append((number, roster.outcome(team, game.scores)))

    def _cast(self) -> Sequence[Player]:
        roster = self._envs.roster
        if _RULE in self._performers and self._generator.random() < _RULE_SHARE:
            opponent = _RULE
        elif self._newest and self._generator.random() < self._tasks[0].pool_share:
            opponent = self._newest
            self._games[opponent] += 1
        else:
            return self._envs.own_players
        team = roster.learning_teams[self._generator.integers(len(roster.learning_teams))]
        players = []
        for agent, player in zip(roster.agents, self._envs.own_players):
            if agent not in team:
                player = Player(player.policy, opponent)
            players.append(player)
        return players
