"""The compiled layers under any loss. Autograd differentiates only the loss, as far as the network's outputs."""

from typing import NamedTuple

import numpy as np
import torch

from raylearn.core import nest
from raylearn.learning.batches import Inputs
from raylearn.learning.compiled.minibatches import HeldInputs, Minibatch
from raylearn.learning.networks import TorchLayers
from raylearn.models.compiled.network import CompiledNetwork
from raylearn.models.model import Model
from raylearn.models.predictions import Prediction
from raylearn.models.tensors import to_tensors
from raylearn.units.scales import Standardizer

_NO_ROWS = np.arange(0)


class _Pass(NamedTuple):
    minibatch: Minibatch
    outputs: torch.Tensor


class CompiledLayers(TorchLayers):
    """The PyTorch model keeps the weights. It also runs for the inputs that its twin cannot read: those that the loss
    has given another type, or by which it wants a derivative."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._twin = CompiledNetwork(model.spec)
        self._weights = model.flat.numpy()
        self._dtypes = {name: leaf.dtype for name, leaf in to_tensors(model.spec.observations.blank(1)).items()}
        self._passes: list[_Pass] = []
        """Those of this minibatch that need a gradient."""
        self._latest: Minibatch | None = None
        """The one whose activations the twin holds."""
        self._has_run_model = False

    def begin_minibatch(self) -> None:
        vectors = self._twin.vectors
        vectors.write(vectors.parameters, self._weights)
        self._passes = []
        self._has_run_model = False

    def set_standardizer(self, standardizer: Standardizer | None) -> None:
        super().set_standardizer(standardizer)
        self._twin.set_standardizer(standardizer)

    def predict(self, inputs: Inputs) -> Prediction:
        return self.model.spec.read(self.outputs(inputs), inputs.mask)

    def outputs(self, inputs: Inputs) -> torch.Tensor:
        if not self._can_read(inputs):
            self._has_run_model = True
            return super().outputs(inputs)
        minibatch = self._latest = self._minibatch(inputs)
        outputs = torch.from_numpy(minibatch.through(self._twin).copy())  # the twin may reuse its array
        if torch.is_grad_enabled():
            self._passes.append(_Pass(minibatch, outputs.requires_grad_()))
        return outputs

    def gradient(self, loss: torch.Tensor) -> torch.Tensor:
        total = np.zeros_like(self._weights)
        if self._passes:
            outputs = [each.outputs for each in self._passes]
            derivatives = torch.autograd.grad(loss, outputs, retain_graph=self._has_run_model, allow_unused=True)
            for each, derivative in zip(reversed(self._passes), reversed(derivatives)):
                if derivative is not None:
                    total += self._backward(each.minibatch, derivative)
        if self._has_run_model:
            total += super().gradient(loss).numpy()
        return torch.from_numpy(total)

    def _backward(self, minibatch: Minibatch, derivative: torch.Tensor) -> np.ndarray:
        if minibatch is not self._latest:
            minibatch.through(self._twin)
            self._latest = minibatch
        self._twin.backward(np.array(derivative.numpy(), order="C"))  # a copy, since the twin writes into it
        vectors = self._twin.vectors
        return vectors.in_model_order(vectors.gradient)

    def _can_read(self, inputs: Inputs) -> bool:
        if inputs.first_states is not None and inputs.first_states.requires_grad:
            return False
        return all(not leaf.requires_grad and leaf.dtype == self._dtypes[name] for name, leaf in inputs.leaves.items())

    def _minibatch(self, inputs: Inputs) -> Minibatch:
        if inputs.first_states is None:
            leaves = {name: leaf.contiguous().numpy() for name, leaf in inputs.leaves.items()}
            return Minibatch(_NO_ROWS, self._twin.encoder.see_all(leaves))
        arrays = nest.map_leaves(lambda tensor: tensor.contiguous().numpy(), inputs)
        return HeldInputs(self._twin, arrays).take(np.arange(inputs.sequences))
