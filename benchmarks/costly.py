"""What the defaults learn where steps are costly, episodes long or bounds wide: `costly.py [CASE ...]`.

A run's best and last checkpoints are scored on fresh episodes. Its line goes to results/costly.jsonl as it ends, and a
run that is there already is skipped. No step really sleeps: `env.step_seconds` only states the cost.
"""

import statistics
import time
from typing import NamedTuple

from common import ROOT, case_parser, run_missing, stored_runs, trained

from raylearn.core.logging import number
from raylearn.policy.scoring import score_run

RESULTS = ROOT / "benchmarks/results/costly.jsonl"
BUILDING, CASE_ENVS = f"{ROOT}/benchmarks/building.py", f"{ROOT}/tests/case_envs.py"
COSTLY = "env.step_seconds=0.05"
PLANT = (COSTLY, "evaluation.require={violation_share: {at_most: 0.02}}")


class Case(NamedTuple):
    env: str
    steps: int
    overrides: tuple[str, ...] = ()
    episodes: int = 20
    first_episode: int = 0


SERVOS = {
    "1": "{low: -1, high: 1}",
    "100": "{low: -100, high: 100}",
    "1e6": "{low: -1e6, high: 1e6}",
    "1e6-useful": "{low: -1e6, high: 1e6, gain: 1e6}",
}
CASES = {
    **{name.lower(): Case(f"{name}-v5", 50_000, (COSTLY,)) for name in ("Hopper", "Walker2d", "HalfCheetah")},
    # With a third more for all that is not training, these come to 50,000 and 100,000 calls.
    "building-taught": Case(f"{BUILDING}:Building", 37_500, (*PLANT, f"demonstrations={BUILDING}:rule"), 1, 1000),
    "building": Case(f"{BUILDING}:Building", 75_000, PLANT, 1, 1000),
    **{
        f"servo-{name}-{algorithm}": Case(
            f"{CASE_ENVS}:Servo", 100_000, (f"algorithm={algorithm}", f"env.kwargs={kwargs}"), 100
        )
        for algorithm in ("ppo", "sac")
        for name, kwargs in SERVOS.items()
    },
    "year": Case(f"{CASE_ENVS}:Year", 100_000, episodes=1),
}


def train(name, seed):
    case, began_at = CASES[name], time.process_time()
    with trained({"env": case.env, "stop.steps": case.steps}, *case.overrides, f"seed={seed}", "runtime=local") as run:
        line = {"case": name, "seed": seed, "cpu_seconds": round(time.process_time() - began_at)}
        line |= {key: run.summary[key] for key in ("calls", "best_steps")}
        for checkpoint in ("best", "latest"):
            scores = score_run(
                str(run.path), checkpoint=checkpoint, episode_count=case.episodes, seed=case.first_episode
            )
            figures = {"score": scores.mean, **(scores.numbers if "building" in name else {})}
            line[checkpoint] = {key: float(f"{value:.5g}") for key, value in figures.items()}
    return line


def print_table():
    print("| case | calls in all | CPU seconds | figure | best checkpoint | each seed | last checkpoint |")
    print("| --- " * 7 + "|")
    for name in CASES:
        if not (runs := stored_runs(RESULTS, name)):
            continue
        calls = max(sum(run["calls"].values()) for run in runs)
        seconds = statistics.median(run["cpu_seconds"] for run in runs)
        for figure in runs[0]["best"]:
            best, last = ([run[checkpoint][figure] for run in runs] for checkpoint in ("best", "latest"))
            cells = [number(statistics.median(best)), "; ".join(map(number, best)), number(statistics.median(last))]
            print(f"| {name} | {calls:,} | {seconds:,.0f} | {figure} | {' | '.join(cells)} |")


if __name__ == "__main__":
    run_missing(RESULTS, case_parser(__doc__, CASES).parse_args(), train)
    print_table()
