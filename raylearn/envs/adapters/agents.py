"""The adapter for envs with several agents. Slot `copy × agents + agent` is that agent in that copy of the env."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError, EnvError
from raylearn.core.seeding import derive_seed
from raylearn.envs.adapters.games import GameAnswer
from raylearn.envs.agents.turns import Turn, Turns
from raylearn.envs.batch import BatchEnv, Player, TimeStep
from raylearn.envs.episodes import NOT_FINITE, EpisodeEnd, EpisodeResult, EpisodeSetup
from raylearn.envs.factory import EnvFactory
from raylearn.envs.vector.pool import HostPool
from raylearn.envs.watch import Watch
from raylearn.spaces.observations import STATE_KEY, Observations, ObservationSpec


class GameResult(NamedTuple):
    copy: int
    players: Sequence[Player]
    scores: list[float] | None
    """The sum of each agent's rewards. None if the env failed."""
    is_capped: bool
    is_truncated: bool
    end: EpisodeEnd | None
    """None in training."""


class _Row:
    """A slot's part of a step. Its life may end in one game, and its next one begin in the following game."""

    __slots__ = ("outcome", "outcome_state", "state", "turn")

    def __init__(self, outcome: Turn, state: np.ndarray | None) -> None:
        self.outcome = outcome
        """What came of the slot's last action."""
        self.outcome_state = state
        self.turn: Turn | None = None
        """The turn in which it must act now, if it has one."""
        self.state: np.ndarray | None = None


class AgentEnvs(BatchEnv):
    """Each `receive` steps every copy once, with all that was sent since the last one."""

    defers_outcomes = True
    shows_last_position = True

    def __init__(self, pool: HostPool, factory: EnvFactory, watch: Watch) -> None:
        """The pool hosts `GameGroup`s."""
        self.roster = factory.roster
        super().__init__(pool.copies)
        self._pool = pool
        self._unwatched = [math.nan] * len(watch.names)
        self._name = factory.name
        self.metadata = pool.descriptions[0]
        self._agents = len(self.roster.agents)
        self._specs = [ObservationSpec(view.observation_space) for view in factory.policy_views]
        self._blanks = [spec.unflatten(nest.take(spec.blank(1), 0)) for spec in self._specs]
        self.finished: list[GameResult] = []
        """The games that the latest step has ended."""
        self._players: list[Sequence[Player]] = [self.own_players] * self.copies
        self._actions: dict[int, dict[int, Any]] = {}
        """For each copy whose game goes on, what has been sent."""
        self._steps = 0

    @property
    def closed(self) -> bool:
        return self._pool.closed

    def close(self) -> None:
        self._pool.close()

    def reset(self, seeds: Sequence[int]) -> list[TimeStep]:
        return self._reset(dict(enumerate(seeds)), setup=None)

    def begin_episodes(self, seeds: Mapping[int, int], setup: EpisodeSetup) -> list[TimeStep]:
        return self._reset(seeds, setup)

    def _reset(self, seeds: Mapping[int, int], setup: EpisodeSetup | None) -> list[TimeStep]:
        self._steps = 0
        return self._ask("begin", dict(sorted(seeds.items())), setup)

    def send(self, actions: nest.Nest, slots: np.ndarray) -> None:
        if not isinstance(actions, np.ndarray):
            actions = [nest.take(actions, row) for row in range(len(slots))]
        elif actions.ndim == 1 and actions.dtype == np.int64:
            actions = actions.tolist()
        for slot, action in zip(slots.tolist(), actions):
            copy, agent = divmod(slot, self._agents)
            if copy in self._actions:
                self._actions[copy][agent] = action

    def receive(self) -> list[TimeStep]:
        self._steps += 1
        self.step_calls += len(self._actions)
        return self._ask("play", self._actions)

    def take_results(self, steps: list[TimeStep]) -> list[EpisodeResult]:
        """A game counts its agents' scores itself, and ends at the step limit."""
        results = []
        for game in self.finished:
            assert game.end is not None
            result = self._result(game.copy, game.scores, game.is_capped, game.end)
            results.append(result._replace(is_truncated=game.is_truncated))
        return results

    def cut(self, copies: Sequence[int]) -> list[EpisodeResult]:
        results = []
        for copy, (scores, end) in zip(copies, self._pool.ask(copies, "standings")):
            del self._actions[copy]
            results.append(self._result(copy, scores, is_capped=True, end=end))
        return results

    def abandon(self, copy: int, failure: str) -> EpisodeResult:
        self._actions.pop(copy, None)
        return EpisodeResult(copy, [0.0] * self._agents, self._steps, is_capped=False, end=EpisodeEnd(failure, {}, {}))

    def latest_numbers(self, slots: np.ndarray) -> Sequence[dict[str, float]]:
        """An agent's numbers are known only at the end of its life."""
        return []

    def set_attribute(self, name: str, value: object) -> None:
        self._pool.set_attribute(name, value)

    def call_method(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._pool.call_method(name, arguments, keywords)

    def rule_actions(self, slots: np.ndarray) -> Sequence[Any]:
        """The slots are in rising order, as those of a `TimeStep` are."""
        by_copy: dict[int, list[int]] = {}
        for slot in slots.tolist():
            by_copy.setdefault(slot // self._agents, []).append(slot % self._agents)
        answers = self._pool.ask(list(by_copy), "rule_actions", each=list(by_copy.values()))
        return [action for own in answers for action in own]

    def render(self, slot: int) -> np.ndarray:
        return self._pool.ask([slot], "call", "render", (), {})[0]

    def slot_seeds(self, seeds: Sequence[int]) -> Sequence[int]:
        return [derive_seed(seed, agent) for seed in seeds for agent in self.roster.agents]

    def slot_name(self, slot: int) -> str:
        copy, agent = divmod(slot, self._agents)
        return f"{self.roster.agents[agent]} of env {copy}"

    def _result(self, copy: int, scores: list[float] | None, is_capped: bool, end: EpisodeEnd) -> EpisodeResult:
        if scores is None or not math.isfinite(sum(scores)):
            return self.abandon(copy, end.failure or NOT_FINITE.failure)
        return EpisodeResult(copy, scores, self._steps, is_capped, end)

    def _ask(self, method: str, by_copy: Mapping[int, object], *shared: object) -> list[TimeStep]:
        copies = list(by_copy)
        ids = None  # which is quicker
        if len(copies) < self.copies:
            ids = copies
        try:
            answers: Sequence[GameAnswer] = self._pool.ask(ids, method, *shared, each=list(by_copy.values()))
        except EnvError:
            self.close()
            raise
        self._actions, self.finished = {}, []
        rows: dict[Player, dict[int, _Row]] = {}
        for copy, answer in zip(copies, answers):
            for turns in answer.turns:
                if turns.is_first:
                    self._players[copy] = self.cast()
                self._note(rows, copy, turns)
                if turns.is_last:
                    players = self._players[copy]
                    result = GameResult(copy, players, turns.scores, turns.is_capped, turns.is_truncated, answer.end)
                    self.finished.append(result)
            if answer.end is None:
                self._actions[copy] = {}
        return [self._players_step(player, own) for player, own in sorted(rows.items())]

    def _note(self, rows: dict[Player, dict[int, _Row]], copy: int, turns: Turns) -> None:
        players = self._players[copy]
        first_slot = copy * self._agents
        for turn in turns.turns:
            own = rows.setdefault(players[turn.agent], {})
            slot = first_slot + turn.agent
            if slot not in own:
                own[slot] = _Row(turn, turns.state)
            if not (turn.terminated or turn.truncated):
                own[slot].turn = turn
                own[slot].state = turns.state

    def _players_step(self, player: Player, by_slot: dict[int, _Row]) -> TimeStep:
        slots = sorted(by_slot)
        rows = [by_slot[slot] for slot in slots]
        outcomes = [row.outcome for row in rows]
        observations = final = self._stacked(player, slots, [row.turn for row in rows], [row.state for row in rows])
        if any(turn.truncated for turn in outcomes):
            final = self._stacked(player, slots, outcomes, [row.outcome_state for row in rows])
        watched = team_rewards = None
        if self._unwatched:
            watched = np.array([turn.watched or self._unwatched for turn in outcomes])
        if self.roster.has_teammates:
            team_rewards = np.array(
                [turn.reward if turn.team_reward is None else turn.team_reward for turn in outcomes]
            )
        return TimeStep(
            slots=np.array(slots, np.int64),
            observations=observations,
            rewards=np.array([turn.reward for turn in outcomes], np.float64),
            terminated=np.array([turn.terminated for turn in outcomes], np.bool_),
            truncated=np.array([turn.truncated for turn in outcomes], np.bool_),
            next_observations=final,
            final_numbers=lambda row: outcomes[row].numbers or {},
            player=player,
            watched=watched,
            team_rewards=team_rewards,
            has_acted=np.array([not turn.is_first for turn in outcomes], np.bool_),
            must_act=np.array([row.turn is not None for row in rows], np.bool_),
        )

    def _stacked(
        self, player: Player, slots: list[int], turns: Sequence[Turn | None], states: list[np.ndarray | None]
    ) -> Observations:
        """Where a slot has no turn, or has terminated, its observation is blank."""
        spec = self._specs[player.policy]
        blank = self._blanks[player.policy]
        each = [blank if turn is None or turn.terminated else turn.observation for turn in turns]
        try:
            batch = _stacked_quickly(spec, each)
        except (LookupError, TypeError, ValueError):  # the slow way forgives, or explains
            batch = nest.concatenate([self._conformed(spec, slot, one) for slot, one in zip(slots, each)])
        if self.roster.state_size:
            batch[STATE_KEY] = self._stacked_states(states)
        return batch

    def _stacked_states(self, states: list[np.ndarray | None]) -> np.ndarray:
        size = self.roster.state_size
        batch = np.zeros((len(states), size), np.float32)
        for row, state in enumerate(states):
            if state is None:
                continue
            if len(state) != size:
                raise ContractError(f"{self._name}: state() has {len(state)} entries, and at first had {size}")
            batch[row] = state
        return batch

    def _conformed(self, spec: ObservationSpec, slot: int, observation: Any) -> Observations:
        try:
            return spec.conform_each([observation])
        except ValueError as error:
            raise ContractError(f"{self.slot_name(slot)} ({self._name}): {error}") from None


def _stacked_quickly(spec: ObservationSpec, each: list[Any]) -> Observations:
    """Raises ValueError unless every leaf has its shape, and a dtype that loses nothing."""
    if spec.sets:
        return spec.conform_each(each)
    batch = {}
    for leaf in spec.leaves:
        if leaf.path:
            values = np.array([nest.at(one, leaf.path) for one in each])
        else:
            values = np.array(each)
        is_exact = values.dtype == leaf.dtype or (leaf.dtype.kind == "f" and values.dtype.kind in "biuf")
        if not is_exact or values.shape[1:] != leaf.shape:
            raise ValueError
        batch[leaf.name] = values.astype(leaf.dtype, copy=False)
    return batch
