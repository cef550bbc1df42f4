"""The layers that give each choice a score of its own."""

from functools import reduce

import torch
from torch import nn

from raylearn.models.encoders import Encoded
from raylearn.models.spec import ModelSpec
from raylearn.models.tensors import LegalActions, SetBatch, Tensors, scattered
from raylearn.spaces.choices import unravelled
from raylearn.spaces.leaves import MASK_KEY


class ChoiceScores(nn.Module):
    """Gives each choice its logit or Q-value, where the head's last layer does not. A subclass's `forward` returns
    [batch, choices, outputs for each]. An action whose row is absent has 0."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self._parts = spec.packer.parts

    def proportional_parameters(self) -> list[nn.Parameter]:
        """The parameters that the scores are proportional to."""
        raise NotImplementedError


class PointerScores(ChoiceScores):
    """Scores each row of `model.choose_from`, by its own features and those of the whole observation."""

    def __init__(self, spec: ModelSpec, hidden_width: int) -> None:
        super().__init__(spec)
        width = spec.settings.row_width
        self.of_row = nn.Linear(width, width)
        self.of_whole = nn.Linear(hidden_width, width)
        self.last = nn.Linear(width, spec.head_shape.outputs_per_choice)

    def proportional_parameters(self) -> list[nn.Parameter]:
        return [*self.last.parameters()]

    def forward(self, observations: Tensors, encoded: Encoded, hidden: torch.Tensor) -> torch.Tensor:
        ((name, rows),) = encoded.rows.items()
        sets: SetBatch = observations[name]
        whole = self.of_whole.forward(hidden).index_select(0, sets.owners)
        by_row = self.last.forward(self.of_row.forward(rows).add_(whole).relu_())
        return sets.by_action(by_row, observations[MASK_KEY].count)


class CombinationScores(ChoiceScores):
    """Scores each legal combination of several parts. Their features are both added and multiplied, since how well a
    job suits a machine is rarely a sum of two terms."""

    def __init__(self, spec: ModelSpec, hidden_width: int) -> None:
        super().__init__(spec)
        width = spec.settings.row_width
        self.of_parts = nn.ModuleList(nn.Linear(width if source else size, 2 * width) for size, source in self._parts)
        self.of_whole = nn.Linear(hidden_width, width)
        self.second = nn.Linear(width, width)
        self.last = nn.Linear(width, spec.head_shape.outputs_per_choice)

    def proportional_parameters(self) -> list[nn.Parameter]:
        return [*self.last.parameters()]

    def forward(self, observations: Tensors, encoded: Encoded, hidden: torch.Tensor) -> torch.Tensor:
        legal: LegalActions = observations[MASK_KEY]
        owners, combinations = legal.owners, legal.combinations
        assert owners is not None
        assert combinations is not None
        terms, factors = [self.of_whole.forward(hidden).index_select(0, owners)], []
        for part, size, choices, layer in zip(
            self._parts, legal.sizes, unravelled(combinations, legal.sizes), self.of_parts
        ):
            if part.source is None:
                features = layer.forward(torch.eye(size, device=hidden.device)).index_select(0, choices)
            else:
                sets: SetBatch = observations[part.source.name]
                by_place = sets.by_action(layer.forward(encoded.rows[part.source.name]), size)
                features = by_place.flatten(0, 1).index_select(0, owners * size + choices)
            term, factor = features.chunk(2, 1)
            terms.append(term)
            factors.append(factor)
        mixed = reduce(torch.add, terms) + reduce(torch.mul, factors)
        scores = self.last.forward(self.second.forward(mixed.relu_()).relu_())
        return scattered(scores, owners, combinations, hidden.shape[0], legal.count)


class OwnScores(ChoiceScores):
    """The scores that a user's encoder supplies. The gain lets its Q-values follow the scale of the returns."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.gain = nn.Parameter(torch.ones(1), requires_grad=False)

    def proportional_parameters(self) -> list[nn.Parameter]:
        return [self.gain]

    def forward(self, observations: Tensors, encoded: Encoded, hidden: torch.Tensor) -> torch.Tensor:
        assert encoded.scores is not None
        scores = (encoded.scores * self.gain)[:, :, None]
        if not self._parts:
            return scores
        ((_, source),) = self._parts
        assert source is not None
        sets: SetBatch = observations[source.name]
        return sets.by_action(scores[sets.owners, sets.ranks], observations[MASK_KEY].count)
