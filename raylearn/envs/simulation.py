"""Simulators that own their loop and call the agent, such as SimPy models and vendors' callbacks."""

import pickle
import random
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from greenlet import GreenletExit, getcurrent, greenlet

from raylearn.core.errors import ContractError
from raylearn.core.seeding import derive_seed

_MOST_EMPTY_EPISODES = 100
_MOST_IGNORED_EXITS = 100_000


class _GlobalState(NamedTuple):
    """Something that a process has once, and each of the episodes that take turns in it should have for itself."""

    read: Callable[[], Any]
    write: Callable[[Any], object]


def _global_states() -> list[_GlobalState]:
    states = [_GlobalState(random.getstate, random.setstate), _GlobalState(np.random.get_state, np.random.set_state)]
    if torch := sys.modules.get("torch"):  # a loop under no_grad() would otherwise stop the learner's gradients
        states.append(_GlobalState(torch.is_grad_enabled, torch.set_grad_enabled))
    return states


class Agent:
    """What a `Simulation` asks for actions and pays rewards to, for one episode."""

    def __init__(self) -> None:
        self._reward, self._thread = 0.0, threading.get_ident()
        self._episode: greenlet | None = None
        self._waiting = getcurrent()
        """Whichever side is waiting: the env while the simulator runs, and otherwise the simulator."""
        self._misuse: ContractError | None = None
        self._own_states: dict[_GlobalState, Any] = {}
        """The episode's values of the global states that it has changed."""

    def act(self, observation: Any, info: dict[str, Any] | None = None) -> Any:
        """Returns the action for this observation. `info` may hold an `action_mask`, and numbers to log."""
        if self._episode is None or self._episode.dead or threading.get_ident() != self._thread:
            self._misuse = ContractError(
                "agent.act must be called while run() is under way, and from run()'s own thread"
            )
            raise self._misuse
        caller, self._waiting = self._waiting, getcurrent()  # the simulator may have greenlets of its own
        return caller.switch(_Decision(observation, info or {}))

    def reward(self, amount: float) -> None:
        """Rewards add up until the next action or the end. Any before the first action go to that one."""
        self._reward += np.asarray(amount, np.float64).item() if type(amount) is not float else amount


class _Decision(NamedTuple):
    observation: Any
    info: dict[str, Any]


class Simulation(gymnasium.Env[Any, Any], ABC):
    """A subclass has `observation_space`, `action_space` and `run`. It is then a Gymnasium env like any other: each
    `step` lets `run` go on until it next calls `agent.act`."""

    __agent: Agent | None = None
    __observation: Any = None

    @abstractmethod
    def run(self, agent: Agent, seed: int) -> dict[str, Any] | None:
        """Plays one episode, whose randomness should follow from the seed. It may return the episode's last `info`.
        If the episode is abandoned, `agent.act` raises an exception, so that `finally` blocks run."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        """An episode that is under way must end first, even if a subclass's own `close` does not call this class's."""
        super().__init_subclass__(**keywords)
        if own_close := vars(cls).get("close"):

            @wraps(own_close)
            def close(self: Simulation) -> None:
                try:
                    self.__abandon()
                finally:
                    own_close(self)

            cls.close = close  # type: ignore[method-assign]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.__abandon()
        super().reset(seed=seed)
        for _ in range(_MOST_EMPTY_EPISODES):
            agent = self.__agent = Agent()
            outcome = self.__start(agent, int(self.np_random.integers(2**31)) if seed is None else seed)
            if agent._misuse is not None:
                raise agent._misuse
            if isinstance(outcome, _Decision):
                self.__observation = outcome.observation
                return outcome.observation, outcome.info
            seed = None
        raise ContractError(f"run() ended {_MOST_EMPTY_EPISODES} episodes in a row without calling agent.act")

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        agent = self.__agent
        if agent is None or not agent._episode:
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset first")
        outcome = self.__resume(agent, greenlet.switch, int(action) if isinstance(action, np.integer) else action)
        if agent._misuse is not None:
            raise agent._misuse
        reward, agent._reward = agent._reward, 0.0
        if type(outcome) is _Decision:
            self.__observation = outcome.observation
            return outcome.observation, reward, False, False, outcome.info
        return self.__observation, reward, True, False, outcome if isinstance(outcome, dict) else {}

    def close(self) -> None:
        self.__abandon()

    def __start(self, agent: Agent, seed: int) -> object:
        """Swapping a global state costs more than most steps, so that is done only for those that the episode has
        changed before its first decision, as `random.seed(seed)` does."""
        callers = {state: state.read() for state in _global_states()}
        random.seed(own_seed := derive_seed(seed, "simulation"))
        np.random.seed(own_seed)
        seeded = {state: pickle.dumps(state.read()) for state in callers}
        try:
            agent._episode = greenlet(self.run)
            return agent._episode.switch(agent, seed)
        finally:
            for state, value in callers.items():
                if pickle.dumps(own := state.read()) != seeded[state]:
                    agent._own_states[state] = own
                state.write(value)

    @staticmethod
    def __resume(agent: Agent, how: Callable[[greenlet, Any], Any], argument: object) -> Any:
        """Goes on in the greenlet that waits for an action, until it next asks for one or ends."""
        assert agent._episode is not None
        waiting, agent._waiting = agent._waiting, getcurrent()
        agent._episode.parent = agent._waiting
        callers = {state: state.read() for state in agent._own_states}
        for state, value in agent._own_states.items():
            state.write(value)
        try:
            return how(waiting, argument)
        finally:
            for state, value in callers.items():
                agent._own_states[state] = state.read()
                state.write(value)

    def __abandon(self) -> None:
        """A simulator may swallow the exception and ask again, as one does that is called through ctypes."""
        agent, self.__agent = self.__agent, None
        for _ in range(_MOST_IGNORED_EXITS):
            if agent is None or not agent._episode:
                return
            self.__resume(agent, greenlet.throw, GreenletExit)
        raise ContractError("run() goes on though its episode was abandoned; it should not catch BaseException")
