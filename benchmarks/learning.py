"""What the shipped configs learn: `learning.py [CASE ...]`, from the checkout's root.

Trains seeds 0 to 4, and scores each run's best checkpoint on 100 fresh episodes. Each case's figures go to
results/CASE.jsonl, a line per seed; from all those files come a Markdown table and docs/images/learning.png.
"""

import argparse
import json
import statistics
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from common import ROOT, one_ray, trained
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from raylearn.policy.scoring import score_run
from raylearn.store.rows import read_rows

RESULTS = ROOT / "benchmarks/results"
CASES = {
    "cartpole-dqn": ["cartpole_dqn"],
    "acrobot-dqn": ["acrobot_dqn"],
    "mountaincar-dqn": ["mountaincar_dqn"],
    "lunarlander-dqn": ["lunarlander_dqn"],
    "cartpole-a3c": ["cartpole_a3c"],
    "acrobot-a3c": ["acrobot_a3c"],
    "pendulum-a3c": ["pendulum_a3c"],
    "lunarlander-a3c": ["lunarlander_a3c"],
    "cartpole-a3c-memory": ["cartpole_a3c", "a3c.sharing=memory"],
    "cue-lstm": ["cue_a3c_lstm"],
    "cue-feed-forward": ["cue_a3c_lstm", "model.lstm=null"],
    "chain-epsilon": ["chain_dqn", "exploration.type=epsilon_greedy"],
    "chain-ez": ["chain_dqn"],
    "chain-rnd": ["chain_dqn", "exploration.type=rnd"],
}
DRAWN = list(CASES)[:8]


def figures_of(run):
    """One run as a line of JSON. `curve` holds the step and mean score of each evaluation during training."""
    summary, rows = json.loads((run / "summary.json").read_text()), read_rows(run)
    figures = {
        "score": round(score_run(str(run), episodes=100).mean, 2),
        "steps": summary["steps"],
        "train_seconds": round(summary["train_seconds"], 1),
        "curve": [[r["evaluation_steps"], round(r["evaluation_score"], 1)] for r in rows if "evaluation_score" in r],
    }
    return json.dumps(figures, separators=(",", ":")) + "\n"


def train(name):
    config, *overrides = CASES[name]
    lines = []
    for seed in range(5):
        with trained(ROOT / f"configs/{config}.yaml", *overrides, f"seed={seed}") as result:
            lines.append(figures_of(Path(result.path)))
    (RESULTS / f"{name}.jsonl").write_text("".join(lines))


def publish():
    print("| config | median | seeds 0 to 4 | steps | seconds |\n" + "| --- " * 5 + "|")
    figure = Figure(figsize=(11, 4.6), dpi=90, layout="constrained")
    names = [name for name in CASES if (RESULTS / f"{name}.jsonl").exists()]
    drawn = [name for name in names if name in DRAWN]
    panels = {name: figure.add_subplot(2, -(-len(drawn) // 2), place) for place, name in enumerate(drawn, 1)}
    for name in names:
        runs = [json.loads(line) for line in (RESULTS / f"{name}.jsonl").read_text().splitlines()]
        score, steps, seconds = (statistics.median(r[key] for r in runs) for key in ("score", "steps", "train_seconds"))
        each = ", ".join(f"{run['score']:.4g}" for run in runs)
        print(f"| `{' '.join(CASES[name])}` | {score:.4g} | {each} | {steps:,} | {seconds:.0f} |")
        if name in panels:
            for run in runs:
                panels[name].plot(*np.transpose(run["curve"]), linewidth=1)
            panels[name].set_title(CASES[name][0], fontsize=10)
            panels[name].xaxis.set_major_formatter(EngFormatter(sep=""))
            panels[name].grid(alpha=0.3)
    figure.supxlabel("env steps", fontsize=10)
    figure.supylabel("evaluation score, a line per seed", fontsize=10)
    figure.savefig(ROOT / "docs/images/learning.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--publish-only", action="store_true", help="train nothing, and use the stored figures")
    parser.add_argument(
        "--pong", type=Path, metavar="RUN", help="only score this run of pong_a3c.yaml, and add its line"
    )
    arguments = parser.parse_args()
    if arguments.pong:
        with (RESULTS / "pong-a3c.jsonl").open("a") as results:
            results.write(figures_of(arguments.pong))
        parser.exit()
    with nullcontext() if arguments.publish_only else one_ray():
        for case in [] if arguments.publish_only else arguments.names or CASES:
            train(case)
    publish()
