"""What the defaults and the shipped configs learn: `learning.py [CASE ...]`, from the checkout's root.

A run's best and last checkpoints are each scored on 100 fresh episodes. Its line goes to results/learning.jsonl as it
ends, and a run that is there already is skipped. From all lines comes a Markdown table.
Runs use `runtime: local`, one on each core. Some cases need `pip install minatar popgym`.
"""

import argparse
import json
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

from common import ROOT, stored_runs, trained

import raylearn
from raylearn.core.logging import number
from raylearn.policy.scoring import score_run
from raylearn.process.machine import usable_cores

RESULTS = ROOT / "benchmarks/results/learning.jsonl"
SEEDS, EPISODES = range(3), 100


@dataclass(frozen=True)
class Case:
    source: Path | dict
    overrides: tuple[str, ...] = ()


def default(algorithm, env, steps, overrides=()):
    return Case({"algorithm": algorithm, "env": env, "stop.steps": steps}, overrides)


def shipped(name):
    return Case(ROOT / f"configs/{name}.yaml")


def remembering(algorithm, name):
    overrides = ("model.lstm=64", "stop.score=0.95")
    return default(algorithm, f"popgym:popgym-{name}Easy-v0", 2_000_000, overrides=overrides)


CASES = {
    "lunarlander-dqn": default("dqn", "LunarLander-v3", 150_000),
    "lunarlander-ppo": default("ppo", "LunarLander-v3", 500_000),
    "lunarlander-impala": default("impala", "LunarLander-v3", 2_000_000),
    "lunarlander_a3c": shipped("lunarlander_a3c"),
    "hopper-ppo": default("ppo", "Hopper-v5", 1_000_000),
    "halfcheetah-ppo": default("ppo", "HalfCheetah-v5", 1_000_000),
    "halfcheetah-sac": default("sac", "HalfCheetah-v5", 500_000),
    "breakout-dqn": default("dqn", f"{ROOT}/benchmarks/grids.py:breakout", 1_200_000),
    "repeat-dqn-lstm": remembering("dqn", "RepeatPrevious"),
    "repeat-ppo-lstm": remembering("ppo", "RepeatPrevious"),
}


def stored(name):
    return stored_runs(RESULTS, name)


def figures_of(run, checkpoints=("best", "latest")):
    figures = {"steps": json.loads((run / "summary.json").read_text())["steps"]}
    for checkpoint in checkpoints:
        figures[checkpoint] = float(f"{score_run(str(run), checkpoint=checkpoint, episode_count=EPISODES).mean:.5g}")
    return figures


def append(path, line):
    with path.open("a") as results:
        results.write(json.dumps(line, separators=(",", ":")) + "\n")


def train(name, seed):
    case = CASES[name]
    with trained(case.source, *case.overrides, f"seed={seed}", "runtime=local") as result:
        append(RESULTS, {"case": name, "seed": seed, **figures_of(result.path)})


def score_pong(run):
    config, summary = raylearn.load_config(run / "config.yaml"), json.loads((run / "summary.json").read_text())
    line = {"seed": config.seed, "minutes": round((summary["train_seconds"] + summary["startup_seconds"]) / 60, 1)}
    line |= {"busy": summary["busy"], **figures_of(run, checkpoints=["best"])}
    append(RESULTS.with_name(f"pong-{config.algorithm}.jsonl"), line)


def median(name, key):
    return statistics.median(run[key] for run in stored(name))


def print_scores(names):
    print("\n| case | steps | best checkpoint | each seed | last checkpoint | its worst seed |\n" + "| --- " * 6 + "|")
    for name in filter(stored, names):
        each = "; ".join(number(run["best"]) for run in stored(name))
        best, last = (number(median(name, key)) for key in ("best", "latest"))
        worst = number(min(run["latest"] for run in stored(name)))
        print(f"| {name} | {round(median(name, 'steps'), -3):,.0f} | {best} | {each} | {last} | {worst} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--publish-only", action="store_true", help="train nothing, and use the stored figures")
    parser.add_argument("--pong", type=Path, metavar="RUN", help="only score this run of a Pong config")
    arguments = parser.parse_args()
    if arguments.pong:
        score_pong(arguments.pong)
        parser.exit()
    with ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool:
        runs = []
        for name in [] if arguments.publish_only else arguments.names or CASES:
            missing = set(SEEDS) - {run["seed"] for run in stored(name)}
            runs += [pool.submit(train, name, seed) for seed in sorted(missing)]
        for run in runs:
            run.result()
    print_scores(CASES)
