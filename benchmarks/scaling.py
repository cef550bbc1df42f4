"""Sixteen workers against one, with an env that sleeps 5 ms a step; and the driver's cost a call.

Bare processes that only step that env take their turn too. They show what the machine allows.
"""

import multiprocessing
import time

import numpy as np
from common import one_ray, trained
from tasks import Waiting, rate

import raylearn
from raylearn.runtime.ray.runtime import RayRuntime

ROUNDS, SETTLE_SECONDS, MEASURED_SECONDS = 3, 2, 10
ENVS = 8
calls = 0


def counting(call):
    def counted(*arguments, **options):
        global calls
        calls += 1
        return call(*arguments, **options)

    return counted


class Window(raylearn.Callback):
    """Steps, calls and the driver's CPU time, each per second, once the pipeline is full."""

    first = None

    def on_metrics(self, row):
        now = (row["train_seconds"], row["steps"], calls, time.process_time())
        if self.first is None and now[0] >= SETTLE_SECONDS and now[1] > getattr(self, "steps", 0):
            self.first = now
        # Rows that directly follow a block's arrival, so that the window holds whole blocks.
        is_over = self.first and now[0] - self.first[0] >= MEASURED_SECONDS and now[1] > self.steps
        self.steps = now[1]
        if is_over and not hasattr(self, "rates"):
            self.rates = [(end - start) / (now[0] - self.first[0]) for start, end in zip(self.first, now)][1:]
        return is_over


def training(algorithm, workers):
    window = Window()
    settings = f"rollout.workers={workers} rollout.envs_per_worker={ENVS} evaluation.episodes=0 stop.steps=1e9"
    with trained({"algorithm": algorithm, "env": Waiting}, *settings.split(), callbacks=[window]):
        return window.rates


def step_alone(start, rates):
    env = Waiting()
    env.reset()
    start.wait()
    rates.put(rate(lambda: env.step(0), 1))


def bare(count):
    start, rates = multiprocessing.Barrier(count), multiprocessing.Queue()
    processes = [multiprocessing.Process(target=step_alone, args=(start, rates)) for _ in range(count)]
    for process in processes:
        process.start()
    total = sum(rates.get() for _ in processes)
    for process in processes:
        process.join()
    return total


def row(name, one, sixteen):
    shares = np.divide(sixteen, one) / 16
    share = f"{np.median(shares):.0%} ({shares.min():.0%} to {shares.max():.0%})"
    return f"| {name} | {np.median(one):,.0f} | {np.median(sixteen):,.0f} | {share} |"


if __name__ == "__main__":
    RayRuntime.call = counting(RayRuntime.call)
    results = {name: [] for name in ("bare", "dqn", "a3c")}
    for _ in range(ROUNDS):
        results["bare"].append([bare(1), bare(16)])
        with one_ray():
            for algorithm in ("dqn", "a3c"):
                results[algorithm].append([training(algorithm, 1)[0], *training(algorithm, 16)])
    print("| | steps/s, 1 worker | 16 workers | share of 16× (range) | driver's CPU a call | its limit, in workers |")
    print("| --- " * 6 + "|")
    print(row("bare processes", *np.transpose(results.pop("bare"))), "| |")
    for algorithm, rounds in results.items():
        one, sixteen, calls_per_second, cpu_share = np.transpose(rounds)
        milliseconds, limit = np.median(1000 * cpu_share / calls_per_second), np.median(16 / cpu_share)
        print(row(algorithm.upper(), one, sixteen), f"{milliseconds:.1f} ms | {limit:.0f} |")
