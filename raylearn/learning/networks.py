"""The PyTorch model, as a loss sees it."""

from typing import NamedTuple

import torch

from raylearn.learning.batches import Inputs
from raylearn.models.model import Model
from raylearn.models.predictions import Prediction
from raylearn.models.tensors import Tensors


class _UnrolledOutputs(NamedTuple):
    leaves: Tensors
    outputs: torch.Tensor


class TrainedNetwork:
    def __init__(self, model: Model) -> None:
        self._model, self._updates = model, 0
        self._latest: _UnrolledOutputs | None = None
        self.has_told_updates = False
        """A loss that asks for `updates` may do something else at each, so it cannot be replayed."""

    @property
    def updates(self) -> int:
        self.has_told_updates = True
        return self._updates

    def begin_minibatch(self, updates: int) -> None:
        self._updates, self._latest = updates, None

    def __call__(self, observations: Inputs) -> Prediction:
        return self._predict(observations)

    def frozen(self, observations: Inputs) -> Prediction:
        with torch.no_grad():
            return self._predict(observations)

    def return_logits(
        self, observations: Inputs, actions: torch.Tensor, beside: tuple[Inputs, torch.Tensor]
    ) -> torch.Tensor:
        return self._model.return_logits([(observations.leaves, actions), (beside[0].leaves, beside[1])])

    def _predict(self, inputs: Inputs) -> Prediction:
        if inputs.picks is None:
            return self._model.predict(inputs.leaves, self._first_states(inputs), inputs.ended, inputs.mask)
        return self._model.spec.read(self._unrolled(inputs)[inputs.picks], inputs.mask)

    def _unrolled(self, inputs: Inputs) -> torch.Tensor:
        """A minibatch's observations and next observations are picks from the same sequences, which run once."""
        latest = self._latest
        is_known = latest is not None and latest.leaves is inputs.leaves
        if latest is None or not is_known or (torch.is_grad_enabled() and not latest.outputs.requires_grad):
            outputs, _ = self._model.forward(inputs.leaves, self._first_states(inputs), inputs.ended)
            latest = self._latest = _UnrolledOutputs(inputs.leaves, outputs)
        return latest.outputs

    def _first_states(self, inputs: Inputs) -> torch.Tensor | None:
        if inputs.burn_in is None:
            return inputs.first_states
        rows = {name: leaf.flatten(0, 1) for name, leaf in inputs.burn_in.leaves.items()}
        with torch.no_grad():
            return self._model.forward(rows, inputs.first_states, inputs.burn_in.ended)[1]


class FrozenNetwork(TrainedNetwork):
    def __call__(self, observations: Inputs) -> Prediction:
        return self.frozen(observations)

    def return_logits(
        self, observations: Inputs, actions: torch.Tensor, beside: tuple[Inputs, torch.Tensor]
    ) -> torch.Tensor:
        with torch.no_grad():
            return super().return_logits(observations, actions, beside)
