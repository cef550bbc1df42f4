"""How actions are laid out between the model and the environment."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import InputError
from raylearn.spaces.choices import any_if_none, combined, in_order_of_parts, is_table, unravelled
from raylearn.spaces.observations import Observations, ObservationSpec
from raylearn.spaces.structure import categories, leaf_spaces, mirror

MAX_JOINT_ACTIONS = 4096
UNBOUNDED_FROM = 1e30  # environments often write the largest float where they mean infinity


Ranges = list[tuple[float, float] | None]
"""The useful range of each real entry of an action, in the env's units. None leaves an entry's declared bounds."""


class TooManyActionsError(InputError):
    pass


class SquashedBox(spaces.Box):
    """Reals in [-1, 1] whose policy is the tanh of a Gaussian."""


class RowWithReals(spaces.Tuple):
    """A choice of a row, and reals such as a bid that depend on which row it is."""


class ActionSpec:
    """Presents any action space as the model sees it: choices counted from 0, and one vector of reals
    in which a bounded or useful range is [-1, 1]. Every combination of choices is a single action with `joint`, and
    where the choices depend on each other because they pick rows or their mask is a table."""

    def __init__(
        self,
        space: Any,
        observations: ObservationSpec,
        *,
        joint: bool,
        squashed: bool = False,
        ranges: Ranges | None = None,
    ) -> None:
        self.space = space
        self._paths = [path for path, _ in leaf_spaces(space, "action")]
        self.parts = [part for _, part in leaf_spaces(space, "action")]
        boxes = [part for part in self.parts if isinstance(part, spaces.Box)]
        choices = [categories(part) for part in self.parts if not isinstance(part, spaces.Box)]
        self.env_sizes = [int(size) for sizes, _ in choices for size in sizes]
        self._firsts = np.cumsum(self.env_sizes) - self.env_sizes
        self.starts = np.array([start for _, starts in choices for start in starts], np.int64)
        self.low = np.array([bound for box in boxes for bound in box.low.flat], np.float64)
        self.high = np.array([bound for box in boxes for bound in box.high.flat], np.float64)
        self.reals = len(self.low)
        if not self.reals and not self.env_sizes:
            raise InputError("the action space is empty")

        low, high = self.low.copy(), self.high.copy()
        for entry, useful in enumerate(ranges or ()):
            if useful:
                low[entry], high[entry] = useful
        if squashed:  # its critics know no action beyond the useful range, whatever noise a strategy adds
            self.low, self.high = low, high
        has_low, has_high = low > -UNBOUNDED_FROM, high < UNBOUNDED_FROM
        low, high = np.where(has_low, low, 0), np.where(has_high, high, 0)
        self.center = np.where(has_low & has_high, (low + high) / 2, low + high)
        self.radius = np.where(has_low & has_high, (high - low) / 2, 1)
        self.is_bounded = bool((has_low & has_high).all())

        self.masks = in_order_of_parts(space, observations.masks)
        self._legal_rows = observations.legal_rows
        picks_rows = self._legal_rows is not None
        mask_width = sum(leaf.size for leaf in observations.masks)
        self.mask_is_table = bool(self.masks and self.env_sizes) and is_table(mask_width, self.env_sizes)
        if self.masks and not picks_rows and not self.mask_is_table and mask_width != sum(self.env_sizes):
            raise InputError(
                f"action_mask has {mask_width} entries, but {space} has {sum(self.env_sizes)} choices; "
                "a mask needs one entry for each choice of each discrete action, or a table of their combinations"
            )

        self.sizes = self.env_sizes
        self.is_joint = len(self.sizes) > 1 and (joint or picks_rows or self.mask_is_table)
        if self.is_joint:
            self.sizes = [math.prod(self.env_sizes)]
            if joint and not picks_rows and self.sizes[0] > MAX_JOINT_ACTIONS:
                raise TooManyActionsError(
                    f"{space} has {self.sizes[0]:,} combinations, and a Q-network needs an output for each; "
                    f"the limit is {MAX_JOINT_ACTIONS:,}"
                )
        self.logits = sum(self.sizes)
        self.reals_follow_row = picks_rows and self.reals > 0
        means = self.reals * self.logits if self.reals_follow_row else self.reals
        self.policy_width = self.logits + means + self.reals
        """How many outputs describe a policy: the logits, the means, and the log standard deviations."""

        seen: list[spaces.Space[Any]] = []
        if self.sizes:
            seen.append(_choice_space(self.sizes))
        if self.reals:
            seen.append(_real_space(has_low, has_high, squashed))
        self.model_space = seen[0]
        if self.reals_follow_row:
            self.model_space = RowWithReals(seen)
        elif len(seen) > 1:
            self.model_space = spaces.Tuple(seen)

    def split(self, actions: nest.Nest) -> tuple[np.ndarray, np.ndarray]:
        """Actions of `model_space` as int64 choices [batch, groups] and float32 reals [batch, reals]."""
        if not isinstance(actions, tuple):
            actions = (actions,)
        count = len(actions[0])
        choices = reals = np.empty((count, 0))
        if self.sizes:
            choices = actions[0].reshape(count, -1)
        if self.reals:
            reals = actions[-1]
        return np.ascontiguousarray(choices, np.int64), np.ascontiguousarray(reals, np.float32)

    def to_env(self, actions: nest.Nest, sizes: Sequence[int] = ()) -> nest.Nest:
        """A batch of actions of `model_space` as valid actions of the environment. `sizes` are the parts' numbers of
        choices, where sets of another size make them differ from the space's."""
        if isinstance(self.space, spaces.Discrete):
            return (actions + self.space.start).astype(self.space.dtype, copy=False)
        if isinstance(self.space, spaces.Box) and not self.sizes:
            return _as_part(self.space, self._within_bounds(np.asarray(actions, np.float32)))
        choices, reals = self.split(actions)
        if self.is_joint:
            choices = np.stack(unravelled(choices[:, 0], sizes or self.env_sizes), 1)
        choices = choices + self.starts
        reals = self._within_bounds(reals)
        values = []
        for part in self.parts:
            size = math.prod(part.shape)
            if isinstance(part, spaces.Box):
                value, reals = reals[:, :size], reals[:, size:]
            else:
                value, choices = choices[:, :size], choices[:, size:]
            values.append(_as_part(part, value))
        return mirror(self.space, iter(values))

    def _within_bounds(self, reals: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(self.center + self.radius * reals, self.low), self.high)

    def conform(self, action: Any) -> tuple[nest.Nest, bool]:
        """One action as someone wrote it, as a batch of one in the env's own types, and whether it had to be clipped to
        its bounds. Raises ValueError."""
        values = []
        is_clipped = False
        for path, part in zip(self._paths, self.parts):
            try:
                given = np.array(nest.at(action, path), np.float64).reshape(1, *part.shape)
            except (LookupError, TypeError, ValueError):
                given = np.full((1, *part.shape), np.nan)
            with np.errstate(invalid="ignore", over="ignore"):
                if isinstance(part, spaces.Box) and np.isfinite(given).all():
                    unclipped = given
                    given = unclipped.clip(part.low, part.high)
                    is_clipped |= not np.allclose(given, unclipped, rtol=1e-6, atol=0)
                value = given.astype(part.dtype)
            if value.dtype.kind == "f":
                is_exact = np.isfinite(value).all()
            else:
                is_exact = (value == given).all()
            if not (is_exact and part.contains(value[0])):
                raise ValueError(f"is not in {self.space}: {action!r:.80}")
            values.append(value)
        return mirror(self.space, iter(values)), is_clipped

    def from_env(self, actions: nest.Nest) -> nest.Nest:
        """The inverse of `to_env`."""
        leaves = [nest.at(actions, path) for path in self._paths]
        count = len(leaves[0])
        discrete = [np.empty((count, 0), np.int64)]
        boxes = [np.empty((count, 0))]
        for leaf, part in zip(leaves, self.parts):
            if isinstance(part, spaces.Box):
                boxes.append(leaf.reshape(count, -1))
            else:
                discrete.append(leaf.reshape(count, -1))
        choices = np.concatenate(discrete, 1).astype(np.int64) - self.starts
        if self.is_joint:
            choices = np.ravel_multi_index(tuple(choices.T), self.env_sizes)[:, None]
        if len(self.sizes) == 1:
            choices = choices[:, 0]
        if not self.reals:
            return choices
        return self.with_env_reals((choices,), np.concatenate(boxes, 1))

    def env_reals(self, actions: nest.Nest) -> np.ndarray:
        """[batch, reals]: the real entries in the env's units, unclipped."""
        return self.center + self.radius * self.split(actions)[1]

    def with_env_reals(self, actions: nest.Nest, env_reals: np.ndarray) -> nest.Nest:
        """The same choices, with these real entries in place of their own."""
        reals = ((env_reals - self.center) / np.where(self.radius, self.radius, 1)).astype(np.float32)
        if not self.sizes:
            return reals
        return actions[0], reals

    def are_legal(self, actions: nest.Nest, mask: np.ndarray) -> np.ndarray:
        columns = self.split(actions)[0] + np.cumsum(self.sizes) - self.sizes
        return np.asarray(np.take_along_axis(mask, columns, 1).all(1))

    def mask(self, observations: Observations) -> np.ndarray | None:
        """bool [batch, logits], or None without masks. Where nothing is legal, as in many final
        observations, everything is."""
        if not self.masks:
            return None
        if self._legal_rows is not None:
            rows, _, actions = self._legal_rows.layout.unpack(observations[self._legal_rows.name])
            return rows.flags(actions) | (rows.counts == 0)[:, None]
        parts = [observations[leaf.name] for leaf in self.masks]
        legal = np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1) != 0
        if self.mask_is_table:
            return any_if_none(legal)
        legal |= np.repeat(~np.logical_or.reduceat(legal, self._firsts, axis=1), self.env_sizes, axis=1)
        if not self.is_joint:
            return legal
        return combined(np.split(legal, self._firsts[1:], axis=1))


def _choice_space(sizes: list[int]) -> spaces.Space[Any]:
    if len(sizes) == 1:
        return spaces.Discrete(sizes[0])
    return spaces.MultiDiscrete(sizes)


def _real_space(has_low: np.ndarray, has_high: np.ndarray, squashed: bool) -> spaces.Box:
    """An entry with two bounds lies in [-1, 1]. One with a single bound has that at 0."""
    low = np.where(has_low, np.where(has_high, -1, 0), -np.inf).astype(np.float32)
    high = np.where(has_high, np.where(has_low, 1, 0), np.inf).astype(np.float32)
    if squashed:
        return SquashedBox(low, high)
    return spaces.Box(low, high)


def _as_part(part: Any, columns: np.ndarray) -> np.ndarray:
    if isinstance(part, spaces.Box) and np.dtype(part.dtype).kind != "f":
        columns = np.rint(columns)
    return columns.reshape(-1, *part.shape).astype(part.dtype)
