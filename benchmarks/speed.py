"""Throughput beside the peers: `speed.py --peers PYTHON [WORKLOAD ...]`. Prints Markdown tables.

Each round measures the baselines and then raylearn, one at a time, each in a new process. The fastest
baseline of the round counts. One that is under 60% of the fastest in the first round sits out the others.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress

import numpy as np
import psutil
from common import ROOT, proportional_bytes, quiet_ray_environment

from raylearn.process.machine import usable_cores


def threaded(*names, side="peers"):
    return [(side, name, threads) for name in names for threads in sorted({1, usable_cores()})]


def single(*names):
    return [("peers", name, 1) for name in names]


# The baselines, then raylearn's measurements. The thread count is PyTorch's or OpenBLAS's; SBX's JAX takes every core.
WORKLOADS = {
    "dqn-small": (single("sbx-dqn-small") + threaded("sb3-dqn-small"), ["dqn-small", "dqn-small-short-blocks"]),
    "dqn-wide": (single("sbx-dqn-wide") + threaded("sb3-dqn-wide"), ["dqn-wide"]),
    "dqn-pixels": (single("sbx-dqn-pixels") + threaded("sb3-dqn-pixels"), ["dqn-pixels"]),
    "a3c-small": (threaded("sb3-a2c-small") + single("rllib-impala-small"), ["a3c-small-memory", "a3c-small-learner"]),
    "ppo-pendulum": (
        threaded("rltools-ppo-pendulum", side="rltools_peer") + single("sbx-ppo-pendulum"),
        ["ppo-pendulum"],
    ),
    "ppo-recurrent": (threaded("contrib-ppo-recurrent"), ["ppo-recurrent"]),
    "sac-small": (threaded("rltools-sac-small", side="rltools_peer") + single("sbx-sac-small"), ["sac-small"]),
    "sac-wide": (single("sbx-sac-wide") + threaded("rltools-sac-wide", side="rltools_peer"), ["sac-wide"]),
}


def measure(peers_python, side, name, number):
    """The figures that the measurement prints, and the peak memory of its processes."""
    command = [sys.executable if side == "ours" else peers_python, ROOT / f"benchmarks/{side}.py", name, str(number)]
    peak_bytes, environment = 0, None if side == "ours" else quiet_ray_environment()
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=environment)
        started = time.monotonic()
        while process.poll() is None:
            with suppress(psutil.TimeoutExpired):  # a reading takes CPU from the measurement, so they grow rarer
                process.wait(max(2, (time.monotonic() - started) / 4))
            peak_bytes = max(peak_bytes, proportional_bytes(process))
        output.seek(0)
        text = output.read()
    lines = [line for line in text.splitlines() if line.startswith('{"')]
    if not lines:
        sys.exit(f"{name} failed:\n{text}")
    print(name, number, lines[-1], file=sys.stderr, flush=True)
    return {**json.loads(lines[-1]), "peak_bytes": peak_bytes}


def row(label, results, ratio=""):
    median_rate = statistics.median(result["rate"] for result in results)
    megabytes = max(result["peak_bytes"] for result in results) / 1e6
    return f"| {label} | {median_rate:,.0f} | {ratio} | {megabytes:,.0f} | {len(results)} |"


def compare(peers_python, baselines, names, rounds):
    theirs, ours, fastest = defaultdict(list), defaultdict(list), []
    for _ in range(rounds):
        for baseline in baselines:
            theirs[baseline].append(measure(peers_python, *baseline))
        fastest.append(max(theirs[baseline][-1]["rate"] for baseline in baselines))
        baselines = [baseline for baseline in baselines if theirs[baseline][0]["rate"] >= 0.6 * fastest[0]]
        for name in names:
            ours[name].append(measure(peers_python, "ours", name, 0))
    for name, results in ours.items():
        ratios = np.divide([result["rate"] for result in results], fastest)
        print(row(f"**{name}**", results, f"**{np.median(ratios):.2f}×** ({ratios.min():.2f} to {ratios.max():.2f})"))
    # Each baseline at its best thread count.
    ranked = sorted(theirs, key=lambda baseline: -statistics.median(result["rate"] for result in theirs[baseline]))
    for name in dict.fromkeys(baseline[1] for baseline in ranked):
        print(row(name, theirs[next(baseline for baseline in ranked if baseline[1] == name)]), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--peers", required=True, help="the Python of an environment with peers.txt installed")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("| | per second | ratio (range) | peak MB | rounds |\n" + "| --- " * 5 + "|")
    for workload in arguments.names or WORKLOADS:
        compare(arguments.peers, *WORKLOADS[workload], arguments.rounds)
