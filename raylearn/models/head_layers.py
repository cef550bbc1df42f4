"""The PyTorch layers of each kind of head."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn

from raylearn.exploration.distributions import ILLEGAL
from raylearn.models.heads import LoggedHead, QHead
from raylearn.models.normalized_layers import NormalizedPerceptron
from raylearn.models.predictions import SQUASHED_SHARE, CriticPrediction, Prediction, QPrediction, return_atoms
from raylearn.models.spec import ModelSettings, ModelSpec

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {"relu": partial(nn.ReLU, inplace=True), "tanh": nn.Tanh}
_FEW_ACTIONS = 64
_LEAST_TRIED_SHARE = 0.02  # of the likeliest choice's chance
_LOG_STD_RANGE = (-5.0, 1.5)
_ADVANTAGE_UNIT = 0.1  # advantages are far smaller than values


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
        self._spec = spec
        self._logits = 1 if has_scores else spec.actions.logits
        shape = spec.layer_shape(has_scores)
        self.streams = nn.ModuleList()
        if shape.stream_width:
            self.streams.extend(self.perceptron(spec.settings, [hidden_width, shape.stream_width]) for _ in range(2))
        self.last = nn.Linear(shape.stream_width or hidden_width, shape.last_width)
        widths = [feature_width + shape.action_inputs, *spec.settings.hidden]
        self.values = nn.ModuleList(
            self.perceptron(spec.settings, widths).append(nn.Linear(widths[-1], shape.value_network_outputs))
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
        self._is_rescaled = spec.head.rescaled
        count = spec.actions.logits
        matrix = None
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
        outputs = self._own_outputs(trunk)
        scores = trunk.scores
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
        row = self._logits
        advantage_stream, value_stream = self.streams
        outputs = self.last.forward(through(advantage_stream, trunk.hidden))
        value = through(value_stream, trunk.hidden) @ self.last.weight[row] + self.last.bias[row]
        return torch.cat([outputs[:, :row], value[:, None], outputs[:, row + 1 :]], 1)


class ActorCriticLayers(HeadLayers):
    def forward(self, trunk: TrunkOutputs) -> torch.Tensor:
        actions = self._spec.actions
        outputs = self.last.forward(trunk.hidden)
        if not actions.reals and not self.values and trunk.scores is None:
            return outputs
        policy_width = self._logits + actions.reals
        if trunk.scores is None:
            parts = [outputs[:, :policy_width]]
        elif actions.reals_follow_row:
            means = outputs[:, None, 1:policy_width] + trunk.scores[:, :, 1:]
            parts = [trunk.scores[:, :, 0], means.flatten(1)]
        else:  # the first output is what all logits share, which makes no difference to a policy
            parts = [trunk.scores[:, :, 0], outputs[:, 1:policy_width]]
        if actions.reals:
            log_stds = trunk.free_weights.expand(outputs.shape[0], -1)
            parts.append(log_stds)
        if self.values:
            value = through(self.values[0], trunk.features)
        else:
            value = outputs[:, policy_width:]
        return torch.cat([*parts, value], 1)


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
            features = trunk.features
            if not trains_critics:
                features = features.detach()
            if has_gradient:
                return self._q_pair(features, actions, trains_critics)
            with torch.no_grad():  # a loss may ask later, outside the block in which it made the prediction
                return self._q_pair(features, actions, trains_critics)

        return CriticPrediction(self._spec.actions, outputs, critics, trunk.free_weights)

    def _q_pair(self, features: torch.Tensor, actions: torch.Tensor, trains_critics: bool) -> torch.Tensor:
        inputs = torch.cat([features, actions], 1)
        if trains_critics:
            return torch.cat([through(critic, inputs) for critic in self.values], 1)
        return torch.cat([_through_fixed(critic, inputs) for critic in self.values], 1)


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
        inputs = torch.cat([features, actions], 1)
        logits = []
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


class LoggedLayers(HeadLayers):
    """The controller, its value and its advantages each have a network, so that the noise of one spoils no other."""

    def forward(self, trunk: TrunkOutputs) -> torch.Tensor:
        head = self._spec.head
        assert isinstance(head, LoggedHead)
        controller = self.last.forward(trunk.hidden)
        value = through(self.values[0], trunk.features)[:, -1:]
        advantages = _ADVANTAGE_UNIT * through(self.values[1], trunk.features)
        if self._spec.actions.reals:
            mean, unbounded = controller.chunk(2, 1)
            lowest, highest = _LOG_STD_RANGE
            log_std = lowest + (highest - lowest) * unbounded.sigmoid()
            controller = torch.cat([mean, log_std], 1)
            policy = _tilted_reals(mean, log_std, head.gain * advantages)
        else:
            policy = _tilted_choices(controller, head.gain * advantages)
        return torch.cat([policy.detach(), controller, advantages, value], 1)


def _tilted_choices(logits: torch.Tensor, bonuses: torch.Tensor) -> torch.Tensor:
    """Only choices that the controller has tried in such a state are admitted (Fujimoto et al. 2019)."""
    is_tried = logits >= logits.amax(1, keepdim=True) + math.log(_LEAST_TRIED_SHARE)
    return torch.where(is_tried, logits + bonuses, ILLEGAL / 2)


def _tilted_reals(mean: torch.Tensor, log_std: torch.Tensor, slopes: torch.Tensor) -> torch.Tensor:
    """Tilting a Gaussian shifts its mean, here by no more than one standard deviation of the controller's noise."""
    shifts = slopes / slopes.square().sum(1, keepdim=True).clamp(min=1).sqrt()
    squashed = (mean + log_std.exp() * shifts).tanh()
    return torch.cat([squashed / SQUASHED_SHARE, log_std + (1 - squashed.square()).clamp(min=1e-6).log()], 1)


def through(layers: nn.Module, hidden: torch.Tensor) -> torch.Tensor:
    for layer in layers.children():  # `forward` directly: a module's call costs as much as a small layer
        hidden = layer.forward(hidden)
    return hidden


def _through_fixed(layers: nn.Module, hidden: torch.Tensor) -> torch.Tensor:
    """Runs the layers with a gradient for the inputs, and none for the weights."""
    if not hidden.requires_grad:
        with torch.no_grad():
            return through(layers, hidden)
    trained = [parameter for parameter in layers.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.requires_grad_(False)
    try:
        return through(layers, hidden)
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)
