"""One measurement of raylearn: `ours.py NAME` prints its figures."""

import os
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from common import trained
from grids import breakout
from tasks import Frames, Uneven, cartpole, nested_cartpole, rate, replay_items, serve

from raylearn.envs import VectorEnv
from raylearn.exploration import Exploration
from raylearn.replay import PrioritizedReplay

NO_COMPRESSION = "from raylearn.core import compression; compression._SMALLEST_BYTES = float('inf')"


def training(env, overrides):
    with trained({"env": env, "evaluation": {"episodes": 0}}, *overrides.split()) as result:
        summary = result.summary
    return {
        "rate": summary["steps"] / summary["train_seconds"],
        "samples_per_insert": summary.get("samples_per_insert"),
        "busy": summary["busy"],
    }


def without_compression(measurement):
    """The actors are other processes, so Python tells each as it starts."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(NO_COMPRESSION)
        os.environ["PYTHONPATH"] = folder
        return MEASUREMENTS[measurement]()


def replay(capacity):
    buffer, errors = PrioritizedReplay(capacity), np.random.default_rng(0).random(512)
    items = replay_items(2**20)
    while len(buffer) < capacity:
        buffer.add(items)
    return rate(lambda: buffer.update_priorities(buffer.sample(512).ids, errors), 512)


def vector(make, backend, processes=8):
    """The peers have a process for each env, or none."""
    with closing(VectorEnv([make] * 8, backend, processes=processes)) as envs:
        envs.reset(seed=0)
        return rate(partial(envs.step, np.arange(8) % 2), 8)


class InlineLadder(Exploration):
    """The ε ladder in bare NumPy, with no framework switch and no log-probabilities."""

    def setup(self):
        self.generator = np.random.default_rng(self.seed)
        self.epsilons = 0.4 ** (1 + 7 * np.arange(16) / 15)

    def get_exploration_action(self, *, action_distribution, timestep, explore=True):
        draws = self.generator.random((2, 16))
        return np.where(draws[0] < self.epsilons, draws[1] < 0.5, action_distribution.logits.argmax(1)), draws[0]


DQN = "rollout.workers=1 rollout.envs_per_worker=16 rollout.block_steps=1024 replay.samples_per_insert=16"
DQN += " replay.warmup=1000 dqn.target_every=100 dqn.munchausen=false model.layer_norm=false"
A3C = "algorithm=a3c rollout.envs_per_worker=8 a3c.rollout_steps=5 model.activation=tanh"
PPO = "algorithm=ppo rollout.workers=2 rollout.envs_per_worker=8 ppo.rollout_steps=128"
PPO += " ppo.epochs=10 learner.batch_size=64"
RECURRENT = "model.lstm=64 model.hidden=[64] rollout.block_steps=1024 learner.batch_size=128"
GRID = "model.conv=[[16,3,1]] model.hidden=[128] learner.batch_size=32 replay.samples_per_insert=8"
GRID += " dqn.double=false learner.updates_per_call=128 rollout.block_steps=512"
SAC = "algorithm=sac model.hidden=[256,256] learner.batch_size=256 replay.samples_per_insert=256 sac.n_step=1"
SAC += " rollout.envs_per_worker=16 rollout.block_steps=64 replay.warmup=0"
NATURE = "model.conv=[[32,8,4],[64,4,2],[64,3,1]] model.hidden=[512] model.normalize_images=false"
DQN_PONG = "rollout.workers=1 rollout.envs_per_worker=8 dqn.double=false replay.capacity=20000 replay.warmup=32"
DQN_PONG += f" rollout.block_steps=128 dqn.target_every=1000 learner.batch_size=32 replay.samples_per_insert=8 {NATURE}"
A3C_PONG = f"algorithm=a3c {NATURE} rollout.envs_per_worker=16 a3c.rollout_steps=5 a3c.sharing=memory"
UNEVEN = "rollout.workers=1 rollout.envs_per_worker=8 rollout.vector=shared_memory rollout.processes=8 stop.seconds=4"
UNEVEN += " rollout.block_steps=1024 replay.samples_per_insert=16 replay.warmup=1000"
small, pong = partial(partial, training, "CartPole-v1"), partial(partial, training, "PongNoFrameskip-v4")
MEASUREMENTS = {
    "dqn-small": small(f"{DQN} stop.steps=1.5e5"),
    "dqn-small-pytorch": small(f"{DQN} stop.steps=4e4 model.compiled=false"),
    "dqn-small-bare-ladder": small(f"{DQN} stop.steps=1.5e5 exploration.type=__main__:InlineLadder"),
    "dqn-wide": small(f"{DQN} stop.steps=4e4 model.hidden=[256,256]"),
    "dqn-nested": partial(training, nested_cartpole, f"{DQN} stop.steps=1.2e5"),
    "a3c-small-memory": small(f"{A3C} stop.steps=2.5e5 a3c.sharing=memory"),
    "a3c-small-learner": small(f"{A3C} stop.steps=1e5"),
    "ppo-small": small(f"{PPO} stop.steps=204800"),
    "ppo-small-synchronous": small(f"{PPO} stop.steps=204800 ppo.max_lag=0"),
    "ppo-hopper": partial(training, "Hopper-v5", f"{PPO} stop.steps=102400"),
    "ppo-hopper-synchronous": partial(training, "Hopper-v5", f"{PPO} stop.steps=102400 ppo.max_lag=0"),
    "ppo-recurrent": small(f"{PPO} {RECURRENT} stop.steps=61440"),
    "sac-pendulum": partial(training, "Pendulum-v1", f"{SAC} stop.steps=2000"),
    "dqn-grid": partial(training, breakout, f"{DQN} {GRID} stop.steps=3e4"),
    "dqn-default-cartpole": small("stop.seconds=6 stop.steps=1e6"),
    "dqn-default-grid": partial(training, breakout, "stop.seconds=10 stop.steps=1e6"),
    "dqn-pixels": pong(f"{DQN_PONG} stop.steps=3000"),
    "dqn-pixels-uncompressed": partial(without_compression, "dqn-pixels"),
    "a3c-pixels": pong(f"{A3C_PONG} stop.steps=12000"),
    "replay": partial(replay, 2**20),
    "replay-tenfold": partial(replay, 10 * 2**20),
    "vector-light": partial(vector, cartpole, "shared_memory"),
    "vector-light-per-core": partial(vector, cartpole, "shared_memory", processes=None),
    "vector-light-inline": partial(vector, cartpole, "inline"),
    "vector-frames": partial(vector, Frames, "shared_memory"),
    "uneven-synchronous": partial(training, Uneven, UNEVEN),
    "uneven-asynchronous": partial(training, Uneven, f"{UNEVEN} rollout.ready_envs=2"),
}

if __name__ == "__main__":
    serve(MEASUREMENTS)
