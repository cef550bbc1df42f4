"""The PyTorch layers of each kind of head."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn

from raylearn.models.heads import QHead
from raylearn.models.normalized_layers import NormalizedPerceptron
from raylearn.models.predictions import CriticPrediction, Prediction, QPrediction, return_atoms
from raylearn.models.spec import ModelSettings, ModelSpec

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {"relu": partial(nn.ReLU, inplace=True), "tanh": nn.Tanh}
_FEW_ACTIONS = 64


class TrunkOutputs(NamedTuple):
    """What the layers before a head give it."""

    features: torch.Tensor
    """The encoder's output."""
    hidden: torch.Tensor
    """The output of the fully connected layers, or of the LSTM after them."""
    free_weights: torch.Tensor
    scores: torch.Tensor | None = None
    """[batch, choices, outputs for each], if the choices have scores of their own. They are added to the outputs that
    the head's layers give for all choices alike."""


class HeadLayers(nn.Module):
    """The order in which the layers are made is their order in the stored vector of parameters."""

    def __init__(self, spec: ModelSpec, feature_width: int, hidden_width: int, has_scores: bool) -> None:
        super().__init__()
        self._spec, shape = spec, spec.layer_shape(has_scores)
        self._logits = 1 if has_scores else spec.actions.logits
        stream, perceptron = shape.stream_width, partial(self.perceptron, spec.settings)
        self.streams = nn.ModuleList([perceptron([hidden_width, stream]) for _ in range(2)] if stream else [])
        self.last = nn.Linear(stream or hidden_width, shape.last_width)
        widths = [feature_width + shape.action_inputs, *spec.settings.hidden]
        self.values = nn.ModuleList(
            perceptron(widths).append(nn.Linear(widths[-1], shape.value_network_outputs))
            for _ in range(shape.value_networks)
        )

    @staticmethod
    def perceptron(settings: ModelSettings, widths: list[int]) -> nn.Sequential:
        """Builds fully connected layers between these widths, for the head and for the trunk before it."""
        layers = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            layers.append(nn.Linear(inputs, outputs))
            if settings.layer_norm:
                layers.append(nn.LayerNorm(outputs))
            layers.append(_ACTIVATIONS[settings.activation]())
        return layers

    def run_trunk(self, trunk: nn.Module, features: torch.Tensor, is_for_loss: bool) -> torch.Tensor:
        return through(trunk, features)

    def predict(self, trunk: TrunkOutputs, mask: torch.Tensor | None) -> Prediction:
        """The outputs as a loss sees them."""
        return self._spec.read(self.forward(trunk), mask)

    def return_logits(self, features: torch.Tensor, actions: torch.Tensor, rows: int) -> torch.Tensor:
        """[rows, 2, atoms], for the first rows of a batch that is normalized as a whole."""
        raise TypeError("this model has no distributions of returns; they need a CategoricalCriticHead")


class QLayers(HeadLayers):
    to_q_values: torch.Tensor | None

    def __init__(self, spec: ModelSpec, feature_width: int, hidden_width: int, has_scores: bool) -> None:
        super().__init__(spec, feature_width, hidden_width, has_scores)
        assert isinstance(spec.head, QHead)
        self._is_rescaled, count, matrix = spec.head.rescaled, spec.actions.logits, None
        if spec.head.dueling and not spec.head.quantiles and count <= _FEW_ACTIONS:
            matrix = torch.cat([torch.eye(count) - 1 / count, torch.ones(1, count)])
        self.register_buffer("to_q_values", matrix, persistent=False)

    def predict(self, trunk: TrunkOutputs, mask: torch.Tensor | None) -> Prediction:
        """Where all actions are legal, Q = V + A − mean A is one product, which autograd differentiates far sooner."""
        if mask is not None or self.to_q_values is None:
            return super().predict(trunk, mask)
        q = self.forward(trunk) @ self.to_q_values
        return QPrediction(self._spec.actions, q, None, dueling=False, rescaled=self._is_rescaled)

    def forward(self, trunk: TrunkOutputs) -> torch.Tensor:
        outputs, scores = self._own_outputs(trunk), trunk.scores
        if scores is None:
            return outputs
        first_quantile = outputs.shape[1] - scores.shape[2] + 1
        parts = [outputs[:, :1] + scores[:, :, 0], outputs[:, 1:first_quantile]]
        if scores.shape[2] > 1:
            parts.append((outputs[:, None, first_quantile:] + scores[:, :, 1:]).flatten(1))
        return torch.cat(parts, 1)

    def _own_outputs(self, trunk: TrunkOutputs) -> torch.Tensor:
        if not self.streams:
            return self.last.forward(trunk.hidden)
        # The last layer's row for the state value reads one stream, and its other rows the other.
        row, (advantage_stream, value_stream) = self._logits, self.streams
        outputs = self.last.forward(through(advantage_stream, trunk.hidden))
        value = through(value_stream, trunk.hidden) @ self.last.weight[row] + self.last.bias[row]
        return torch.cat([outputs[:, :row], value[:, None], outputs[:, row + 1 :]], 1)


class ActorCriticLayers(HeadLayers):
    def forward(self, trunk: TrunkOutputs) -> torch.Tensor:
        actions, outputs = self._spec.actions, self.last.forward(trunk.hidden)
        if not actions.reals and not self.values and trunk.scores is None:
            return outputs
        policy_width = self._logits + actions.reals
        # What all logits share makes no difference to a policy.
        policy = (
            [outputs[:, :policy_width]] if trunk.scores is None else [trunk.scores[:, :, 0], outputs[:, 1:policy_width]]
        )
        log_stds = [trunk.free_weights.expand(outputs.shape[0], -1)] if actions.reals else []
        value = through(self.values[0], trunk.features) if self.values else outputs[:, policy_width:]
        return torch.cat([*policy, *log_stds, value], 1)


class TwinCriticLayers(HeadLayers):
    def run_trunk(self, trunk: nn.Module, features: torch.Tensor, is_for_loss: bool) -> torch.Tensor:
        """Only the critics train the encoder (Yarats et al. 2021)."""
        return through(trunk, features.detach())

    def forward(self, trunk: TrunkOutputs) -> torch.Tensor:
        outputs = self.last.forward(trunk.hidden)
        return torch.cat([outputs, self._with_critics(trunk, outputs).value[:, None]], 1)

    def predict(self, trunk: TrunkOutputs, mask: torch.Tensor | None) -> Prediction:
        return self._with_critics(trunk, self.last.forward(trunk.hidden))

    def _with_critics(self, trunk: TrunkOutputs, outputs: torch.Tensor) -> Prediction:
        has_gradient = torch.is_grad_enabled()

        def critics(actions: torch.Tensor, trains_critics: bool) -> torch.Tensor:
            with nullcontext() if has_gradient else torch.no_grad():
                features = trunk.features if trains_critics else trunk.features.detach()
                return self._q_pair(features, actions, trains_critics)

        return CriticPrediction(self._spec.actions, outputs, critics, trunk.free_weights)

    def _q_pair(self, features: torch.Tensor, actions: torch.Tensor, trains_critics: bool) -> torch.Tensor:
        inputs, run = torch.cat([features, actions], 1), through if trains_critics else _through_fixed
        return torch.cat([run(critic, inputs) for critic in self.values], 1)


class CategoricalCriticLayers(TwinCriticLayers):
    """Each network is normalized by a minibatch's own statistics where it is trained, and elsewhere by running ones."""

    @staticmethod
    def perceptron(settings: ModelSettings, widths: list[int]) -> nn.Sequential:
        return NormalizedPerceptron(widths, _ACTIVATIONS[settings.activation])

    def run_trunk(self, trunk: nn.Module, features: torch.Tensor, is_for_loss: bool) -> torch.Tensor:
        assert isinstance(trunk, NormalizedPerceptron)
        with trunk.using_batch_statistics(is_for_loss and torch.is_grad_enabled()):
            return through(trunk, features.detach())

    def return_logits(self, features: torch.Tensor, actions: torch.Tensor, rows: int) -> torch.Tensor:
        inputs, logits = torch.cat([features, actions], 1), []
        for critic in self.values:
            assert isinstance(critic, NormalizedPerceptron)
            *layers, last = critic
            hidden = inputs
            with critic.using_batch_statistics():
                for layer in layers:
                    hidden = layer.forward(hidden)
            logits.append(last.forward(hidden[:rows]))
        return torch.stack(logits, 1)

    def _q_pair(self, features: torch.Tensor, actions: torch.Tensor, trains_critics: bool) -> torch.Tensor:
        if trains_critics:
            logits = self.return_logits(features, actions, len(actions))
        else:
            logits = super()._q_pair(features, actions, trains_critics).unflatten(1, (2, -1))
        return logits.softmax(2) @ return_atoms(logits)


def through(layers: nn.Module, hidden: torch.Tensor) -> torch.Tensor:
    for layer in layers.children():  # `forward` directly: a module's call costs as much as a small layer
        hidden = layer.forward(hidden)
    return hidden


def _through_fixed(layers: nn.Module, hidden: torch.Tensor) -> torch.Tensor:
    """With a gradient for the inputs, and none for the weights."""
    if not hidden.requires_grad:
        with torch.no_grad():
            return through(layers, hidden)
    trained = [parameter.requires_grad_(False) for parameter in layers.parameters() if parameter.requires_grad]
    try:
        return through(layers, hidden)
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)
