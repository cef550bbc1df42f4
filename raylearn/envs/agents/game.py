"""One copy of an env with several agents, as a series of turns."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError, describe
from raylearn.envs.agents.roster import Roster
from raylearn.envs.agents.scripted import RandomMoves, Script
from raylearn.envs.agents.seat import AgentView, Seat
from raylearn.envs.agents.team_accounts import TeamAccounts
from raylearn.envs.agents.turns import Turn, Turns
from raylearn.envs.constructing import Env
from raylearn.envs.episodes import EpisodeEnd, EpisodeSetup
from raylearn.envs.rules import Rule
from raylearn.envs.tallies import InfoLog
from raylearn.envs.watch import Watch
from raylearn.records.info_numbers import mean_numbers, numbers_in

_SEED_OFFSET = 2**33  # from the env's seed, whose stream the scripted agents would otherwise repeat


class Game(ABC):
    """A step takes `{agent's number: action}` for the agents whose turn it was said to be, and steps the env once.
    Scripted agents act in here, and get no turns. A subclass speaks one of PettingZoo's interfaces."""

    def __init__(
        self, env: Any, roster: Roster, wrap: Callable[[str, AgentView], Env], time_limit: int | None, watch: Watch
    ) -> None:
        self.env = env
        self._watch = watch
        self._accounts: TeamAccounts | None = None
        self._turns: list[Turn] = []
        self._has_truncated = False
        self._roster = roster
        self._time_limit = time_limit
        self._ids = list(env.possible_agents)
        if tuple(map(str, self._ids)) != roster.agents:
            raise ContractError(f"one copy has the agents {self._ids}, and another {[*roster.agents]}")
        self._numbers = {agent: number for number, agent in enumerate(self._ids)}
        self._seats = [
            Seat(str(agent), AgentView(env.observation_space(agent), env.action_space(agent)), wrap, innermost(env))
            for agent in self._ids
        ]
        self._rules: dict[tuple[int, str], Rule] = {}
        """By the agent's number and the script's name."""
        self._teachers: list[Rule] = []
        self._seed_seats(0)
        self._forget_game(EpisodeSetup(roster.fixed))

    @abstractmethod
    def _begin(self, seed: int | None) -> bool:
        """Resets the env. Like `_play`, it calls `_ask` and `_end`, and returns whether any agent must act."""

    @abstractmethod
    def _play(self, actions: dict[Any, Any], is_last: bool) -> bool:
        """With `is_last`, every life is truncated after this step."""

    def reset(self, seed: int | None = None, setup: EpisodeSetup | None = None) -> Turns:
        """Without a `setup`, the game is one of training."""
        if seed is not None:
            self._seed_seats(seed + _SEED_OFFSET)
        self._forget_game(setup or EpisodeSetup(self._roster.fixed))
        self._accounts = None
        if setup is None and self._roster.has_teammates:
            self._accounts = TeamAccounts(self._roster, self._watch.step_discount)
        self._follows_rewards = self._setup.notes_rewards or self._accounts is not None
        if not self._begin(seed):
            raise ContractError("after reset, no agent is there to act")
        return Turns(self._turns, self._state(), is_first=True)

    def step(self, own_actions: dict[int, Any]) -> Turns:
        actions = own_actions | self._scripted_actions
        for number, chosen in actions.items():
            self._seats[number].action = chosen
        self._forget_step()
        self.steps += 1
        is_cut = self.steps == self._setup.max_steps
        by_id = {self._ids[number]: actions[number] for number in sorted(actions)}
        goes_on = self._play(by_id, is_last=is_cut or self.steps == self._time_limit)
        if self._accounts is not None:
            self._turns = self._accounts.settled(self._turns, is_last=not goes_on)
        if goes_on:
            return Turns(self._turns, self._state())
        return Turns(
            self._turns,
            self._state(),
            is_last=True,
            scores=self.scores,
            is_capped=is_cut and self._has_truncated,
            is_truncated=self._has_truncated,
        )

    def seat_teacher(self, script: Script) -> None:
        """From now on, `rule_action` can ask this script about any agent."""
        self._teachers = [script(seat) for seat in self._seats]

    def rule_action(self, number: int) -> Any:
        view = self._seats[number].view
        return self._teachers[number].action(view.observation, view.info)

    def ending(self) -> EpisodeEnd:
        """What an evaluation wants to know of the game so far. An agent's tallies are over all its lives."""
        tallies = {agent: info_log.tallies() for agent, info_log in self._info_logs.items()}
        rewards = None
        if self._setup.notes_rewards:
            rewards = np.array(self._noted_rewards).reshape(-1, len(self._ids))
        return EpisodeEnd("", numbers_in(mean_numbers(self._last_numbers)), tallies, rewards)

    def close(self) -> None:
        self.env.close()

    def _seed_seats(self, seed: int) -> None:
        generator = np.random.default_rng(seed)
        for seat in self._seats:
            seat.generator = generator

    def _forget_game(self, setup: EpisodeSetup) -> None:
        self._setup = setup
        self.steps = 0
        self.scores = [0.0] * len(self._ids)
        self._last_numbers: list[dict[str, float]] = []
        self._info_logs: dict[str, InfoLog] = {}
        self._noted_rewards: list[list[float]] = []
        for seat in self._seats:
            seat.leave()
        self._forget_step()

    def _forget_step(self) -> None:
        self._turns = []
        self._scripted_actions: dict[int, Any] = {}
        self._has_truncated = False

    def _note_step(self, rewards: Mapping[Any, Any]) -> None:
        each = [as_reward(rewards.get(agent, 0.0)) for agent in self._ids]
        if self._setup.notes_rewards:
            self._noted_rewards.append(each)
        if self._accounts is not None:
            self._accounts.pay(each)

    def _note(self, number: int, reward: float, info: Any) -> None:
        self.scores[number] += reward
        if self._watch.names and (seat := self._seats[number]).is_playing:
            numbers = self._watch.read(info)
            seat.watched = self._watch.joined(seat.watched, numbers) if seat.watched else numbers
        if self._setup.tallied and self.steps:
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
        seen = seat.show(observation, reward, info)
        is_first = not seat.is_playing
        if is_first:
            seat.unpaid_reward += reward
            if self._teachers:
                self._teachers[number].restart()
        if self.steps < self._setup.opening_moves:
            self._scripted_actions[number] = RandomMoves(seat).action(observation, seat.view.info)
            return
        seat.is_playing = True
        if seat.name in self._setup.scripted:
            rule = self._rule_of(number, self._setup.scripted[seat.name], is_first)
            self._scripted_actions[number] = rule.action(observation, seat.view.info)
        elif is_first:
            self._turns.append(Turn(number, seen, is_first=True))
        else:
            self._turns.append(Turn(number, seen, reward + seat.unpaid_reward, watched=seat.watched))
            seat.unpaid_reward = 0.0
            seat.watched = None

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
            if truncated:
                if observation is not None:
                    seat.show(observation, reward, info, truncated=True)
                seen = copy.deepcopy(seat.seen)  # since the env may reuse its arrays in the reset that follows
            numbers = numbers_in(info)
            self._last_numbers.append(numbers)
            self._turns.append(
                Turn(
                    agent=number,
                    observation=seen,
                    reward=reward + seat.unpaid_reward,
                    terminated=not truncated,
                    truncated=truncated,
                    numbers=numbers,
                    watched=seat.watched,
                )
            )
        elif seat.is_playing and info and self._is_all_scripted and seat.name not in self._roster.fixed:
            self._last_numbers.append(numbers_in(info))  # a rule plays in the policies' place
        seat.leave()

    @property
    def _is_all_scripted(self) -> bool:
        return all(agent in self._setup.scripted for agent in self._roster.agents)

    def _rule_of(self, number: int, name: str, begins_life: bool) -> Rule:
        if begins_life:
            seat = self._seats[number]
            try:
                if (number, name) not in self._rules:
                    self._rules[number, name] = self._roster.scripts[name](seat)
                self._rules[number, name].restart()
            except (Exception, SystemExit) as error:  # which must not pass for a failure of the env
                raise ContractError(f"{name} could not begin to play {seat.name}: {describe(error)}") from error
        return self._rules[number, name]

    def _state(self) -> np.ndarray | None:
        if self._roster.state_size and not all(turn.terminated for turn in self._turns):
            return flat_state(self.env)
        return None


def innermost(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def flat_state(env: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for _, leaf in nest.leaves(env.state())], dtype=np.float32)


def as_reward(value: Any) -> float:
    try:
        if type(value) is np.ndarray:
            return float(value.item())
        return float(value)
    except (TypeError, ValueError):
        raise ContractError(f"each agent's reward should be one number, not {value!r:.80}") from None
