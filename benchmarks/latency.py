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

from common import ROOT, quiet_ray_environment, trained
from speed import measure

from raylearn.core.machine import usable_cores

BARE_RAY = "import sys, ray; ray.init('local'); print('started', file=sys.stderr, flush=True)"


def command_seconds(arguments, until, environment=None):
    """From starting Python to the first line of its standard error that holds `until`, or with None to its exit."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True, env=environment) as process:
        seconds = [time.perf_counter() - started for line in process.stderr if until and until in line]
    assert process.returncode == 0, arguments
    return seconds[0] if until else time.perf_counter() - started


def train(algorithm, overrides, until, environment=None):
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["-m", "raylearn.train", ROOT / f"configs/cartpole_{algorithm}.yaml", f"output={folder}/run"]
        seconds = command_seconds([*arguments, *overrides.split()], until, environment)
        return seconds, json.loads(Path(folder, "run/summary.json").read_text())


def first_step_seconds(environment=None):
    """A run of one step ends, and prints its first progress line, just after that step."""
    return train("dqn", "stop.steps=1 stop.score=null", "steps/s", environment)[0]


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


def solve(peers_python, seeds):
    print("| solve | training s (range) | whole command s | steps | solved |\n" + "| --- " * 5 + "|")
    for algorithm, peer, like in (("dqn", "sb3-dqn", "sb3-dqn-wide"), ("a3c", "sb3-a2c", "sb3-a2c-small")):
        threads = max({1, usable_cores()}, key=lambda count: measure(peers_python, "peers", like, count)["rate"])
        variants = {"dqn": ""} if algorithm == "dqn" else {"a3c": "", "a3c, memory": "a3c.sharing=memory"}
        results = {label: [] for label in (*variants, peer)}
        for seed in range(seeds):
            results[peer].append(measure(peers_python, "peers", f"{peer}-solve-{seed}", threads))
            for label, override in variants.items():
                settings = f"seed={seed} stop.score=475 evaluation.episodes=10 {override}"
                whole, summary = train(algorithm, settings, None)
                solved = summary["stopped_by"] == "score"
                figures = {"seconds": summary["train_seconds"], "whole_seconds": whole, "steps": summary["steps"]}
                results[label].append(figures if solved else dict.fromkeys(figures, math.inf))
        for label, each in results.items():
            seconds, whole, steps = ([one[key] for one in each] for key in ("seconds", "whole_seconds", "steps"))
            print(
                f"| {label} | {statistics.median(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f}) "
                f"| {statistics.median(whole):.1f} | {statistics.median(steps):,.0f} "
                f"| {sum(map(math.isfinite, seconds))} of {seeds} |",
                flush=True,
            )


def solve_pendulum(peers_python, seeds):
    """A peer that takes over twice as long as the other on the first seed sits out the rest."""
    threads = {"sbx": 1, "sb3": usable_cores()}
    results = {label: [] for label in ("sac", *threads)}
    for seed in range(seeds):
        for peer, count in threads.items():
            if not seed or results[peer][0]["seconds"] <= 2 * min(results[each][0]["seconds"] for each in threads):
                results[peer].append(measure(peers_python, "peers", f"{peer}-sac-solve-{seed}", count))
        source = {"algorithm": "sac", "env": "Pendulum-v1", "seed": seed, "stop": {"steps": 30_000, "score": -200}}
        with trained(source, "evaluation.every_steps=500", "evaluation.episodes=10") as result:
            seconds = result.summary["train_seconds"] if result.summary["stopped_by"] == "score" else math.inf
            results["sac"].append({"seconds": seconds, "steps": result.summary["steps"]})
    print("\n| Pendulum to −200 | training s, each seed | steps |\n" + "| --- " * 3 + "|")
    for label, each in results.items():
        seconds = "; ".join(f"{one['seconds']:.1f}" for one in each)
        print(f"| {label} | {seconds} | {statistics.median(one['steps'] for one in each):,.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python of an environment with peers.txt installed")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--sac-seeds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.rounds:
        start_up(arguments.rounds)
    if arguments.sac_seeds:
        solve_pendulum(arguments.peers, arguments.sac_seeds)
    if arguments.seeds:
        solve(arguments.peers, arguments.seeds)
