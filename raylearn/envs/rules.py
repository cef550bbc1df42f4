"""Rules: they act for one agent beside its env, on the observation and the info just as the env gave them."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from raylearn.core import nest
from raylearn.core.errors import ContractError, SettingError
from raylearn.core.logging import log
from raylearn.envs.constructing import Env, parameters_of
from raylearn.settings import plugins
from raylearn.spaces.actions import ActionSpec

_OFFERED = ("env", "agent")


class Rule(ABC):
    """A single env has one, a batched simulator one for each copy, and a game one for each scripted agent."""

    @abstractmethod
    def restart(self) -> None:
        """The agent's episode begins."""

    @abstractmethod
    def action(self, observation: Any, info: dict[str, Any]) -> Any: ...


class UserRule(Rule):
    """A function of the user's. One that remembers things begins each episode afresh if it is a class, or an object
    with a `reset` method. If it has parameters called `env` or `agent`, it gets its simulator and its agent's name."""

    def __init__(self, function: Callable[..., Any], env: object = None, agent: str = "") -> None:
        self._function = function
        self._offers = {"env": env, "agent": agent}
        self._asked_by_call = _asked_for(_call_of(function))
        self._asked_by_class = _asked_for(function) if isinstance(function, type) else []
        self._started: Callable[..., Any] | None = None

    def restart(self) -> None:
        """The user's code runs only when an action is asked for, so that its failure is not taken for the env's."""
        self._started = None

    def action(self, observation: Any, info: dict[str, Any]) -> Any:
        if self._started is None:
            self._started = self._start()
        return self._started(observation, info)

    def _start(self) -> Callable[..., Any]:
        started = self._function
        if isinstance(started, type):
            started = started(**{name: self._offers[name] for name in self._asked_by_class})
        if hasattr(started, "reset"):
            started.reset()
        return partial(started, **{name: self._offers[name] for name in self._asked_by_call})


class WithRule(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Lets a single env be asked what a rule would do in it."""

    def __init__(self, env: Env, rule: Rule) -> None:
        super().__init__(env)
        self._rule = rule
        self._observation: Any = None
        self._info: dict[str, Any] = {}

    def rule_action(self) -> Any:
        return self._rule.action(self._observation, self._info or {})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._rule.restart()
        self._observation, self._info = self.env.reset(seed=seed, options=options)
        return self._observation, self._info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._observation, reward, terminated, truncated, self._info = self.env.step(action)
        return self._observation, reward, terminated, truncated, self._info


class CheckedActions(NamedTuple):
    for_model: nest.Nest
    for_env: nest.Nest


class ActionChecker:
    """Checks the actions of a rule or a dataset. `name` says whose they are, and in a game `agent` for whom."""

    def __init__(self, spec: ActionSpec, name: str, agent: str = "") -> None:
        self._spec = spec
        self._name = name
        self._deed = f"{name} gave {agent}".rstrip()
        self._tells_of_clipping = not agent  # a game has a checker for each agent of each copy

    def checked(self, given: Sequence[Any], mask: np.ndarray | None) -> CheckedActions:
        """Makes a batch of them. Raises ContractError for one that is no action, or that the mask forbids."""
        try:
            conformed, were_clipped = zip(*map(self._spec.conform, given))
            for_env = nest.concatenate(conformed)
            for_model = self._spec.from_env(for_env)
        except ValueError as error:
            raise ContractError(f"{self._deed} an action that {error}") from None
        if any(were_clipped) and self._tells_of_clipping:
            self._tells_of_clipping = False
            first = f"{given[were_clipped.index(True)]!r:.80}"
            log.info("Actions of %s that are beyond the bounds, such as %s, are clipped to them", self._name, first)
        if mask is not None:
            is_legal = self._spec.are_legal(for_model, mask)
            if not is_legal.all():
                raise ContractError(
                    f"{self._deed} the action {given[int(is_legal.argmin())]!r:.80}, which the mask forbids"
                )
        return CheckedActions(for_model, for_env)


def require_rule(
    reference: object, key: str, built_in: dict[str, str] | None = None, python: str | None = None
) -> None:
    """Raises SettingError unless the reference names something that `UserRule` can call. One that runs under another
    `python` cannot be imported here, and fails at its first action."""
    if python and isinstance(reference, str) and ":" in reference:
        return
    function = plugins.load(reference, key, built_in)
    if not _is_or_makes_callable(function):
        raise SettingError(key, "should be a function of an observation and an info, or a class with such a __call__")
    function = _call_of(function)
    try:
        signature = inspect.signature(function)
    except ValueError:  # it was written in C
        return
    try:
        signature.bind("observation", "info", **dict.fromkeys(_asked_for(function)))
    except TypeError:
        raise SettingError(key, f"a rule takes (observation, info), but this one takes {signature}") from None


def _call_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """Something with the parameters that the rule is called with."""
    if isinstance(function, type):
        return partial(function.__call__, None)
    return function


def _asked_for(function: Callable[..., Any]) -> list[str]:
    """A parameter that the rule has bound itself, as a partial does, keeps its value."""
    bound = getattr(function, "keywords", {})
    return [name for name in _OFFERED if name in parameters_of(function) and name not in bound]


def _is_or_makes_callable(function: object) -> bool:
    if isinstance(function, type):
        return any("__call__" in vars(ancestor) for ancestor in function.__mro__)
    return callable(function)
