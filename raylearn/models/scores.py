"""Where each choice gets its logit or Q-value from, if not from the head's last layer."""

import torch
from torch import nn

from raylearn.core.errors import SettingError
from raylearn.models.encoders import Encoded
from raylearn.models.spec import ModelSpec
from raylearn.models.tensors import SetBatch, Tensors
from raylearn.spaces.observations import MASK_KEY


class ChoiceScores(nn.Module):
    """A subclass's `forward` gives [batch, choices, outputs for each]. An action whose row is absent has 0."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self._chosen = spec.packer.chosen

    def proportional_parameters(self) -> list[nn.Parameter]:
        """Those that the scores are proportional to."""
        raise NotImplementedError


class PointerScores(ChoiceScores):
    """Scores each row of `model.choose_from`, by its own features and those of the whole observation."""

    def __init__(self, spec: ModelSpec, hidden_width: int) -> None:
        super().__init__(spec)
        width = spec.settings.row_width
        self.of_row, self.of_whole = nn.Linear(width, width), nn.Linear(hidden_width, width)
        self.last = nn.Linear(width, spec.head_shape.outputs_per_choice)

    def proportional_parameters(self) -> list[nn.Parameter]:
        return [*self.last.parameters()]

    def forward(self, observations: Tensors, encoded: Encoded, hidden: torch.Tensor) -> torch.Tensor:
        assert self._chosen is not None
        assert encoded.rows is not None
        sets: SetBatch = observations[self._chosen.name]
        whole = self.of_whole.forward(hidden).index_select(0, sets.owners)
        by_row = self.last.forward(self.of_row.forward(encoded.rows).add_(whole).relu_())
        return sets.by_action(by_row, observations[MASK_KEY])


class OwnScores(ChoiceScores):
    """Those that an encoder of the user's supplies. The gain lets its Q-values follow the scale of the returns."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.gain = nn.Parameter(torch.ones(1), requires_grad=False)

    def proportional_parameters(self) -> list[nn.Parameter]:
        return [self.gain]

    def forward(self, observations: Tensors, encoded: Encoded, hidden: torch.Tensor) -> torch.Tensor:
        assert encoded.scores is not None
        scores = (encoded.scores * self.gain)[:, :, None]
        if self._chosen is None:
            return scores
        sets: SetBatch = observations[self._chosen.name]
        return sets.by_action(scores[sets.owners, sets.ranks], observations[MASK_KEY])


def check_own_scores(spec: ModelSpec, scores: torch.Tensor | None, batch: int) -> None:
    """Raises SettingError unless a user's encoder has supplied what this model needs, for a batch of empty sets."""
    key, chooses = "model.encoder", bool(spec.settings.choose_from)
    if scores is None:
        if chooses:
            raise SettingError(key, "should return (features, logits) for model.choose_from, with a logit for each row")
        return
    if not spec.actions.logits:
        raise SettingError(key, "returns logits beside its features, but the env has no discrete actions")
    if spec.head_shape.outputs_per_choice > 1:
        raise SettingError(key, "supplies Q-values, but dqn.quantiles needs more outputs for each action")
    if tuple(scores.shape) != (batch, 1 if chooses else spec.actions.logits):
        needed = "rows" if chooses else spec.actions.logits
        raise SettingError(key, f"returns logits of shape {[*scores.shape]}, which should be [batch, {needed}]")
