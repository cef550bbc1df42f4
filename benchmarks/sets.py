"""Choosing from sets and graphs, with the defaults: `sets.py [CASE ...]`, or `sets.py --race PEERS_PYTHON`.

A run's best checkpoint is scored on fresh episodes, of the size that it was trained on and of a larger one. Its line
goes to results/sets.jsonl as it ends, and a run that is there already is skipped.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from common import ROOT, case_parser, quiet_ray_environment, run_missing, stored_runs, trained
from dispatch import RACE_GOAL

from raylearn.core.logging import number
from raylearn.policy.scoring import score_run

RESULTS = ROOT / "benchmarks/results/sets.jsonl"
DISPATCH = f"{ROOT}/benchmarks/dispatch.py:Dispatch"
EPISODES = 200
PEER_RECIPES, PEER_SECONDS = ("quick", "quicker"), 20
RACE_STEPS = 30_000


class Case(NamedTuple):
    env: str
    steps: int
    larger: str
    overrides: tuple[str, ...]


def dispatching(layout, *overrides, steps=100_000):
    overrides = (f"env.kwargs.layout={layout}", "model.choose_from=jobs", *overrides)
    return Case(DISPATCH, steps, "env.kwargs.jobs=[40,40]", overrides)


CASES = {
    **{layout: dispatching(layout) for layout in ("sequence", "padded", "shuffled", "graph")},
    "dqn": dispatching("sequence", "algorithm=dqn", steps=50_000),
    "routing": Case(
        f"{ROOT}/examples/routing.py:Routing", 30_000, "env.kwargs.junctions=[24,36]", ("model.choose_from=network",)
    ),
}


def train(name, seed):
    case, began_at = CASES[name], time.process_time()
    with trained({"env": case.env, "stop.steps": case.steps}, *case.overrides, f"seed={seed}", "runtime=local") as run:
        line = {"case": name, "seed": seed, "cpu_seconds": round(time.process_time() - began_at)}
        for size, overrides in {"same": [], "larger": [case.larger]}.items():
            line[size] = round(score_run(str(run.path), episode_count=EPISODES, overrides=overrides).mean, 3)
    return line


def print_table():
    print("| case | CPU seconds | same size | each seed | larger | each seed |")
    print("| --- " * 6 + "|")
    for name in CASES:
        if not (runs := stored_runs(RESULTS, name)):
            continue
        cells = [f"{statistics.median(run['cpu_seconds'] for run in runs):,.0f}"]
        for scores in ([run[size] for run in runs] for size in ("same", "larger")):
            cells += [number(statistics.median(scores)), "; ".join(map(number, scores))]
        print(f"| {name} | {' | '.join(cells)} |")


def our_seconds(seed, runtime):
    """From the command until it had written a best checkpoint that reaches the goal. None if it never did."""
    with tempfile.TemporaryDirectory() as folder:
        best, kept, began_at = Path(folder, "run/checkpoints/best.safetensors"), {}, time.time()
        words = [f"stop.steps={RACE_STEPS}", f"seed={seed}", f"runtime={runtime}", f"output={folder}/run"]
        command = [sys.executable, "-m", "raylearn.train", "--env", DISPATCH, "model.choose_from=jobs", *words]
        process = subprocess.Popen(command, env=quiet_ray_environment(), stderr=subprocess.DEVNULL)
        while process.poll() is None:
            time.sleep(0.1)
            if best.exists() and (written_at := best.stat().st_mtime) not in kept:
                kept[written_at] = best.read_bytes()
        for written_at, content in kept.items():
            best.write_bytes(content)
            if score_run(f"{folder}/run", episode_count=EPISODES).mean >= RACE_GOAL:
                return round(written_at - began_at, 1)
    return None


def race(peers_python, seeds):
    for seed in seeds:
        seconds = {f"raylearn, {runtime}": our_seconds(seed, runtime) for runtime in ("ray", "local")}
        for recipe in PEER_RECIPES:
            command = [peers_python, ROOT / "benchmarks/pointer_peer.py", recipe, str(seed), str(PEER_SECONDS)]
            seconds[f"sb3-contrib, {recipe}"] = json.loads(subprocess.check_output(command))["seconds"]
        print(f"seed {seed}: {seconds}", flush=True)


if __name__ == "__main__":
    parser = case_parser(__doc__, CASES)
    parser.add_argument("--race", metavar="PEERS_PYTHON", help=f"time the way to {RACE_GOAL} beside sb3-contrib")
    arguments = parser.parse_args()
    if arguments.race:
        race(arguments.race, arguments.seeds)
    else:
        run_missing(RESULTS, arguments, train)
        print_table()
