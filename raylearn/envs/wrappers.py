"""Wrappers that bring an env into the form that training reads."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import InputError, SettingError
from raylearn.envs.constructing import Env
from raylearn.settings import plugins
from raylearn.spaces.observations import MASK_KEY, ObservationSpec

UNMASKED_KEY = "observation"
PREVIOUS_ACTION_KEY, PREVIOUS_REWARD_KEY = "previous_action", "previous_reward"
SIDE_KEY = "(side)"
ADDED_KEYS = {MASK_KEY, PREVIOUS_ACTION_KEY, PREVIOUS_REWARD_KEY, SIDE_KEY}
"""What may stand beside the env's own observation."""


class ReadableLastObservation(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Nobody acts on the observation after a termination, so many envs give None, NaN or a state outside their space.
    A blank one takes its place."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._observations: ObservationSpec | None = None
        with suppress(InputError):  # a wrapper further out may turn it into a space that is supported
            self._observations = ObservationSpec(env.observation_space)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        observation, reward, terminated, truncated, info = result
        if terminated is False or not np.count_nonzero(terminated) or self._is_readable(observation):
            return result
        if (spec := self._observations) is None:
            return self.observation_space.sample(), reward, terminated, truncated, info
        return spec.unflatten(nest.take(spec.blank(1), 0)), reward, terminated, truncated, info

    def _is_readable(self, observation: Any) -> bool:
        if self._observations is None:
            return observation is not None
        try:
            return not self._observations.find_fault(self._observations.conform_each([observation]))
        except ValueError:
            return False


def has_mask(space: Any) -> bool:
    return isinstance(space, spaces.Dict) and MASK_KEY in space.spaces


def space_with_previous(space: Any, action_space: spaces.Space[Any], action: bool, reward: bool) -> spaces.Dict:
    parts = [(UNMASKED_KEY, space)]
    if has_mask(space):
        parts.append((MASK_KEY, space[MASK_KEY]))
    if action:
        parts.append((PREVIOUS_ACTION_KEY, spaces.Box(-np.inf, np.inf, (spaces.flatdim(action_space),))))
    if reward:
        parts.append((PREVIOUS_REWARD_KEY, spaces.Box(-np.inf, np.inf, (1,))))
    return spaces.Dict(parts)


def with_previous(space: spaces.Dict, observation: Any, action: np.ndarray | None, reward: float) -> dict[str, Any]:
    """An observation of `WithPrevious`'s space. The action is flattened, or None at an episode's start."""
    joined = {UNMASKED_KEY: observation}
    if MASK_KEY in space.spaces:
        joined[MASK_KEY] = observation[MASK_KEY]
    if PREVIOUS_ACTION_KEY in space.spaces:
        shape = space[PREVIOUS_ACTION_KEY].shape or ()
        joined[PREVIOUS_ACTION_KEY] = np.zeros(shape, np.float32) if action is None else action.astype(np.float32)
    if PREVIOUS_REWARD_KEY in space.spaces:
        joined[PREVIOUS_REWARD_KEY] = np.array(reward, np.float32).reshape(1)
    return joined


class WithPrevious(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds the latest action, with choices one-hot, or the latest reward to the observation. Both start as zeros."""

    def __init__(self, env: Any, action: bool, reward: bool) -> None:
        super().__init__(env)
        self._space = self.observation_space = space_with_previous(
            env.observation_space, env.action_space, action, reward
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return with_previous(self._space, observation, None, 0.0), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        flat = np.asarray(spaces.flatten(self.action_space, action))
        observation, reward, terminated, truncated, info = self.env.step(action)
        return with_previous(self._space, observation, flat, cast(float, reward)), reward, terminated, truncated, info


class RuleWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Asks a rule what it would do, so that it sees observation and info just as the env gave them. A rule that
    remembers things begins each episode afresh if it is a class, or an object with a `reset` method."""

    def __init__(self, env: Env, rule: Callable[..., Any]) -> None:
        super().__init__(env)
        self._rule = rule
        self._act: Callable[[Any, dict[str, Any]], Any] | None = None
        self._observation: Any = None
        self._info: dict[str, Any] = {}

    def scripted_action(self) -> Any:
        if self._act is None:
            self._act = started_rule(self._rule)
        return self._act(self._observation, self._info or {})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._act = None
        self._observation, self._info = self.env.reset(seed=seed, options=options)
        return self._observation, self._info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._observation, reward, terminated, truncated, self._info = self.env.step(action)
        return self._observation, reward, terminated, truncated, self._info


def started_rule(rule: Callable[..., Any]) -> Callable[[Any, dict[str, Any]], Any]:
    """Returns the rule, ready for a new episode."""
    started = rule() if isinstance(rule, type) else rule
    getattr(started, "reset", lambda: None)()
    return started


def require_rule(reference: object, key: str, built_in: dict[str, str] | None = None) -> None:
    rule = plugins.load(reference, key, built_in)
    if not callable(rule) or (isinstance(rule, type) and not any("__call__" in vars(kind) for kind in rule.__mro__)):
        raise SettingError(key, "should be a function of an observation and an info, or a class with such a __call__")
    try:
        signature = inspect.signature(partial(rule.__call__, None) if isinstance(rule, type) else rule)
    except ValueError:  # it was written in C
        return
    try:
        signature.bind("observation", "info")
    except TypeError:
        raise SettingError(key, f"a rule takes (observation, info), but this one takes {signature}") from None


def text_leaves(space: Any, path: nest.Path = ()) -> Iterator[nest.Path]:
    """Yields the paths of text inside a Dict or Tuple. MiniGrid's space for its mission is known by its dtype."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from text_leaves(child, (*path, key))
    elif path and space.dtype is not None and space.dtype.kind in "US":
        yield path


class WithoutText(gymnasium.ObservationWrapper[Any, Any, Any]):
    """In a Tuple an empty Dict keeps a leaf's place, so that a policy also reads the env's own observations."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.left_out = list(text_leaves(env.observation_space))
        self.observation_space = self._space_without(env.observation_space, ())

    def _space_without(self, space: Any, path: nest.Path) -> Any:
        if isinstance(space, spaces.Dict):
            kept = [key for key in space if (*path, key) not in self.left_out]
            return spaces.Dict([(key, self._space_without(space[key], (*path, key))) for key in kept])
        if isinstance(space, spaces.Tuple):
            return spaces.Tuple(self._space_without(child, (*path, index)) for index, child in enumerate(space))
        return spaces.Dict() if path in self.left_out else space

    def observation(self, observation: Any) -> Any:
        return _part_in(self.observation_space, observation)


def without_text(env: Env) -> Env:
    return WithoutText(env) if any(text_leaves(env.observation_space)) else env


def _part_in(space: Any, value: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _part_in(child, value[key]) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_part_in, space, value))
    return value
