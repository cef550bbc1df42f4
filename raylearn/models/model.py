"""The model's definition: encoder, fully connected layers, optional LSTM, heads."""

import warnings
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from raylearn.core.errors import SettingError, describe
from raylearn.core.interfaces import Weights
from raylearn.core.moments import Moments, shift_and_scale
from raylearn.core.observations import Observations
from raylearn.models.encoders import LeafEncoder, Tensors, UserEncoder
from raylearn.models.initial import initialize
from raylearn.models.spec import ModelSpec

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}


def to_tensor(array: np.ndarray, device: torch.device | str = "cpu") -> torch.Tensor:
    """Shares the array's memory where it can. Ray's arrays are read-only, and nothing writes to these."""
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
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed or 0)
            self.log_std = nn.Parameter(torch.zeros(spec.actions.reals)) if spec.actions.reals else None
            self.encoder = UserEncoder(spec) if settings.encoder else LeafEncoder(spec)
            widths = [self._encoded_width(), *settings.hidden]
            self.trunk = self._layers(widths)
            self.core = nn.LSTMCell(widths[-1], settings.lstm) if settings.lstm else None
            self.head = nn.Linear(settings.lstm or widths[-1], spec.head_width)
            self.value = self._layers(widths).append(nn.Linear(widths[-1], 1)) if settings.separate_value else None
        if seed is not None:
            self._initialize(seed)
        self.to(device).eval()
        self.flat = torch.cat([parameter.detach().reshape(-1) for parameter in self.parameters()])
        offset = 0
        for parameter in self.parameters():
            parameter.data = self.flat[offset : offset + parameter.numel()].view(parameter.shape)
            offset += parameter.numel()
        self._all_parameters = list(self.parameters())

    def _encoded_width(self) -> int:
        try:
            _, width = self.encoder.eval()(to_tensors(self.spec.observations.blank(2))).shape
        except Exception as error:
            cause = f"should turn a batch of observations into [batch, features]: {describe(error)}"
            raise SettingError("model.encoder", cause) from error
        return width

    def _layers(self, widths: list[int]) -> nn.Sequential:
        activation = _ACTIVATIONS[self.spec.settings.activation]
        return nn.Sequential(*[layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())])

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
            hidden, state = self._unroll(self.core, hidden, state, ended)
        outputs = self.head.forward(hidden)
        if self.log_std is None and self.value is None:
            return outputs, state
        policy_width = self.spec.actions.logits + self.spec.actions.reals
        parts = [outputs[:, :policy_width]]
        if self.log_std is not None:
            parts.append(self.log_std.expand(outputs.shape[0], -1))
        parts.append(outputs[:, policy_width:] if self.value is None else self.value(features))
        return torch.cat(parts, 1), state

    @staticmethod
    def _unroll(
        core: nn.LSTMCell, inputs: torch.Tensor, state: torch.Tensor, ended: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if ended is None:
            hidden, cell = core(inputs, (state[:, 0], state[:, 1]))
            return hidden, torch.stack([hidden, cell], 1)
        steps = []
        for step_inputs, step_ended in zip(inputs.unflatten(0, ended.shape), ended):
            hidden, state = Model._unroll(core, step_inputs, state, None)
            state = state * ~step_ended[:, None, None]
            steps.append(hidden)
        return torch.cat(steps), state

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

    def set_normalizer(self, normalizer: Moments | None) -> None:
        if normalizer is not None and isinstance(self.encoder, LeafEncoder):
            shift, scale = shift_and_scale(normalizer)
            self.encoder.shift.copy_(torch.from_numpy(shift))
            self.encoder.scale.copy_(torch.from_numpy(scale))

    def load(self, weights: Weights) -> None:
        if self.flat.device.type == "cpu":
            self.flat.numpy()[:] = weights["parameters"]
        else:
            self.flat.copy_(to_tensor(weights["parameters"]))
        for name, values in weights["buffers"].items():
            self.get_buffer(name).copy_(to_tensor(values))
        self.set_normalizer(weights["normalizer"])


class TorchNetwork:
    """The `Network` that runs the PyTorch model."""

    def __init__(self, spec: ModelSpec) -> None:
        self.model = Model(spec)
        self.load = self.model.load

    def forward(self, observations: Observations, state: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        with torch.inference_mode():
            outputs, after = self.model(to_tensors(observations), None if state is None else to_tensor(state))
        return outputs.numpy(), None if after is None else after.numpy()
