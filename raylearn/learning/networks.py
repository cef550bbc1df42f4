"""The PyTorch model, as a loss sees it."""

from typing import NamedTuple

import torch

from raylearn.learning.batches import Inputs
from raylearn.models.model import Model
from raylearn.models.predictions import Prediction
from raylearn.models.tensors import Tensors
from raylearn.units.scales import Standardizer


class TorchLayers:
    """Runs a model forward and backward."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def begin_minibatch(self) -> None:
        """The weights may have changed since the last one."""

    def set_standardizer(self, standardizer: Standardizer | None) -> None:
        self.model.set_standardizer(standardizer)

    def predict(self, inputs: Inputs) -> Prediction:
        return self.model.predict(inputs.leaves, self._first_states(inputs), inputs.ended, inputs.mask)

    def outputs(self, inputs: Inputs) -> torch.Tensor:
        outputs, _ = self.model.forward(inputs.leaves, self._first_states(inputs), inputs.ended)
        return outputs

    def gradient(self, loss: torch.Tensor) -> torch.Tensor:
        """By the weights, in the order of the model's flat vector."""
        return self.model.gradient(loss)

    def _first_states(self, inputs: Inputs) -> torch.Tensor | None:
        if inputs.burn_in is None:
            return inputs.first_states
        rows = {name: leaf.flatten(0, 1) for name, leaf in inputs.burn_in.leaves.items()}
        with torch.no_grad():
            return self.model.forward(rows, inputs.first_states, inputs.burn_in.ended)[1]


class _UnrolledOutputs(NamedTuple):
    leaves: Tensors
    outputs: torch.Tensor


class TrainedNetwork:
    def __init__(self, layers: TorchLayers) -> None:
        self._layers = layers
        self._model = layers.model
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
            latest = self._latest = _UnrolledOutputs(inputs.leaves, self._layers.outputs(inputs))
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
        return self._layers.predict(inputs)


class FrozenNetwork(TrainedNetwork):
    def __call__(self, observations: Inputs) -> Prediction:
        return self.frozen(observations)

    def return_logits(
        self, observations: Inputs, actions: torch.Tensor, beside: tuple[Inputs, torch.Tensor]
    ) -> torch.Tensor:
        with torch.no_grad():
            return super().return_logits(observations, actions, beside)
