"""What the shipped configs learn: `learning.py [CASE ...]`, from the checkout's root.

Seeds 0 to 4; each run's best checkpoint is scored on 100 fresh episodes. Prints a Markdown table.
"""

import argparse
import shutil
import statistics
from contextlib import nullcontext
from pathlib import Path

from common import ROOT, one_ray, trained

from raylearn.experiment.scoring import score_run

CASES = {
    "cartpole-dqn": ["cartpole_dqn"],
    "cartpole-a3c": ["cartpole_a3c"],
    "cartpole-a3c-memory": ["cartpole_a3c", "a3c.sharing=memory"],
    "acrobot-a3c": ["acrobot_a3c"],
    "pendulum-a3c": ["pendulum_a3c"],
    "mountaincar-dqn": ["mountaincar_dqn"],
    "cue-lstm": ["cue_a3c_lstm"],
    "cue-feed-forward": ["cue_a3c_lstm", "model.lstm=null"],
    "chain-epsilon": ["chain_dqn", "exploration.type=epsilon_greedy"],
    "chain-ez": ["chain_dqn"],
    "chain-rnd": ["chain_dqn", "exploration.type=rnd"],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="copy the run folders here")
    parser.add_argument("--runtime", choices=("ray", "local"), default="ray")
    arguments = parser.parse_args()
    print("| config | median | seeds 0 to 4 | median steps |\n| --- | --- | --- | --- |")
    with one_ray() if arguments.runtime == "ray" else nullcontext():
        for name in arguments.names or CASES:
            config, *overrides = *CASES[name], f"runtime={arguments.runtime}"
            scores, steps = [], []
            for seed in range(5):
                with trained(ROOT / f"configs/{config}.yaml", *overrides, f"seed={seed}") as result:
                    scores.append(score_run(str(result.path), episodes=100).mean)
                    steps.append(result.summary["steps"])
                    if arguments.keep:
                        shutil.copytree(result.path, arguments.keep / f"{name}-{seed}")
            label, each = " ".join(CASES[name]), ", ".join(f"{score:.4g}" for score in scores)
            print(
                f"| `{label}` | {statistics.median(scores):.4g} | {each} | {statistics.median(steps):,} |", flush=True
            )
