"""What the defaults and the shipped configs learn: `learning.py [CASE ...]`, from the checkout's root.

A run's best and last checkpoints are each scored on 100 fresh episodes. Its line goes to results/learning.jsonl as it
ends, and a run that is there already is skipped. From all lines come Markdown tables and docs/images/learning.png.
Runs use `runtime: local`, one on each core. Some cases need `pip install minigrid minatar popgym`.
"""

import argparse
import json
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from common import ROOT, trained
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import raylearn
from raylearn.core.logging import number
from raylearn.core.machine import usable_cores
from raylearn.policy.scoring import score_run
from raylearn.store.rows import read_rows

RESULTS = ROOT / "benchmarks/results/learning.jsonl"
INVENTORY = f"{ROOT}/benchmarks/inventory.py:Inventory"
CALL_CENTRE = f"{ROOT}/examples/call_centre.py:CallCentre"
HELD_OUT = {"first_episode": 9000, "held_out": ("env.kwargs.history=1",)}
GAMES = ("breakout", "freeway")
REWARD_FACTORS = {"small": 1e-4, "large": 1e4}


@dataclass(frozen=True)
class Case:
    source: Path | dict
    overrides: tuple[str, ...] = ()
    seeds: int = 5
    reward_factor: float = 1.0
    first_episode: int = 0
    held_out: tuple[str, ...] = ()
    episodes: int = 100


def default(algorithm, env, steps, **options):
    return Case({"algorithm": algorithm, "env": env, "stop.steps": steps}, **options)


def shipped(name, *overrides):
    return Case(ROOT / f"configs/{name}.yaml", overrides)


def in_other_units(case, factor):
    wrapper = {"type": f"{ROOT}/benchmarks/units.py:OtherUnits", "kwargs": {"factor": factor}}
    return replace(case, source={**case.source, "env.wrappers": [wrapper]}, reward_factor=factor)


DEFAULTS = {
    **{
        f"inventory-{name}": default(name, INVENTORY, steps, **HELD_OUT)
        for name, steps in {"dqn": 700_000, "ppo": 300_000, "a3c": 300_000}.items()
    },
    "doorkey-dqn": default("dqn", "MiniGrid-DoorKey-5x5-v0", 200_000),
    "call-centre-dqn-short": default("dqn", CALL_CENTRE, 150_000, seeds=3, episodes=50),
    "call-centre-dqn": default("dqn", CALL_CENTRE, 500_000, seeds=3, episodes=50),
    "lunarlander-dqn": default("dqn", "LunarLander-v3", 150_000, seeds=3),
    "doorkey-ppo": default("ppo", "MiniGrid-DoorKey-5x5-v0", 100_000),
    "hopper-ppo": default("ppo", "Hopper-v5", 1_000_000, seeds=3),
    "halfcheetah-ppo": default("ppo", "HalfCheetah-v5", 1_000_000, seeds=3),
    "lunarlander-ppo": default("ppo", "LunarLander-v3", 500_000, seeds=3),
    "lunarlander-impala": default("impala", "LunarLander-v3", 2_000_000, seeds=3),
}
PLAIN_UNITS = {
    f"{env.partition('-')[0].lower()}-{algorithm}": default(algorithm, env, thousands * 1000)
    for env, budgets in {
        "CartPole-v1": {"dqn": 80, "ppo": 50, "a3c": 150, "impala": 150},
        "Acrobot-v1": {"dqn": 80, "ppo": 100, "a3c": 200, "impala": 200},
        "Pendulum-v1": {"ppo": 100, "a3c": 250, "impala": 200},
    }.items()
    for algorithm, thousands in budgets.items()
}
OTHER_UNITS = {
    f"{name}-{size}": in_other_units(case, factor)
    for name, case in PLAIN_UNITS.items()
    for size, factor in REWARD_FACTORS.items()
}
DRAWN = ["cartpole_dqn", "acrobot_dqn", "mountaincar_dqn", "lunarlander_dqn"]
DRAWN += ["cartpole_a3c", "acrobot_a3c", "pendulum_a3c", "lunarlander_a3c"]
SHIPPED = {
    **{name: shipped(name) for name in (*DRAWN, "taxi_dqn", "cue_a3c_lstm", "chain_dqn")},
    "cartpole_a3c-memory": shipped("cartpole_a3c", "a3c.sharing=memory"),
    "cue_a3c_lstm-without": shipped("cue_a3c_lstm", "model.lstm=null"),
    "chain_dqn-epsilon": shipped("chain_dqn", "exploration.type=epsilon_greedy"),
    "chain_dqn-rnd": shipped("chain_dqn", "exploration.type=rnd"),
}
FAMILY = {
    "pendulum-sac-short": default("sac", "Pendulum-v1", 30_000, seeds=3),
    "cue-dqn-lstm": default("dqn", f"{ROOT}/tests/case_envs.py:Cue", 20_000, overrides=("model.lstm=64",)),
    "halfcheetah-sac": default("sac", "HalfCheetah-v5", 500_000, seeds=3),
    **{
        f"{name}-{algorithm}{suffix}": default(
            algorithm,
            f"popgym:popgym-{env}Easy-v0",
            2_000_000 if suffix == "-lstm" else 300_000,
            seeds=3,
            overrides=overrides,
        )
        for name, env in (("repeat", "RepeatPrevious"), ("position", "PositionOnlyCartPole"))
        for algorithm in ("dqn", "ppo")
        for suffix, overrides in (("-lstm", ("model.lstm=64", "stop.score=0.95")), ("-without", ()))
    },
    **{
        f"{episode}-dqn": default("dqn", f"{ROOT}/benchmarks/grids.py:{episode}", 1_200_000, seeds=3)
        for episode in GAMES
    },
    "freeway-dqn-long": default("dqn", f"{ROOT}/benchmarks/grids.py:freeway", 2_000_000, seeds=3),
}
_NO_PARTS = ("model.layer_norm=false", "dqn.munchausen=false", "replay.epsilon=0.001", "learner.normalize_returns=true")
_PARTS = {
    "plain": (),
    "layer-norm": ("model.layer_norm=true",),
    "munchausen": ("dqn.munchausen=true",),
    "quantiles": ("dqn.quantiles=8",),
    "streams": ("dqn.stream_width=64",),
    "noisy-nets": ("exploration.type=noisy_nets",),
    "residual": ("model.residual=[16]", "learner.threads=1"),
}
_PART_TASKS = {
    "breakout": (f"{ROOT}/benchmarks/grids.py:breakout", 400_000),
    "lunarlander": ("LunarLander-v3", 150_000),
}
PARTS = {
    f"{task}-with-{part}": default("dqn", env, steps, seeds=3, overrides=_NO_PARTS + overrides)
    for task, (env, steps) in _PART_TASKS.items()
    for part, overrides in _PARTS.items()
    if task == "breakout" or part != "residual"
}
TEACHERS = {"": (), "-taught": (f"demonstrations={ROOT}/benchmarks/inventory.py:order_up_to",)}
TAUGHT = {
    f"inventory-{algorithm}{suffix}-{thousands}k": default(
        algorithm, INVENTORY, thousands * 1000, overrides=teacher, **HELD_OUT
    )
    for algorithm, suffix, budgets in (
        ("ppo", "", (20, 40)),
        ("ppo", "-taught", (10, 20)),
        ("dqn", "", (300,)),
        ("dqn", "-taught", (20, 150)),
    )
    for thousands in budgets
    for teacher in [TEACHERS[suffix]]
}
CURRICULUM = ("env.schedules.head_start={start: 14, end: 0, steps: 30000}",)
TAUGHT |= {
    f"lock-dqn{suffix}": default("dqn", f"{ROOT}/benchmarks/lock.py:Lock", 40_000, overrides=overrides)
    for suffix, overrides in (("", ()), ("-curriculum", CURRICULUM))
}
_SPOILED = {
    "no-echo": ("NoEcho", {}, {"dqn": 200_000, "ppo": 30_000}),
    "blowup": ("Blowup", {}, {"dqn": 200_000, "ppo": 30_000}),
    "dim": ("Dim", {}, {"dqn": 30_000, "ppo": 30_000}),
    "spike-observation": ("Spike", {"at": 250, "observation": 9999}, {"dqn": 80_000, "ppo": 80_000}),
    "spike-reward": ("Spike", {"at": 250, "reward": -1e6}, {"dqn": 80_000, "ppo": 80_000}),
    "clean-short": ("Side", {}, {"dqn": 30_000}),
    "no-echo-short": ("NoEcho", {}, {"dqn": 30_000}),
    "blowup-short": ("Blowup", {}, {"dqn": 30_000}),
}
OUTLIERS = {
    f"{name}-{algorithm}": default(algorithm, {"id": f"{ROOT}/tests/case_envs.py:{env}", "kwargs": kwargs}, steps)
    for name, (env, kwargs, budgets) in _SPOILED.items()
    for algorithm, steps in budgets.items()
}
CASES = DEFAULTS | PLAIN_UNITS | OTHER_UNITS | OUTLIERS | SHIPPED | FAMILY | PARTS | TAUGHT


def stored(name):
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    return sorted((run for run in map(json.loads, lines) if run["case"] == name), key=lambda run: run["seed"])


def figures_of(run, case, checkpoints=("best", "latest")):
    """`curve` holds the step and mean score of each evaluation during training. Scores are in plain units."""

    def plain(score):
        return float(f"{score / case.reward_factor:.5g}")

    figures = {"steps": json.loads((run / "summary.json").read_text())["steps"]}
    for checkpoint in checkpoints:
        scores = score_run(
            str(run),
            checkpoint=checkpoint,
            episode_count=case.episodes,
            seed=case.first_episode,
            overrides=case.held_out,
        )
        figures[checkpoint] = plain(scores.mean)
    evaluations = [row for row in read_rows(run) if "evaluation_score" in row]
    return {**figures, "curve": [[row["evaluation_steps"], plain(row["evaluation_score"])] for row in evaluations]}


def append(path, line):
    with path.open("a") as results:
        results.write(json.dumps(line, separators=(",", ":")) + "\n")


def train(name, seed):
    case = CASES[name]
    with trained(case.source, *case.overrides, f"seed={seed}", "runtime=local") as result:
        append(RESULTS, {"case": name, "seed": seed, **figures_of(result.path, case)})


def score_pong(run):
    config, summary = raylearn.load_config(run / "config.yaml"), json.loads((run / "summary.json").read_text())
    line = {"seed": config.seed, "minutes": round((summary["train_seconds"] + summary["startup_seconds"]) / 60, 1)}
    line |= {"busy": summary["busy"], **figures_of(run, Case(run), checkpoints=["best"])}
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


def print_units():
    def cell(name):
        bests = [run["best"] for run in stored(name)]
        if not bests:
            return "not run"
        return f"{median(name, 'best'):.0f} ({min(bests):.0f} to {max(bests):.0f}), {median(name, 'latest'):.0f}"

    print("\n| case | steps | plain | small | large |\n" + "| --- " * 5 + "|")
    for name, case in PLAIN_UNITS.items():
        cells = [cell(name), *(cell(f"{name}-{size}") for size in REWARD_FACTORS)]
        print(f"| {name} | {case.source['stop.steps']:,} | {' | '.join(cells)} |")


def draw():
    figure = Figure(figsize=(11, 4.6), dpi=90, layout="constrained")
    for name, panel in zip(DRAWN, figure.subplots(2, len(DRAWN) // 2).flat):
        for run in stored(name):
            panel.plot(*np.transpose(run["curve"]), linewidth=1)
        panel.set_title(name, fontsize=10)
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.grid(alpha=0.3)
    figure.supxlabel("env steps", fontsize=10)
    figure.supylabel("evaluation score, a line per seed", fontsize=10)
    figure.savefig(ROOT / "docs/images/learning.png")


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
            missing = set(range(CASES[name].seeds)) - {run["seed"] for run in stored(name)}
            runs += [pool.submit(train, name, seed) for seed in sorted(missing)]
        for run in runs:
            run.result()
    print_scores(DEFAULTS)
    print_units()
    for cases in (OUTLIERS, SHIPPED, FAMILY, PARTS, TAUGHT):
        print_scores(cases)
    draw()
