"""Six jobs that were written for this project, each against its rule of thumb: `jobs.py [CASE ...]`.

Each is trained by the command line, through Ray, with no setting but a budget and facts about the job. The best
checkpoint and the rule then play the same fresh episodes. A run's line goes to results/jobs.jsonl as it ends, and a run
that is there already is skipped.
"""

import inspect
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

from common import ROOT, case_parser, run_missing, stored_runs

from raylearn.core.logging import number
from raylearn.policy.scoring import score_run
from raylearn.settings import plugins

RESULTS = ROOT / "benchmarks/results/jobs.jsonl"


class Job(NamedTuple):
    file: str
    env: str
    rule: str
    settings: tuple[str, ...]
    episodes: int
    is_adapter: bool = False
    """Whether the env's class only wraps a simulator, and so is code that a user has to add."""


BUILDING = (
    "env.step_seconds=0.05",
    "evaluation.require={violation_share: {at_most: 0.02, over: last}}",
    "stop.steps=37500",
)
JOBS = {
    "dispatch": Job("benchmarks/dispatch.py", "Dispatch", "atcs", ("model.choose_from=jobs", "stop.steps=1e5"), 200),
    "building": Job(
        "examples/building.py", "Building", "rule", (*BUILDING, "demonstrations=examples/building.py:rule"), 1
    ),
    "callcentre": Job("examples/call_centre.py", "CallCentre", "rule", (), 200, is_adapter=True),
    "tanks": Job("benchmarks/towers.py", "TowersVector", "rule", (), 1024, is_adapter=True),
    "pickers": Job("examples/pickers.py", "Pickers", "rule", ("stop.steps=1e5",), 100),
    "connect4": Job("examples/connect4.py", "Connect4", "rule", ("stop.seconds=120",), 400),
}
FIRST_EPISODE = 1000


def train(name, seed):
    job = JOBS[name]
    env, rule = (f"{ROOT / job.file}:{each}" for each in (job.env, job.rule))
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "raylearn.train", "--env", env, *job.settings, f"seed={seed}"]
        began_at = time.monotonic()
        subprocess.run([*command, f"output={folder}/run"], cwd=ROOT, check=True)
        line = {"case": name, "seed": seed, "seconds": round(time.monotonic() - began_at)}
        scores = score_run(f"{folder}/run", episode_count=job.episodes, seed=FIRST_EPISODE, rivals=[rule])
    line |= {"score": scores.mean, "info": scores.numbers}
    if scores.opponents:  # a rule that plays itself in both seats scores 0
        return line | {"rule": 0, "lead_interval": scores.interval}
    rival = scores.rivals[rule]
    return line | {"rule": rival.mean, "rule_info": rival.numbers, "lead_interval": scores.lead_interval(rule)}


def added_lines(job):
    if not job.is_adapter:
        return 0
    adapter = getattr(plugins.import_module(str(ROOT / job.file)), job.env)
    return sum(bool(line.strip()) for line in inspect.getsource(adapter).splitlines())


def print_table():
    print("| job | the rule | raylearn | each seed | seconds from the command | lines beyond the env |")
    print("| --- " * 6 + "|")
    for name, job in JOBS.items():
        if runs := stored_runs(RESULTS, name):
            rule, score, seconds = (statistics.median(run[key] for run in runs) for key in ("rule", "score", "seconds"))
            each = "; ".join(number(run["score"]) for run in runs)
            print(f"| {name} | {number(rule)} | {number(score)} | {each} | {seconds:.0f} | {added_lines(job)} |")


if __name__ == "__main__":
    run_missing(RESULTS, case_parser(__doc__, JOBS).parse_args(), train)
    print_table()
