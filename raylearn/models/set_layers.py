"""Layers that all rows of a set share, so that neither their order nor their number matters."""

from typing import Any

import torch
from torch import nn
from torch.autograd.function import once_differentiable

from raylearn.models.feature_layer import FeatureLayer
from raylearn.models.spec import ModelSettings
from raylearn.models.tensors import EdgeBatch, SetBatch
from raylearn.spaces.sets import SetLayout

_HEAD_WIDTH = 16
_PLACE_FEATURES = 5
_ABSENT = -1e9  # finite, so that an empty set gives no NaN
# A message starts as nearly a copy of its sender's features that fades along the edge, so it travels far untrained.
_MESSAGE_GAIN = 0.1
_MESSAGE_FADE = 0.2


def _sum_by(groups: torch.Tensor, values: torch.Tensor, count: int) -> torch.Tensor:
    return values.new_zeros((count, values.shape[1])).index_add_(0, groups, values)


def _raised(floors: torch.Tensor, groups: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """For each group, the largest of its floor and its values."""
    if torch.is_grad_enabled() and not torch.compiler.is_exporting():
        return _Raising.apply(floors, groups, values)
    return floors.scatter_reduce(0, groups[:, None].expand_as(values), values, "amax")


class _Raising(torch.autograd.Function):
    """The gradient is PyTorch's own, in which equal values share it. PyTorch takes twice as long for that,
    since its comparisons give flags that it then converts."""

    @staticmethod
    def forward(context: Any, floors: torch.Tensor, groups: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        largest = _raised(floors, groups, values)
        context.save_for_backward(floors, groups, values, largest)
        return largest

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_largest: torch.Tensor) -> tuple[torch.Tensor, None, torch.Tensor]:
        floors, groups, values, largest = context.saved_tensors
        floor_wins = largest.clone().eq_(floors)
        value_wins = largest.index_select(0, groups).eq_(values)
        shares = d_largest / floor_wins.index_add(0, groups, value_wins)
        return floor_wins.mul_(shares), None, value_wins.mul_(shares.index_select(0, groups))


class Attention(nn.Module):
    """Each row attends to all of its set (Vaswani et al. 2017), which have no positions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._heads = width // _HEAD_WIDTH if width % _HEAD_WIDTH == 0 else 1
        self.queries_keys_values = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(2 * width, width)

    def forward(self, rows: torch.Tensor, sets: SetBatch) -> torch.Tensor:
        padded = sets.padded(self.queries_keys_values.forward(rows))
        queries, keys, values = padded.unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        bias = _ABSENT * (1 - sets.padded(rows.new_ones(rows.shape[0])))[:, None, None]
        attended = nn.functional.scaled_dot_product_attention(queries, keys, values, bias)
        by_row = attended.transpose(1, 2)[sets.owners, sets.ranks].flatten(1)
        return rows + self.merge.forward(torch.cat([rows, by_row], 1)).relu()


class MessagePassing(nn.Module):
    """Each edge carries a message each way, with other weights along it than against it. In each round a node keeps the
    largest of its own features and the messages that it gets. That is the form of Bellman and Ford's algorithm, so
    what was learned on short paths holds on longer ones (Veličković et al. 2020). A maximum cannot count, so a node
    also learns its degrees and the mean of its first messages. A node without edges stays as it is."""

    def __init__(self, width: int, edge_features: FeatureLayer, edge_width: int, rounds: int) -> None:
        super().__init__()
        self._rounds = rounds
        self.edge_features = edge_features
        self.of_degrees = nn.Linear(2, width)
        self.of_senders = nn.Linear(width, 2 * width)
        self.of_edges: nn.Linear | None = None
        if edge_width:
            self.of_edges = nn.Linear(edge_width, 2 * width)
        self.merge = nn.Linear(3 * width, width)

    def forward(self, nodes: torch.Tensor, edges: EdgeBatch) -> torch.Tensor:
        if not torch.compiler.is_exporting() and not len(edges.links):
            return nodes
        count, width = nodes.shape
        # A table with two rows for each node has, in row 2i, what node i sends along its edges, and then against them.
        senders = (2 * edges.links + torch.arange(2, device=nodes.device)).flatten()
        receivers = edges.links.flip(1).flatten()
        degrees = _sum_by(senders, nodes.new_ones((senders.shape[0], 1)), 2 * count).reshape(count, 2)
        total_degrees = degrees.sum(1, keepdim=True)
        of_edges: torch.Tensor | float = -_MESSAGE_FADE
        if self.of_edges is not None:
            learned = self.of_edges.forward(self.edge_features.forward(edges.columns)).reshape(-1, width)
            of_edges = of_edges + _MESSAGE_GAIN * learned

        # A node sends its features plus what a layer makes of them, which together are one product.
        weight = torch.eye(width, device=nodes.device).repeat(2, 1) + _MESSAGE_GAIN * self.of_senders.weight
        bias = _MESSAGE_GAIN * self.of_senders.bias

        def messages(features: torch.Tensor) -> torch.Tensor:
            sent = nn.functional.linear(features, weight, bias)
            return sent.reshape(2 * count, width).index_select(0, senders).add_(of_edges)

        own = nodes + _MESSAGE_GAIN * self.of_degrees.forward(degrees.log1p())
        first = messages(own)
        mean = _sum_by(receivers, first, count) / total_degrees.clamp(min=1)
        largest = _raised(own, receivers, first)
        for _ in range(self._rounds - 1):
            largest = _raised(largest, receivers, messages(largest))
        return nodes + total_degrees.clamp(max=1) * self.merge.forward(torch.cat([own, mean, largest], 1))


class SetEncoder(nn.Module):
    """Two layers on each row (Zaheer et al. 2017), then message passing and attention if it has those."""

    def __init__(self, layout: SetLayout, settings: ModelSettings, is_ordered: bool = False) -> None:
        super().__init__()
        width = settings.row_width
        self.tables = [FeatureLayer(table, settings.normalize_observations) for table in layout.tables]
        self.row_features = self.tables[0]
        self.first = nn.Linear(layout.rows.feature_width, width)
        self.second = nn.Linear(width, width)
        self.messages = None
        if layout.edges is not None:
            self.messages = MessagePassing(width, self.tables[1], layout.edges.feature_width, settings.message_rounds)
        self.attention = None
        if settings.set_encoder == "attention":
            self.attention = Attention(width)
        self.of_places = nn.Linear(_PLACE_FEATURES, width) if is_ordered else None

    def forward(self, sets: SetBatch) -> tuple[torch.Tensor, torch.Tensor]:
        """The features of each row, and a summary of each set: their mean, their maximum and the log of their number.
        The summary of an empty set is 0."""
        rows = self.row_features.forward(sets.columns)
        rows = self.first.forward(rows)
        if self.of_places is not None:
            places = _places(sets)
            rows = rows + self.of_places.forward(places)
        rows = rows.relu_()
        rows = self.second.forward(rows).relu_()
        if self.messages is not None and sets.edges is not None:
            rows = self.messages.forward(rows, sets.edges)
        if self.attention is not None:
            rows = self.attention.forward(rows, sets)
        sums = _sum_by(sets.owners, rows, sets.counts.shape[0])
        largest = _raised(torch.zeros_like(sums), sets.owners, rows)
        summary = [sums / sets.counts.clamp(min=1), largest, sets.counts.log1p() / 2]
        if self.of_places is not None:  # the first row and the last
            summary += [_sum_by(sets.owners, rows * places[:, end : end + 1], sets.counts.shape[0]) for end in (0, 1)]
        return rows, torch.cat(summary, 1)


def _places(sets: SetBatch) -> torch.Tensor:
    """Whether each row is the first or the last, how near it is to those, and how far along. They suit any length."""
    before = sets.ranks.float()[:, None]
    after = sets.counts.index_select(0, sets.owners) - 1 - before
    both = torch.cat([before, after], 1)
    return torch.cat([(both == 0).float(), 1 / (1 + both), before / (before + after).clamp(min=1)], 1)
