"""What training adds to a batched simulator, for all its copies at once: masks, a rule, and the recent past."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space

from raylearn.core import nest
from raylearn.core.errors import ContractError
from raylearn.envs import masks
from raylearn.envs.batched.attributes import Attributes
from raylearn.envs.batched.autoreset import EpisodeAwareWrapper, ExplicitReset, Infos, Simulator, VectorStep
from raylearn.envs.history import History, Previous, with_previous
from raylearn.envs.infos import info_of
from raylearn.envs.rules import UserRule
from raylearn.envs.wrapper_stack import layers_of
from raylearn.settings.serialization import own_copy
from raylearn.spaces.choices import choice_sizes, is_table
from raylearn.spaces.leaves import MASK_KEY


class BatchedMasks(EpisodeAwareWrapper):
    """Puts a mask of [copies, choices], or a table for each copy, into `infos["action_mask"]`, from wherever `key` says
    that it is."""

    def __init__(self, simulator: Simulator, key: str | None) -> None:
        super().__init__(simulator)
        self._key, self._attributes = key, Attributes(simulator)
        # A method of the simulator knows nothing of a wrapper that changes the actions.
        has_same_actions = simulator.single_action_space == simulator.unwrapped.single_action_space
        is_the_wrappers = key is not None and any(hasattr(layer, key) for layer in layers_of(simulator)[:-1])
        self._has_method = key is not None and (has_same_actions or is_the_wrappers) and self._attributes.has(key)
        self._has_reset_already = any(isinstance(layer, ExplicitReset) for layer in layers_of(simulator))
        self._mask: np.ndarray | None = None
        self._sizes = choice_sizes(simulator.single_action_space)
        self._width = sum(self._sizes)

    def find(self, observations: nest.Nest, infos: Infos, wanted: np.ndarray) -> np.ndarray | None:
        mask = masks.given_mask(self._key, observations, infos)
        # A method that the user has named wins over the info's usual key.
        is_unnamed = self._key != masks.PLURAL_KEY and mask is infos.get(MASK_KEY)
        if self._has_method and self._key and (mask is None or is_unnamed):
            mask = self._attributes.masks(self._key, wanted)
        if mask is None:
            return None
        return self._as_flags(mask)

    def after_reset(self, observations: nest.Nest, infos: Infos, starting: np.ndarray) -> tuple[nest.Nest, Infos]:
        mask = self._required(observations, infos, starting, wanted=starting)
        if self._mask is not None:
            mask = np.where(starting[:, None], mask, self._mask)
        self._mask = mask
        return observations, self._with_mask(infos)

    def after_step(self, actions: nest.Nest, step: VectorStep) -> tuple[nest.Nest, Infos]:
        observations, _, terminated, truncated, infos = step
        ended = terminated | truncated
        try:
            self._mask = self._required(observations, infos, ~ended, wanted=~terminated)
        except LookupError:  # as when an episode that was cut off has run past the end of its data
            self._mask = self._required(observations, infos, ~ended, wanted=~ended)
        if self._has_reset_already and ended.any():  # so the mask of an ended copy is that of its next episode
            self._mask = np.where(ended[:, None], self._final_flags(observations, infos), self._mask)
        return observations, self._with_mask(infos)

    def _final_flags(self, observations: nest.Nest, infos: Infos) -> np.ndarray | int:
        """The masks at the episodes' ends. If the simulator gives none, every action is legal there."""
        final_infos = infos.get("final_info")
        if not isinstance(final_infos, dict):
            final_infos = None
        final = masks.given_mask(self._key, observations, final_infos)
        if final is None:
            return 1
        return self._as_flags(final)

    def _required(self, observations: nest.Nest, infos: Infos, rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The `rows` must have a mask. Any others that lack one may take every action."""
        mask = self.find(observations, infos, wanted)
        is_given = mask is not None and np.asarray(infos.get(f"_{self._key}", infos.get(f"_{MASK_KEY}", True)))
        if (rows & np.logical_not(is_given)).any():
            raise ContractError(masks.MISSING)
        if mask is None:
            return np.ones((self.num_envs, self._width), np.int8)
        return mask

    def _with_mask(self, infos: Infos) -> Infos:
        mask = self._mask
        if mask is not None and is_table(self._width, self._sizes):  # a rule reads it as the simulator wrote it
            mask = mask.reshape(self.num_envs, *self._sizes)
        return {**infos, MASK_KEY: mask, f"_{MASK_KEY}": np.ones(self.num_envs, np.bool_)}

    def _as_flags(self, mask: Any) -> np.ndarray:
        space = self.single_action_space
        if isinstance(mask, dict | tuple):  # an array for each group of choices
            mask = _without_presence_flags(mask)
            self._check(nest.map_leaves(lambda group: group[0], mask))
            mask = masks.in_order_of(space, mask)
            mask = np.concatenate([np.reshape(group, (len(group), -1)) for _, group in nest.leaves(mask)], 1)
        elif isinstance(mask, list) or np.asarray(mask).dtype == object:  # a mask for each copy
            self._check(next((own for own in mask if own is not None), None))
            each = [None if own is None else masks.flat_mask(own, space) for own in mask]
            all_legal = np.ones(next((len(own) for own in each if own is not None), self._width), np.int8)
            mask = np.stack([all_legal if own is None else own for own in each])
        elif np.ndim(mask) > 1:
            self._check(np.asarray(mask)[0])
        if np.shape(mask)[:1] != (self.num_envs,) or np.size(mask) == self.num_envs > 1:
            raise ContractError(
                f"the action mask has shape {np.shape(mask)}, and needs a row for each of {self.num_envs:,} copies"
            )
        mask = np.asarray(mask)
        self._width = mask[0].size
        return masks.as_flags(mask.ravel()).reshape(self.num_envs, -1)

    def _check(self, mask_of_one_copy: Any) -> None:
        if self._mask is None and mask_of_one_copy is not None:
            masks.check_first_mask(mask_of_one_copy, self.single_action_space)


def _without_presence_flags(values: Any) -> Any:
    if not isinstance(values, dict):
        return values
    return {key: _without_presence_flags(child) for key, child in values.items() if not str(key).startswith("_")}


class BatchedRule(EpisodeAwareWrapper):
    """Asks a rule about one copy at a time."""

    def __init__(self, simulator: Simulator, function: Callable[..., Any]) -> None:
        super().__init__(simulator)
        self._function = function
        self._rules = np.full(self.num_envs, None)
        """For each copy, its rule in this episode, once that has been asked."""
        self._infos = np.full(self.num_envs, None)
        """For each copy, the latest batch of infos that has its row."""
        self._observations: nest.Nest = None

    def action(self, copy: int) -> Any:
        if self._rules[copy] is None:
            function = self._function
            if hasattr(function, "reset"):  # it remembers things, which the copies must not share
                function = own_copy(function)
            self._rules[copy] = UserRule(function, self.unwrapped)
        observation, info = own_copy((nest.take(self._observations, copy), info_of(self._infos[copy], copy)))
        return self._rules[copy].action(observation, info)

    def after_reset(self, observations: nest.Nest, infos: Infos, starting: np.ndarray) -> tuple[nest.Nest, Infos]:
        self._observations = observations
        self._rules[starting] = None
        self._infos[starting] = infos
        return observations, infos

    def after_step(self, actions: nest.Nest, step: VectorStep) -> tuple[nest.Nest, Infos]:
        self._observations, _, _, _, infos = step
        self._infos[:] = infos
        return self._observations, infos


class BatchedHistory(EpisodeAwareWrapper):
    """The history of all copies, of which some may begin an episode while others go on."""

    def __init__(self, simulator: Simulator, history: History) -> None:
        super().__init__(simulator)
        self._history = history
        self.single_observation_space = history.space(simulator.single_observation_space, self.single_action_space)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self._stacks: nest.Nest = None
        """The latest observations, which are stacks if the history is more than one frame deep."""
        self._previous = Previous(history, self.single_action_space)
        self._latest: dict[str, np.ndarray] = {}
        """The previous actions and rewards."""

    def after_reset(self, observations: nest.Nest, infos: Infos, starting: np.ndarray) -> tuple[nest.Nest, Infos]:
        if self._history.depth > 1:
            observations = self._history.first_stacks(observations)
        first = observations, self._previous.at_start(self.num_envs)
        if self._stacks is not None:
            first = nest.map_leaves(partial(_where, starting), first, (self._stacks, self._latest))
        self._stacks, self._latest = first
        return self._seen(), infos

    def after_step(self, actions: nest.Nest, step: VectorStep) -> tuple[nest.Nest, Infos]:
        observations, rewards, _, _, infos = step
        if self._history.depth > 1:
            observations = self._history.next_stacks(self._stacks, observations)
        self._stacks = observations
        self._latest = self._previous.of_actions(actions, self.num_envs) | self._previous.of_rewards(rewards)
        return self._seen(), infos

    def _seen(self) -> nest.Nest:
        """A copy, since whoever gets the observations may write into them."""
        return nest.map_leaves(np.array, with_previous(self.single_observation_space, self._stacks, self._latest))


def _where(rows: np.ndarray, values: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    return np.where(rows.reshape(-1, *[1] * (values.ndim - 1)), values, otherwise)
