"""Teams and games, with the defaults: `agents.py [CASE ...]`.

A run's best checkpoint is measured exactly, or on fresh games. Its line goes to results/agents.jsonl as it ends, and a
run that is there already is skipped.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from common import ROOT, case_parser, run_missing, stored_runs, trained
from games import exploitability, lost_lines

import raylearn
from raylearn.core.logging import number
from raylearn.policy.scoring import score_run

RESULTS = ROOT / "benchmarks/results/agents.jsonl"
CONNECT4 = f"{ROOT}/examples/connect4.py"


class Case(NamedTuple):
    env: str
    overrides: tuple[str, ...]
    measure: Callable[[str, str], float]
    """From a run and a checkpoint's name."""


def mean_score(episodes, rivals, run, checkpoint):
    return score_run(run, checkpoint=checkpoint, episode_count=episodes, rivals=rivals).mean


def poker(game, steps):
    def measure(run, checkpoint):
        return exploitability(raylearn.load_policy(run, checkpoint), game)

    return Case(f"{ROOT}/benchmarks/games.py:Spiel", (f"env.kwargs.game={game}", f"stop.steps={steps}"), measure)


def tic_tac_toe(algorithm):
    def measure(run, checkpoint):
        return lost_lines(raylearn.load_policy(run, checkpoint))[0]

    return Case("pettingzoo.classic.tictactoe_v3:env", (f"algorithm={algorithm}",), measure)


CASES = {
    "tictactoe-dqn": tic_tac_toe("dqn"),
    "tictactoe-ppo": tic_tac_toe("ppo"),
    "kuhn": poker("kuhn_poker", 1_000_000),
    "leduc": poker("leduc_poker", 5_000_000),
    "connect4": Case(f"{CONNECT4}:Connect4", ("stop.seconds=1800",), partial(mean_score, 400, [f"{CONNECT4}:rule"])),
}


def train(name, seed, *overrides):
    case, began_at = CASES[name], time.process_time()
    with trained({"env": case.env}, *case.overrides, *overrides, f"seed={seed}", "runtime=local") as run:
        line = {"case": name, "seed": seed, "cpu_seconds": round(time.process_time() - began_at)}
        line |= {key: run.summary[key] for key in ("steps", "best_steps")}
        return line | {
            checkpoint: round(case.measure(str(run.path), checkpoint), 4) for checkpoint in ("best", "latest")
        }


def print_table():
    print("| case | steps | CPU seconds | best checkpoint | each seed | last checkpoint |")
    print("| --- " * 6 + "|")
    for name in CASES:
        if not (runs := stored_runs(RESULTS, name)):
            continue
        medians = [
            number(statistics.median(run[key] for run in runs)) for key in ("steps", "cpu_seconds", "best", "latest")
        ]
        medians.insert(3, "; ".join(number(run["best"]) for run in runs))
        print(f"| {name} | {' | '.join(medians)} |")


if __name__ == "__main__":
    run_missing(RESULTS, case_parser(__doc__, CASES).parse_args(), train)
    print_table()
