"""sb3-contrib's MaskablePPO with a pointer head, on dispatch: `pointer_peer.py RECIPE SEED SECONDS`.

It runs in the peers' environment. Its weights stay in memory after each round and are scored once the time is up, so
it pays for neither saving nor evaluation. It prints the seconds from its start until it first had the goal's score.
"""

import json
import sys
import time
from copy import deepcopy

import psutil
import torch
from dispatch import FEATURES, RACE_GOAL, Dispatch, score
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.policies import MaskableMultiInputActorCriticPolicy
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

STARTED_AT = psutil.Process().create_time()
WIDTH = 32
ROW_UNITS, SHOP_UNITS = torch.tensor([30.0, 100, 2, 25, 1, 1, 1]), torch.tensor([10.0, 300, 30])
"""Its own normalizer would give each slot other statistics, so the features get scales that were chosen for them."""
RECIPES = {
    "usual": {"n_steps": 128, "batch_size": 64, "learning_rate": 3e-4},
    "quick": {"n_steps": 64, "batch_size": 128, "learning_rate": 3e-3},
    "quicker": {"n_steps": 32, "batch_size": 128, "learning_rate": 3e-3, "n_epochs": 4},
    "quickest": {"n_steps": 32, "batch_size": 128, "learning_rate": 1e-2, "n_epochs": 4},
}


class Untouched(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, features_dim=1)

    def forward(self, observations):
        return observations


class PointerNetwork(nn.Module):
    """A layer on each row, the mean over rows appended to each, and a small network that gives each row's logit."""

    latent_dim_pi, latent_dim_vf = Dispatch().slots, 64

    def __init__(self):
        super().__init__()
        self.rows = nn.Sequential(nn.Linear(FEATURES, WIDTH), nn.ReLU())
        self.logits = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))
        self.value = nn.Sequential(nn.Linear(WIDTH + len(SHOP_UNITS), self.latent_dim_vf), nn.Tanh())

    def forward(self, observations):
        present = observations["action_mask"][:, :, None]
        rows = self.rows(observations["jobs"] / ROW_UNITS)
        mean = (rows * present).sum(1) / present.sum(1).clamp(min=1)
        logits = self.logits(torch.cat([rows, mean[:, None].expand_as(rows)], 2))[:, :, 0]
        return logits, self.value(torch.cat([mean, observations["shop"] / SHOP_UNITS], 1))

    def forward_actor(self, observations):
        return self(observations)[0]

    def forward_critic(self, observations):
        return self(observations)[1]


class PointerPolicy(MaskableMultiInputActorCriticPolicy):
    def _build_mlp_extractor(self):
        self.mlp_extractor = PointerNetwork()

    def _build(self, lr_schedule):
        super()._build(lr_schedule)
        self.action_net = nn.Identity()
        self.mlp_extractor.logits[-1].weight.data *= 0.01


class Keeper(BaseCallback):
    def __init__(self, seconds):
        super().__init__()
        self.seconds, self.kept = seconds, []

    def _on_rollout_start(self):
        self.kept.append((time.time() - STARTED_AT, self.num_timesteps, deepcopy(self.model.policy.mlp_extractor)))

    def _on_step(self):
        return time.time() - STARTED_AT < self.seconds


@torch.no_grad()
def scored(network):
    def act(observation, info):
        logits = network.forward_actor({key: torch.tensor(value).float()[None] for key, value in observation.items()})
        return int(logits[0].masked_fill(torch.tensor(observation["action_mask"] == 0), -torch.inf).argmax())

    return score(act)


def main(recipe, seed, seconds):
    torch.set_num_threads(1)  # two are slower at these sizes
    envs = VecNormalize(DummyVecEnv([Dispatch] * 16), norm_obs=False)
    model = MaskablePPO(
        PointerPolicy, envs, seed=int(seed), policy_kwargs={"features_extractor_class": Untouched}, **RECIPES[recipe]
    )
    keeper = Keeper(float(seconds))
    model.learn(10**9, callback=keeper)
    reached = next(((at, steps) for at, steps, network in keeper.kept if scored(network) >= RACE_GOAL), (None, None))
    print(json.dumps(dict(zip(("seconds", "steps"), reached))))


if __name__ == "__main__":
    main(*sys.argv[1:])
