"""From what an env gives to what the model was trained on."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import ContractError, InputError
from raylearn.envs.agents.sides import space_without_side, with_side
from raylearn.envs.masks import flat_mask, given_mask
from raylearn.envs.wrappers import PREVIOUS_ACTION_KEY, PREVIOUS_REWARD_KEY, SIDE_KEY, UNMASKED_KEY, with_previous
from raylearn.models.spec import ModelSpec
from raylearn.records.messages import State
from raylearn.spaces.observations import MASK_KEY, Observations, ObservationSpec
from raylearn.spaces.packer import FaultyObservationError


class ModelInput(NamedTuple):
    observations: Observations
    frames: deque[nest.Nest]


class ObservationReader:
    """Does for one env what training's last wrappers did, unless the observation shows that they have."""

    def __init__(self, spec: ModelSpec, checkpoint: State) -> None:
        self._spec, self._mask_width = spec, checkpoint["info_mask_width"]
        self._mask_key, self._packer = checkpoint["mask_key"], spec.packer
        # A mask that has only ever said which rows exist need not be passed, since the rows say that too.
        is_told_by_rows = spec.packer.chosen is not None and not spec.packer.needs_mask_for_presence
        self._is_mask_optional = is_told_by_rows and not checkpoint["learner"]["has_telling_mask"]
        self._depth, self._pads_with_zeros = checkpoint["frame_stack"], checkpoint["zero_padding"]
        self._side: int | None = checkpoint["side"]
        self._sideless_space = (
            spec.observation_space if self._side is None else space_without_side(spec.observation_space)
        )
        space = self._sideless_space[UNMASKED_KEY] if self._mask_width else self._sideless_space
        self._batched_space = space
        self._with_previous = space if checkpoint["observes_previous"] else None
        self._given = ObservationSpec(space if self._with_previous is None else space[UNMASKED_KEY])
        self._frames: deque[nest.Nest] = deque(maxlen=self._depth)
        self._action: np.ndarray | None = None

    def reset(self) -> None:
        self._frames.clear()
        self._action = None

    def _given_mask(self, observation: Any, info: dict[str, Any] | None, is_needed: bool) -> Any:
        mask = given_mask(self._mask_key, observation, info) if self._mask_width else None
        is_needed = (is_needed and not self._is_mask_optional) or self._packer.needs_mask_for_presence
        if mask is None and self._mask_width and is_needed:
            cure = f"pass the env's info, with the mask under {MASK_KEY!r}, as policy.make_env() gives it"
            raise InputError(f"this policy was trained with an action mask, and cannot do without; {cure}")
        return mask

    def _flat(self, mask: Any) -> np.ndarray:
        try:
            return flat_mask(mask, self._spec.action_space)
        except ContractError as error:
            raise InputError(str(error)) from None

    def read(
        self, observation: Any, info: dict[str, Any] | None, reward: float | None, needs_mask: bool = True
    ) -> ModelInput:
        """Returns the model's input for an observation, without changing any state."""
        frames, mask = self._frames.copy(), self._given_mask(observation, info, needs_mask)
        try:
            if self._with_previous is None:
                observation = self._stacked(observation, frames)
            elif not (isinstance(observation, dict) and {PREVIOUS_ACTION_KEY, PREVIOUS_REWARD_KEY} & {*observation}):
                observation = self._joined(self._with_previous, self._stacked(observation, frames), reward)
            if self._mask_width:
                legal = np.ones(self._mask_width) if mask is None else self._flat(mask)
                observation = {UNMASKED_KEY: observation, MASK_KEY: legal}
            if self._side is not None:
                observation = with_side(self._sideless_space, observation, self._side)
            observations = self._packer.given.conform_each([observation])
        except InputError:
            raise
        except (LookupError, ValueError) as error:
            raise InputError(f"this policy takes observations of {self._given.space}: {error}") from None
        return ModelInput(self._packed(observations, has_mask=mask is not None), frames)

    def read_batch(self, batch: Any, info: dict[str, Any] | None) -> Observations:
        """Of observations that are stacked already, and have the previous action and reward."""
        spec, observations, mask = self._packer.given, {}, self._given_mask(batch, info, is_needed=True)
        if mask is not None and not np.all((info or {}).get(f"_{MASK_KEY}", True)):  # how a vector env says so
            raise InputError(f"some rows of this batch have no {MASK_KEY}")
        try:
            if self._mask_width:
                batch = {UNMASKED_KEY: batch, MASK_KEY: None if mask is None else np.stack([*map(self._flat, mask)])}
            if self._side is not None:
                batch = with_side(self._sideless_space, batch, self._side)
            for leaf in spec.leaves:
                if leaf.name == SIDE_KEY or (leaf.name == MASK_KEY and self._mask_width and mask is None):
                    continue
                observations[leaf.name] = leaf.conform(values := nest.at(batch, leaf.path), (len(values),))
            if len({len(values) for values in observations.values()}) > 1 or not len(values):
                raise ValueError("its leaves should have the same number of rows, and at least one")
            if self._side is not None:
                observations[SIDE_KEY] = np.full(len(values), self._side)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"this policy takes batches of {self._batched_space}: {error}") from None
        try:
            return self._packed(observations, has_mask=mask is not None)
        except FaultyObservationError as error:
            raise InputError(f"row {error.fault.row}: {error}") from None

    def _packed(self, observations: Observations, has_mask: bool) -> Observations:
        if self._mask_width and not has_mask and self._packer.chosen is not None:
            observations = {name: values for name, values in observations.items() if name != MASK_KEY}
        return self._packer.pack(observations, is_any_size=True)

    def advance(self, read: ModelInput, action: Any) -> None:
        self._frames = read.frames
        if self._with_previous is not None:
            self._action = np.asarray(spaces.flatten(self._spec.action_space, action))

    def _stacked(self, observation: Any, frames: deque[nest.Nest]) -> Any:
        leaves = self._given.leaves
        if self._depth == 1 or np.size(nest.at(observation, leaves[0].path)) * self._depth != leaves[0].size:
            return observation
        frame = self._given.unflatten({leaf.name: np.array(nest.at(observation, leaf.path)) for leaf in leaves})
        padding = nest.map_leaves(np.zeros_like, frame) if self._pads_with_zeros else frame
        frames.extend([frame] if frames else [*[padding] * (self._depth - 1), frame])
        return nest.map_leaves(lambda *parts: np.stack(parts), *frames)

    def _joined(self, space: spaces.Dict, observation: Any, reward: float | None) -> dict[str, Any]:
        if self._action is None:
            return with_previous(space, observation, None, 0.0)
        if reward is None and PREVIOUS_REWARD_KEY in space.spaces:
            raise InputError("this policy was trained with env.previous_reward; pass the last step's as reward=")
        return with_previous(space, observation, self._action, reward or 0.0)
