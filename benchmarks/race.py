"""raylearn's defaults against the peers, for the same wall-clock: `race.py --peers PYTHON [TRACK ...]`.

A run's line goes to results/race.jsonl as it ends, and a run that is there already is skipped. From all lines come a
Markdown table and docs/images/race.png. The tracks need `pip install minigrid minatar popgym` beside raylearn.
"""

import argparse
import json
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from common import ROOT, trained
from matplotlib.figure import Figure
from race_course import EPISODE_SEEDS, MARKS, MOST_EPISODE_STEPS, TRACKS

from raylearn.core.logging import number
from raylearn.policy.scoring import score_run

RESULTS = ROOT / "benchmarks/results/race.jsonl"
OURS = "raylearn"
START_AND_END_SECONDS = 12
"""Left over by `stop.seconds`, which counts only training."""


def memory_of(track):
    return [f"model.lstm={track.lstm}"] if track.lstm else []


def compile_kernels(track):
    """As after any earlier run on the machine."""
    source = {"algorithm": track.algorithm, "env": track.env, "runtime": "local", "stop.steps": 5000}
    with trained(source, *memory_of(track)):
        pass


def race_ours(track, seed, seconds):
    """At each mark, the policy is the best checkpoint that the command has written by then."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        command = [sys.executable, "-m", "raylearn.train", "--algo", track.algorithm, "--env", track.env]
        command += [*memory_of(track), f"seed={seed}", f"stop.seconds={seconds - START_AND_END_SECONDS}"]
        started = time.monotonic()
        with Path(folder, "log").open("w") as log, subprocess.Popen([*command, f"output={run}"], stderr=log) as process:
            for index, share in enumerate(MARKS):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(max(0, started + share * seconds - time.monotonic()))
                with suppress(FileNotFoundError):
                    shutil.copy(run / "checkpoints/best.safetensors", run / f"checkpoints/mark-{index}.safetensors")
            process.terminate()
        if process.returncode in (1, 2):
            sys.exit(Path(folder, "log").read_text())
        scores = [score_mark(track, run, index) for index in range(len(MARKS))]
        return {"steps": json.loads((run / "summary.json").read_text())["steps"], "scores": scores}


def score_mark(track, run, index):
    if not (run / f"checkpoints/mark-{index}.safetensors").exists():
        return None
    episodes = {"episode_count": len(EPISODE_SEEDS), "seed": EPISODE_SEEDS[0], "max_steps": MOST_EPISODE_STEPS}
    return score_run(str(run), checkpoint=f"mark-{index}", overrides=track.held_out, **episodes).mean


def race_peer(python, name, recipe, seed, seconds):
    command = [python, ROOT / "benchmarks/race_peers.py", name, recipe, str(seed), str(seconds)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{recipe} failed on {name}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


class Results:
    def __init__(self, path, seconds):
        self.path, self.seconds = path, seconds

    def runs(self, name, side):
        lines = map(json.loads, self.path.read_text().splitlines() if self.path.exists() else [])
        own = [run for run in lines if (run["track"], run["side"], run["seconds"]) == (name, side, self.seconds)]
        return sorted(own, key=lambda run: run["seed"])

    def has(self, name, side, seed):
        return any(run["seed"] == seed for run in self.runs(name, side))

    def add(self, name, side, seed, figures):
        scores = [score if score is None else float(f"{score:.5g}") for score in figures["scores"]]
        run = {"track": name, "side": side, "seed": seed, "seconds": self.seconds, **figures, "scores": scores}
        line = json.dumps(run, separators=(",", ":"))
        print(line, file=sys.stderr, flush=True)
        with self.path.open("a") as file:
            file.write(line + "\n")


def scores_of(run):
    """A mark with no policy yet is below any score."""
    return [-math.inf if score is None else score for score in run["scores"]]


def final_score(run):
    """raylearn has chosen its policy within its time. A peer gets that of its best mark for nothing."""
    return scores_of(run)[-1] if run["side"] == OURS else max(scores_of(run))


def median_curve(runs):
    return [statistics.median(scores) for scores in zip(*map(scores_of, runs))]


def race(results, name, seed, python):
    track, seconds = TRACKS[name], results.seconds
    if not results.has(name, track.peer, seed):
        results.add(name, track.peer, seed, race_peer(python, name, track.peer, seed, seconds))
    if not results.has(name, OURS, seed):
        compile_kernels(track)
        results.add(name, OURS, seed, race_ours(track, seed, seconds))


def print_table(results, names):
    def finals(runs):
        return "; ".join(number(final_score(run)) for run in runs)

    columns = "raylearn | each seed | the peer | each seed | raylearn has the peer's score after"
    print(f"| | {columns} |\n" + "| --- " * 6 + "|")
    for name in names:
        track = TRACKS[name]
        ours, theirs = results.runs(name, OURS), results.runs(name, track.peer)
        own, goal = (statistics.median(map(final_score, runs)) for runs in (ours, theirs))
        reached = [f"{share * results.seconds:.0f} s" for share, at in zip(MARKS, median_curve(ours)) if at >= goal]
        cells = [name, f"{track.algorithm} **{number(own)}**", finals(ours), f"{track.peer} **{number(goal)}**"]
        print("| " + " | ".join([*cells, finals(theirs), reached[0] if reached else "never"]) + " |")


def draw(results, names, path):
    figure = Figure(figsize=(11, 5), dpi=90, layout="constrained")
    times = [share * results.seconds for share in MARKS]
    for name, panel in zip(names, figure.subplots(2, len(TRACKS) // 2).flat):
        for side, colour in ((OURS, "tab:blue"), (TRACKS[name].peer, "tab:orange")):
            runs = results.runs(name, side)
            for run in runs:
                panel.plot(times, scores_of(run), color=colour, linewidth=0.6, alpha=0.5)
            panel.plot(times, median_curve(runs), color=colour, linewidth=2, label=side)
        panel.set_title(name, fontsize=10)
        panel.set_xlim(0, results.seconds)
        panel.legend(fontsize=8, loc="lower right")
        panel.grid(alpha=0.3)
    figure.supxlabel("seconds since the command began", fontsize=10)
    figure.supylabel("score: each seed, and their median", fontsize=10)
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TRACK", help=", ".join(TRACKS))
    parser.add_argument("--peers", required=True, help="the Python of an environment with peers.txt installed")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2], help="with none, only print the table")
    parser.add_argument("--seconds", type=int, default=120, help="of each run")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--picture", type=Path, default=ROOT / "docs/images/race.png")
    arguments = parser.parse_args()
    results = Results(arguments.results, arguments.seconds)
    for seed in arguments.seeds:
        for name in arguments.names or TRACKS:
            race(results, name, seed, arguments.peers)
    complete = [name for name in TRACKS if results.runs(name, OURS)]
    print_table(results, complete)
    draw(results, complete, arguments.picture)
