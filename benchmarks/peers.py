"""One measurement of a peer: `peers.py NAME THREADS` prints its figures. Runs in the peers' environment."""

import importlib
import math
import sys
import time
from functools import partial

import gymnasium
import numpy as np
import psutil
import torch
from grids import breakout
from peer_networks import sb3_grid_network, sb3_recurrent_network, use_grid_network_in_sbx
from tasks import Frames, cartpole, hopper, nested_cartpole, pendulum, rate, replay_items, serve


def sb3_model(algorithm, make, envs, seed=0, in_subprocesses=False, library="stable_baselines3", **settings):
    """Without `make`, on Pong."""
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

    if make is None:
        kind = SubprocVecEnv if in_subprocesses else DummyVecEnv
        vector = VecFrameStack(make_atari_env("ale_py:PongNoFrameskip-v4", envs, seed=0, vec_env_cls=kind), 4)
    else:
        vector = DummyVecEnv([make] * envs)
    policy = {None: "CnnPolicy", cartpole: "MlpPolicy", nested_cartpole: "MultiInputPolicy"}[make]
    return getattr(importlib.import_module(library), algorithm)(policy, vector, seed=seed, **settings)


def sb3(algorithm, make, envs, steps, **settings):
    model = sb3_model(algorithm, make, envs, **settings)
    model.learn(envs * 10)  # the first reset and update belong to start-up
    started, updates_before = time.perf_counter(), model._n_updates
    model.learn(steps, reset_num_timesteps=False)
    figures = {"rate": steps / (time.perf_counter() - started)}
    if algorithm == "DQN":
        figures["samples_per_insert"] = (model._n_updates - updates_before) * model.batch_size / steps
    return figures


def mlp_peer(library, algorithm, make, steps, in_subprocesses=False, first_steps=4096, **settings):
    """Stable-Baselines3, sb3-contrib or SBX on 16 envs. The first steps, in which JAX compiles, are not timed."""
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    vector = (SubprocVecEnv if in_subprocesses else DummyVecEnv)([make] * 16)
    kind = getattr(importlib.import_module(library), algorithm)
    policy = "MlpLstmPolicy" if algorithm == "RecurrentPPO" else "MlpPolicy"
    model = kind(policy, vector, seed=0, **{"policy_kwargs": {"net_arch": [64, 64]}, **settings})
    model.learn(first_steps)
    started = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    measured = steps / (time.perf_counter() - started)
    vector.close()
    return measured


def sbx_grid(steps, **settings):
    use_grid_network_in_sbx()
    return mlp_peer("sbx", "DQN", breakout, steps, **settings)


def process_seconds():
    return time.time() - psutil.Process().create_time()


def sac_solve(seed):
    """RL Zoo's SAC on Pendulum, until 10 greedy episodes average −200. They are played every 500 steps with the clock
    stopped. Training counts from after the first updates, in which JAX compiles."""
    from sbx import SAC
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model = SAC("MlpPolicy", pendulum(), learning_rate=1e-3, seed=seed)
    judge, seconds = make_vec_env(pendulum, 10, 1000 + 10 * seed), 0.0
    model.learn(110)
    start_up_seconds = process_seconds()
    while evaluate_policy(model, judge, 10)[0] < -200:
        started = time.perf_counter()
        model.learn(500, reset_num_timesteps=False)
        seconds += time.perf_counter() - started
    return {"seconds": seconds, "whole_seconds": start_up_seconds + seconds, "steps": model.num_timesteps}


def cartpole_solve(algorithm, envs, most_steps, seed, **settings):
    """Until 10 greedy episodes average 475. They are played every 1,000 steps, with the clock stopped."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model, judge = sb3_model(algorithm, cartpole, envs, seed, **settings), make_vec_env(cartpole, 10, 1000 + 10 * seed)
    pauses, means = [], [0]

    def goes_on(*_):
        if model.num_timesteps % 1000 == 0:
            paused = time.perf_counter()
            means.append(evaluate_policy(model, judge, 10)[0])
            pauses.append(time.perf_counter() - paused)
        return means[-1] < 475

    started = time.perf_counter()
    model.learn(most_steps, goes_on)
    figures = {
        "seconds": time.perf_counter() - started - sum(pauses),
        "whole_seconds": process_seconds() - sum(pauses),
        "steps": model.num_timesteps,
    }
    return figures if means[-1] >= 475 else dict.fromkeys(figures, math.inf)


def tianshou_dqn():
    from tianshou.algorithm import DQN
    from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.utils.net.common import Net
    from tianshou.utils.torch_utils import policy_within_training_step

    model = Net(state_shape=(4,), action_shape=2, hidden_sizes=[64, 64])
    policy = DiscreteQLearningPolicy(model=model, action_space=cartpole().action_space, eps_training=0.1)
    learner = DQN(policy=policy, optim=AdamOptimizerFactory(lr=1e-3), n_step_return_horizon=3, target_update_freq=100)
    replay = VectorReplayBuffer(20_000, 16)
    collector = Collector(learner, DummyVectorEnv([cartpole] * 16), replay, exploration_noise=True)
    collector.reset()

    def cycle():
        collector.collect(n_step=64)
        for _ in range(16):
            learner.update(buffer=replay, sample_size=64)

    with policy_within_training_step(policy):
        return {"rate": rate(cycle, 64), "samples_per_insert": 16}


def rllib(name):
    import ray
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.algorithms.impala import IMPALAConfig

    ray.init("local", include_dashboard=False)
    if name == "dqn":
        config = DQNConfig().env_runners(num_env_runners=0, num_envs_per_env_runner=16, rollout_fragment_length=4)
        config.training(train_batch_size_per_learner=64, n_step=3, training_intensity=16)
        config.training(num_steps_sampled_before_learning_starts=100)
    else:  # RLlib has no A3C any more; this is its nearest, at its own batch size
        config = IMPALAConfig().env_runners(num_env_runners=1, num_envs_per_env_runner=32).learners(num_learners=0)
    config.environment("CartPole-v1").reporting(min_time_s_per_iteration=2, min_sample_timesteps_per_iteration=0)
    algorithm = config.rl_module(model_config={"fcnet_hiddens": [64, 64]}).build_algo()

    def totals():
        while "num_env_steps_sampled_lifetime" not in (result := algorithm.train()).get("env_runners", {}):
            pass  # IMPALA's first reports are empty
        steps = result["env_runners"]["num_env_steps_sampled_lifetime"]
        samples = result["learners"]["__all_modules__"]["num_env_steps_trained_lifetime"] if name == "dqn" else 0
        return np.array([time.perf_counter(), steps, samples])

    first, _, last = totals(), totals(), totals()
    seconds, steps, samples = (last - first).tolist()
    algorithm.stop()
    ray.shutdown()
    return {"rate": steps / seconds, "samples_per_insert": samples / steps}


def cpprb_replay():
    import cpprb

    items = replay_items(2**20)
    fields = {name: {"shape": array.shape[1:] or 1, "dtype": array.dtype} for name, array in items.items()}
    replay, errors = cpprb.PrioritizedReplayBuffer(2**20, fields, alpha=0.6), np.random.default_rng(0).random(512)
    replay.add(**items)
    return rate(lambda: replay.update_priorities(replay.sample(512, beta=0.4)["indexes"], errors), 512)


def tianshou_replay():
    from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer

    items = Batch(replay_items(2**20))
    replay = PrioritizedReplayBuffer(2**20, alpha=0.6, beta=0.4)
    replay.update(ReplayBuffer.from_data(done=items.terminated, **items))
    assert len(replay) == 2**20
    errors = np.random.default_rng(0).random(512)
    return rate(lambda: replay.update_weight(replay.sample(512)[1], errors), 512)


def gymnasium_vector(make, shared_memory):
    envs = gymnasium.vector.AsyncVectorEnv([make] * 8, shared_memory=shared_memory)
    envs.reset(seed=0)
    measured = rate(partial(envs.step, np.arange(8) % 2), 8)
    envs.close()
    return measured


def gymnasium_in_one_process(make):
    envs = gymnasium.vector.SyncVectorEnv([make] * 8)
    envs.reset(seed=0)
    return rate(partial(envs.step, np.arange(8) % 2), 8)


def tianshou_vector(make):
    from tianshou.env import ShmemVectorEnv

    envs, actions = ShmemVectorEnv([make] * 8), np.arange(8) % 2

    def step():
        _, _, terminated, truncated, _ = envs.step(actions)
        if (ended := terminated | truncated).any():
            envs.reset(np.flatnonzero(ended))

    envs.reset()
    measured = rate(step, 8)
    envs.close()
    return measured


EVERY_STEP = {"train_freq": 1, "buffer_size": 20_000}
# As many updates in one call as raylearn makes, after as many steps of the 16 envs as earn them.
SMALL = {"buffer_size": 20_000, "train_freq": 64, "gradient_steps": 256, "batch_size": 64, "n_steps": 3}
SMALL |= {"learning_starts": 100}
WIDE = {"policy_kwargs": {"net_arch": [256, 256]}}
# RL Zoo's, with twice its 50,000 steps allowed and the same fall of ε.
ZOO_DQN = {"learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000, "learning_starts": 1000, **WIDE}
ZOO_DQN |= {"target_update_interval": 10, "train_freq": 256, "gradient_steps": 128}
ZOO_DQN |= {"exploration_fraction": 0.08, "exploration_final_eps": 0.04, "library": "sbx"}
PPO = {"n_steps": 128, "n_epochs": 10, "batch_size": 64}
GRID = {**SMALL, "train_freq": 32, "gradient_steps": 128, "batch_size": 32, "first_steps": 1024}
PIXELS = {**EVERY_STEP, "gradient_steps": 2, "learning_starts": 32}
RECURRENT = {**PPO, "batch_size": 128, **sb3_recurrent_network}
SAC = {**EVERY_STEP, **WIDE, "batch_size": 256, "gradient_steps": 16, "learning_starts": 32, "first_steps": 96}
MEASUREMENTS = {
    "sbx-dqn-grid": partial(sbx_grid, 7168, **GRID),
    "sb3-dqn-grid": partial(mlp_peer, "stable_baselines3", "DQN", breakout, 5120, **GRID, **sb3_grid_network),
    "contrib-ppo-recurrent": partial(
        mlp_peer, "sb3_contrib", "RecurrentPPO", cartpole, 4096, first_steps=2048, **RECURRENT
    ),
    "sbx-sac-pendulum": partial(mlp_peer, "sbx", "SAC", pendulum, 800, **SAC),
    "sb3-sac-pendulum": partial(mlp_peer, "stable_baselines3", "SAC", pendulum, 320, **SAC),
    "sb3-a2c-pixels-subprocesses": partial(sb3, "A2C", None, 16, 3200, in_subprocesses=True),
    **{f"sbx-sac-solve-{seed}": partial(sac_solve, seed) for seed in range(100)},
    "sbx-dqn-small": partial(mlp_peer, "sbx", "DQN", cartpole, 102_400, **SMALL),
    "sbx-dqn-wide": partial(mlp_peer, "sbx", "DQN", cartpole, 25_600, **SMALL, **WIDE),
    "sbx-ppo-small": partial(mlp_peer, "sbx", "PPO", cartpole, 40_960, **PPO),
    "sb3-ppo-small": partial(mlp_peer, "stable_baselines3", "PPO", cartpole, 16_384, **PPO),
    "sbx-ppo-hopper": partial(mlp_peer, "sbx", "PPO", hopper, 24_576, **PPO),
    "sbx-ppo-hopper-subprocesses": partial(mlp_peer, "sbx", "PPO", hopper, 24_576, True, **PPO),
    "sb3-ppo-hopper": partial(mlp_peer, "stable_baselines3", "PPO", hopper, 12_288, **PPO),
    "sb3-dqn-small": partial(sb3, "DQN", cartpole, 16, 10_240, **SMALL),
    "sb3-dqn-wide": partial(sb3, "DQN", cartpole, 16, 5120, **SMALL, **WIDE),
    "sb3-dqn-nested": partial(sb3, "DQN", nested_cartpole, 16, 6144, **{**SMALL, "n_steps": 1}),  # its limit for a Dict
    "sb3-a2c-small": partial(sb3, "A2C", cartpole, 8, 24_000),
    "sb3-dqn-pixels": partial(sb3, "DQN", None, 8, 800, **PIXELS),
    "sbx-dqn-pixels": partial(sb3, "DQN", None, 8, 800, **PIXELS, library="sbx"),
    "sb3-a2c-pixels": partial(sb3, "A2C", None, 16, 3200),
    **{f"sbx-dqn-solve-{seed}": partial(cartpole_solve, "DQN", 1, 100_000, seed, **ZOO_DQN) for seed in range(100)},
    **{f"sb3-a2c-solve-{seed}": partial(cartpole_solve, "A2C", 8, 500_000, seed) for seed in range(100)},
    "tianshou-dqn-small": tianshou_dqn,
    "rllib-dqn-small": partial(rllib, "dqn"),
    "rllib-impala-small": partial(rllib, "impala"),
    "cpprb-replay": cpprb_replay,
    "tianshou-replay": tianshou_replay,
    "gymnasium-sync-light": partial(gymnasium_in_one_process, cartpole),
    "gymnasium-light": partial(gymnasium_vector, cartpole, False),
    "gymnasium-shared-light": partial(gymnasium_vector, cartpole, True),
    "tianshou-light": partial(tianshou_vector, cartpole),
    "gymnasium-shared-frames": partial(gymnasium_vector, Frames, True),
    "tianshou-frames": partial(tianshou_vector, Frames),
}

if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[2]))
    serve(MEASUREMENTS)
