"""What each compiled layer gains: the CPU time of a DQN update, on one thread, against PyTorch's."""

import statistics
import time

import gymnasium
import numpy as np
import torch  # noqa: F401  # so that the limit on threads reaches it
from grids import breakout
from tasks import Frames

import raylearn
from raylearn.config.planning import Planner
from raylearn.config.survey import EnvSurvey
from raylearn.core.calls import Payload
from raylearn.core.interfaces import Clock
from raylearn.core.machine import limited_threads, reuse_freed_memory
from raylearn.models.compiled import encoders
from raylearn.replay.shard import ReplayShard

UPDATES, ROUNDS = 8, 5
NATURE = "model.conv=[[32,8,4],[64,4,2],[64,3,1]] model.hidden=[512] learner.batch_size=32"


class Noise(Frames):
    """Every pixel changes at each step."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)

    def step(self, action):
        self.frame = self.np_random.integers(0, 256, self.frame.shape, np.uint8)
        return super().step(action)


CASES = {
    "64×64": ("CartPole-v1", "model.layer_norm=false"),
    "with layer norm": ("CartPole-v1", "model.layer_norm=true"),
    "with two streams of 64": ("CartPole-v1", "dqn.stream_width=64 model.layer_norm=false"),
    "an LSTM of 64": ("CartPole-v1", "model.lstm=64"),
    "one-hot: Taxi": ("Taxi-v4", ""),
    "sparse: MinAtar, flattened": (breakout, "model.images=[]"),
    "a convolution: MinAtar": (breakout, ""),
    "the default CNN: Pong": ("PongNoFrameskip-v4", ""),
    "the Nature CNN: Pong": ("PongNoFrameskip-v4", NATURE),
    "the Nature CNN: noise": (Noise, NATURE),
}


def timer(env, overrides, compiled):
    """Returns a function that measures the seconds of an update, on what a worker has played."""
    settings = {"env": env, "runtime": "local", "model.compiled": compiled, "replay.capacity": 10_000}
    plan = Planner(EnvSurvey(raylearn.load_config(settings, *overrides.split()))).resolve(2).plan
    learner, items = plan.make_learner(0), plan.make_parts().items(plan.task)
    worked = plan.make_worker(0, 0).work([learner.weights().weights], 2048, Clock(0))
    learner.merge_stats(worked.stats.content)
    count = UPDATES * items.minibatch_items(plan.learner.batch_size)
    drawn = ReplayShard(plan.replay, items.layout, 0).exchange([worked.block], [], count, 0).drawn.content

    def measure():
        started = time.process_time()
        learner.learn([Payload(drawn)], [], Clock(0))
        return (time.process_time() - started) / UPDATES

    measure()
    return measure


def without_sparse_layer(env, overrides):
    usual, encoders._FEWEST_SPARSE_FEATURES = encoders._FEWEST_SPARSE_FEATURES, np.inf
    measure = timer(env, overrides, True)
    encoders._FEWEST_SPARSE_FEATURES = usual
    return measure


if __name__ == "__main__":
    reuse_freed_memory()
    print("| model | compiled, µs | against PyTorch | against a compiled dense layer |\n" + "| --- " * 4 + "|")
    for name, case in CASES.items():
        timers = [timer(*case, True), timer(*case, False)]
        timers += [without_sparse_layer(*case)] if name.startswith(("one-hot", "sparse")) else []
        with limited_threads(1):
            own, *others = np.transpose([[measure() for measure in timers] for _ in range(ROUNDS)])
        gains = [f"{statistics.median(other / own):.1f}×" for other in others]
        print(f"| {name} | {1e6 * statistics.median(own):,.0f} | {gains[0]} | {''.join(gains[1:])} |", flush=True)
