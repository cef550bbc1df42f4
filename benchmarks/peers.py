"""One measurement of a peer: `peers.py NAME THREADS` prints a rate. Runs in the peers' environment."""

import sys
import time
from functools import partial

import gymnasium
import numpy as np
import torch
from tasks import Frames, cartpole, rate, replay_items


def sb3(algorithm, pixels, envs, steps, **settings):
    import stable_baselines3
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

    if pixels:
        import ale_py  # noqa: F401

        vector = VecFrameStack(make_atari_env("PongNoFrameskip-v4", envs, seed=0), 4)
    else:
        vector = DummyVecEnv([cartpole] * envs)
    model = getattr(stable_baselines3, algorithm)("CnnPolicy" if pixels else "MlpPolicy", vector, seed=0, **settings)
    model.learn(envs * 5)  # the first reset belongs to start-up
    started = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.perf_counter() - started)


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


DQN = {"train_freq": 1, "buffer_size": 20_000}
MEASUREMENTS = {
    "sb3-dqn-small": partial(
        sb3, "DQN", False, 16, 16_000, **DQN, batch_size=64, gradient_steps=4, n_steps=3, learning_starts=100
    ),
    "sb3-a2c-small": partial(sb3, "A2C", False, 8, 24_000),
    "sb3-dqn-pixels": partial(sb3, "DQN", True, 8, 1200, **DQN, batch_size=32, gradient_steps=2, learning_starts=32),
    "sb3-a2c-pixels": partial(sb3, "A2C", True, 16, 4000),
    "tianshou-replay": tianshou_replay,
    "gymnasium-light": partial(gymnasium_vector, cartpole, False),
    "gymnasium-shared-light": partial(gymnasium_vector, cartpole, True),
    "tianshou-light": partial(tianshou_vector, cartpole),
    "gymnasium-shared-frames": partial(gymnasium_vector, Frames, True),
    "tianshou-frames": partial(tianshou_vector, Frames),
}

if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[2]))
    print(MEASUREMENTS[sys.argv[1]]())
