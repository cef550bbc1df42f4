"""The PyTorch model, as a loss sees it."""

from typing import NamedTuple

import torch

from raylearn.learning.batches import Inputs
from raylearn.models.encoders import Tensors
from raylearn.models.heads import Prediction
from raylearn.models.model import Model


class _UnrolledOutputs(NamedTuple):
    leaves: Tensors
    outputs: torch.Tensor


class TrainedNetwork:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._latest: _UnrolledOutputs | None = None

    def __call__(self, observations: Inputs) -> Prediction:
        return self._predict(observations)

    def frozen(self, observations: Inputs) -> Prediction:
        with torch.no_grad():
            return self._predict(observations)

    def _predict(self, inputs: Inputs) -> Prediction:
        if self._model.spec.has_critics:
            return self._model.predict_with_critics(inputs.leaves)
        outputs = self._outputs(inputs) if inputs.picks is None else self._unrolled(inputs)[inputs.picks]
        return self._model.spec.read(outputs, inputs.mask)

    def _unrolled(self, inputs: Inputs) -> torch.Tensor:
        """A minibatch's observations and next observations are picks from the same sequences, which run once."""
        latest = self._latest
        is_known = latest is not None and latest.leaves is inputs.leaves
        if latest is None or not is_known or (torch.is_grad_enabled() and not latest.outputs.requires_grad):
            latest = self._latest = _UnrolledOutputs(inputs.leaves, self._outputs(inputs))
        return latest.outputs

    def _outputs(self, inputs: Inputs) -> torch.Tensor:
        states = inputs.first_states
        if inputs.burn_in is not None:
            rows = {name: leaf.flatten(0, 1) for name, leaf in inputs.burn_in.leaves.items()}
            with torch.no_grad():
                _, states = self._model.forward(rows, states, inputs.burn_in.ended)
        return self._model.forward(inputs.leaves, states, inputs.ended)[0]


class FrozenNetwork(TrainedNetwork):
    def __call__(self, observations: Inputs) -> Prediction:
        return self.frozen(observations)
