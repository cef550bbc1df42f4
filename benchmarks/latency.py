"""How long a user waits: `latency.py --peers PYTHON`. Start-up, and the time until CartPole or Pendulum is solved."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from common import ROOT, quiet_ray_environment
from speed import measure

from raylearn.core.machine import usable_cores

BARE_RAY = "import sys, ray; ray.init('local'); print('started', file=sys.stderr, flush=True)"


class Contest(NamedTuple):
    words: str
    peer: str
    """The fastest that has the algorithm, by speed.py."""
    thread_trial: str | None = None
    """The measurement that chooses PyTorch's thread count. JAX takes every core."""


CONTESTS = {
    "DQN": Contest("configs/cartpole_dqn.yaml stop.score=475", "sbx-dqn"),
    "A3C": Contest("configs/cartpole_a3c.yaml stop.score=475", "sb3-a2c", thread_trial="sb3-a2c-small"),
    "SAC": Contest("--algo sac --env Pendulum-v1 stop.steps=3e4 stop.score=-200 evaluation.every_steps=500", "sbx-sac"),
}


def command_seconds(arguments, until, environment=None):
    """From starting Python to the first line of its standard error that holds `until`, or with None to its exit."""
    started = time.perf_counter()
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment, cwd=ROOT) as process:
        seconds = [time.perf_counter() - started for line in process.stderr if until and until in line]
    assert process.returncode == 0, arguments
    return seconds[0] if until else time.perf_counter() - started


def train(words, until, environment=None):
    with tempfile.TemporaryDirectory() as folder:
        seconds = command_seconds(["-m", "raylearn.train", *words.split(), f"output={folder}/run"], until, environment)
        return seconds, json.loads(Path(folder, "run/summary.json").read_text())


def first_step_seconds(environment=None):
    """A run of one step ends, and prints its first progress line, just after that step."""
    return train("configs/cartpole_dqn.yaml stop.steps=1 stop.score=null", "steps/s", environment)[0]


def start_up(rounds):
    first_step_seconds()  # fills numba's cache
    pairs = [
        (command_seconds(["-c", BARE_RAY], "started", quiet_ray_environment()), first_step_seconds())
        for _ in range(rounds)
    ]
    with tempfile.TemporaryDirectory() as cache:
        cold = first_step_seconds({**os.environ, "NUMBA_CACHE_DIR": cache})
    bare, ours = map(statistics.median, zip(*pairs))
    ratios = sorted(pair[1] / pair[0] for pair in pairs)
    print(
        f"Command to first step: {ours:.1f} s, against {bare:.1f} s for a bare ray.init(): "
        f"{statistics.median(ratios):.2f}× ({ratios[0]:.2f} to {ratios[-1]:.2f}). Uncompiled: {cold:.1f} s.\n"
    )


def our_solving(contest, seed):
    whole, summary = train(f"{contest.words} seed={seed} evaluation.episodes=10", None)
    figures = {"seconds": summary["train_seconds"], "whole_seconds": whole, "steps": summary["steps"]}
    return figures if summary["stopped_by"] == "score" else dict.fromkeys(figures, math.inf)


def best_threads(peers_python, contest):
    if not contest.thread_trial:
        return 1
    return max(
        {1, usable_cores()}, key=lambda count: measure(peers_python, "peers", contest.thread_trial, count)["rate"]
    )


def solve(peers_python, name, seeds):
    contest = CONTESTS[name]
    threads = best_threads(peers_python, contest)
    results = {f"**{name}**": [], contest.peer: []}
    for seed in range(seeds):
        results[contest.peer].append(measure(peers_python, "peers", f"{contest.peer}-solve-{seed}", threads))
        results[f"**{name}**"].append(our_solving(contest, seed))
    for label, runs in results.items():
        seconds, whole, steps = ([run[key] for run in runs] for key in ("seconds", "whole_seconds", "steps"))
        print(
            f"| {label} | {statistics.median(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f}) "
            f"| {statistics.median(whole):.1f} | {statistics.median(steps):,.0f} "
            f"| {sum(map(math.isfinite, seconds))} of {seeds} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python of an environment with peers.txt installed")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.rounds:
        start_up(arguments.rounds)
    if arguments.seeds:
        print("| | training, s (range) | whole command, s | steps | solved |\n" + "| --- " * 5 + "|")
        for name in CONTESTS:
            solve(arguments.peers, name, arguments.seeds)
