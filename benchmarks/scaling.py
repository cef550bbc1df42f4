"""What more workers do to the policy: `scaling.py [CASE ...]`. Each run adds a line to results/scaling.jsonl.

- `steps-TASK-ALGORITHM-WORKERS`: the last checkpoint's score after a fixed number of steps, with `runtime=local`.
- `ray-ALGORITHM-WORKERS`: the seconds of training until a checkpoint scores 200 on a LunarLander that sleeps 20 ms a
  step. `virtual-ALGORITHM-WORKERS` is the same on the clock of virtual.py.
- `rllib-ALGORITHM-WORKERS`: the same for RLlib, which needs `--peers`.
"""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

from common import ROOT, case_parser, one_ray, quiet_ray_environment, run_missing, stored_runs, trained
from race_course import EPISODE_SEEDS, LANDER_GOAL, LANDER_MARK_STEPS, LANDER_STEP_SECONDS
from virtual import RayCosts, VirtualRuntime, measure_costs

import raylearn
from raylearn.core.logging import number
from raylearn.policy.scoring import score_run

RESULTS = ROOT / "benchmarks/results/scaling.jsonl"
COSTS = ROOT / "benchmarks/results/ray_costs.json"
ENVS = {"lander": "LunarLander-v3", "cheetah": "HalfCheetah-v5"}
BUDGETS = {
    ("lander", "dqn"): 150_000,
    ("lander", "ppo"): 500_000,
    ("lander", "impala"): 2_000_000,
    ("lander", "a3c"): 500_000,
    ("cheetah", "ppo"): 500_000,
    ("cheetah", "sac"): 100_000,
}
CASES = [
    *(f"steps-lander-{algorithm}-{workers}" for algorithm in ("dqn", "ppo", "impala") for workers in ("default", 128)),
    *(f"steps-lander-a3c-{workers}" for workers in ("default", 32, 128)),
    *(f"steps-cheetah-{algorithm}-{workers}" for algorithm in ("ppo", "sac") for workers in ("default", 32)),
    *(f"ray-{algorithm}-{workers}" for algorithm in ("dqn", "ppo") for workers in (4, 64)),
    *(f"virtual-{algorithm}-{workers}" for algorithm in ("dqn", "ppo") for workers in (16, 64, 256, 1024)),
    *(f"rllib-{algorithm}-64" for algorithm in ("ppo", "dqn", "appo")),
]


def score_of(run, checkpoint, *overrides, episode_count=None):
    episodes = {"episode_count": episode_count or len(EPISODE_SEEDS), "seed": EPISODE_SEEDS[0]}
    return score_run(str(run), checkpoint=checkpoint, overrides=overrides, **episodes).mean


def at_equal_steps(task, algorithm, workers, seed):
    source = {"algorithm": algorithm, "env": ENVS[task], "stop.steps": BUDGETS[task, algorithm]}
    source |= {"runtime": "local", "seed": seed, "evaluation.episodes": 0}
    if workers != "default":
        source["rollout.workers"] = int(workers)
    with trained(source) as result:
        return {"score": round(score_of(result.path, "latest"), 1)}


def score_mark(run, name):
    """A policy that is far from the goal on a few episodes is not worth the time of the others."""
    score = partial(score_of, run, name, "env.kwargs.step_seconds=0")
    first_look = score(episode_count=5)
    if first_look < LANDER_GOAL / 2:
        return first_look
    return score()


def use_only_spare_cpu():
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


class Marks(raylearn.Callback):
    """Has another process score each checkpoint, on a lander that does not sleep, and stops at the first to land."""

    def __init__(self, scorer, waits):
        self.scorer, self.waits = scorer, waits
        self.marks, self.steps = [], 0

    def on_training_start(self, control):
        self.started = time.monotonic()

    def on_metrics(self, row):
        self.steps = row["steps"]
        return any(score.done() and score.result() >= LANDER_GOAL for _, _, score in self.marks)

    def on_checkpoint(self, path):
        name = f"mark-{len(self.marks)}"
        shutil.copy(path, path.with_name(f"{name}.safetensors"))
        score = self.scorer.submit(score_mark, path.parent.parent, name)
        self.marks.append((time.monotonic() - self.started, self.steps, score))
        if self.waits:  # a virtual clock stands still meanwhile
            score.result()

    def first_at_goal(self):
        for seconds, steps, score in self.marks:
            print(f"{seconds:.0f} s, {steps:,} steps, score {score.result():.0f}", file=sys.stderr)
            if score.result() >= LANDER_GOAL:
                return {"seconds": round(seconds, 1), "steps": steps}
        return {"seconds": None, "best": round(max(score.result() for _, _, score in self.marks))}


def time_to_goal(algorithm, workers, seed, *overrides, is_virtual=False):
    source = {"algorithm": algorithm, "seed": seed, "rollout.workers": workers, "evaluation.episodes": 0}
    source["env"] = {"id": f"{ROOT}/benchmarks/tasks.py:slow_lander", "step_seconds": LANDER_STEP_SECONDS}
    source["checkpoint.every_seconds"] = max(1, LANDER_MARK_STEPS * LANDER_STEP_SECONDS / workers)
    with ProcessPoolExecutor(1, get_context("spawn")) as scorer:
        if not is_virtual:
            scorer.submit(use_only_spare_cpu)
        marks = Marks(scorer, waits=is_virtual)
        with trained(source, *overrides, callbacks=[marks]) as result:
            figures = marks.first_at_goal()
            scorer.shutdown(cancel_futures=True)
    if not is_virtual:
        figures["startup_seconds"] = round(result.summary["startup_seconds"], 1)
    return figures


@cache
def ray_costs():
    if not COSTS.exists():
        with one_ray():
            COSTS.write_text(json.dumps(measure_costs()._asdict(), indent=1) + "\n")
    return RayCosts(**json.loads(COSTS.read_text()))


def on_virtual_clock(algorithm, workers, seed, *overrides):
    with VirtualRuntime(ray_costs()).installed():
        return time_to_goal(algorithm, workers, seed, *overrides, is_virtual=True)


def with_rllib(python, algorithm, workers, seed):
    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder, "figures.json")
        command = [python, ROOT / "benchmarks/scaling_rllib.py", algorithm, workers, str(seed), figures]
        subprocess.run(command, env=quiet_ray_environment(), check=True)
        return json.loads(figures.read_text())


def measure(name, seed, peers):
    match name.split("-"):
        case ["steps", task, algorithm, workers]:
            figures = at_equal_steps(task, algorithm, workers, seed)
        case ["ray", algorithm, workers]:
            figures = time_to_goal(algorithm, int(workers), seed)
        case ["virtual", algorithm, workers]:
            figures = on_virtual_clock(algorithm, int(workers), seed)
        case ["rllib", algorithm, workers] if peers:
            figures = with_rllib(peers, algorithm, workers, seed)
        case _:
            raise SystemExit(f"{name} is no case, or needs --peers")
    return {"case": name, "seed": seed, **figures}


def print_table(names):
    print("| case | score, or seconds | each seed |\n| --- | --- | --- |")
    for name in names:
        values = [run.get("score", run.get("seconds") or math.inf) for run in stored_runs(RESULTS, name)]
        if values:
            print(f"| {name} | {number(statistics.median(values))} | {'; '.join(map(number, values))} |")


if __name__ == "__main__":
    parser = case_parser(__doc__, CASES)
    parser.add_argument("--peers", help="the Python of an environment with peers.txt installed")
    arguments = parser.parse_args()
    run_missing(RESULTS, arguments, lambda name, seed: measure(name, seed, arguments.peers))
    print_table(arguments.names)
