"""What the benchmarks share."""

import argparse
import json
import logging
import os
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import raylearn
from raylearn.runtime.ray.cluster import connected, private_variables
from raylearn.runtime.settings import RaySettings

ROOT = Path(__file__).resolve().parent.parent
logging.getLogger("raylearn").setLevel(logging.WARNING)


def one_ray():
    """The Ray that a run would start, without its dashboard, kept for many runs."""
    return connected(RaySettings(address="local"))


@contextmanager
def trained(source, *overrides, callbacks=()):
    with tempfile.TemporaryDirectory() as folder:
        yield raylearn.run(raylearn.load_config(source, *overrides, f"output={folder}/run"), callbacks=callbacks)


def quiet_ray_environment():
    """For a process that starts a Ray of its own: on loopback alone, as raylearn's is."""
    return {**os.environ, **private_variables()[0]}


def proportional_bytes(root):
    """The memory of a process and all under it. A page that several share counts once."""
    kilobytes = 0
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(OSError):
                lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
                kilobytes += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return 1024 * kilobytes


def stored_runs(results, name):
    lines = results.read_text().splitlines() if results.exists() else []
    return sorted((run for run in map(json.loads, lines) if run["case"] == name), key=lambda run: run["seed"])


def case_parser(description, cases):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", default=list(cases), metavar="CASE", help=", ".join(cases))
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2], help="with none, only print the table")
    return parser


def run_missing(results, arguments, train):
    """Adds the line that `train(name, seed)` returns to the results, for each run that is not there yet."""
    for name in arguments.names:
        for seed in sorted(set(arguments.seeds) - {run["seed"] for run in stored_runs(results, name)}):
            line = json.dumps(train(name, seed), separators=(",", ":"))
            with results.open("a") as file:
                file.write(line + "\n")
