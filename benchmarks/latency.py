"""How long a user waits for training to begin, beside a bare `ray.init()`: `latency.py`."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

from common import ROOT, quiet_ray_environment

BARE_RAY = "import sys, ray; ray.init('local'); print('started', file=sys.stderr, flush=True)"


def command_seconds(arguments, until, environment=None):
    """From starting Python to the first line of its standard error that holds `until`."""
    started = time.perf_counter()
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment, cwd=ROOT) as process:
        seconds = [time.perf_counter() - started for line in process.stderr if until in line]
    assert process.returncode == 0, arguments
    return seconds[0]


def first_step_seconds(environment=None):
    """Until the line that a run prints once its workers have their envs, just before it sends them to play."""
    with tempfile.TemporaryDirectory() as folder:
        words = ["configs/cartpole_dqn.yaml", "stop.steps=2000", f"output={folder}/run"]
        return command_seconds(["-m", "raylearn.train", *words], "Training dqn", environment)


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    start_up(parser.parse_args().rounds)
