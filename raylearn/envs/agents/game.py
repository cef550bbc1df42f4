"""One copy of a PettingZoo env as a Gymnasium env, so that any vector backend can host it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import ContractError, describe
from raylearn.envs.agents.roster import Roster
from raylearn.envs.agents.scripted import RandomPlayer, ScriptedPlayer
from raylearn.envs.agents.seat import AgentView, Seat
from raylearn.envs.constructing import Env
from raylearn.envs.episodes import EpisodeSetup
from raylearn.envs.tallies import InfoLog, Tallies
from raylearn.records.info_numbers import mean_numbers, numbers_in

TURNS = "turns"
"""The key of `info` that holds a step's `Turns`. The observation and the reward mean nothing."""
_NOTHING = np.int64(0)
_AT_RANDOM = RandomPlayer()


class Turn(NamedTuple):
    """An agent must act, or its life has ended."""

    agent: int
    observation: Any
    """None if the agent has terminated."""
    reward: float = 0.0
    """All that it was paid since its last action."""
    is_first: bool = False
    terminated: bool = False
    truncated: bool = False
    numbers: dict[str, float] | None = None
    """At a life's end, the numbers in its last `info`."""


class Turns(NamedTuple):
    turns: list[Turn]
    state: np.ndarray | None
    scores: list[float] | None
    """If the game is over, the sum of each agent's rewards."""
    is_capped: bool
    """The game has reached the `max_steps` of its setup."""


class Game(gymnasium.Env[Any, Any], ABC):
    """A step takes `{agent's number: action}` for the agents whose turn it was said to be, and steps the env once.
    Scripted players act in here, and get no turns. A subclass speaks one of PettingZoo's interfaces."""

    observation_space = action_space = spaces.Discrete(1)

    def __init__(self, env: Any, roster: Roster, wrap: Callable[[str, AgentView], Env], time_limit: int | None) -> None:
        self.env, self._roster, self._time_limit = env, roster, time_limit
        self.metadata = dict(getattr(env, "metadata", {}))
        self._ids = list(env.possible_agents)
        if tuple(map(str, self._ids)) != roster.agents:
            raise ContractError(f"one copy has the agents {self._ids}, and another {[*roster.agents]}")
        self._numbers = {agent: number for number, agent in enumerate(self._ids)}
        self._seats = [
            Seat(str(agent), AgentView(env.observation_space(agent), env.action_space(agent)), wrap)
            for agent in self._ids
        ]
        self._copies: dict[tuple[int, str], ScriptedPlayer] = {}
        self._setup, self._generator = EpisodeSetup(roster.fixed), np.random.default_rng(0)
        self._steps, self._scores = 0, [0.0] * len(self._ids)
        self._turns: list[Turn] = []
        self._has_truncated = False
        self._scripted_actions: dict[int, Any] = {}
        self._last_numbers: list[dict[str, float]] = []
        self._info_logs: dict[str, InfoLog] = {}
        self._noted_rewards: list[list[float]] = []

    @abstractmethod
    def _begin(self, seed: int | None) -> bool:
        """Resets the env. Like `_play`, it calls `_ask` and `_end`, and returns whether any agent must act."""

    @abstractmethod
    def _play(self, actions: dict[Any, Any], is_last: bool) -> bool:
        """With `is_last`, every life is truncated after this step."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:  # offset from the env's seed, whose stream it would otherwise repeat
            self._generator = np.random.default_rng(seed + 2**33)
        self._setup = options["setup"] if options else EpisodeSetup(self._roster.fixed)
        self._steps, self._scores = 0, [0.0] * len(self._ids)
        self._turns, self._scripted_actions, self._last_numbers = [], {}, []
        self._info_logs, self._noted_rewards = {}, []
        for seat in self._seats:
            seat.is_playing, seat.unpaid_reward = False, 0.0
        if not self._begin(seed):
            raise ContractError("after reset, no agent is there to act")
        return _NOTHING, {TURNS: Turns(self._turns, self._state(), None, False)}

    def step(self, action: dict[int, Any]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = {**action, **self._scripted_actions}
        for number, chosen in actions.items():
            self._seats[number].action = chosen
        self._turns, self._scripted_actions, self._has_truncated = [], {}, False
        self._steps += 1
        is_cut = self._steps == self._setup.max_steps
        by_id = {self._ids[number]: actions[number] for number in sorted(actions)}
        if self._play(by_id, is_cut or self._steps == self._time_limit):
            return _NOTHING, 0.0, False, False, {TURNS: Turns(self._turns, self._state(), None, False)}
        turns = Turns(self._turns, self._state(), self._scores, is_cut and self._has_truncated)
        return _NOTHING, 0.0, True, False, {**mean_numbers(self._last_numbers), TURNS: turns}

    def tallies(self) -> dict[str, Tallies]:
        """For each agent that has taken part in this game, over all its lives."""
        return {agent: info_log.tallies() for agent, info_log in self._info_logs.items()}

    def noted_rewards(self) -> np.ndarray | None:
        return np.array(self._noted_rewards).reshape(-1, len(self._ids)) if self._setup.notes_rewards else None

    def _note_step(self, rewards: Mapping[Any, Any]) -> None:
        self._noted_rewards.append([as_reward(rewards.get(agent, 0.0)) for agent in self._ids])

    def _note(self, number: int, reward: float, info: Any) -> None:
        self._scores[number] += reward
        if self._setup.tallied and self._steps:
            agent = self._seats[number].name
            if agent not in self._info_logs:
                self._info_logs[agent] = InfoLog(self._setup.tallied)
            if info or self._seats[number].is_playing:
                self._info_logs[agent].add(info)

    def _number_of(self, agent: Any) -> int:
        if agent not in self._numbers:
            raise ContractError(f"the agent {agent!r} is not in possible_agents")
        return self._numbers[agent]

    def _ask(self, number: int, observation: Any, reward: float, info: Any) -> None:
        seat = self._seats[number]
        self._note(number, reward, info)
        seen, is_first = seat.show(observation, reward, info), not seat.is_playing
        if is_first:
            seat.unpaid_reward += reward
        if self._steps < self._setup.opening_moves:
            self._scripted_actions[number] = _AT_RANDOM.act(seat, self._generator)
            return
        seat.is_playing = True
        if (name := self._setup.scripted.get(seat.name)) is not None:
            player = self._scripted_player(number, name)
            if is_first:
                try:
                    player.begin(seat, self._generator)
                except (Exception, SystemExit) as error:  # which must not pass for a failure of the env
                    raise ContractError(f"{name} could not begin to play {seat.name}: {describe(error)}") from error
            self._scripted_actions[number] = player.act(seat, self._generator)
        elif is_first:
            self._turns.append(Turn(number, seen, is_first=True))
        else:
            self._turns.append(Turn(number, seen, reward + seat.unpaid_reward))
            seat.unpaid_reward = 0.0

    def _wait(self, number: int, reward: float, info: Any) -> None:
        """The agent lives on, but has nothing to decide in this step."""
        self._note(number, reward, info)
        self._seats[number].unpaid_reward += reward

    def _end(self, number: int, reward: float, info: Any, truncated: bool, observation: Any = None) -> None:
        """A life that is truncated without an observation is taken to have stopped at its last one."""
        seat = self._seats[number]
        self._note(number, reward, info)
        self._has_truncated |= truncated
        if seat.is_playing and seat.name not in self._setup.scripted:
            seen = None
            if truncated:  # a copy, since the env may reuse its arrays in the reset that follows
                seen = copy.deepcopy(seat.seen if observation is None else seat.show(observation, reward, info, True))
            self._last_numbers.append(numbers := numbers_in(info) if info else {})
            self._turns.append(
                Turn(number, seen, reward + seat.unpaid_reward, False, not truncated, truncated, numbers)
            )
        elif seat.is_playing and info and self._is_all_scripted and seat.name not in self._roster.fixed:
            self._last_numbers.append(numbers_in(info))  # a rule plays in the policies' place
        seat.is_playing, seat.unpaid_reward = False, 0.0

    @property
    def _is_all_scripted(self) -> bool:
        return all(agent in self._setup.scripted for agent in self._roster.agents)

    def _scripted_player(self, number: int, name: str) -> ScriptedPlayer:
        if (number, name) not in self._copies:
            self._copies[number, name] = copy.copy(self._roster.scripted[name])
        return self._copies[number, name]

    def _state(self) -> np.ndarray | None:
        is_needed = self._roster.state_size and not all(turn.terminated for turn in self._turns)
        return flat_state(self.env) if is_needed else None

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self.env if name == "render" else innermost(self.env), name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        setattr(innermost(self.env), name, value)
        return True


def innermost(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def flat_state(env: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for _, leaf in nest.leaves(env.state())], dtype=np.float32)


def as_reward(value: Any) -> float:
    try:
        return float(value.item() if type(value) is np.ndarray else value)
    except (TypeError, ValueError):
        raise ContractError(f"each agent's reward should be one number, not {value!r:.80}") from None
