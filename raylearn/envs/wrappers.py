"""Wrappers that bring an env into the form that training reads."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import (
    NormalizeObservation,
    NormalizeReward,
    OrderEnforcing,
    PassiveEnvChecker,
    RecordEpisodeStatistics,
    TimeLimit,
)

from raylearn.core import nest
from raylearn.core.observations import MASK_KEY
from raylearn.envs.constructing import Env
from raylearn.envs.legacy import LegacyEnv

UNMASKED_KEY = "observation"
PREVIOUS_ACTION_KEY, PREVIOUS_REWARD_KEY = "previous_action", "previous_reward"
ADDED_KEYS = {MASK_KEY, PREVIOUS_ACTION_KEY, PREVIOUS_REWARD_KEY}
"""What may stand beside the env's own observation."""
_MASK_METHOD = "action_masks"
_PASSING = (gymnasium.ActionWrapper, TimeLimit, OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics)
NORMALIZERS = {NormalizeObservation: "model.normalize_observations", NormalizeReward: "learner.normalize_returns"}
"""Wrappers that keep statistics in each copy of an env, and the settings that do their job for a whole run."""


def flat_mask(mask: Any, action_space: Any) -> np.ndarray:
    """Gymnasium gives a MultiDiscrete space's mask as a tuple of arrays."""
    if isinstance(mask, np.ndarray):
        return (mask.ravel() != 0).view(np.int8)
    mask = _in_order_of(action_space, mask)
    groups = mask if isinstance(mask, list) and mask and np.ndim(mask[0]) else [leaf for _, leaf in nest.leaves(mask)]
    return (np.concatenate([np.ravel(group) for group in groups]) != 0).astype(np.int8)


def _in_order_of(space: Any, mask: Any) -> Any:
    """A Dict space sorts its keys, and a dict does not."""
    if isinstance(space, spaces.Dict) and isinstance(mask, dict) and mask.keys() <= space.keys():
        return tuple(_in_order_of(part, mask[key]) for key, part in space.items() if key in mask)
    if isinstance(space, spaces.Tuple) and isinstance(mask, tuple | list) and len(mask) == len(space):
        return tuple(map(_in_order_of, space, mask))
    return mask


def has_mask(space: Any) -> bool:
    return isinstance(space, spaces.Dict) and MASK_KEY in space.spaces


class MaskFromMethod(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Puts what `action_masks()` gives into `info`, unless that has a mask."""

    @staticmethod
    def applies_to(env: Env) -> bool:
        return not has_mask(env.observation_space) and env.has_wrapper_attr(_MASK_METHOD)

    @staticmethod
    def fits(env: Env) -> bool:
        """Not if a wrapper around the method's owner has changed the actions."""
        owner = next((layer for layer in layers_of(env) if _MASK_METHOD in dir(layer)), env)
        return not isinstance(owner, gymnasium.Env) or owner.action_space == env.action_space

    def _with_mask(self, info: Any) -> dict[str, Any]:
        if MASK_KEY in (info or {}):
            return info
        mask = self.env.get_wrapper_attr(_MASK_METHOD)
        return {**(info or {}), MASK_KEY: mask() if callable(mask) else mask}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self._with_mask(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated:  # no action follows, and many envs have no mask to give here
            return observation, reward, terminated, truncated, info
        try:
            return observation, reward, terminated, truncated, self._with_mask(info)
        except LookupError:
            if not truncated:  # as when it has run past the end of its data
                raise
            return observation, reward, terminated, truncated, info


class MaskFromInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Moves `info["action_mask"]` into the observation, where everything downstream looks for it."""

    def __init__(self, env: Env, width: int) -> None:
        super().__init__(env)
        self._all_legal = np.ones(width, np.int8)
        parts = [(UNMASKED_KEY, env.observation_space), (MASK_KEY, spaces.MultiBinary(width))]
        self.observation_space = spaces.Dict(parts)

    def _with_mask(self, observation: Any, info: Any) -> dict[str, Any]:
        mask = (info or {}).get(MASK_KEY)
        legal = self._all_legal if mask is None else flat_mask(mask, self.action_space)
        return {UNMASKED_KEY: observation, MASK_KEY: legal}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._with_mask(observation, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._with_mask(observation, info), reward, terminated, truncated, info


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
        parts = [(UNMASKED_KEY, env.observation_space)]
        if has_mask(env.observation_space):
            parts.append((MASK_KEY, env.observation_space[MASK_KEY]))
        if action:
            parts.append((PREVIOUS_ACTION_KEY, spaces.Box(-np.inf, np.inf, (spaces.flatdim(env.action_space),))))
        if reward:
            parts.append((PREVIOUS_REWARD_KEY, spaces.Box(-np.inf, np.inf, (1,))))
        self._space = self.observation_space = spaces.Dict(parts)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return with_previous(self._space, observation, None, 0.0), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        flat = np.asarray(spaces.flatten(self.action_space, action))
        observation, reward, terminated, truncated, info = self.env.step(action)
        return with_previous(self._space, observation, flat, cast(float, reward)), reward, terminated, truncated, info


class Scripted(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Asks a function what it would do, so that it sees observation and info just as the env gave them."""

    def __init__(self, env: Env, function: Callable[[Any, dict[str, Any]], Any]) -> None:
        super().__init__(env)
        self._function = function
        self._observation: Any = None
        self._info: dict[str, Any] = {}

    def scripted_action(self) -> Any:
        return self._function(self._observation, self._info or {})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._observation, self._info = self.env.reset(seed=seed, options=options)
        return self._observation, self._info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._observation, reward, terminated, truncated, self._info = self.env.step(action)
        return self._observation, reward, terminated, truncated, self._info


def text_leaves(space: Any, path: nest.Path = ()) -> Iterator[nest.Path]:
    """Those inside a Dict or Tuple. MiniGrid has a space of its own for its mission, known by its dtype."""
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


def _part_in(space: Any, value: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _part_in(child, value[key]) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_part_in, space, value))
    return value


def layers_of(env: Any) -> list[Any]:
    """From the outermost wrapper to the env itself, through those of the old `gym` too."""
    is_wrapper = isinstance(env, LegacyEnv) or "Wrapper" in _ancestry(env)
    return [env, *layers_of(env.env)] if is_wrapper else [env]


def normalizers_in(env: Env) -> list[Any]:
    """But for those whose statistics the user has fixed, which are the same in every copy."""
    names = {kind.__name__ for kind in NORMALIZERS}
    return [
        layer for layer in layers_of(env) if names & _ancestry(layer) and getattr(layer, "update_running_mean", True)
    ]


def can_take_out(env: Env, normalizer: Any) -> bool:
    """Whether it is Gymnasium's own, and nothing around it may work on what it gives."""
    layers = layers_of(env)
    outside = layers[: layers.index(normalizer)]
    return type(normalizer) in NORMALIZERS and all(_passes_on(layer, normalizer) for layer in outside)


def taken_out(env: Env, wrapper: Any) -> Env:
    for layer in layers_of(env)[:-1]:
        if layer.env is wrapper:
            layer.env = wrapper.env
    inner: Env = wrapper.env
    return inner if env is wrapper else env


def _passes_on(layer: Any, normalizer: Any) -> bool:
    changes_rewards = isinstance(normalizer, NormalizeReward)
    other_part = (gymnasium.ObservationWrapper,) if changes_rewards else (gymnasium.RewardWrapper, NormalizeReward)
    return isinstance(layer, (*_PASSING, *other_part))


def _ancestry(layer: object) -> set[str]:
    return {kind.__name__ for kind in type(layer).__mro__}
