"""Observations as PyTorch's layers get them."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from raylearn.spaces.observations import Observations
from raylearn.spaces.packer import Packer
from raylearn.spaces.sets import Rows, SetLayout

Tensors = dict[str, Any]
"""A tensor for each leaf, and for a set `PackedSets` or a `SetBatch`."""


class PackedSets:
    """A batch of sets, which is indexed like a tensor. It stays on the host until a model reads some of it."""

    def __init__(self, packed: np.ndarray) -> None:
        self.packed = packed

    def __len__(self) -> int:
        return len(self.packed)

    def __getitem__(self, index: Any) -> "PackedSets":
        if not isinstance(index, tuple):
            index = (index,)
        return PackedSets(self.packed[tuple(map(_on_host, index))])

    def index_select(self, axis: int, rows: torch.Tensor) -> "PackedSets":
        return PackedSets(self.packed.take(rows.numpy(force=True), axis))

    def flatten(self, first_axis: int, last_axis: int) -> "PackedSets":
        """Joins the axes of time and sequence, which are all that it has."""
        return PackedSets(self.packed.ravel())


def _on_host(index: Any) -> Any:
    if isinstance(index, torch.Tensor):
        return index.numpy(force=True)
    return index


def computable_dtype(dtype: np.dtype) -> np.dtype:
    """PyTorch has few operations for unsigned types beyond a byte, so those become the next type with a sign."""
    if dtype.kind == "u" and dtype.itemsize > 1:
        return np.promote_types(dtype, np.int8)
    return dtype


def to_tensor(array: np.ndarray, device: torch.device | str = "cpu") -> torch.Tensor:
    """Shares the array's memory where it can. Ray's arrays are read-only, and nothing writes to these."""
    array = array.astype(computable_dtype(array.dtype), copy=False)
    if array.dtype == np.float64 and str(device).startswith("mps"):  # which has no such type
        array = array.astype(np.float32)
    if any(stride < 0 for stride in array.strides):
        array = array.copy()
    if not array.flags.writeable:
        with warnings.catch_warnings(action="ignore"):
            return torch.from_numpy(array).to(device)
    return torch.from_numpy(array).to(device)


def to_input(array: np.ndarray | torch.Tensor, device: torch.device | str = "cpu") -> torch.Tensor | PackedSets:
    if isinstance(array, torch.Tensor):
        return array
    if array.dtype == object:
        return PackedSets(array)
    return to_tensor(array, device)


def to_tensors(observations: Observations, device: torch.device | str = "cpu") -> Tensors:
    return {name: to_input(array, device) for name, array in observations.items()}


class EdgeBatch(NamedTuple):
    columns: dict[str, torch.Tensor]
    links: torch.Tensor
    """[edges, 2]: each edge's source and target, as rows of the whole batch."""
    ranks: torch.Tensor
    """Its number among the edges of its graph."""
    longest: int


@dataclass(frozen=True)
class SetBatch:
    """The rows of a batch of sets, one set after another. There is no padding among them."""

    columns: dict[str, torch.Tensor]
    owners: torch.Tensor
    """The set that each row belongs to."""
    places: torch.Tensor
    """The action that picks each row."""
    ranks: torch.Tensor
    """Each row's number within its set, which is below `longest`."""
    counts: torch.Tensor
    """float32 [batch, 1]: the rows of each set."""
    longest: int
    edges: EdgeBatch | None = None

    @staticmethod
    def of(layout: SetLayout, sets: PackedSets, device: torch.device) -> "SetBatch":
        rows, edges, _ = layout.unpack(sets.packed)

        def columns_of(table: Rows) -> dict[str, torch.Tensor]:
            return {name: to_tensor(values, device) for name, values in table.columns.items()}

        edge_batch = None
        if edges is not None:
            links = to_tensor(edges.indices + rows.firsts[edges.owners, None], device)
            edge_batch = EdgeBatch(columns_of(edges), links, to_tensor(edges.ranks, device), edges.longest)
        return SetBatch(
            columns=columns_of(rows),
            owners=to_tensor(rows.owners, device),
            places=to_tensor(rows.indices, device),
            ranks=to_tensor(rows.ranks, device),
            counts=to_tensor(rows.counts.astype(np.float32)[:, None], device),
            longest=rows.longest,
            edges=edge_batch,
        )

    def padded(self, values: torch.Tensor) -> torch.Tensor:
        """[batch, longest, ...] from [rows, ...], with zeros where a set has no row."""
        return scattered(values, self.owners, self.ranks, self.counts.shape[0], self.longest)

    def by_action(self, values: torch.Tensor, actions: int) -> torch.Tensor:
        """[batch, actions, ...] from [rows, ...], with zeros where an action has no row."""
        return scattered(values, self.owners, self.places, self.counts.shape[0], actions)


def scattered(values: torch.Tensor, owners: torch.Tensor, places: torch.Tensor, batch: int, width: int) -> torch.Tensor:
    blank = values.new_zeros((batch * width, *values.shape[1:]))
    return blank.index_put((owners * width + places,), values).reshape(batch, width, *values.shape[1:])


@dataclass(frozen=True)
class LegalActions:
    """The actions that pick rows, in a batch."""

    sizes: list[int]
    """How many choices each part of the action has."""
    owners: torch.Tensor | None = None
    """With several parts: the observation that each legal combination belongs to."""
    combinations: torch.Tensor | None = None

    @property
    def count(self) -> int:
        return math.prod(self.sizes)


def unpacked(packer: Packer, observations: Tensors, device: torch.device) -> Tensors:
    """Turns each packed set into a `SetBatch`, and that of the legal actions into `LegalActions`."""
    packed = {name: sets.packed for name, sets in observations.items() if isinstance(sets, PackedSets)}
    result = dict(observations)
    for leaf in packer.observations.sets:
        if leaf.name in packed:
            result[leaf.name] = SetBatch.of(leaf.layout, observations[leaf.name], device)
    legal_rows = packer.observations.legal_rows
    if legal_rows is None or legal_rows.name not in packed:
        return result
    legal = LegalActions(packer.sizes_in(packed))
    if len(legal.sizes) > 1:
        rows = legal_rows.layout.unpack(packed[legal_rows.name]).rows
        legal = LegalActions(legal.sizes, to_tensor(rows.owners, device), to_tensor(rows.indices, device))
    return {**result, legal_rows.name: legal}
