"""Finding an env's action mask, and bringing it to where training reads it. A mask is used or refused."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import ContractError, SettingError
from raylearn.envs.constructing import Env
from raylearn.envs.mask_tables import check_first_table, refuse_unclear_table
from raylearn.envs.wrapper_stack import layers_of
from raylearn.envs.wrappers import UNMASKED_KEY, has_mask
from raylearn.spaces.choices import choice_sizes, is_table
from raylearn.spaces.leaves import MASK_KEY
from raylearn.spaces.observations import NOT_FLAGS

PLURAL_KEY = "action_masks"
"""The name of sb3-contrib's method, which envs also use as a key."""
_NAMES_LEGAL_ACTIONS = re.compile(
    r"action_?mask|(legal|valid|avail|allowed|feasible)[a-z]*_?(actions|moves|action_?mask)", re.I
)
_MOST_KEYS = 10_000  # an env may make up new ones at every step
MISSING = f"it gave no {MASK_KEY}, though its first reset did; only an episode's end may lack one"
_IF_NONE = "To train without a mask, set env.mask_key=null"


class MaskPlace(NamedTuple):
    """Where an env gives its mask. One under `action_mask` in the observation is already where training reads it."""

    key: str | None = None
    """The name of the mask in the info or the observation, or of a method, unless it is `action_mask` in the info."""
    reads_method: bool = False
    """Whether `action_masks()` counts without being named."""
    width: int = 0
    """How many flags are moved into the observation. It is 0 if there is no such mask."""
    refuses_later: bool = False
    """No mask was found, and one that turns up later would be lost."""

    def space(self, observation_space: spaces.Space[Any]) -> spaces.Space[Any]:
        if not self.width:
            return observation_space
        return spaces.Dict([(UNMASKED_KEY, observation_space), (MASK_KEY, spaces.MultiBinary(self.width))])

    def joined(self, observation: Any, flags: np.ndarray | None) -> Any:
        """An observation of `space`, or a batch of them."""
        if not self.width:
            return observation
        return {UNMASKED_KEY: observation, MASK_KEY: flags}


def flat_mask(mask: Any, action_space: Any) -> np.ndarray:
    """Gymnasium gives a MultiDiscrete space's mask as a tuple of arrays. Raises ContractError unless it is flags."""
    refuse_unclear_table(mask, action_space)
    if not isinstance(mask, np.ndarray):
        mask = in_order_of(action_space, mask)
        groups = mask
        if not (isinstance(mask, list) and mask and np.ndim(mask[0])):
            groups = [leaf for _, leaf in nest.leaves(mask)]
        mask = np.concatenate([np.ravel(group) for group in groups])
    return as_flags(mask.ravel())


def as_flags(entries: np.ndarray) -> np.ndarray:
    """Raises ContractError unless each entry is 0 or 1."""
    legal = entries == 1
    if entries.dtype != bool and np.count_nonzero(legal) != np.count_nonzero(entries):
        raise ContractError(f"the action mask holds {entries[~legal & (entries != 0)].tolist()[0]!r}; {NOT_FLAGS}")
    return legal.view(np.int8)


def check_first_mask(mask: Any, action_space: Any) -> None:
    """As `flat_mask` does, and what need not be checked again at each step."""
    sizes = choice_sizes(action_space)
    if is_table(len(flat_mask(mask, action_space)), sizes) and sizes:
        check_first_table(mask, action_space)


def in_order_of(space: Any, mask: Any) -> Any:
    """A Dict space sorts its keys, and a dict does not."""
    if isinstance(space, spaces.Dict) and isinstance(mask, dict) and mask.keys() <= space.keys():
        return tuple(in_order_of(part, mask[key]) for key, part in space.items() if key in mask)
    if isinstance(space, spaces.Tuple) and isinstance(mask, tuple | list) and len(mask) == len(space):
        return tuple(map(in_order_of, space, mask))
    return mask


def _entries(values: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """An entry of a nested dict is named `outer/inner`."""
    if not isinstance(values, Mapping):
        return
    for key, value in values.items():
        yield f"{prefix}{key}", value
        yield from _entries(value, f"{prefix}{key}/")


def given_mask(key: str | None, observation: Any, info: Any) -> Any:
    """The mask under `key` in the info or the observation, or else in `info["action_mask"]`. None if there is none."""
    if key is not None:
        named = _named_mask(key, observation, info)
        if named is not None:
            return named
    return (info or {}).get(MASK_KEY)


def _named_mask(key: str, observation: Any, info: Any) -> Any:
    for node in (info, observation):
        for part in key.split("/"):
            if not isinstance(node, Mapping):
                break
            node = node.get(part)
        else:
            if node is not None:
                return node
    return None


def method_fits(env: Env, name: str) -> bool:
    """Whether the env has this method, and no wrapper around its owner has changed the actions."""
    owner = next((layer for layer in layers_of(env) if name in dir(layer)), env)
    return env.has_wrapper_attr(name) and (
        not isinstance(owner, gymnasium.Env) or owner.action_space == env.action_space
    )


def refuse_unused_mask(
    layers: list[Any],
    has_attribute: Callable[[str], bool],
    action_space: Any,
    observation: Any,
    info: Any,
    reads_method: bool,
) -> None:
    """For an env in which no mask was found: raises SettingError if it seems to have one all the same."""
    if not (choices := choice_count(action_space)):
        return
    if reads_method and has_attribute(PLURAL_KEY):
        cause = f"{PLURAL_KEY}() does not fit, because a wrapper changes the actions; give that wrapper its own"
        raise SettingError("env", f"{cause}. {_IF_NONE}")
    if any(has_mask(getattr(layer, "observation_space", None)) for layer in layers):
        raise SettingError("env", f"a wrapper hides the observation's {MASK_KEY}; give the mask in info. {_IF_NONE}")
    methods = [name for layer in layers for name in dir(type(layer)) if callable(getattr(type(layer), name, 0))]
    suspects = [name for name in methods if _NAMES_LEGAL_ACTIONS.search(name) and name[0] != "_" and name != PLURAL_KEY]
    if has_attribute(MASK_KEY):
        suspects.append(MASK_KEY)
    suspects += [name for name in _like_masks(choices, info, observation) if name != PLURAL_KEY]
    if suspects:
        cure = f"If it has a flag for each action that is true where that is legal, set env.mask_key={suspects[0]}"
        raise SettingError("env", f"{suspects[0]!r} looks like an action mask. {cure}. {_IF_NONE}")


class LateMaskCheck:
    """Refuses a mask from an env whose first reset gave none. The model has no place for it, so it would be lost."""

    def __init__(self, action_space: spaces.Space[Any]) -> None:
        self._choices = choice_count(action_space)
        self.harmless_keys: set[Any] = set()
        """An info that has only these need not be checked."""

    def check(self, info: dict[str, Any]) -> None:
        name = next(_like_masks(self._choices, info), None)
        if name is not None:
            cause = f"its info has {name!r}, like an action mask, though its first reset's had none; give it there too"
            raise ContractError(f"{cause}. {_IF_NONE}")
        if len(self.harmless_keys) < _MOST_KEYS:
            self.harmless_keys.update(key for key, value in info.items() if value is not None or "mask" not in str(key))


def choice_count(action_space: Any) -> int:
    return sum(choice_sizes(action_space))


def _like_masks(choices: int, *sources: Any) -> Iterator[str]:
    for name, value in (entry for source in sources for entry in _entries(source)):
        if choices and isinstance(value, np.ndarray | list | tuple | set | Mapping):
            if isinstance(value, np.ndarray):
                size = value.size
            else:
                size = len(value)
            if _NAMES_LEGAL_ACTIONS.search(name) or ("mask" in name.lower() and size == choices):
                yield name


def with_mask_in_info(env: Env, place: MaskPlace) -> Env:
    key = place.key
    if key is None and place.reads_method and method_fits(env, PLURAL_KEY):
        key = PLURAL_KEY
    if key is None or has_mask(env.observation_space):
        return env
    return MaskIntoInfo(env, key)


def with_mask_in_observation(env: Env, place: MaskPlace) -> Env:
    if place.width:
        return _MaskFromInfo(env, place)
    if place.refuses_later:
        return _WithoutLateMask(env)
    return env


class MaskIntoInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Puts the mask that `key` names into `info["action_mask"]`: from the info, the observation, or a method."""

    def __init__(self, env: Env, key: str) -> None:
        super().__init__(env)
        self._key, self._has_method = key, method_fits(env, key)

    def with_mask(self, observation: Any, info: Any) -> dict[str, Any]:
        if self._key == PLURAL_KEY and (info or {}).get(MASK_KEY) is not None:  # nobody asked for that key
            return info
        mask = _named_mask(self._key, observation, info)
        if mask is None and self._has_method:
            mask = self.env.get_wrapper_attr(self._key)
            if callable(mask):
                mask = mask()
        if mask is None:
            return info
        return {**(info or {}), MASK_KEY: mask}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self.with_mask(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated:  # no action follows, and many envs have no mask to give here
            return observation, reward, terminated, truncated, info
        try:
            return observation, reward, terminated, truncated, self.with_mask(observation, info)
        except LookupError:
            if not truncated:  # as when it has run past the end of its data
                raise
            return observation, reward, terminated, truncated, info


class _MaskFromInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Moves `info["action_mask"]` into the observation, where everything downstream looks for it."""

    def __init__(self, env: Env, place: MaskPlace) -> None:
        super().__init__(env)
        self._place = place
        self._all_legal = np.ones(place.width, np.int8)
        self.observation_space = place.space(env.observation_space)

    def _flags(self, info: Any, is_needed: bool) -> np.ndarray:
        mask = (info or {}).get(MASK_KEY)
        if mask is not None:
            return flat_mask(mask, self.action_space)
        if is_needed:
            raise ContractError(MISSING)
        return self._all_legal

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._place.joined(observation, self._flags(info, is_needed=True)), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        flags = self._all_legal
        if not terminated:
            flags = self._flags(info, is_needed=not truncated)
        return self._place.joined(observation, flags), reward, terminated, truncated, info


class _WithoutLateMask(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._late_mask = LateMaskCheck(env.action_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._check(info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        _, _, _, _, info = result
        if info:
            self._check(info)
        return result

    def _check(self, info: Any) -> None:
        if isinstance(info, dict) and not self._late_mask.harmless_keys.issuperset(info):
            self._late_mask.check(info)
