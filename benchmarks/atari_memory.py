"""The replay actor's resident memory per Atari transition. Needs about 8 GB.

A worker plays 2,048 steps of Pong, and its blocks are inserted over and over, each time as a new
worker's. Nothing is compressed, so what the frames show makes no difference.
"""

import os
from functools import partial

import psutil
from common import one_ray

import raylearn
from raylearn.config.planning import Planner
from raylearn.core.calls import Payload, Placement
from raylearn.core.interfaces import Clock
from raylearn.replay.shard import ReplayShard
from raylearn.rollout.transitions import transition_layout
from raylearn.runtime.ray.runtime import RayRuntime
from raylearn.runtime.settings import RaySettings


class Measured(ReplayShard):
    def resident_bytes(self) -> int:
        return psutil.Process(os.getpid()).memory_info().rss

    def insert(self, block) -> int:
        return self.exchange([Payload(block)], [], 0, 0).status.size


def ask(runtime, actor, *call):
    return runtime.get(runtime.call(actor, *call)).result


if __name__ == "__main__":
    config = raylearn.load_config({"env": "ALE/Pong-v5", "deterministic": True, "replay.capacity": 1_000_000})
    plan = Planner(config).resolve(2, 0).plan
    worker, weights = plan.make_worker(0, 0), plan.make_learner(0).weights().weights
    blocks = [worker.work(weights, 128, Clock(0)).block.content for _ in range(16)]
    with one_ray():
        runtime = RayRuntime(RaySettings(), "memory")
        for capacity in (100_000, 1_000_000):
            settings = plan.replay.model_copy(update={"capacity": capacity})
            build = partial(Measured, settings, transition_layout(plan.task), 0)
            actor, _, _ = runtime.spawn(f"replay-{capacity}", build, Placement())
            empty = ask(runtime, actor, Measured.resident_bytes)
            for stream in range(round(1.1 * capacity / 2048)):
                for block in blocks:
                    renamed = block._replace(frames=block.frames._replace(stream=stream))
                    size = ask(runtime, actor, Measured.insert, renamed)
            full = ask(runtime, actor, Measured.resident_bytes)
            print(
                f"{size:,} transitions: {full / 1e6:,.0f} MB resident, {empty / 1e6:,.0f} MB when empty; "
                f"{full / size:,.0f} bytes each in all, {(full - empty) / size:,.0f} of growth"
            )
            runtime.kill(actor)
