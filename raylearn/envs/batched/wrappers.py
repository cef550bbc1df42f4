"""What training adds to a batched simulator, for all its copies at once: masks, a rule, and the recent past."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, create_empty_array

from raylearn.core import nest
from raylearn.core.errors import ContractError
from raylearn.envs import masks
from raylearn.envs.batched.attributes import Attributes
from raylearn.envs.batched.autoreset import EpisodeAwareWrapper, ExplicitReset, Infos, Simulator, VectorStep
from raylearn.envs.infos import info_of
from raylearn.envs.settings import EnvSettings
from raylearn.envs.wrapper_stack import layers_of
from raylearn.envs.wrappers import (
    PREVIOUS_ACTION_KEY,
    PREVIOUS_REWARD_KEY,
    UNMASKED_KEY,
    space_with_previous,
    started_rule,
)
from raylearn.settings.serialization import own_copy
from raylearn.spaces.observations import MASK_KEY
from raylearn.spaces.structure import categories, leaf_spaces


class BatchedMasks(EpisodeAwareWrapper):
    """Puts a mask of [copies, choices] into `infos["action_mask"]`, from wherever `key` says that it is."""

    def __init__(self, simulator: Simulator, key: str | None) -> None:
        super().__init__(simulator)
        self._key, self._attributes = key, Attributes(simulator)
        # A method of the simulator knows nothing of a wrapper that changes the actions.
        has_same_actions = simulator.single_action_space == simulator.unwrapped.single_action_space
        is_the_wrappers = key is not None and any(hasattr(layer, key) for layer in layers_of(simulator)[:-1])
        self._has_method = key is not None and (has_same_actions or is_the_wrappers) and self._attributes.has(key)
        self._has_reset_already = any(isinstance(layer, ExplicitReset) for layer in layers_of(simulator))
        self._mask: np.ndarray | None = None

    def find(self, observations: nest.Nest, infos: Infos, wanted: np.ndarray) -> np.ndarray | None:
        mask = masks.given_mask(self._key, observations, infos)
        if (
            self._has_method
            and self._key
            and (mask is None or (self._key != masks.PLURAL_KEY and mask is infos.get(MASK_KEY)))
        ):
            mask = self._attributes.masks(self._key, wanted)
        return None if mask is None else self._as_flags(mask)

    def after_reset(self, observations: nest.Nest, infos: Infos, starting: np.ndarray) -> tuple[nest.Nest, Infos]:
        mask = self._required(observations, infos, starting, wanted=starting)
        self._mask = mask if self._mask is None else np.where(starting[:, None], mask, self._mask)
        return observations, self._with_mask(infos)

    def after_step(self, actions: nest.Nest, step: VectorStep) -> tuple[nest.Nest, Infos]:
        observations, _, terminated, truncated, infos = step
        ended = terminated | truncated
        try:
            self._mask = self._required(observations, infos, ~ended, wanted=~terminated)
        except LookupError:  # as when an episode that was cut off has run past the end of its data
            self._mask = self._required(observations, infos, ~ended, wanted=~ended)
        if self._has_reset_already and ended.any():  # so the mask of an ended copy is that of its next episode
            final_infos = infos.get("final_info")
            final = masks.given_mask(self._key, observations, final_infos if isinstance(final_infos, dict) else None)
            self._mask = np.where(ended[:, None], 1 if final is None else self._as_flags(final), self._mask)
        return observations, self._with_mask(infos)

    def _required(self, observations: nest.Nest, infos: Infos, rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The `rows` must have a mask. Any others that lack one may take every action."""
        mask = self.find(observations, infos, wanted)
        is_given = mask is not None and np.asarray(infos.get(f"_{self._key}", infos.get(f"_{MASK_KEY}", True)))
        if (rows & np.logical_not(is_given)).any():
            raise ContractError(masks.MISSING)
        return np.ones((self.num_envs, masks.choice_count(self.single_action_space)), np.int8) if mask is None else mask

    def _with_mask(self, infos: Infos) -> Infos:
        return {**infos, MASK_KEY: self._mask, f"_{MASK_KEY}": np.ones(self.num_envs, np.bool_)}

    def _as_flags(self, mask: Any) -> np.ndarray:
        space = self.single_action_space
        if isinstance(mask, dict | tuple):  # an array for each group of choices
            mask = _without_presence_flags(mask)
            masks.refuse_table(nest.map_leaves(lambda group: group[0], mask), space)
            mask = masks.in_order_of(space, mask)
            mask = np.concatenate([np.reshape(group, (len(group), -1)) for _, group in nest.leaves(mask)], 1)
        elif isinstance(mask, list) or np.asarray(mask).dtype == object:  # a mask for each copy
            all_legal = np.ones(masks.choice_count(space), np.int8)
            mask = np.stack([all_legal if own is None else masks.flat_mask(own, space) for own in mask])
        if np.shape(mask)[:1] != (self.num_envs,) or np.size(mask) == self.num_envs > 1:
            raise ContractError(
                f"the action mask has shape {np.shape(mask)}, and needs a row for each of {self.num_envs:,} copies"
            )
        mask = np.asarray(mask)
        masks.refuse_table(mask[0], space)
        return masks.flat_mask(mask.ravel(), space).reshape(self.num_envs, -1)


def _without_presence_flags(values: Any) -> Any:
    if not isinstance(values, dict):
        return values
    return {key: _without_presence_flags(child) for key, child in values.items() if not str(key).startswith("_")}


class BatchedRule(EpisodeAwareWrapper):
    """Asks a rule about one copy at a time. A rule that remembers things gets an instance for each episode."""

    def __init__(self, simulator: Simulator, rule: Callable[..., Any]) -> None:
        super().__init__(simulator)
        self._rule = rule
        self._instances = np.full(self.num_envs, None)
        self._infos = np.full(self.num_envs, None)
        """For each copy, the latest batch of infos that has its row."""
        self._observations: nest.Nest = None

    def action(self, copy: int) -> Any:
        if self._instances[copy] is None:
            self._instances[copy] = started_rule(own_copy(self._rule) if hasattr(self._rule, "reset") else self._rule)
        observation, info = own_copy((nest.take(self._observations, copy), info_of(self._infos[copy], copy)))
        return self._instances[copy](observation, info)

    def after_reset(self, observations: nest.Nest, infos: Infos, starting: np.ndarray) -> tuple[nest.Nest, Infos]:
        self._observations, self._instances[starting], self._infos[starting] = observations, None, infos
        return observations, infos

    def after_step(self, actions: nest.Nest, step: VectorStep) -> tuple[nest.Nest, Infos]:
        self._observations, self._infos[:] = step[0], step[4]
        return step[0], step[4]


class BatchedHistory(EpisodeAwareWrapper):
    """Applies `env.frame_stack`, `env.previous_action` and `env.previous_reward`, as for a single env."""

    def __init__(self, simulator: Simulator, settings: EnvSettings) -> None:
        super().__init__(simulator)
        self._depth, self._observes_previous = settings.frame_stack, settings.observes_previous
        space = simulator.single_observation_space
        space = batch_space(space, self._depth) if self._depth > 1 else space
        self._frames = create_empty_array(space, self.num_envs) if self._depth > 1 else {}
        self._latest: nest.Nest = None
        self._action = np.zeros((self.num_envs, spaces.flatdim(self.single_action_space)), np.float32)
        self._reward = np.zeros((self.num_envs, 1), np.float32)
        if self._observes_previous:
            space = space_with_previous(
                space, self.single_action_space, settings.previous_action, settings.previous_reward
            )
        self.single_observation_space, self.observation_space = space, batch_space(space, self.num_envs)

    def after_reset(self, observations: nest.Nest, infos: Infos, starting: np.ndarray) -> tuple[nest.Nest, Infos]:
        for path, frames in nest.leaves(self._frames):
            frames[starting] = nest.at(observations, path)[starting, None]
        self._action[starting], self._reward[starting] = 0, 0
        self._latest = (
            observations
            if self._latest is None
            else nest.map_leaves(partial(_where, starting), observations, self._latest)
        )
        return self._observations(), infos

    def after_step(self, actions: nest.Nest, step: VectorStep) -> tuple[nest.Nest, Infos]:
        for path, frames in nest.leaves(self._frames):
            frames[:, :-1], frames[:, -1] = frames[:, 1:], nest.at(step[0], path)
        self._action[:], self._reward[:, 0] = self._flattened(actions), step[1]
        self._latest = step[0]
        return self._observations(), step[4]

    def _flattened(self, actions: nest.Nest) -> np.ndarray:
        """Does for a batch what `gymnasium.spaces.flatten` does for one action."""
        parts = []
        for path, leaf in leaf_spaces(self.single_action_space, "action"):
            values = np.reshape(nest.at(actions, path), (self.num_envs, -1))
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                groups = zip(values.T, *categories(leaf))
                parts += [column[:, None] == start + np.arange(size) for column, size, start in groups]
            else:
                parts.append(values)
        return np.concatenate(parts, 1)

    def _observations(self) -> nest.Nest:
        stacks = nest.map_leaves(np.array, self._frames if self._depth > 1 else self._latest)
        if not self._observes_previous:
            return stacks
        parts = {
            UNMASKED_KEY: stacks,
            PREVIOUS_ACTION_KEY: self._action.copy(),
            PREVIOUS_REWARD_KEY: self._reward.copy(),
        }
        return {
            key: parts[key] if key in parts else stacks[key] for key in cast(spaces.Dict, self.single_observation_space)
        }


def _where(rows: np.ndarray, values: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    return np.where(rows.reshape(-1, *[1] * (values.ndim - 1)), values, otherwise)
