"""Adding the recent past to observations: a stack of frames, the previous action and the previous reward."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from raylearn.core import nest
from raylearn.core.errors import ContractError, SettingError
from raylearn.envs.constructing import Env
from raylearn.envs.wrappers import PREVIOUS_ACTION_KEY, PREVIOUS_REWARD_KEY, UNMASKED_KEY, has_mask
from raylearn.spaces.leaves import MASK_KEY
from raylearn.spaces.observations import ObservationSpec
from raylearn.spaces.structure import categories, leaf_spaces

SETS_CANNOT_BE_STACKED = "cannot stack sets, whose rows come and go; give the policy a memory with model.lstm"


class History(NamedTuple):
    """What is added, and how. It works on batches and keeps no state, so an env, a batched simulator and a loaded
    policy all use it, each holding its own latest stacks."""

    depth: int = 1
    pads_with_zeros: bool = False
    """Whether an episode's first stack is filled up with zeros, and not with its first frame."""
    previous_action: bool = False
    previous_reward: bool = False

    @property
    def has_previous(self) -> bool:
        return self.previous_action or self.previous_reward

    @property
    def adds_anything(self) -> bool:
        return self.depth > 1 or self.has_previous

    def space(self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> spaces.Space[Any]:
        """The space of the observations with their history. Raises SettingError if they cannot be stacked."""
        if self.depth > 1:
            if ObservationSpec(observation_space).sets:
                raise SettingError("env.frame_stack", SETS_CANNOT_BE_STACKED)
            if has_mask(observation_space):
                raise SettingError("env.frame_stack", "would stack the action mask too; give the mask in info")
            observation_space = batch_space(observation_space, self.depth)
        if not self.has_previous:
            return observation_space
        parts = [(UNMASKED_KEY, observation_space)]
        if isinstance(observation_space, spaces.Dict) and has_mask(observation_space):
            parts.append((MASK_KEY, observation_space[MASK_KEY]))
        if self.previous_action:
            parts.append((PREVIOUS_ACTION_KEY, spaces.Box(-np.inf, np.inf, (spaces.flatdim(action_space),))))
        if self.previous_reward:
            parts.append((PREVIOUS_REWARD_KEY, spaces.Box(-np.inf, np.inf, (1,))))
        return spaces.Dict(parts)

    def first_stacks(self, frames: nest.Nest) -> nest.Nest:
        """The stacks of episodes that begin with this batch of frames."""

        def stacked(values: np.ndarray) -> np.ndarray:
            stacks = np.repeat(values[:, None], self.depth, axis=1)
            if self.pads_with_zeros:
                stacks[:, :-1] = 0
            return stacks

        return nest.map_leaves(stacked, frames)

    def next_stacks(self, stacks: nest.Nest, frames: nest.Nest) -> nest.Nest:
        return nest.map_leaves(_pushed, stacks, frames)


class Previous:
    """Makes the inputs for the previous action and reward, as far as the history has them, for a batch."""

    def __init__(self, history: History, action_space: spaces.Space[Any]) -> None:
        self._history = history
        self._parts: list[tuple[nest.Path, np.ndarray | None, np.ndarray | None]] = []
        """For each leaf of the action: its path, and if it is discrete, each flag's entry and choice."""
        if not history.previous_action:
            return
        self._width = spaces.flatdim(action_space)
        for path, leaf in leaf_spaces(action_space, "action"):
            entries = choices = None
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                sizes, starts = categories(leaf)
                entries = np.repeat(np.arange(len(sizes)), sizes)
                choices = np.concatenate([np.arange(start, start + size) for size, start in zip(sizes, starts)])
            self._parts.append((path, entries, choices))

    def at_start(self, rows: int) -> dict[str, np.ndarray]:
        """At an episode's start both are zeros."""
        previous = {}
        if self._history.previous_action:
            previous[PREVIOUS_ACTION_KEY] = np.zeros((rows, self._width), np.float32)
        if self._history.previous_reward:
            previous[PREVIOUS_REWARD_KEY] = np.zeros((rows, 1), np.float32)
        return previous

    def of_actions(self, actions: nest.Nest, rows: int) -> dict[str, np.ndarray]:
        """Does what `gymnasium.spaces.flatten` does for one action: each choice becomes one-hot."""
        if not self._history.previous_action:
            return {}
        parts = []
        for path, entries, choices in self._parts:
            values = np.asarray(nest.at(actions, path)).reshape(rows, -1)
            if entries is not None:
                values = values.take(entries, axis=1) == choices
            parts.append(values.astype(np.float32))
        return {PREVIOUS_ACTION_KEY: nest.concatenate(parts, axis=1)}

    def of_rewards(self, rewards: Any) -> dict[str, np.ndarray]:
        if not self._history.previous_reward:
            return {}
        return {PREVIOUS_REWARD_KEY: np.array(rewards, np.float32).reshape(-1, 1)}


def with_previous(space: Any, observation: Any, previous: dict[str, np.ndarray]) -> Any:
    """An observation of `space`, which is from `History.space`, or a batch of them."""
    if not previous:
        return observation
    if MASK_KEY in space.spaces:
        return {UNMASKED_KEY: observation, MASK_KEY: observation[MASK_KEY], **previous}
    return {UNMASKED_KEY: observation, **previous}


def _pushed(stacks: np.ndarray, frames: np.ndarray) -> np.ndarray:
    return np.concatenate([stacks[:, 1:], frames[:, None]], axis=1)


class WithHistory(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The history of a single env, as a batch of one."""

    def __init__(self, env: Env, history: History) -> None:
        super().__init__(env)
        self._space = self.observation_space = history.space(env.observation_space, env.action_space)
        self._history = history
        self._previous = Previous(history, env.action_space)
        self._stacks: nest.Nest = None
        if history.depth > 1:
            self._frame_spec = ObservationSpec(env.observation_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._stacks = None
        return self._seen(observation, self._previous.at_start(rows=1)), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        # The env may write into the action that it is given, so that is read first.
        previous = self._previous.of_actions(action, rows=1)
        observation, reward, terminated, truncated, info = self.env.step(action)
        return (
            self._seen(observation, previous | self._previous.of_rewards(reward)),
            reward,
            terminated,
            truncated,
            info,
        )

    def _seen(self, observation: Any, previous: dict[str, np.ndarray]) -> Any:
        if self._history.depth > 1:
            observation = self._stacked(observation)
        return with_previous(self._space, observation, {key: rows[0] for key, rows in previous.items()})

    def _stacked(self, observation: Any) -> nest.Nest:
        try:
            frames = {name: frame[None] for name, frame in self._frame_spec.conform(observation).items()}
        except ValueError as error:
            raise ContractError(str(error)) from None
        if self._stacks is None:
            self._stacks = self._history.first_stacks(frames)
        else:
            self._stacks = self._history.next_stacks(self._stacks, frames)
        # These are copies, since whoever gets the observation may write into it.
        return self._frame_spec.unflatten({name: stacks[0].copy() for name, stacks in self._stacks.items()})
