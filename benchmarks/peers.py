"""One measurement of a peer: `peers.py NAME THREADS` prints its figures. Runs in the peers' environment."""

import importlib
import sys
import time
from functools import partial

import numpy as np
import torch
from peer_networks import sb3_recurrent_network
from tasks import cartpole, pendulum, serve


def sb3_model(algorithm, make, envs, library="stable_baselines3", **settings):
    """Without `make`, on Pong."""
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

    if make is None:
        vector = VecFrameStack(make_atari_env("ale_py:PongNoFrameskip-v4", envs, seed=0), 4)
    else:
        vector = DummyVecEnv([make] * envs)
    policy = {None: "CnnPolicy", cartpole: "MlpPolicy"}[make]
    return getattr(importlib.import_module(library), algorithm)(policy, vector, seed=0, **settings)


def sb3(algorithm, make, envs, steps, **settings):
    model = sb3_model(algorithm, make, envs, **settings)
    model.learn(envs * 10)  # the first reset and update belong to start-up
    started, updates_before = time.perf_counter(), model._n_updates
    model.learn(steps, reset_num_timesteps=False)
    figures = {"rate": steps / (time.perf_counter() - started)}
    if algorithm == "DQN":
        figures["samples_per_insert"] = (model._n_updates - updates_before) * model.batch_size / steps
    return figures


def mlp_peer(library, algorithm, make, steps, first_steps=4096, **settings):
    """Stable-Baselines3, sb3-contrib or SBX on 16 envs. The first steps, in which JAX compiles, are not timed."""
    from stable_baselines3.common.vec_env import DummyVecEnv

    vector = DummyVecEnv([make] * 16)
    kind = getattr(importlib.import_module(library), algorithm)
    policy = "MlpLstmPolicy" if algorithm == "RecurrentPPO" else "MlpPolicy"
    model = kind(policy, vector, seed=0, **{"policy_kwargs": {"net_arch": [64, 64]}, **settings})
    model.learn(first_steps)
    started = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    measured = steps / (time.perf_counter() - started)
    vector.close()
    return measured


def rllib_impala():
    """RLlib has no A3C any more. This is its nearest, at its own batch size."""
    import ray
    from ray.rllib.algorithms.impala import IMPALAConfig

    ray.init("local", include_dashboard=False)
    config = IMPALAConfig().env_runners(num_env_runners=1, num_envs_per_env_runner=32).learners(num_learners=0)
    config.environment("CartPole-v1").reporting(min_time_s_per_iteration=2, min_sample_timesteps_per_iteration=0)
    algorithm = config.rl_module(model_config={"fcnet_hiddens": [64, 64]}).build_algo()

    def totals():
        while "num_env_steps_sampled_lifetime" not in (result := algorithm.train()).get("env_runners", {}):
            pass  # its first reports are empty
        return np.array([time.perf_counter(), result["env_runners"]["num_env_steps_sampled_lifetime"]])

    first, _, last = totals(), totals(), totals()
    seconds, steps = (last - first).tolist()
    algorithm.stop()
    ray.shutdown()
    return steps / seconds


# SBX compiles a call's updates into one program. Its DQN is fastest with 256 of them, which raylearn makes too.
SMALL = {"buffer_size": 20_000, "train_freq": 64, "gradient_steps": 256, "batch_size": 64, "n_steps": 3}
SMALL |= {"learning_starts": 100}
WIDE = {"policy_kwargs": {"net_arch": [256, 256]}}
PPO = {"n_steps": 128, "n_epochs": 10, "batch_size": 64}
PIXELS = {"buffer_size": 20_000, "train_freq": 8, "gradient_steps": 16, "learning_starts": 0}
RECURRENT = {**PPO, "batch_size": 128, **sb3_recurrent_network}
SAC = {"buffer_size": 20_000, "train_freq": 16, "gradient_steps": 256, "learning_starts": 32, "first_steps": 512}
MEASUREMENTS = {
    "sbx-dqn-small": partial(mlp_peer, "sbx", "DQN", cartpole, 153_600, **SMALL),
    "sb3-dqn-small": partial(sb3, "DQN", cartpole, 16, 6144, **SMALL),
    "sbx-dqn-wide": partial(mlp_peer, "sbx", "DQN", cartpole, 25_600, **SMALL, **WIDE),
    "sb3-dqn-wide": partial(sb3, "DQN", cartpole, 16, 5120, **SMALL, **WIDE),
    "sbx-dqn-pixels": partial(sb3, "DQN", None, 8, 128, **PIXELS, library="sbx"),
    "sb3-dqn-pixels": partial(sb3, "DQN", None, 8, 640, **PIXELS),
    "sb3-a2c-small": partial(sb3, "A2C", cartpole, 8, 24_000),
    "rllib-impala-small": rllib_impala,
    "sbx-ppo-pendulum": partial(mlp_peer, "sbx", "PPO", pendulum, 20_480, **PPO),
    "contrib-ppo-recurrent": partial(
        mlp_peer, "sb3_contrib", "RecurrentPPO", cartpole, 4096, first_steps=2048, **RECURRENT
    ),
    "sbx-sac-small": partial(mlp_peer, "sbx", "SAC", pendulum, 5120, batch_size=100, **SAC),
    "sbx-sac-wide": partial(mlp_peer, "sbx", "SAC", pendulum, 1536, batch_size=256, **SAC, **WIDE),
}

if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[2]))
    serve(MEASUREMENTS)
