"""Throughput beside an earlier commit's: `against_commit.py COMMIT [MEASUREMENT ...]`, with the names of ours.py.

Each side runs its own ours.py, since the names of settings differ. See that both leave out the same start-up.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile

import numpy as np
from common import ROOT

DEFAULT_NAMES = ["dqn-small", "a3c-small-memory", "a3c-small-learner", "dqn-small-pytorch"]


def rate(tree, name):
    command = [sys.executable, "benchmarks/ours.py", name]
    environment = {**os.environ, "PYTHONPATH": str(tree)}
    done = subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])["rate"]


def compare(earlier, name, rounds):
    rates = {earlier: [], ROOT: []}
    for number in range(rounds):
        for tree in (earlier, ROOT) if number % 2 else (ROOT, earlier):
            rates[tree].append(rate(tree, name))
    ratios = np.divide(rates[ROOT], rates[earlier])
    medians = " | ".join(f"{np.median(each):,.0f}" for each in rates.values())
    print(f"| {name} | {medians} | {np.median(ratios):.2f}× ({ratios.min():.2f} to {ratios.max():.2f}) |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("names", nargs="*", default=DEFAULT_NAMES, metavar="MEASUREMENT")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", arguments.commit], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        print(f"| | {arguments.commit}, steps/s | now | ratio (range) |\n" + "| --- " * 4 + "|")
        for name in arguments.names:
            compare(folder, name, arguments.rounds)
