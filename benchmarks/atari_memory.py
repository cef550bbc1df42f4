"""The replay actor's resident memory per Atari transition. Needs about 8 GB.

A worker plays 2,048 steps of Pong, and its blocks are inserted over and over, each time as a new
worker's. Nothing is compressed, so what the frames show makes no difference.
"""

import os
from functools import partial

import psutil
from common import one_ray

import raylearn
from raylearn.algorithms.dqn.learner import DQNLearner
from raylearn.algorithms.dqn.worker import DQNWorker
from raylearn.core.interfaces import Placement
from raylearn.experiment.planning import Planner
from raylearn.replay.shard import ReplayShard
from raylearn.runtime.ray.runtime import RayRuntime
from raylearn.runtime.settings import RaySettings


class Measured(ReplayShard):
    def resident_bytes(self):
        return psutil.Process(os.getpid()).memory_info().rss


def ask(runtime, actor, *call, payloads=0):
    return runtime.get(runtime.call(actor, *call, payloads=payloads))[0]


if __name__ == "__main__":
    config = raylearn.load_config({"env": "ALE/Pong-v5", "deterministic": True, "replay.capacity": 1_000_000})
    plan = Planner(config).resolve(2, 0).plan
    worker, weights = DQNWorker(plan, 0, 0), DQNLearner(plan, 0).weights()[1]
    blocks = [worker.work(weights, 128, 0)[1] for _ in range(16)]
    with one_ray():
        runtime = RayRuntime(RaySettings(), "memory")
        for capacity in (100_000, 1_000_000):
            settings = plan.replay.model_copy(update={"capacity": capacity})
            build = partial(Measured, settings, plan.task.model.observations, True, 0)
            actor, _, _ = runtime.spawn(f"replay-{capacity}", build, Placement())
            empty = ask(runtime, actor, "resident_bytes")
            for stream in range(round(1.1 * capacity / 2048)):
                for block in blocks:
                    renamed = block._replace(frames=block.frames._replace(stream=stream))
                    status = ask(runtime, actor, "exchange", 0, 0, renamed, payloads=1)
            full = ask(runtime, actor, "resident_bytes")
            print(
                f"{status.size:,} transitions: {full / 1e6:,.0f} MB resident, {empty / 1e6:,.0f} MB when empty; "
                f"{full / status.size:,.0f} bytes each in all, {(full - empty) / status.size:,.0f} of growth"
            )
            runtime.kill(actor)
