"""A hundred random faults, spread over the algorithms: `faults.py [ALGORITHM ...]`. Prints a Markdown table.

An actor is killed or frozen, and the run must learn on; or the driver gets a signal, and the run must resume. What a
fault loses is the training time between the updates that the run had and those that it goes on from.
"""

import json
import random
import signal
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import psutil
import ray
from common import ROOT
from ray.cluster_utils import Cluster
from watched import ALGORITHMS, CARTPOLE, WatchedRun, actors

from raylearn.runtime.ray.cluster import environment, private_variables
from raylearn.runtime.ray.internals import private_imports
from raylearn.store.checkpoints import Checkpoints
from raylearn.store.rows import read_rows

RESULTS = ROOT / "benchmarks/results/faults.jsonl"
NODE = {"num_cpus": 2, "object_store_memory": 200_000_000}
FAULTS_EACH = 25
KINDS = ("kill", "freeze", "SIGTERM", "SIGHUP", "SIGKILL")
SETTINGS = [*CARTPOLE, "checkpoint.every_seconds=2", "faults.timeout_seconds=4", "ray.wait_seconds=20"]


@contextmanager
def cluster():
    with environment(private_variables()[0]), private_imports():
        nodes = Cluster(initialize_head=True, head_node_args=NODE)
        try:
            ray.init(nodes.address, logging_level="error")
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


def seconds_lost(rows, updates_kept):
    """Time in which the run stood still, waiting for an actor, holds no training to lose."""
    lost = [(before, row) for before, row in pairwise(rows) if row["updates"] > max(before["updates"], updates_kept)]
    return sum(row["train_seconds"] - before["train_seconds"] for before, row in lost)


def harm_actor(run, kind, role, chance):
    victim, before = chance.choice(actors(psutil.Process(), role)), list(run.rows)
    victim.kill() if kind == "kill" else victim.suspend()
    run.until(lambda row: row["restarts"] > before[-1]["restarts"])
    run.until_it_learns()
    with suppress(psutil.Error):
        victim.kill()
    return seconds_lost(before, min(row["updates"] for row in run.rows[len(before) :]))


def signal_driver(run, kind, folder):
    number = getattr(signal, kind)
    run.process.send_signal(number)
    status = run.process.wait(30)
    if status != (-number if kind == "SIGKILL" else 128 + number):
        raise RuntimeError(f"exit status {status}:\n" + "".join(run.messages[-30:]))
    return seconds_lost(run.rows, Checkpoints(folder).latest()["learners"][0]["weights"]["version"])


def abuse(algorithm, address, folder):
    chance, settings = random.Random(algorithm), [*SETTINGS, f"algorithm={algorithm}", f"ray.address={address}"]
    roles = ["worker", "learner", "evaluator", *["replay"] * (algorithm == "dqn")]
    run = WatchedRun([*settings, f"output={folder}"])
    try:
        run.until(lambda row: list(folder.glob("checkpoints/step-*")))
        for number in range(FAULTS_EACH):
            kind, role = chance.choice(KINDS), chance.choice(roles)
            run.until(lambda row, role=role: actors(psutil.Process(), role))
            time.sleep(2 * chance.random())
            if kind in ("kill", "freeze"):
                lost = harm_actor(run, kind, role, chance)
            else:
                role, lost = "driver", signal_driver(run, kind, folder)
                resumed = f"Resuming from step {Checkpoints(folder).latest()['steps']:,}:"
                run = WatchedRun([*settings, f"output={folder}"])
                run.until_it_learns()
                steps = [row["steps"] for row in read_rows(folder)]
                if not any(resumed in line for line in run.messages) or steps != sorted(set(steps)):
                    raise RuntimeError("it did not resume cleanly:\n" + "".join(run.messages))
            yield {"algorithm": algorithm, "number": number, "kind": kind, "role": role, "lost_seconds": round(lost, 2)}
    finally:
        with suppress(psutil.Error):
            run.process.kill()


def stored():
    return list(map(json.loads, RESULTS.read_text().splitlines())) if RESULTS.exists() else []


def publish():
    print("| fault | survived or resumed | most training lost, s |\n" + "| --- " * 3 + "|")
    for kind in KINDS:
        lost = [fault["lost_seconds"] for fault in stored() if fault["kind"] == kind]
        print(f"| {kind} | {len(lost)} | {max(lost, default=0):.1f} |")


if __name__ == "__main__":
    with cluster() as nodes, tempfile.TemporaryDirectory() as scratch:
        for algorithm in sys.argv[1:] or ALGORITHMS:
            faults = [fault for fault in stored() if fault["algorithm"] != algorithm]
            for fault in abuse(algorithm, nodes.address, Path(scratch, algorithm)):  # one that is not survived raises
                print(fault, file=sys.stderr, flush=True)
                faults.append(fault)
                RESULTS.write_text("".join(json.dumps(each) + "\n" for each in faults))
    publish()
