"""Running an LSTM whose state is [envs, 2, width]."""

from itertools import pairwise

import torch
from torch import nn


def step(core: nn.LSTM, inputs: torch.Tensor, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For one step the bare cell takes a third of the module's time."""
    hidden, cell = torch.lstm_cell(inputs, (state[:, 0], state[:, 1]), *core.parameters())
    return hidden, torch.stack([hidden, cell], 1)


def unroll(
    core: nn.LSTM, inputs: torch.Tensor, state: torch.Tensor, ended: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """An env's state is zeroed after each step that `ended` [time, envs] marks."""
    if inputs.is_cpu:
        return _by_stretches(core, inputs, state, ended)
    return _by_steps(core, inputs, state, ended)


def _by_steps(
    core: nn.LSTM, inputs: torch.Tensor, state: torch.Tensor, ended: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The same operations wherever episodes end, so that nothing waits for a GPU, and a graph can hold them."""
    hidden, cell = state[:, 0].contiguous(), state[:, 1].contiguous()
    outputs = []
    for now, goes_on in zip(inputs.unflatten(0, ended.shape), ~ended[:, :, None]):
        hidden, cell = torch.lstm_cell(now, (hidden, cell), *core.parameters())
        outputs.append(hidden)
        hidden, cell = hidden * goes_on, cell * goes_on
    return torch.cat(outputs), torch.stack([hidden, cell], 1)


def _by_stretches(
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
