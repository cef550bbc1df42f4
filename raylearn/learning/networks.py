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
        self._model = model
        self._updates = 0
        self._latest: _UnrolledOutputs | None = None

    @property
    def updates(self) -> int:
        return self._updates

    def begin_minibatch(self, updates: int) -> None:
        self._updates = updates
        self._latest = None

    def __call__(self, observations: Inputs) -> Prediction:
        return self._predict(observations)

    def frozen(self, observations: Inputs) -> Prediction:
        with torch.no_grad():
            return self._predict(observations)

    def return_logits(
        self, observations: Inputs, actions: torch.Tensor, beside: tuple[Inputs, torch.Tensor]
    ) -> torch.Tensor:
        other_observations, other_actions = beside
        return self._model.return_logits([(observations.leaves, actions), (other_observations.leaves, other_actions)])

    def outputs(self, inputs: Inputs) -> torch.Tensor:
        """The outputs for all rows. They are kept, since a minibatch's fresh targets and its loss read the same
        sequences, as do its observations and next observations."""
        latest = self._latest
        if latest is None or not self._has_run(inputs):
            outputs, _ = self._model.forward(inputs.leaves, self._first_states(inputs), inputs.ended)
            latest = self._latest = _UnrolledOutputs(inputs.leaves, outputs)
        return latest.outputs

    def _has_run(self, inputs: Inputs) -> bool:
        latest = self._latest
        if latest is None or latest.leaves is not inputs.leaves:
            return False
        return latest.outputs.requires_grad or not torch.is_grad_enabled()

    def _predict(self, inputs: Inputs) -> Prediction:
        if inputs.picks is not None:
            return self._model.spec.read(self.outputs(inputs)[inputs.picks], inputs.mask)
        if self._has_run(inputs):
            return self._model.spec.read(self.outputs(inputs), inputs.mask)
        return self._model.predict(inputs.leaves, self._first_states(inputs), inputs.ended, inputs.mask)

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
