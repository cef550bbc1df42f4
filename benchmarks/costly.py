"""What SAC learns from 50,000 costly steps: `costly.py [CASE ...]`.

A run's best and last checkpoints are scored on fresh episodes. Its line goes to results/costly.jsonl as it ends, and a
run that is there already is skipped. No step really sleeps: `env.step_seconds` only states the cost.
"""

import statistics
import time

from common import ROOT, case_parser, run_missing, stored_runs, trained

from raylearn.core.logging import number
from raylearn.policy.scoring import score_run

RESULTS = ROOT / "benchmarks/results/costly.jsonl"
ENVS = {name.lower(): f"{name}-v5" for name in ("Hopper", "Walker2d", "HalfCheetah")}


def train(name, seed):
    began_at, source = time.process_time(), {"env.id": ENVS[name], "env.step_seconds": 0.05, "stop.steps": 50_000}
    with trained(source, f"seed={seed}", "runtime=local") as run:
        line = {"case": name, "seed": seed, "cpu_seconds": round(time.process_time() - began_at)}
        line |= {key: run.summary[key] for key in ("calls", "best_steps")}
        for checkpoint in ("best", "latest"):
            line[checkpoint] = {"score": round(score_run(str(run.path), checkpoint=checkpoint, episode_count=20).mean)}
    return line


def print_table():
    print("| task | best checkpoint | each seed | calls in all | CPU seconds |\n" + "| --- " * 5 + "|")
    for name in ENVS:
        if runs := stored_runs(RESULTS, name):
            scores, calls = [run["best"]["score"] for run in runs], max(sum(run["calls"].values()) for run in runs)
            seconds = statistics.median(run["cpu_seconds"] for run in runs)
            cells = [number(statistics.median(scores)), "; ".join(map(number, scores)), f"{calls:,}", f"{seconds:,.0f}"]
            print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    run_missing(RESULTS, case_parser(__doc__, ENVS).parse_args(), train)
    print_table()
