"""raylearn's recurrent network, for sb3-contrib."""

from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class _OneLayer(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, features_dim=64)
        self.layer = nn.Linear(space.shape[0], 64)

    def forward(self, numbers):
        return self.layer(numbers).tanh()


_SHARED_LSTM = {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False}
sb3_recurrent_network = {"policy_kwargs": {"features_extractor_class": _OneLayer, "net_arch": [], **_SHARED_LSTM}}
