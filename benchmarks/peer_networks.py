"""raylearn's networks, for the peers. Their convolution has no padding, as in MinAtar's paper, which is less work."""

from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class _GridFeatures(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, features_dim=16 * 8 * 8)
        self.convolution = nn.Conv2d(space.shape[2], 16, 3)

    def forward(self, grids):
        return self.convolution(grids.permute(0, 3, 1, 2)).relu().permute(0, 2, 3, 1).flatten(1)


class _OneLayer(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, features_dim=64)
        self.layer = nn.Linear(space.shape[0], 64)

    def forward(self, numbers):
        return self.layer(numbers).tanh()


sb3_grid_network = {"policy_kwargs": {"features_extractor_class": _GridFeatures, "net_arch": [128]}}
_SHARED_LSTM = {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False}
sb3_recurrent_network = {"policy_kwargs": {"features_extractor_class": _OneLayer, "net_arch": [], **_SHARED_LSTM}}


def use_grid_network_in_sbx():
    """It has no setting for a network of one's own."""
    import sbx.dqn.policies
    from flax import linen

    class GridNetwork(linen.Module):
        n_actions: int

        @linen.compact
        def __call__(self, grids):
            features = linen.relu(linen.Conv(16, (3, 3), padding="VALID")(grids.astype("float32")))
            return linen.Dense(self.n_actions)(linen.relu(linen.Dense(128)(features.reshape(len(grids), -1))))

    sbx.dqn.policies.QNetwork = lambda n_actions, **_: GridNetwork(n_actions)
