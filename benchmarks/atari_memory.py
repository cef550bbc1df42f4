"""A replay shard's resident memory for each further Atari transition, and the CPU time that compression takes.

A worker plays 4,096 steps at random, and copies of its blocks are inserted over and over, each time as a new worker's.
"""

import pickle
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import psutil

import raylearn
from raylearn.config.planning import Planner
from raylearn.config.survey import EnvSurvey
from raylearn.core.calls import Payload
from raylearn.core.compression import compress, expand
from raylearn.core.interfaces import Clock
from raylearn.core.machine import reuse_freed_memory
from raylearn.replay.shard import ReplayShard

PLAYED_STEPS, BLOCK_STEPS = 4096, 512
CAPACITIES = (50_000, 250_000)
FRAME = (84, 84)


def resident_bytes(plan, pickled_blocks, capacity):
    """In a process of its own."""
    settings = plan.replay.model_copy(update={"capacity": capacity})
    shard = ReplayShard(settings, plan.make_parts().replay_layout(plan), 0)
    for stream in range(round(1.1 * capacity / PLAYED_STEPS)):
        for block in pickle.loads(pickled_blocks):
            shard.exchange([Payload(block._replace(frames=block.frames._replace(stream=stream)))], [], 0, 0)
    return psutil.Process().memory_info().rss


def microseconds_each(function, frames):
    started = time.process_time()
    for _ in range(20):
        function(frames)
    return 1e6 * (time.process_time() - started) / 20 / len(frames)


def measure(game):
    settings = {"env": f"ALE/{game}-v5", "deterministic": True, "exploration": "random", "rollout.envs_per_worker": 2}
    plan = Planner(EnvSurvey(raylearn.load_config(settings))).resolve(2).plan
    worker, weights = plan.make_worker(0, 0), plan.make_learner(0).weights().weights
    blocks = [worker.work([weights], BLOCK_STEPS, Clock(0)).block.content for _ in range(PLAYED_STEPS // BLOCK_STEPS)]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        small, large = (pool.submit(resident_bytes, plan, pickle.dumps(blocks), size).result() for size in CAPACITIES)
    stored = blocks[-1].frames.frames
    packing = microseconds_each(lambda frames: compress(frames, FRAME), expand(stored, FRAME, "u1"))
    unpacking = microseconds_each(lambda frames: expand(frames, FRAME, "u1"), stored)
    bytes_each = (large - small) / (CAPACITIES[1] - CAPACITIES[0])
    print(f"| {game} | {bytes_each:,.0f} | {packing:.1f} | {unpacking:.1f} |", flush=True)


if __name__ == "__main__":
    reuse_freed_memory()
    print("| | bytes a transition | µs to compress a frame | µs to expand one |\n" + "| --- " * 4 + "|")
    for name in ("Pong", "Breakout"):
        measure(name)
