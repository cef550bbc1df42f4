"""The inputs of an exported policy, and what `Packer` and `ActionSpec.mask` do, in operations that can be traced."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from raylearn.envs.wrappers import SIDE_KEY
from raylearn.models.spec import ModelSpec
from raylearn.models.tensors import EdgeBatch, LegalActions, SetBatch, Tensors
from raylearn.spaces.choices import any_if_none, combined
from raylearn.spaces.leaves import MASK_KEY
from raylearn.spaces.observations import SetLeaf
from raylearn.spaces.packer import Packer
from raylearn.spaces.padding import PaddedSet
from raylearn.spaces.sets import Table

EXAMPLE_BATCH = 2
_EXAMPLE_ROWS = 3  # the exporter takes an axis of length 0 or 1 for a fixed one
_NO_ROW = 2**40  # the runtime refuses it as an index


class OnnxInput(NamedTuple):
    example: torch.Tensor
    axes: Sequence[str] = ()
    """The names of the axes after the first that may have any length. One that may not has its length for a name."""

    @property
    def dynamic_axes(self) -> dict[int, str]:
        return {number: name for number, name in enumerate(["batch", *self.axes]) if not name.isdigit()}


def onnx_inputs(spec: ModelSpec, bool_mask: bool) -> dict[str, OnnxInput]:
    """The env's own leaves. A `Sequence` or a `Graph` is padded, and has flags for the rows and edges that exist."""
    packer = spec.packer
    inputs: dict[str, OnnxInput] = {}
    row_axes = _row_axes(packer)
    for leaf in packer.given.leaves:
        if leaf.name == SIDE_KEY or spec.settings.is_for_critic(leaf):  # a file is for one side, and has no critic
            continue
        if isinstance(leaf, SetLeaf):
            inputs |= _set_inputs(leaf, str(packer.given.sets.index(leaf) or ""))
            continue
        name, example = leaf.name, leaf.blank(EXAMPLE_BATCH)
        if any(leaf.name == mask.name for mask in packer.row_masks):
            name = _mask_input(packer)
            if len(packer.parts) > 1:
                example = example.reshape(EXAMPLE_BATCH, -1, *[1] * (len(packer.parts) - 1))
        axes = row_axes.get(name, []) if leaf.has_any_length else []
        for number, axis in enumerate(axes, start=1):
            example = example.take([0] * _example_length(axis), number)
        if bool_mask and leaf in packer.given.masks:
            example = example.astype(bool)
        inputs[name] = OnnxInput(torch.from_numpy(example), axes)
    return inputs


def _example_length(axis: str) -> int:
    if axis.isdigit():
        return int(axis)
    if axis == "actions":  # this axis need not be as long as those of the sets
        return _EXAMPLE_ROWS + 1
    return _EXAMPLE_ROWS


def _row_axes(packer: Packer) -> dict[str, list[str]]:
    """Names the axes of each leaf that may have any length. The leaves of one padded set share theirs, and with
    several parts the mask's axes are those of the sets."""
    axes: dict[str, list[str]] = {}
    of_sets = {leaf.name: f"rows{number or ''}" for number, leaf in enumerate(packer.given.sets)}
    for number, (name, padded) in enumerate(packer.padded.items()):
        of_sets[name] = f"slots{number or ''}"
        axes |= {leaf.name: [of_sets[name]] for leaf in (*padded.columns, padded.presence) if leaf}
    of_parts = [of_sets[source.name] if source else str(size) for size, source in packer.parts]
    if len(of_parts) == 1 and of_parts[0].startswith("rows"):
        of_parts = ["actions"]
    if packer.row_masks:
        axes[_mask_input(packer)] = of_parts
    return axes


def _mask_input(packer: Packer) -> str:
    """With several parts, one table stands for a mask of any form."""
    if len(packer.parts) > 1:
        return MASK_KEY
    return packer.row_masks[0].name


def _set_inputs(leaf: SetLeaf, suffix: str) -> dict[str, OnnxInput]:
    shape = (EXAMPLE_BATCH, _EXAMPLE_ROWS)

    def of_table(table: Table, flags_name: str, axis: str) -> dict[str, OnnxInput]:
        examples = {
            column.name: column.blank(math.prod(shape)).reshape(*shape, *column.shape) for column in table.leaves
        }
        examples[flags_name] = np.ones(shape, np.bool_)
        return {name: OnnxInput(torch.from_numpy(example), [axis]) for name, example in examples.items()}

    inputs = of_table(leaf.layout.rows, f"{leaf.name}/present", f"rows{suffix}")
    if leaf.layout.edges is not None:
        inputs |= of_table(leaf.layout.edges, f"{leaf.name}/edges_present", f"edges{suffix}")
        inputs[f"{leaf.name}/edge_links"] = OnnxInput(torch.zeros(*shape, 2, dtype=torch.int64), [f"edges{suffix}"])
    return inputs


def read_inputs(
    spec: ModelSpec, given: dict[str, torch.Tensor], side: int | None
) -> tuple[Tensors, torch.Tensor | None]:
    """Returns what the model takes, and the flags of the legal actions."""
    batch_size = next(iter(given.values())).shape[0]
    if side is not None:
        given = {**given, SIDE_KEY: torch.full((batch_size,), side)}
    for unread in spec.critic_leaves:
        given = {**given, unread.name: torch.from_numpy(unread.blank(1)).expand(batch_size, *unread.shape)}
    observations: Tensors = {leaf.name: given[leaf.name] for leaf in spec.observations.leaves if leaf.kind != "set"}
    presence = {}
    for leaf in spec.observations.sets:
        if padded := spec.packer.padded.get(leaf.name):
            present, columns = _of_padded_box(leaf, padded, given)
        else:
            present = given[f"{leaf.name}/present"]
            columns = given
        observations[leaf.name] = _set_batch(leaf, present, columns)
        presence[leaf.name] = present
    parts = spec.packer.parts
    if not parts:
        return observations, _legal_actions(spec, given)
    groups = [
        presence[source.name] if source else torch.ones(batch_size, size, dtype=torch.bool) for size, source in parts
    ]
    own_mask = None
    if spec.packer.row_masks:
        own_mask = given[_mask_input(spec.packer)].flatten(1).bool()
    if len(parts) == 1:
        mask = _legal_rows(groups[0], own_mask)
        observations[MASK_KEY] = LegalActions([mask.shape[1]])
        return observations, mask
    mask = combined([any_if_none(group) for group in groups])
    if own_mask is not None:
        mask = _or_else(mask & own_mask, _or_else(own_mask, mask))
    owners, combinations = mask.nonzero().unbind(1)
    observations[MASK_KEY] = LegalActions([group.shape[1] for group in groups], owners, combinations)
    return observations, mask


def _of_padded_box(leaf: SetLeaf, padded: PaddedSet, given: Tensors) -> tuple[torch.Tensor, Tensors]:
    columns = {own.name: given[column.name] for own, column in zip(leaf.layout.rows.leaves, padded.columns)}
    if padded.presence is None:
        return torch.ones(given[leaf.name].shape[:2], dtype=torch.bool), columns
    return given[padded.presence.name].flatten(1).bool(), columns


def _set_batch(leaf: SetLeaf, present: torch.Tensor, given: Tensors) -> SetBatch:
    def rows_of(table: Table, flags: torch.Tensor) -> tuple[Tensors, torch.Tensor, torch.Tensor]:
        owners, places = flags.nonzero().unbind(1)
        return {column.name: given[column.name][owners, places] for column in table.leaves}, owners, places

    columns, owners, places = rows_of(leaf.layout.rows, present)
    edges = None
    if leaf.layout.edges is not None:
        flags = given[f"{leaf.name}/edges_present"]
        edge_columns, graphs, ranks = rows_of(leaf.layout.edges, flags)
        row_numbers = torch.where(present, present.flatten().long().cumsum(0).reshape(present.shape) - 1, _NO_ROW)
        links = row_numbers[graphs[:, None], given[f"{leaf.name}/edge_links"][graphs, ranks]]
        edges = EdgeBatch(columns=edge_columns, links=links, ranks=ranks, longest=flags.shape[1])
    return SetBatch(
        columns=columns,
        owners=owners,
        places=places,
        ranks=places,
        counts=present.float().sum(1, keepdim=True),
        longest=present.shape[1],
        edges=edges,
    )


def _legal_rows(present: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    if mask is None:
        return any_if_none(present)
    present = torch.cat([present, torch.zeros_like(mask)], 1)[:, : mask.shape[1]]
    return _or_else(present & mask, _or_else(mask, _or_else(present, torch.ones_like(mask))))


def _or_else(flags: torch.Tensor, otherwise: torch.Tensor) -> torch.Tensor:
    """Returns `flags`, with the row of `otherwise` wherever a row has none set."""
    return flags | (otherwise & ~flags.any(1, keepdim=True))


def _legal_actions(spec: ModelSpec, given: Tensors) -> torch.Tensor | None:
    actions = spec.actions
    if not actions.masks:
        return None
    flat = torch.cat([given[leaf.name].reshape(-1, leaf.size).bool() for leaf in actions.masks], 1)
    if actions.mask_is_table:
        return any_if_none(flat)
    groups = [any_if_none(group) for group in flat.split(actions.env_sizes, 1)]
    if actions.is_joint:
        return combined(groups)
    return torch.cat(groups, 1)
