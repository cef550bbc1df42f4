"""The PyTorch layers of each kind of head."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import nn

from raylearn.models.predictions import CriticPrediction, Prediction
from raylearn.models.spec import ModelSpec

Perceptron = Callable[[list[int]], nn.Sequential]
"""Builds fully connected layers between these widths, with the model's activation."""


class TrunkOutputs(NamedTuple):
    """What the layers before a head give it."""

    features: torch.Tensor
    """The encoder's output."""
    hidden: torch.Tensor
    """The output of the fully connected layers, or of the LSTM after them."""
    free_weights: torch.Tensor


class HeadLayers(nn.Module):
    """The order in which the layers are made is their order in the stored vector of parameters."""

    def __init__(self, spec: ModelSpec, feature_width: int, hidden_width: int, perceptron: Perceptron) -> None:
        super().__init__()
        self._spec, shape = spec, spec.head_shape
        stream = shape.stream_width
        self.streams = nn.ModuleList([perceptron([hidden_width, stream]) for _ in range(2)] if stream else [])
        self.last = nn.Linear(stream or hidden_width, shape.last_width)
        widths = [feature_width + shape.action_inputs, *spec.settings.hidden]
        self.values = nn.ModuleList(
            perceptron(widths).append(nn.Linear(widths[-1], 1)) for _ in range(shape.value_networks)
        )

    def trunk_inputs(self, features: torch.Tensor) -> torch.Tensor:
        return features

    def predict(self, trunk: TrunkOutputs, mask: torch.Tensor | None) -> Prediction:
        """The outputs as a loss sees them."""
        return self._spec.read(self.forward(trunk), mask)


class QLayers(HeadLayers):
    def forward(self, trunk: TrunkOutputs) -> torch.Tensor:
        if not self.streams:
            return self.last.forward(trunk.hidden)
        # The last layer's row for the state value reads one stream, and its other rows the other.
        row, (advantage_stream, value_stream) = self._spec.actions.logits, self.streams
        outputs = self.last.forward(through(advantage_stream, trunk.hidden))
        value = through(value_stream, trunk.hidden) @ self.last.weight[row] + self.last.bias[row]
        return torch.cat([outputs[:, :row], value[:, None], outputs[:, row + 1 :]], 1)


class ActorCriticLayers(HeadLayers):
    def forward(self, trunk: TrunkOutputs) -> torch.Tensor:
        actions, outputs = self._spec.actions, self.last.forward(trunk.hidden)
        if not actions.reals and not self.values:
            return outputs
        policy_width = actions.logits + actions.reals
        log_stds = [trunk.free_weights.expand(outputs.shape[0], -1)] if actions.reals else []
        value = through(self.values[0], trunk.features) if self.values else outputs[:, policy_width:]
        return torch.cat([outputs[:, :policy_width], *log_stds, value], 1)


class TwinCriticLayers(HeadLayers):
    def trunk_inputs(self, features: torch.Tensor) -> torch.Tensor:
        """Only the critics train the encoder (Yarats et al. 2021)."""
        return features.detach()

    def forward(self, trunk: TrunkOutputs) -> torch.Tensor:
        outputs = self.last.forward(trunk.hidden)
        return torch.cat([outputs, self._with_critics(trunk, outputs).value[:, None]], 1)

    def predict(self, trunk: TrunkOutputs, mask: torch.Tensor | None) -> Prediction:
        return self._with_critics(trunk, self.last.forward(trunk.hidden))

    def _with_critics(self, trunk: TrunkOutputs, outputs: torch.Tensor) -> Prediction:
        has_gradient = torch.is_grad_enabled()

        def critics(actions: torch.Tensor, trains_critics: bool) -> torch.Tensor:
            with nullcontext() if has_gradient else torch.no_grad():
                inputs = torch.cat([trunk.features if trains_critics else trunk.features.detach(), actions], 1)
                run = through if trains_critics else _through_fixed
                return torch.cat([run(critic, inputs) for critic in self.values], 1)

        return CriticPrediction(self._spec.actions, outputs, critics, trunk.free_weights)


def through(layers: nn.Module, hidden: torch.Tensor) -> torch.Tensor:
    for layer in layers.children():  # `forward` directly: a module's call costs as much as a small layer
        hidden = layer.forward(hidden)
    return hidden


def _through_fixed(layers: nn.Module, hidden: torch.Tensor) -> torch.Tensor:
    """With a gradient for the inputs, and none for the weights."""
    if not hidden.requires_grad:
        with torch.no_grad():
            return through(layers, hidden)
    weights = {name: parameter.detach() for name, parameter in layers.named_parameters()}
    return torch.func.functional_call(layers, weights, hidden)
