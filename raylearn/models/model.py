"""The model's definition: encoder, fully connected layers, optional LSTM, heads."""

import warnings

import numpy as np
import torch
from torch import nn

from raylearn.core import nest
from raylearn.core.errors import SettingError, describe
from raylearn.core.interfaces import DenseLayer, Weights
from raylearn.core.observations import Observations
from raylearn.core.scales import Standardizer
from raylearn.core.seeding import seeded_globally
from raylearn.models import head_layers
from raylearn.models.encoders import LeafEncoder, Tensors, UserEncoder
from raylearn.models.head_layers import HeadLayers, TrunkOutputs
from raylearn.models.initial import initialize
from raylearn.models.normalized_layers import NormalizedPerceptron
from raylearn.models.predictions import Prediction
from raylearn.models.recurrence import step, unroll
from raylearn.models.spec import ModelSpec


def to_tensor(array: np.ndarray, device: torch.device | str = "cpu") -> torch.Tensor:
    """Shares the array's memory where it can. Ray's arrays are read-only, and nothing writes to these."""
    if array.dtype == np.float64 and str(device).startswith("mps"):  # which has no such type
        array = array.astype(np.float32)
    if any(stride < 0 for stride in array.strides):
        array = array.copy()
    if not array.flags.writeable:
        with warnings.catch_warnings(action="ignore"):
            return torch.from_numpy(array).to(device)
    return torch.from_numpy(array).to(device)


def to_tensors(observations: Observations, device: torch.device | str = "cpu") -> Tensors:
    return {name: to_tensor(array, device) for name, array in observations.items()}


class Model(nn.Module):
    """All parameters are views of the one vector `flat`, in the order of `parameters()`.
    Leave out the `seed` for a model whose weights will be loaded."""

    def __init__(self, spec: ModelSpec, seed: int | None = None, device: torch.device | str = "cpu") -> None:
        super().__init__()
        self.spec = spec
        settings = spec.settings
        with seeded_globally(seed or 0):
            free_weights = torch.tensor(spec.head_shape.free_weights)
            self.free_weights = nn.Parameter(free_weights) if len(free_weights) else free_weights
            self.encoder = UserEncoder(spec) if settings.encoder else LeafEncoder(spec)
            widths = [self._encoded_width(), *settings.hidden]
            layers_class: type[HeadLayers] = getattr(head_layers, spec.head.layers)
            self.trunk = layers_class.perceptron(settings, widths)
            self.core = nn.LSTM(widths[-1], settings.lstm) if settings.lstm else None
            self.head = layers_class(spec, widths[0], settings.lstm or widths[-1])
        self._normalized = [module for module in self.modules() if isinstance(module, NormalizedPerceptron)]
        if seed is not None:
            self._initialize(seed)
            self.normalize_weights()
        if seed and settings.encoder:
            self.encoder = _with_common_attributes(self.encoder, spec)
        if str(device).startswith("mps"):  # which has no float64
            self.float()
        self.to(device).eval()
        for module in self.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN differentiates these in training mode only
                module.train().dropout = 0.0
        self.flat = torch.cat([parameter.detach().reshape(-1) for parameter in self.parameters()])
        offset, offsets, views = 0, {}, {}
        for parameter in self.parameters():
            offsets[id(parameter)] = offset
            parameter.data = views[id(parameter)] = self.flat[offset : offset + parameter.numel()].view(parameter.shape)
            offset += parameter.numel()
        self._own_encoders_views = [(each, views[id(each)]) for each in self.encoder.parameters() if settings.encoder]
        self._all_parameters = list(self.parameters())

        def located(layers: list[nn.Linear]) -> list[DenseLayer]:
            return [DenseLayer(offsets[id(layer.weight)], layer.in_features, layer.out_features) for layer in layers]

        self.value_slices = spec.value_slices(located(self._value_heads() or [self.head.last]))
        self.last_layers = located(_dense([None if self.core else self.trunk, self.head.streams, self.head.last]))

    def _encoded_width(self) -> int:
        try:
            _, width = self.encoder.eval()(to_tensors(self.spec.observations.blank(2))).shape
        except Exception as error:
            cause = f"should turn a batch of observations into [batch, features]: {describe(error)}"
            raise SettingError("model.encoder", cause) from error
        return width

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
        heads = [layers.pop(head) for head in (self.head.last, *self._value_heads())]
        recurrent = [parameter.detach().numpy() for parameter in self.core.parameters()] if self.core else []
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
        return self.head.predict(self._through_trunk(observations, state, ended, is_for_loss=True)[0], mask)

    def return_logits(self, pairs: list[tuple[Tensors, torch.Tensor]]) -> torch.Tensor:
        """As `Network.return_logits`, for the first of these pairs of observations and actions."""
        observations, actions = nest.map_leaves(lambda *parts: torch.cat(parts), *pairs)
        return self.head.return_logits(self._encode(observations), actions, len(pairs[0][1]))

    def _through_trunk(
        self, observations: Tensors, state: torch.Tensor | None, ended: torch.Tensor | None, is_for_loss: bool
    ) -> tuple[TrunkOutputs, torch.Tensor | None]:
        features = self._encode(observations)
        hidden = self.head.run_trunk(self.trunk, features, is_for_loss)
        if self.core is not None:
            assert state is not None
            hidden, state = step(self.core, hidden, state) if ended is None else unroll(self.core, hidden, state, ended)
        return TrunkOutputs(features, hidden, self.free_weights), state

    def _encode(self, observations: Tensors) -> torch.Tensor:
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
        found = iter(torch.autograd.grad(loss, trained, materialize_grads=True))
        parts = [next(found) if p.requires_grad else torch.zeros_like(p) for p in self._all_parameters]
        return torch.cat([part.reshape(-1) for part in parts])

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
            numbers, images = self.spec.split(standardizer)
            for module, own in [(self.encoder, numbers), *zip(self.encoder.images, images.values())]:
                for name, values in (own or {}).items():
                    module.get_buffer(name).copy_(to_tensor(np.asarray(values)))

    def load(self, weights: Weights) -> None:
        self.flat.copy_(to_tensor(weights["parameters"]))
        self.load_buffers(weights["buffers"])
        self.set_standardizer(weights["standardizer"])


def _with_common_attributes(encoder: nn.Module, spec: ModelSpec) -> UserEncoder:
    """Only parameters and buffers travel. Whatever else an encoder draws at random must be what every other copy,
    built without a seed, has drawn."""
    with seeded_globally(0):
        common = UserEncoder(spec)
        common.eval()(to_tensors(spec.observations.blank(2)))  # lazy layers take their shapes
    common.load_state_dict(encoder.state_dict())
    return common


def _dense(networks: list[nn.Module | None]) -> list[nn.Linear]:
    modules = [module for network in networks if network is not None for module in network.modules()]
    return [module for module in modules if isinstance(module, nn.Linear)]


class TorchNetwork:
    """The `ActingNetwork` that runs the PyTorch model."""

    def __init__(self, spec: ModelSpec) -> None:
        self.model = Model(spec)
        self.last_layers = self.model.last_layers

    def load(self, weights: Weights) -> None:
        self.model.load(weights)

    def forward(self, observations: Observations, state: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        with torch.inference_mode():
            outputs, after = self.model(to_tensors(observations), None if state is None else to_tensor(state))
        return outputs.numpy(), None if after is None else after.numpy()
