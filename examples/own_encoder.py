"""An encoder of your own.

python -m raylearn.train --env CartPole-v1 model.encoder=examples/own_encoder.py:FourierFeatures
"""

import torch
from torch import nn


class FourierFeatures(nn.Module):
    """Gets the observation space and `model.encoder_kwargs`. `forward` gets a batch of observations,
    nested as in the space and in its dtypes, and returns float32 [batch, features]."""

    def __init__(self, observation_space, frequencies=16):
        super().__init__()
        self.register_buffer("directions", torch.randn(observation_space.shape[0], frequencies))

    def forward(self, observations):
        phases = observations @ self.directions
        return torch.cat([observations, phases.sin(), phases.cos()], dim=1)
