"""What the defaults learn: `defaults.py [CASE ...]`. Prints a Markdown table of all stored results.

Each run gets only an algorithm, an env, a number of steps and a seed, and trains on Ray. Its best and its last
checkpoint are scored on 100 fresh episodes. A run's line goes to results/defaults.jsonl as it ends, and a run that
is there already is skipped.
"""

import argparse
import json
import statistics
from typing import NamedTuple

from common import ROOT, one_ray, trained

from raylearn.policy.scoring import score_run

RESULTS = ROOT / "benchmarks/results/defaults.jsonl"
SEEDS = (0, 1, 2)


class Case(NamedTuple):
    algorithm: str
    env: str
    steps: int


CASES = {
    "hopper-ppo": Case("ppo", "Hopper-v5", 1_000_000),
    "halfcheetah-ppo": Case("ppo", "HalfCheetah-v5", 1_000_000),
    "pendulum-ppo": Case("ppo", "Pendulum-v1", 500_000),
    "lunarlander-ppo": Case("ppo", "LunarLander-v3", 500_000),
    "cartpole-impala": Case("impala", "CartPole-v1", 500_000),
    "lunarlander-impala": Case("impala", "LunarLander-v3", 2_000_000),
}


def stored(name):
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    return [run for run in map(json.loads, lines) if run["case"] == name]


def train(name, seed):
    case = CASES[name]
    with trained({"algorithm": case.algorithm, "env": case.env, "stop.steps": case.steps, "seed": seed}) as result:
        run = {"case": name, "seed": seed}
        for checkpoint in ("best", "latest"):
            run[checkpoint] = round(score_run(str(result.path), checkpoint=checkpoint, episodes=100).mean, 1)
    with RESULTS.open("a") as results:
        results.write(json.dumps(run) + "\n")


def publish():
    print("| | steps | best checkpoint | each seed | last checkpoint |\n" + "| --- " * 5 + "|")
    for name, case in CASES.items():
        if runs := stored(name):
            best, last = (statistics.median(run[key] for run in runs) for key in ("best", "latest"))
            each = "; ".join(f"{run['best']:,.0f}" for run in runs)
            title = f"`{case.algorithm}` on {case.env}"
            print(f"| {title} | {case.steps:,} | {best:,.0f} | {each} | {last:,.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=CASES, metavar="CASE", help=", ".join(CASES))
    names = parser.parse_args().names
    missing = [(name, seed) for name in names for seed in SEEDS if seed not in {r["seed"] for r in stored(name)}]
    if missing:
        with one_ray():
            for name, seed in missing:
                train(name, seed)
    publish()
