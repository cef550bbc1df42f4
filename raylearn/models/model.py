"""The model's definition: encoder, fully connected layers, optional LSTM, heads."""

import math
import warnings
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from raylearn.core.errors import SettingError, describe
from raylearn.core.interfaces import Weights
from raylearn.core.observations import Observations
from raylearn.core.scales import Standardizer
from raylearn.core.seeding import seeded_globally
from raylearn.models.encoders import LeafEncoder, Tensors, UserEncoder
from raylearn.models.initial import initialize
from raylearn.models.spec import ModelSpec

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}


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
            log_std = torch.full([spec.actions.reals], math.log(settings.initial_std))
            self.log_std = nn.Parameter(log_std) if spec.actions.reals else None
            self.encoder = UserEncoder(spec) if settings.encoder else LeafEncoder(spec)
            widths = [self._encoded_width(), *settings.hidden]
            self.trunk = self._layers(widths)
            self.core = nn.LSTM(widths[-1], settings.lstm) if settings.lstm else None
            self.head = nn.Linear(settings.lstm or widths[-1], spec.head_width)
            self.value = self._layers(widths).append(nn.Linear(widths[-1], 1)) if settings.separate_value else None
        if seed is not None:
            self._initialize(seed)
        if seed and settings.encoder:
            self.encoder = _with_common_attributes(self.encoder, spec)
        if str(device).startswith("mps"):  # which has no float64
            self.float()
        self.to(device).eval()
        for module in self.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN differentiates these in training mode only
                module.train().dropout = 0.0
        self.flat = torch.cat([parameter.detach().reshape(-1) for parameter in self.parameters()])
        offset = 0
        for parameter in self.parameters():
            parameter.data = self.flat[offset : offset + parameter.numel()].view(parameter.shape)
            offset += parameter.numel()
        self._all_parameters = list(self.parameters())
        self.value_slices = spec.value_slices(len(self.flat), self.head.in_features)

    def _encoded_width(self) -> int:
        try:
            _, width = self.encoder.eval()(to_tensors(self.spec.observations.blank(2))).shape
        except Exception as error:
            cause = f"should turn a batch of observations into [batch, features]: {describe(error)}"
            raise SettingError("model.encoder", cause) from error
        return width

    def _layers(self, widths: list[int]) -> nn.Sequential:
        layers = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            layers.append(nn.Linear(inputs, outputs))
            if self.spec.settings.layer_norm:
                layers.append(nn.LayerNorm(outputs))
            layers.append(_ACTIVATIONS[self.spec.settings.activation]())
        return layers

    def _initialize(self, seed: int) -> None:
        """The LSTM and a user's encoder keep their own start."""
        layers = {
            module: (module.weight.detach().numpy(), module.get_parameter("bias").detach().numpy())
            for name, module in self.named_modules()
            if isinstance(module, nn.Linear | nn.Conv2d) and not name.startswith("encoder.module")
        }
        heads = layers.pop(self.head), None if self.value is None else layers.popitem()[1]
        initialize(self.spec, seed, layers.values(), *heads)

    def forward(
        self, observations: Tensors, state: torch.Tensor | None = None, ended: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Outputs, and the LSTM's next state [envs, 2, width]. With `ended` [time, envs] the rows are
        [time, env] flattened, and an env's state is zeroed after each step that ends its episode."""
        hidden = features = self.encoder.forward(observations)
        for layer in self.trunk:  # `forward` directly: a module's call costs as much as a small layer
            hidden = layer.forward(hidden)
        if self.core is not None:
            assert state is not None
            if ended is None:
                hidden, state = _step(self.core, hidden, state)
            else:
                hidden, state = _unroll(self.core, hidden, state, ended)
        outputs = self.head.forward(hidden)
        if self.log_std is None and self.value is None:
            return outputs, state
        policy_width = self.spec.actions.logits + self.spec.actions.reals
        parts = [outputs[:, :policy_width]]
        if self.log_std is not None:
            parts.append(self.log_std.expand(outputs.shape[0], -1))
        parts.append(outputs[:, policy_width:] if self.value is None else self.value(features))
        return torch.cat(parts, 1), state

    def gradient(self, loss: torch.Tensor) -> torch.Tensor:
        """The gradient of `loss`, laid out like `flat`. Frozen and unused parameters get zeros."""
        trained = [parameter for parameter in self._all_parameters if parameter.requires_grad]
        found = iter(torch.autograd.grad(loss, trained, materialize_grads=True))
        parts = [next(found) if p.requires_grad else torch.zeros_like(p) for p in self._all_parameters]
        return torch.cat([part.reshape(-1) for part in parts])

    def buffer_arrays(self) -> dict[str, np.ndarray]:
        """The buffers of a user's encoder; the model itself has none to store."""
        return {
            name: buffer.numpy(force=True).copy()
            for name, buffer in self.named_buffers()
            if name.startswith("encoder.module")
        }

    def load_buffers(self, buffers: dict[str, np.ndarray]) -> None:
        for name, values in buffers.items():
            self.get_buffer(name).copy_(to_tensor(values))

    def rescale_values(self, factor: float) -> None:
        for part in self.value_slices:
            self.flat[part] *= factor

    def set_standardizer(self, standardizer: Standardizer | None) -> None:
        if standardizer is not None and isinstance(self.encoder, LeafEncoder):
            self.encoder.shift.copy_(to_tensor(standardizer["shift"]))
            self.encoder.scale.copy_(to_tensor(standardizer["scale"]))

    def load(self, weights: Weights) -> None:
        """From then on, values come out in the rewards' units."""
        self.flat.copy_(to_tensor(weights["parameters"]))
        self.load_buffers(weights["buffers"])
        self.set_standardizer(weights["standardizer"])
        if scale := weights["value_scale"]:
            self.rescale_values(scale["unit"])
            self.flat[self.value_slices[-1]] += scale["shift"]


def _with_common_attributes(encoder: nn.Module, spec: ModelSpec) -> UserEncoder:
    """Only parameters and buffers travel. Whatever else an encoder draws at random must be what every other copy,
    built without a seed, has drawn."""
    with seeded_globally(0):
        common = UserEncoder(spec)
        common.eval()(to_tensors(spec.observations.blank(2)))  # lazy layers take their shapes
    common.load_state_dict(encoder.state_dict())
    return common


def _step(core: nn.LSTM, inputs: torch.Tensor, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For one step the bare cell takes a third of the module's time."""
    hidden, cell = torch.lstm_cell(inputs, (state[:, 0], state[:, 1]), *core.parameters())
    return hidden, torch.stack([hidden, cell], 1)


def _unroll(
    core: nn.LSTM, inputs: torch.Tensor, state: torch.Tensor, ended: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The LSTM runs over each stretch of time in which no episode ends."""
    by_time = inputs.unflatten(0, ended.shape)
    after_ends = (ended[:-1].any(1).nonzero()[:, 0] + 1).tolist()
    hidden, cell = state[None, :, 0].contiguous(), state[None, :, 1].contiguous()
    stretches = []
    for start, end in pairwise([0, *after_ends, len(ended)]):
        outputs, (hidden, cell) = core(by_time[start:end], (hidden, cell))
        stretches.append(outputs)
        goes_on = ~ended[end - 1, :, None]
        hidden, cell = hidden * goes_on, cell * goes_on
    return torch.cat(stretches).flatten(0, 1), torch.stack([hidden[0], cell[0]], 1)


class TorchNetwork:
    """The `ActingNetwork` that runs the PyTorch model."""

    def __init__(self, spec: ModelSpec) -> None:
        self.model = Model(spec)

    def load(self, weights: Weights) -> None:
        self.model.load(weights)

    def forward(self, observations: Observations, state: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        with torch.inference_mode():
            outputs, after = self.model(to_tensors(observations), None if state is None else to_tensor(state))
        return outputs.numpy(), None if after is None else after.numpy()
