"""Simulators that own their loop and call the agent, such as SimPy models and vendors' callbacks."""

import asyncio
import pickle
import random
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from greenlet import GreenletExit, getcurrent, greenlet

from raylearn.core.errors import ContractError
from raylearn.core.seeding import derive_seed

ELAPSED_KEY = "elapsed_since_decision"
"""Where a simulation that tells its clock says in `info` how long a step took."""
_MOST_EMPTY_EPISODES = 100
_MOST_IGNORED_EXITS = 100_000


class _GlobalState(NamedTuple):
    """Something that a process has once, and each of the episodes that take turns in it should have for itself."""

    read: Callable[[], Any]
    write: Callable[[Any], object]


_GLOBAL_STATES = (
    _GlobalState(random.getstate, random.setstate),
    _GlobalState(np.random.get_state, np.random.set_state),
)


def _hand_over(switch: Callable[..., Any], *arguments: object) -> Any:
    """Greenlets share what belongs to their thread: PyTorch's modes, and asyncio's running loop. So the side that
    begins to wait sets its own aside, or a simulator under `no_grad()` would stop the learner's gradients."""
    torch, loop = sys.modules.get("torch"), asyncio._get_running_loop()
    has_torch_modes = torch is not None and _has_modes(torch)
    if loop is None and not has_torch_modes:  # the usual case, which has to cost next to nothing
        return switch(*arguments)
    with ExitStack() as stack:
        if loop is not None:
            stack.enter_context(_outside_of(loop))
        if torch is not None and has_torch_modes:
            stack.enter_context(_without_modes(torch))
        return switch(*arguments)


def _has_modes(torch: ModuleType) -> bool:
    return not torch.is_grad_enabled() or torch.is_inference_mode_enabled() or torch._C._is_any_autocast_enabled()


@contextmanager
def _without_modes(torch: ModuleType) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))  # which also turns gradients on
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


@contextmanager
def _outside_of(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    hooks = sys.get_asyncgen_hooks()
    asyncio._set_running_loop(None)
    sys.set_asyncgen_hooks(None, None)
    try:
        yield
    except GreenletExit:  # the loop would report each task or callback that this ends
        loop.set_exception_handler(_report_unless_exit)
        raise
    finally:
        asyncio._set_running_loop(loop)
        sys.set_asyncgen_hooks(*hooks)


def _report_unless_exit(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if not isinstance(context.get("exception"), GreenletExit):
        loop.default_exception_handler(context)


@contextmanager
def _exits_unreported() -> Iterator[None]:
    """An exception cannot pass through C, so ctypes and cffi print each one that leaves a callback."""
    usual_hook = sys.unraisablehook

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        if not isinstance(unraisable.exc_value, GreenletExit):
            usual_hook(unraisable)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = usual_hook


class Agent:
    """What a `Simulation` asks for actions and pays rewards to, for one episode."""

    def __init__(self) -> None:
        self._reward, self._thread = 0.0, threading.get_ident()
        self._episode: greenlet | None = None
        self._waiting = getcurrent()
        """Whichever side is waiting: the env while the simulator runs, and otherwise the simulator."""
        self._misuse: ContractError | None = None
        self._decided_at: float | None = None
        self._own_states: dict[_GlobalState, Any] = {}
        """The episode's values of the global states that it has changed."""

    def act(self, observation: Any, info: dict[str, Any] | None = None, *, now: float | None = None) -> Any:
        """Returns the action for this observation. `info` may hold an `action_mask`, and numbers to log. `now` is the
        simulator's clock, in any unit. With it, later rewards are discounted by time and not by decisions."""
        if self._episode is None or self._episode.dead or threading.get_ident() != self._thread:
            self._misuse = ContractError(
                "agent.act must be called while run() is under way, and from run()'s own thread"
            )
            raise self._misuse
        if now is not None:
            if self._decided_at is not None:
                info = {**(info or {}), ELAPSED_KEY: float(now - self._decided_at)}
            self._decided_at = now
        caller, self._waiting = self._waiting, getcurrent()  # the simulator may have greenlets of its own
        return _hand_over(caller.switch, _Decision(observation, info or {}))

    def reward(self, amount: float) -> None:
        """Rewards add up until the next action or the end. Any before the first action go to that one."""
        if type(amount) is not float:
            amount = np.asarray(amount, np.float64).item()
        self._reward += amount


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
            if seed is None:
                seed = int(self.np_random.integers(2**31))
            outcome = self.__start(agent, seed)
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
        if isinstance(action, np.integer):
            action = int(action)
        outcome = self.__resume(agent, greenlet.switch, action)
        if agent._misuse is not None:
            raise agent._misuse
        reward, agent._reward = agent._reward, 0.0
        if type(outcome) is _Decision:
            self.__observation = outcome.observation
            return outcome.observation, reward, False, False, outcome.info
        last_info = {}
        if isinstance(outcome, dict):
            last_info = outcome
        return self.__observation, reward, True, False, last_info

    def close(self) -> None:
        self.__abandon()

    def __start(self, agent: Agent, seed: int) -> object:
        """Swapping a global state costs more than most steps, so that is done only for those that the episode has
        changed before its first decision, as `random.seed(seed)` does."""
        callers = {state: state.read() for state in _GLOBAL_STATES}
        random.seed(own_seed := derive_seed(seed, "simulation"))
        np.random.seed(own_seed)
        seeded = {state: pickle.dumps(state.read()) for state in callers}
        try:
            agent._episode = greenlet(self.__play)
            return _hand_over(agent._episode.switch, agent, seed)
        finally:
            for state, value in callers.items():
                if pickle.dumps(own := state.read()) != seeded[state]:
                    agent._own_states[state] = own
                state.write(value)

    def __play(self, agent: Agent, seed: int) -> object:
        try:
            return self.run(agent, seed)
        finally:
            if torch := sys.modules.get("torch"):  # `run` may have turned them off for good
                torch.set_grad_enabled(True)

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
            return _hand_over(how, waiting, argument)
        finally:
            for state, value in callers.items():
                agent._own_states[state] = state.read()
                state.write(value)

    def __abandon(self) -> None:
        """A simulator may swallow the exception and ask again, as one does that is called through ctypes."""
        agent, self.__agent = self.__agent, None
        if agent is None or not agent._episode:
            return
        with _exits_unreported():
            for _ in range(_MOST_IGNORED_EXITS):
                self.__resume(agent, greenlet.throw, GreenletExit)
                if not agent._episode:
                    return
        cure = "it should not catch BaseException, and a callback from C should stop its library on GreenletExit"
        raise ContractError(f"run() goes on though its episode was abandoned; {cure}")
