"""An encoder of the user's: what it is given, and what it may return."""

from typing import Any, NamedTuple

import torch
from torch import nn

from raylearn.core.errors import SettingError, describe
from raylearn.models.encoders import Encoded
from raylearn.models.spec import ModelSpec
from raylearn.models.tensors import SetBatch, Tensors, scattered
from raylearn.settings import plugins
from raylearn.settings.serialization import own_copy
from raylearn.spaces.sets import SetLayout, Table
from raylearn.spaces.structure import mirror


class PaddedRows(NamedTuple):
    """A batch of sets, padded with zeros."""

    values: Any
    """[batch, rows, ...], nested as in a row's space."""
    present: torch.Tensor
    """bool [batch, rows]."""


class PaddedGraphs(NamedTuple):
    nodes: PaddedRows
    edges: PaddedRows
    edge_links: torch.Tensor
    """int64 [batch, edges, 2]: each edge's source and target among `nodes`."""


class UserEncoder(nn.Module):
    """Hands the user's module the observations nested as in their space: copies, which it may change."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self._spec = spec.observations
        kind = plugins.load(spec.settings.encoder, "model.encoder")
        try:
            self.module = kind(spec.observation_space, **own_copy(spec.settings.encoder_kwargs))
        except (Exception, SystemExit) as error:
            raise SettingError("model.encoder", f"could not be built: {describe(error)}") from error
        if not isinstance(self.module, nn.Module):
            raise SettingError("model.encoder", "should build a torch.nn.Module")

    def forward(self, observations: Tensors) -> Encoded:
        given = {name: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf for name, leaf in observations.items()}
        given |= {leaf.name: _padded(leaf.layout, observations[leaf.name]) for leaf in self._spec.sets}
        result = self.module(self._spec.unflatten(given))
        if isinstance(result, torch.Tensor):
            return Encoded(result)
        features, scores = result
        return Encoded(features, scores=scores)


def _padded(layout: SetLayout, sets: SetBatch) -> PaddedRows | PaddedGraphs:
    batch = sets.counts.shape[0]

    def rows(table: Table, columns: Tensors, owners: torch.Tensor, ranks: torch.Tensor, longest: int) -> PaddedRows:
        each = (scattered(columns[leaf.name], owners, ranks, batch, longest) for leaf in table.leaves)
        return PaddedRows(
            mirror(table.space, each), scattered(torch.ones_like(owners), owners, ranks, batch, longest) > 0
        )

    nodes = rows(layout.rows, sets.columns, sets.owners, sets.ranks, sets.longest)
    if layout.edges is None or (edges := sets.edges) is None:
        return nodes
    owners = sets.owners[edges.links[:, 0]]
    links = scattered(sets.ranks[edges.links], owners, edges.ranks, batch, edges.longest)
    return PaddedGraphs(nodes, rows(layout.edges, edges.columns, owners, edges.ranks, edges.longest), links)
