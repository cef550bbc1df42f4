"""A small CNN that is shown what moved. configs/pong_a3c.yaml names it as its `model.encoder`."""

import torch
from torch import nn


class MotionEncoder(nn.Module):
    """Takes a stack of two grey frames. A ball of a pixel or two is faint in a frame, and stands alone in
    the difference between frames."""

    def __init__(self, observation_space):
        super().__init__()
        self.layers = nn.Sequential()
        for inputs, outputs, kernel in ((2, 16, 4), (16, 32, 3), (32, 32, 3)):
            convolution = nn.Conv2d(inputs, outputs, kernel, stride=2, padding=1)
            nn.init.orthogonal_(convolution.weight, 2**0.5)
            nn.init.zeros_(convolution.bias)
            self.layers.extend([convolution, nn.ReLU(inplace=True)])

    def forward(self, frames):
        before, now = frames.float().unbind(1)
        contrast = now - now.mean((1, 2), keepdim=True)
        pixels = torch.stack([contrast / 64, (now - before) / 16], 3)  # channels last runs fastest
        return self.layers(pixels.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)
