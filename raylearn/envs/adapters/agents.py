"""The adapter for envs with several agents. Slot `copy × agents + agent` is that agent in that copy of the env."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError
from raylearn.envs.adapters.single import SingleEnvs
from raylearn.envs.agents.game import TURNS, Turn, Turns
from raylearn.envs.batch import Player, TimeStep
from raylearn.envs.episodes import NOT_FINITE, EpisodeResult, EpisodeSetup
from raylearn.envs.factory import EnvFactory
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.spaces.observations import STATE_KEY, Observations, ObservationSpec


class GameResult(NamedTuple):
    copy: int
    players: Sequence[Player]
    scores: list[float] | None
    """The sum of each agent's rewards. None if the env failed."""
    is_capped: bool


class _Row:
    """A slot's part of a step. Its life may end in one game, and its next one begin in the following game."""

    __slots__ = ("end", "end_state", "state", "turn")

    def __init__(self) -> None:
        self.turn: Turn | None = None
        self.end: Turn | None = None
        self.state: np.ndarray | None = None
        self.end_state: np.ndarray | None = None


class AgentEnvs(SingleEnvs):
    """Each `receive` steps every copy once, with all that was sent since the last one."""

    has_agents = True

    def __init__(self, envs: VectorEnv, factory: EnvFactory) -> None:
        super().__init__(envs)
        assert factory.roster is not None
        self.roster, self._name = factory.roster, factory.name
        self._agents = len(self.roster.agents)
        self.slots = self.copies * self._agents
        self._specs = [ObservationSpec(factory.seen_by(agents[0])) for agents in self.roster.policies.values()]
        self._blanks = [spec.unflatten(nest.take(spec.blank(1), 0)) for spec in self._specs]
        self._blank_state = np.zeros(self.roster.state_size, np.float32)
        self.finished: list[GameResult] = []
        """The games that have ended, for whoever takes them from here."""
        self._players: list[Sequence[Player]] = [self.own_players] * self.copies
        self._actions: dict[int, dict[int, Any]] = {}
        """For each copy whose game goes on, what has been sent."""
        self._others: list[TimeStep] = []

    def reset(self, seeds: Sequence[int]) -> TimeStep:
        """Takes a seed for each copy."""
        return self._reset(dict(enumerate(seeds)), options=None)

    def _reset_for_episodes(self, seeds: Mapping[int, int]) -> TimeStep:
        return self._reset(seeds, {"setup": self._setup})

    def _reset(self, seeds: Mapping[int, int], options: dict[str, EpisodeSetup] | None) -> TimeStep:
        copies = [*seeds]
        self._actions, self.finished = {copy: {} for copy in copies}, []
        _, infos = self._envs.reset(seed=[*seeds.values()], options=options, ids=copies)
        return self._time_steps(copies, infos, [True] * len(copies), is_reset=True)

    def send(self, actions: nest.Nest, slots: np.ndarray) -> None:
        if isinstance(actions, np.ndarray):
            each = actions.tolist() if actions.ndim == 1 and actions.dtype == np.int64 else actions
        else:
            each = [nest.take(actions, row) for row in range(len(slots))]
        for slot, action in zip(slots.tolist(), each):
            copy, agent = divmod(slot, self._agents)
            if copy in self._actions:
                self._actions[copy][agent] = action

    def receive(self) -> TimeStep:
        copies, actions = list(self._actions), np.fromiter(self._actions.values(), object, len(self._actions))
        self._actions = {copy: {} for copy in copies}
        self.step_calls += len(copies)
        _, _, are_over, _, infos = self._envs.step(actions, None if len(copies) == self.copies else copies)
        return self._time_steps(copies, infos, are_over.tolist(), is_reset=False)

    def others(self) -> Sequence[TimeStep]:
        return self._others

    def take_results(self, step: TimeStep) -> list[EpisodeResult]:
        """A game counts its agents' scores itself, and ends at the step limit."""
        self._lengths += 1
        games, self.finished, results = self.finished, [], []
        for game, end in zip(games, self._envs.call("ending", ids=[game.copy for game in games]) if games else ()):
            if game.scores is None or not math.isfinite(sum(game.scores)):
                results.append(self.abandon(game.copy, end.failure or NOT_FINITE.failure))
            else:
                length = int(self._lengths[game.copy])
                results.append(EpisodeResult(game.copy, game.scores, length, game.is_capped, end))
        return results

    def abandon(self, copy: int, failure: str) -> EpisodeResult:
        self._actions.pop(copy, None)
        return super().abandon(copy, failure)

    def latest_numbers(self, slots: np.ndarray) -> Sequence[dict[str, float]]:
        """An agent's numbers are known only at the end of its life."""
        return []

    def _time_steps(
        self, copies: Sequence[int], infos: dict[str, Any], are_new: list[bool], is_reset: bool
    ) -> TimeStep:
        rows: dict[Player, dict[int, _Row]] = {}
        absent = [None] * len(copies)
        last_turns = infos.get("final_info", {}).get(TURNS, absent)
        for copy, is_new, last, turns in zip(copies, are_new, last_turns, infos.get(TURNS, absent)):
            if last is not None:
                self._note(rows, copy, last)
                self.finished.append(GameResult(copy, self._players[copy], last.scores, last.is_capped))
            elif is_new and (turns is None or not is_reset):
                self.finished.append(GameResult(copy, self._players[copy], None, False))
            if turns is None:
                self._actions.pop(copy, None)
                continue
            if is_new:
                self._players[copy] = self.cast()
            self._note(rows, copy, turns)
        first = self._players_step(Player(), rows.pop(Player(), {}))
        self._others = [self._players_step(player, own) for player, own in sorted(rows.items())]
        return first

    def _note(self, rows: dict[Player, dict[int, _Row]], copy: int, turns: Turns) -> None:
        players, first_slot = self._players[copy], copy * self._agents
        for turn in turns.turns:
            own = rows.setdefault(players[turn.agent], {})
            row = own.get(slot := first_slot + turn.agent) or own.setdefault(slot, _Row())
            if turn.terminated or turn.truncated:
                row.end, row.end_state = turn, turns.state
            else:
                row.turn, row.state = turn, turns.state

    def _players_step(self, player: Player, by_slot: dict[int, _Row]) -> TimeStep:
        slots = sorted(by_slot)
        rows, blank = [by_slot[slot] for slot in slots], self._blanks[player.policy]
        outcomes: list[Any] = [row.end or row.turn for row in rows]
        stacked = partial(self._stacked, self._specs[player.policy], slots)
        observations = final = stacked(
            [blank if row.turn is None else row.turn.observation for row in rows], [row.state for row in rows]
        )
        if any(turn.truncated for turn in outcomes):
            final = stacked(
                [blank if turn.terminated else turn.observation for turn in outcomes],
                [row.state if row.end is None else row.end_state for row in rows],
            )
        return TimeStep(
            slots=np.array(slots, np.int64),
            observations=observations,
            rewards=np.array([turn.reward for turn in outcomes], np.float64),
            terminated=np.array([turn.terminated for turn in outcomes], np.bool_),
            truncated=np.array([turn.truncated for turn in outcomes], np.bool_),
            next_observations=final,
            final_numbers=lambda row: outcomes[row].numbers,
            player=player,
            has_acted=np.array([not turn.is_first for turn in outcomes], np.bool_),
            must_act=np.array([row.turn is not None for row in rows], np.bool_),
        )

    def _stacked(self, spec: ObservationSpec, slots: list[int], each: list[Any], states: list[Any]) -> Observations:
        if not each:
            return spec.blank(0)
        try:
            batch = _stacked_quickly(spec, each)
        except (LookupError, TypeError, ValueError):  # the slow way forgives, or explains
            batch = nest.concatenate([self._conformed(spec, slot, one) for slot, one in zip(slots, each)])
        if self.roster.state_size:
            if sizes := {len(state) for state in states if state is not None} - {self.roster.state_size}:
                cause = f"state() has {sizes.pop()} entries, and at first had {self.roster.state_size}"
                raise ContractError(f"{self._name}: {cause}")
            batch[STATE_KEY] = np.array([self._blank_state if state is None else state for state in states])
        return batch

    def _conformed(self, spec: ObservationSpec, slot: int, observation: Any) -> Observations:
        try:
            return spec.conform_each([observation])
        except ValueError as error:
            raise ContractError(f"{self.slot_name(slot)} ({self._name}): {error}") from None

    def slot_name(self, slot: int) -> str:
        copy, agent = divmod(slot, self._agents)
        return f"{self.roster.agents[agent]} of env {copy}"


def _stacked_quickly(spec: ObservationSpec, each: list[Any]) -> Observations:
    """Raises ValueError unless every leaf has its shape, and a dtype that loses nothing."""
    if spec.sets:
        return spec.conform_each(each)
    batch = {}
    for leaf in spec.leaves:
        values = np.array([nest.at(one, leaf.path) for one in each] if leaf.path else each)
        is_exact = values.dtype == leaf.dtype or (leaf.dtype.kind == "f" and values.dtype.kind in "biuf")
        if not is_exact or values.shape[1:] != leaf.shape:
            raise ValueError
        batch[leaf.name] = values.astype(leaf.dtype, copy=False)
    return batch
