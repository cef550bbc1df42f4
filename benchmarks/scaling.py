"""How far workers scale: `scaling.py [costs] [real] [simulated]`. Results go to results/scaling.json.

`costs` measures Ray's calls, and `real` runs 1 and 16 workers on Ray with an env that sleeps. `simulated` repeats those
on a virtual clock, and goes on to 256 and 1,024 workers. All runs have the defaults, for a budget of 10¹⁰ steps.
"""

import json
import re
import statistics
import sys
import time
from contextlib import nullcontext
from functools import partial
from itertools import product

from common import ROOT, one_ray, trained
from tasks import Waiting
from virtual import RayCosts, VirtualRuntime

import raylearn
from raylearn.algorithms.sizing import within
from raylearn.records.messages import Report
from raylearn.rollout.task import CALL_SECONDS_PER_WORKER
from raylearn.rollout.worker import RolloutResult
from raylearn.runtime.calls import Payload, Placement
from raylearn.runtime.ray.runtime import RayRuntime
from raylearn.runtime.settings import RaySettings
from raylearn.training.announcements import closing_words
from raylearn.training.logbook import Times

RESULTS = ROOT / "benchmarks/results/scaling.json"
ALGORITHMS = ("dqn", "ppo", "impala", "a3c")
MILLISECONDS, WORKERS = (0.02, 1, 50), (1, 256, 1024)
CHECKED_MILLISECONDS = 4


class Echo:
    def work(self, weights: Payload[bytes], seconds: float) -> RolloutResult[bytes]:
        time.sleep(seconds)
        return RolloutResult(Report(), weights, Payload(None))


def measure_costs():
    """With small payloads, which pass through the driver and so cost it most."""
    runtime, weights = RayRuntime(RaySettings(), "costs"), Payload(bytes(30_000))
    spawned = runtime.spawn("worker", Echo, Placement())
    runtime.get(spawned.built)

    def each_call(in_flight, clock, count=1500):
        calls = [runtime.call(spawned.actor, Echo.work, weights, 0) for _ in range(in_flight)]
        started = clock()
        for _ in range(count):
            runtime.get(runtime.wait(calls[:1], 60))
            calls = [*calls[1:], runtime.call(spawned.actor, Echo.work, weights, 0)]
        seconds = (clock() - started) / count
        runtime.get(calls[-1])
        return seconds

    each_call(1, time.perf_counter, 200)
    driver, round_trip = each_call(1, time.process_time), each_call(1, time.perf_counter)
    actor = min(each_call(8, time.perf_counter), round_trip - driver) if round_trip > driver else 0.0
    pending = [runtime.call(spawned.actor, Echo.work, weights, 60) for _ in range(256)]
    started = time.process_time()
    for _ in range(200):
        runtime.wait(pending, 0)
    per_pending = (time.process_time() - started) / 200 / len(pending)
    runtime.close()
    started = time.perf_counter()
    for _ in range(200):
        time.sleep(0.002)
    oversleep = (time.perf_counter() - started) / 200 - 0.002
    return RayCosts(driver, per_pending, actor, max(0.0, round_trip - driver - actor) / 2, oversleep)


class Window(raylearn.Callback):
    """The rate from a line through the rows that follow updates, once the pipeline is full."""

    def __init__(self, least_seconds, runtime=None):
        self.least_seconds, self.runtime, self.rows = least_seconds, runtime, []

    def on_metrics(self, row):
        if row["updates"] > (self.rows[-1]["updates"] if self.rows else 0):
            self.rows.append({**row, "idle_seconds": self.runtime and self.runtime.idle_seconds})
        return len(self.rows) >= 4 and row["train_seconds"] - self.rows[0]["train_seconds"] >= self.least_seconds

    def slope(self, key):
        rows = self.rows[len(self.rows) // 3 :]
        return statistics.linear_regression([row["train_seconds"] for row in rows], [row[key] for row in rows]).slope


def train(algorithm, milliseconds, workers, window, *overrides):
    """The learning rate is 0, which costs the same."""
    source = {"algorithm": algorithm, "env": partial(Waiting, milliseconds / 1000), "rollout.workers": workers}
    source |= {"evaluation.episodes": 0, "stop.steps": 10**10, "learner.lr": 0, "checkpoint.every_seconds": 10**6}
    with trained(source, *overrides, callbacks=[window]) as result:
        return result.summary


def simulate(costs, algorithm, milliseconds, workers, *own):
    runtime = VirtualRuntime(costs)
    # Steps arrive in bursts, one for each round of calls, so the window must hold several.
    several_calls_seconds = workers * max(4 * CALL_SECONDS_PER_WORKER, milliseconds / 1000)
    window = Window(within(4, several_calls_seconds, 20), runtime)
    # Repeated gradients look ever older, and must not be dropped for it, which would spare the learner.
    overrides = ["ray.address=simulated", *["a3c.max_staleness=1e9"] * (algorithm == "a3c")]
    with runtime.installed():
        summary = train(algorithm, milliseconds, workers, window, *overrides, *own)
    advice = dict.fromkeys(["learner", "replay", "calls"], "")
    words = closing_words(summary, Times(0, 0, 0, 0), "", advice, is_local=False)
    said = re.search("Bottleneck: (the |no one )(\\w+)", words)[2]
    return {"rate": window.slope("steps"), "driver": 1 - window.slope("idle_seconds"), "said": said}


def store(results, key, figures):
    results[key] = figures
    print(key, figures, file=sys.stderr, flush=True)
    RESULTS.write_text(json.dumps(results, indent=1) + "\n")


def checked_sizes(algorithm):
    """Short rounds, so that a few seconds hold several."""
    sizes = ["rollout.envs_per_worker=4", "rollout.block_steps=128"]
    return (
        sizes + [f"{algorithm}.rollout_steps=32"] * (algorithm != "dqn") + ["replay.warmup=128"] * (algorithm == "dqn")
    )


def simulate_all(results):
    costs = RayCosts(**results["costs"])
    for algorithm in ALGORITHMS:
        for workers in (1, 16):
            figures = simulate(costs, algorithm, CHECKED_MILLISECONDS, workers, *checked_sizes(algorithm))
            store(results, f"check {algorithm} {workers}", figures)
        for milliseconds, workers in product(MILLISECONDS, WORKERS):
            store(results, f"{algorithm} {milliseconds} {workers}", simulate(costs, algorithm, milliseconds, workers))


def print_tables(results):
    print("| steps/s | 1 worker, real | simulated | 16 workers, real | simulated |\n" + "| --- " * 5 + "|")
    for algorithm in ALGORITHMS:
        rates = [results[f"{kind} {algorithm} {count}"]["rate"] for count in (1, 16) for kind in ("real", "check")]
        print(f"| {algorithm} | " + " | ".join(f"{rate:,.0f}" for rate in rates) + " |")
    columns = "steps/s | of linear | driver busy | the run names"
    print(f"\n| | ms a step | 256 workers: {columns} | 1,024 workers: {columns} |\n" + "| --- " * 10 + "|")
    for algorithm, milliseconds in product(ALGORITHMS, MILLISECONDS):
        one, cells = results[f"{algorithm} {milliseconds} 1"]["rate"], []
        for workers in WORKERS[1:]:
            each = results[f"{algorithm} {milliseconds} {workers}"]
            said = {"worker": "workers", "role": "the calls"}.get(each["said"], each["said"])
            driver = max(0, each["driver"])  # a line through few rows is off by some points
            cells += [f"{each['rate']:,.0f}", f"{each['rate'] / one / workers:.0%}", f"{driver:.0%}", said]
        print(f"| {algorithm} | {milliseconds} | " + " | ".join(cells) + " |")


if __name__ == "__main__":
    parts = sys.argv[1:] or ["costs", "real", "simulated"]
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    with one_ray() if {"costs", "real"} & {*parts} else nullcontext():
        if "costs" in parts:
            store(results, "costs", measure_costs()._asdict())
        for algorithm, workers in product(ALGORITHMS, (1, 16)) if "real" in parts else ():
            window = Window(least_seconds=6)
            train(algorithm, CHECKED_MILLISECONDS, workers, window, *checked_sizes(algorithm))
            store(results, f"real {algorithm} {workers}", {"rate": window.slope("steps")})
    if "simulated" in parts:
        simulate_all(results)
        print_tables(results)
