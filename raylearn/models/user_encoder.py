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
        given = dict(observations)
        given |= {name: leaf.clone() for name, leaf in observations.items() if isinstance(leaf, torch.Tensor)}
        given |= {leaf.name: _padded(leaf.layout, observations[leaf.name]) for leaf in self._spec.sets}
        result = self.module(self._spec.unflatten(given))
        if isinstance(result, torch.Tensor):
            return Encoded(result)
        features, scores = result
        return Encoded(features, scores=scores)


def check_own_scores(spec: ModelSpec, scores: torch.Tensor | None, batch: int) -> None:
    """Raises SettingError unless a user's encoder has supplied what this model needs, for a batch of empty sets."""
    key = "model.encoder"
    if len(spec.packer.parts) > 1 or spec.actions.reals_follow_row:
        raise SettingError(key, "can serve model.choose_from only for a Discrete action; leave out one of the two")
    if scores is None:
        if spec.settings.choose_from:
            raise SettingError(key, "should return (features, logits) for model.choose_from, with a logit for each row")
        return
    if not spec.actions.logits:
        raise SettingError(key, "returns logits beside its features, but the env has no discrete actions")
    if spec.head_shape.outputs_per_choice > 1:
        raise SettingError(key, "supplies Q-values, but dqn.quantiles needs more outputs for each action")
    if spec.settings.choose_from:  # empty sets are padded to one row
        width, needed = 1, "rows"
    else:
        width, needed = spec.actions.logits, str(spec.actions.logits)
    if tuple(scores.shape) != (batch, width):
        raise SettingError(key, f"returns logits of shape {[*scores.shape]}, which should be [batch, {needed}]")


def _padded(layout: SetLayout, sets: SetBatch) -> PaddedRows | PaddedGraphs:
    batch = sets.counts.shape[0]

    def rows(table: Table, columns: Tensors, owners: torch.Tensor, ranks: torch.Tensor, longest: int) -> PaddedRows:
        each = (scattered(columns[leaf.name], owners, ranks, batch, longest) for leaf in table.leaves)
        values = mirror(table.space, each)
        present = scattered(torch.ones_like(owners), owners, ranks, batch, longest) > 0
        return PaddedRows(values, present)

    nodes = rows(layout.rows, sets.columns, sets.owners, sets.ranks, sets.longest)
    edges = sets.edges
    if layout.edges is None or edges is None:
        return nodes
    owners = sets.owners[edges.links[:, 0]]
    links = scattered(sets.ranks[edges.links], owners, edges.ranks, batch, edges.longest)
    return PaddedGraphs(nodes, rows(layout.edges, edges.columns, owners, edges.ranks, edges.longest), links)
