"""Encoders that supply logits or Q-values themselves."""

import torch
from torch import nn


class Prices(nn.Module):
    """Scores each offer by its price, whatever the sign."""

    def __init__(self, space, as_pair=True):
        super().__init__()
        self.weight, self.as_pair = nn.Parameter(torch.tensor(0.1)), as_pair

    def forward(self, observations):
        rows, _ = observations["offers"]
        return (observations["sign"], self.weight * (rows[:, :, 0] - 100)) if self.as_pair else observations["sign"]


class Table(nn.Module):
    """The same learned logits for every observation."""

    def __init__(self, space, logits):
        super().__init__()
        self.logits = nn.Parameter(torch.tensor(logits))

    def forward(self, observations):
        return observations, self.logits.expand(observations.shape[0], -1)


class Seen(nn.Module):
    """Keeps what it was last given."""

    def __init__(self, space):
        super().__init__()

    def forward(self, observations):
        self.latest = observations
        return observations["sign"]
