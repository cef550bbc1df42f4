"""The model's definition: encoder, fully connected layers, optional LSTM, heads."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from raylearn.core import nest
from raylearn.core.errors import SettingError, describe
from raylearn.core.seeding import seeded_globally
from raylearn.models import head_layers
from raylearn.models.choice_scores import ChoiceScores, CombinationScores, OwnScores, PointerScores
from raylearn.models.devices import choose_device
from raylearn.models.encoders import Encoded, LeafEncoder
from raylearn.models.head_layers import HeadLayers, TrunkOutputs
from raylearn.models.initial import initialize
from raylearn.models.normalized_layers import NormalizedPerceptron
from raylearn.models.predictions import Prediction
from raylearn.models.recurrence import step, unroll
from raylearn.models.spec import ModelSpec
from raylearn.models.tensors import Tensors, to_tensor, to_tensors, unpacked
from raylearn.models.user_encoder import UserEncoder, check_own_scores
from raylearn.records.messages import DenseLayer, Weights
from raylearn.spaces.observations import Observations, packed_bytes
from raylearn.units.scales import Standardizer

_BLANKS = 2
_SET_BYTES_PER_PASS = 2 << 20
_Offsets = dict[int, int]
"""Where each parameter begins in the flat vector, by the parameter's `id`."""


class Model(nn.Module):
    """All parameters are views of the one vector `flat`, in the order of `parameters()`.
    Leave out the `seed` for a model whose weights will be loaded."""

    policy_columns: torch.Tensor | None

    def __init__(self, spec: ModelSpec, seed: int | None = None, device: torch.device | str = "cpu") -> None:
        super().__init__()
        self.spec = spec
        with seeded_globally(seed or 0):
            self._make_layers()
        self._normalized = [module for module in self.modules() if isinstance(module, NormalizedPerceptron)]
        if seed is not None:
            self._initialize(seed)
            self.normalize_weights()
        if seed and spec.settings.encoder:
            self.encoder: nn.Module = _with_common_attributes(self.encoder, spec)
        if str(device).startswith("mps"):  # which has no float64
            self.float()
        self.to(device).eval()
        for module in self.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN differentiates these in training mode only
                module.train().dropout = 0.0
        self._all_parameters = list(self.parameters())
        self.flat = torch.cat([parameter.detach().reshape(-1) for parameter in self._all_parameters])
        offsets = self._tie_parameters()
        self._own_encoders_views: list[tuple[nn.Parameter, torch.Tensor]] = []
        if spec.settings.encoder:
            self._own_encoders_views = [(parameter, parameter.data) for parameter in self.encoder.parameters()]
        self.value_slices = self._find_value_slices(offsets)
        self.last_layers = _located(self._layers_to_actions(), offsets)

    def _make_layers(self) -> None:
        """The order in which the layers are made is their order in the stored vector of parameters."""
        spec = self.spec
        settings = spec.settings
        free_weights = torch.tensor(spec.head_shape.free_weights)
        if len(free_weights):
            free_weights = nn.Parameter(free_weights)
        self.free_weights = free_weights
        if settings.encoder:
            self.encoder = UserEncoder(spec)
        else:
            self.encoder = LeafEncoder(spec)
        example = self._encoded_blanks()
        has_scores = bool(example.rows) or example.scores is not None
        widths = [example.features.shape[1], *settings.hidden]
        policy_columns = None
        if spec.critic_leaves:
            policy_columns = torch.ones(widths[0])
            policy_columns[spec.observations.columns_of(spec.critic_leaves).nonzero()] = 0
        self.register_buffer("policy_columns", policy_columns, persistent=False)
        layers_class: type[HeadLayers] = getattr(head_layers, spec.head.layers)
        self.trunk = layers_class.perceptron(settings, widths)
        self.core: nn.LSTM | None = None
        if settings.lstm:
            self.core = nn.LSTM(widths[-1], settings.lstm)
        hidden_width = settings.lstm or widths[-1]
        self.head = layers_class(spec, widths[0], hidden_width, has_scores)
        self.scores: ChoiceScores | None = None
        if has_scores and settings.encoder:
            self.scores = OwnScores(spec)
        elif len(spec.packer.parts) > 1:
            self.scores = CombinationScores(spec, hidden_width)
        elif has_scores:
            self.scores = PointerScores(spec, hidden_width)

    def _tie_parameters(self) -> _Offsets:
        """Makes each parameter a view of `flat`."""
        offsets = {}
        offset = 0
        for parameter in self._all_parameters:
            offsets[id(parameter)] = offset
            parameter.data = self.flat[offset : offset + parameter.numel()].view(parameter.shape)
            offset += parameter.numel()
        return offsets

    def _find_value_slices(self, offsets: _Offsets) -> list[slice]:
        """The parts of `flat` that the values are proportional to."""
        slices = self.spec.value_slices(_located(self._value_heads() or [self.head.last], offsets))
        if self.scores is not None and self.spec.head_shape.choices_are_values:
            for parameter in self.scores.proportional_parameters():
                first = offsets[id(parameter)]
                slices.append(slice(first, first + parameter.numel()))
        return slices

    def _layers_to_actions(self) -> list[nn.Linear]:
        """The fully connected layers that lead from the features, or from the LSTM, to the actions."""
        after_trunk = _dense([self.head.streams, self.head.last, self.scores])
        if self.core is not None:
            return after_trunk
        return [*_dense([self.trunk]), *after_trunk]

    def _encoded_blanks(self) -> Encoded:
        try:
            encoded = self.encoder.eval()(_blanks(self.spec))
            _, _ = encoded.features.shape  # raises unless there are two axes
        except Exception as error:
            cause = f"should turn a batch of observations into [batch, features]: {describe(error)}"
            raise SettingError("model.encoder", cause) from error
        if self.spec.settings.encoder:
            check_own_scores(self.spec, encoded.scores, _BLANKS)
        return encoded

    def _value_heads(self) -> list[nn.Linear]:
        """The last layers of the networks that give nothing but a value."""
        return [_dense([network])[-1] for network in self.head.values]

    def _initialize(self, seed: int) -> None:
        """A user's encoder keeps its own start."""
        layers = {
            module: (module.weight.detach().numpy(), module.get_parameter("bias").detach().numpy())
            for name, module in self.named_modules()
            if isinstance(module, nn.Linear | nn.Conv2d) and not name.startswith("encoder.module")
        }
        heads = [layers.pop(head) for head in (self.head.last, *self._value_heads(), *_dense([self.scores])[-1:])]
        recurrent = []
        if self.core is not None:
            recurrent = [parameter.detach().numpy() for parameter in self.core.parameters()]
        initialize(self.spec, seed, layers.values(), heads, recurrent)

    def forward(
        self, observations: Tensors, state: torch.Tensor | None = None, ended: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Outputs, and the LSTM's next state [envs, 2, width]. With `ended` [time, envs] the rows are
        [time, env] flattened, and an env's state is zeroed after each step that ends its episode."""
        trunk, state = self._through_trunk(observations, state, ended, is_for_loss=False)
        return self.head.forward(trunk), state

    def predict(
        self, observations: Tensors, state: torch.Tensor | None, ended: torch.Tensor | None, mask: torch.Tensor | None
    ) -> Prediction:
        """Returns the outputs of `forward` as a loss sees them."""
        trunk, _ = self._through_trunk(observations, state, ended, is_for_loss=True)
        return self.head.predict(trunk, mask)

    def return_logits(self, pairs: list[tuple[Tensors, torch.Tensor]]) -> torch.Tensor:
        """As `Network.return_logits`, for the first of these pairs of observations and actions."""
        features = torch.cat([self._encode(self._unpacked(observations)).features for observations, _ in pairs])
        return self.head.return_logits(features, torch.cat([actions for _, actions in pairs]), len(pairs[0][1]))

    def _through_trunk(
        self, observations: Tensors, state: torch.Tensor | None, ended: torch.Tensor | None, is_for_loss: bool
    ) -> tuple[TrunkOutputs, torch.Tensor | None]:
        observations = self._unpacked(observations)
        encoded = self._encode(observations)
        hidden = self.head.run_trunk(self.trunk, self._for_policy(encoded.features), is_for_loss)
        if self.core is not None:
            assert state is not None
            if ended is None:
                hidden, state = step(self.core, hidden, state)
            else:
                hidden, state = unroll(self.core, hidden, state, ended)
        scores = None
        if self.scores is not None:
            scores = self.scores.forward(observations, encoded, hidden)
        return TrunkOutputs(encoded.features, hidden, self.free_weights, scores), state

    def _for_policy(self, features: torch.Tensor) -> torch.Tensor:
        """The policy gets zeros in place of what is for the critic alone."""
        if self.policy_columns is None:
            return features
        return features * self.policy_columns

    def _unpacked(self, observations: Tensors) -> Tensors:
        if not self.spec.observations.sets:
            return observations
        return unpacked(self.spec.packer, observations, self.flat.device)

    def _encode(self, observations: Tensors) -> Encoded:
        """A user's encoder may move its weights elsewhere, as `flatten_parameters()` does on CUDA. Updates go to
        `flat`, so they are tied to that again."""
        for parameter, view in self._own_encoders_views:
            if parameter.data_ptr() != view.data_ptr():
                parameter.data = view
        return self.encoder.forward(observations)

    def normalize_weights(self) -> None:
        """Brings the weights of normalized layers, if there are any, back to their fixed length."""
        for perceptron in self._normalized:
            perceptron.normalize_weights()

    def untie_parameters(self) -> None:
        """Give each parameter memory of its own. After this, `flat` no longer reaches them."""
        self._own_encoders_views = []
        for parameter in self.parameters():
            parameter.data = parameter.data.clone()

    def gradient(self, loss: torch.Tensor) -> torch.Tensor:
        """The gradient of `loss`, laid out like `flat`. Frozen and unused parameters get zeros."""
        trained = [parameter for parameter in self._all_parameters if parameter.requires_grad]
        # With `materialize_grads`, PyTorch 2.8 gives zeros that require a gradient, and they spread to the weights.
        found = dict(zip(trained, torch.autograd.grad(loss, trained, allow_unused=True)))
        parts = []
        for parameter in self._all_parameters:
            part = found.get(parameter)
            if part is None:
                parts.append(parameter.new_zeros(parameter.numel()))
            else:
                parts.append(part.reshape(-1))
        return torch.cat(parts)

    def buffer_arrays(self) -> dict[str, np.ndarray]:
        """The buffers of a user's encoder, and the running statistics of normalized layers."""
        return {
            name: buffer.numpy(force=True).copy()
            for name, buffer in self.named_buffers()
            if name.startswith("encoder.module") or ".running_" in name
        }

    def load_buffers(self, buffers: dict[str, np.ndarray]) -> None:
        for name, values in buffers.items():
            self.get_buffer(name).copy_(to_tensor(values))

    def rescale_values(self, factor: float) -> None:
        for part in self.value_slices:
            self.flat[part] *= factor

    def set_standardizer(self, standardizer: Standardizer | None) -> None:
        if standardizer is not None and isinstance(self.encoder, LeafEncoder):
            self.encoder.set_standardizers(self.spec.split(standardizer))

    def load(self, weights: Weights) -> None:
        self.flat.copy_(to_tensor(weights["parameters"]))
        self.load_buffers(weights["buffers"])
        self.set_standardizer(weights["standardizer"])


def _blanks(spec: ModelSpec) -> Tensors:
    return unpacked(spec.packer, to_tensors(spec.observations.blank(_BLANKS)), torch.device("cpu"))


def _with_common_attributes(encoder: nn.Module, spec: ModelSpec) -> UserEncoder:
    """Only parameters and buffers travel. Whatever else an encoder draws at random must be what every other copy,
    built without a seed, has drawn."""
    with seeded_globally(0):
        common = UserEncoder(spec)
        common.eval()(_blanks(spec))  # lazy layers take their shapes
    common.load_state_dict(encoder.state_dict())
    return common


def _dense(networks: Sequence[nn.Module | None]) -> list[nn.Linear]:
    modules = [module for network in networks if network is not None for module in network.modules()]
    return [module for module in modules if isinstance(module, nn.Linear)]


def _located(layers: list[nn.Linear], offsets: _Offsets) -> list[DenseLayer]:
    return [DenseLayer(offsets[id(layer.weight)], layer.in_features, layer.out_features) for layer in layers]


class TorchNetwork:
    """The `ActingNetwork` that runs the PyTorch model."""

    def __init__(self, spec: ModelSpec, device: str = "cpu") -> None:
        self._device = choose_device(device, "rollout.device")
        self.model = Model(spec, None, self._device)
        self.last_layers = self.model.last_layers

    def load(self, weights: Weights) -> None:
        self.model.load(weights)

    def forward(self, observations: Observations, state: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """The layers make a hundred times as much of a set, so many envs with large ones take several passes."""
        set_bytes = packed_bytes(observations)
        if set_bytes <= _SET_BYTES_PER_PASS:
            return self._pass(observations, state)
        count = len(next(iter(observations.values())))
        size = max(1, count * _SET_BYTES_PER_PASS // set_bytes)
        parts = [nest.take((observations, state), slice(first, first + size)) for first in range(0, count, size)]
        return nest.concatenate([self._pass(*part) for part in parts])

    def _pass(self, observations: Observations, state: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        with torch.inference_mode():
            before = None
            if state is not None:
                before = to_tensor(state, self._device)
            outputs, after = self.model(to_tensors(observations, self._device), before)
        if after is None:
            return outputs.numpy(force=True), None
        return outputs.numpy(force=True), after.numpy(force=True)
