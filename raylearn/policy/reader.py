"""From what an env gives to what the model was trained on."""

import copy
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import ContractError, InputError
from raylearn.envs.agents.sides import space_without_side, with_side
from raylearn.envs.history import History, Previous, with_previous
from raylearn.envs.masks import MaskPlace, as_flags, flat_mask, given_mask, in_order_of
from raylearn.envs.wrappers import PREVIOUS_ACTION_KEY, PREVIOUS_REWARD_KEY, SIDE_KEY, UNMASKED_KEY
from raylearn.logs.columns import Columns
from raylearn.models.spec import ModelSpec
from raylearn.records.messages import State
from raylearn.spaces.choices import table_of
from raylearn.spaces.leaves import MASK_KEY
from raylearn.spaces.observations import Observations, ObservationSpec
from raylearn.spaces.packer import FaultyObservationError


class ModelInput(NamedTuple):
    observations: Observations
    stacks: Observations | None
    """The frames that the next observation is stacked on."""


class ObservationReader:
    """Adds the history and the mask as training did, unless the observation shows that its env has done so."""

    def __init__(self, spec: ModelSpec, checkpoint: State) -> None:
        self._spec = spec
        self._packer = spec.packer
        self.columns = Columns.from_json(checkpoint["columns"]) if checkpoint["columns"] else None
        self.mask = MaskPlace(checkpoint["mask_key"], width=checkpoint["info_mask_width"])
        # A mask that has only ever said which rows exist need not be passed, since the rows say that too.
        is_told_by_rows = bool(spec.packer.parts) and not spec.packer.needs_mask_for_presence
        self._is_mask_optional = is_told_by_rows and not checkpoint["learner"]["mask_restricts_rows"]

        # Training added the history, then the mask, and then the side. This takes them off the space in turn.
        space: Any = spec.observation_space
        self._side: int | None = checkpoint["side"]
        if self._side is not None:
            space = space_without_side(space)
        self._masked_space = space
        if self.mask.width:
            space = space[UNMASKED_KEY]
        self._history_space: spaces.Space[Any] = space
        self._history = History(checkpoint["frame_stack"], checkpoint["zero_padding"])
        if checkpoint["observes_previous"]:
            self._history = self._history._replace(
                previous_action=PREVIOUS_ACTION_KEY in space.spaces, previous_reward=PREVIOUS_REWARD_KEY in space.spaces
            )
            space = space[UNMASKED_KEY]
        if spec.settings.critic_only:
            space = spaces.Dict([(key, part) for key, part in space.items() if key not in spec.settings.critic_only])
        self._stack_spec = ObservationSpec(space)
        self._given = copy.copy(spec.packer.given)
        self._given.leaves = [leaf for leaf in self._given.leaves if not spec.settings.is_for_critic(leaf)]
        self._previous = Previous(self._history, spec.action_space)
        self.reset()

    def reset(self) -> None:
        self._stacks: Observations | None = None
        self._action: dict[str, np.ndarray] | None = None

    def read(
        self, observation: Any, info: dict[str, Any] | None, reward: float | None, needs_mask: bool = True
    ) -> ModelInput:
        """Returns the model's input for an observation, without changing any state."""
        mask = self._given_mask(observation, info, needs_mask)
        stacks = self._stacks
        try:
            if self.columns is not None:
                observation = self.columns.read_observation(observation)
            if self._history.adds_anything:
                observation, stacks = self._with_history(observation, reward)
            if mask is not None:
                observation = self.mask.joined(observation, self._flags(mask))
            elif self.mask.width:
                observation = self.mask.joined(observation, np.ones(self.mask.width))
            if self._side is not None:
                observation = with_side(self._masked_space, observation, self._side)
            observations = self._given.conform_each([observation])
        except InputError:
            raise
        except (LookupError, ValueError) as error:
            raise InputError(f"this policy takes observations of {self._stack_spec.space}: {error}") from None
        return ModelInput(self._packed(observations, has_mask=mask is not None), stacks)

    def advance(self, read: ModelInput, action: Any) -> None:
        self._stacks = read.stacks
        if self._history.has_previous:
            self._action = self._previous.of_actions(action, rows=1)

    def read_batch(self, batch: Any, info: dict[str, Any] | None) -> Observations:
        """Reads observations that are stacked already, and have the previous action and reward."""
        mask = self._given_mask(batch, info, is_needed=True)
        if mask is not None and not np.all((info or {}).get(f"_{MASK_KEY}", True)):  # how a vector env says so
            raise InputError(f"some rows of this batch have no {MASK_KEY}")
        try:
            observations = self._conformed(batch, mask)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"this policy takes batches of {self._history_space}: {error}") from None
        try:
            return self._packed(observations, has_mask=mask is not None)
        except FaultyObservationError as error:
            raise InputError(f"row {error.fault.row}: {error}") from None

    def _conformed(self, batch: Any, mask: Any) -> Observations:
        flags = None
        has_batch_for_each_part = isinstance(mask, tuple) and all(getattr(own, "ndim", 0) == 2 for own in mask)
        if has_batch_for_each_part and not self._spec.actions.mask_is_table:
            mask = list(zip(*mask))
        if mask is not None:
            flags = np.stack([self._flags(row) for row in mask])
        batch = self.mask.joined(batch, flags)
        if self._side is not None:
            batch = with_side(self._masked_space, batch, self._side)
        observations = {}
        for leaf in self._given.leaves:
            is_missing_mask = leaf.name == MASK_KEY and self.mask.width and mask is None
            if leaf.name != SIDE_KEY and not is_missing_mask:
                values = nest.at(batch, leaf.path)
                observations[leaf.name] = leaf.conform(values, (len(values),))
        row_counts = {len(values) for values in observations.values()}
        if len(row_counts) > 1 or 0 in row_counts:
            raise ValueError("its leaves should have the same number of rows, and at least one")
        if self._side is not None:
            observations[SIDE_KEY] = np.full(row_counts.pop(), self._side)
        return observations

    def _given_mask(self, observation: Any, info: dict[str, Any] | None, is_needed: bool) -> Any:
        if not self.mask.width:
            return None
        mask = given_mask(self.mask.key, observation, info)
        is_needed = (is_needed and not self._is_mask_optional) or self._packer.needs_mask_for_presence
        if mask is None and is_needed:
            cure = f"pass the env's info, with the mask under {MASK_KEY!r}, as policy.make_env() gives it"
            raise InputError(f"this policy was trained with an action mask, and cannot do without; {cure}")
        return mask

    def _flags(self, mask: Any) -> np.ndarray:
        try:
            if len(self._packer.parts) > 1:
                return self._table(mask)
            return flat_mask(mask, self._spec.action_space)
        except ContractError as error:
            raise InputError(str(error)) from None

    def _table(self, mask: Any) -> np.ndarray:
        """With sets of any size, only the mask's own form tells how many choices each part has."""
        groups = [leaf for _, leaf in nest.leaves(in_order_of(self._spec.action_space, mask))]
        if len(groups) == 1 and self._packer.mask_is_table:
            return as_flags(np.asarray(groups[0]))
        if len(groups) == 1 and np.ndim(groups[0][0]):  # a row for each part
            groups = list(groups[0])
        if len(groups) != len(self._packer.parts):
            return flat_mask(mask, self._spec.action_space)
        return table_of([as_flags(np.ravel(group))[None] == 1 for group in groups])[0]

    def _packed(self, observations: Observations, has_mask: bool) -> Observations:
        if self.mask.width and not has_mask and self._packer.parts:
            observations = {name: values for name, values in observations.items() if name != MASK_KEY}
        for leaf in self._spec.critic_leaves:
            observations = {**observations, leaf.name: leaf.blank(len(next(iter(observations.values()))))}
        return self._packer.pack(observations, is_any_size=True)

    def _with_history(self, observation: Any, reward: float | None) -> tuple[Any, Observations | None]:
        history, stacks = self._history, self._stacks
        keys = {PREVIOUS_ACTION_KEY, PREVIOUS_REWARD_KEY}
        if history.has_previous and isinstance(observation, dict) and keys & observation.keys():
            return observation, stacks
        first = self._stack_spec.leaves[0]
        if history.depth > 1 and np.size(nest.at(observation, first.path)) * history.depth == first.size:
            frames = {name: np.array(values)[None] for name, values in self._stack_spec.flatten(observation).items()}
            if stacks is None:
                stacks = history.first_stacks(frames)
            else:
                stacks = history.next_stacks(stacks, frames)
            observation = self._stack_spec.unflatten({name: rows[0] for name, rows in stacks.items()})
        return with_previous(self._history_space, observation, self._previous_row(reward)), stacks

    def _previous_row(self, reward: float | None) -> dict[str, np.ndarray]:
        if self._action is None:
            previous = self._previous.at_start(rows=1)
        elif reward is None and self._history.previous_reward:
            raise InputError("this policy was trained with env.previous_reward; pass the last step's as reward=")
        else:
            previous = self._action | self._previous.of_rewards(reward)
        return {key: rows[0] for key, rows in previous.items()}
