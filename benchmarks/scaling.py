"""Sixteen workers against one, with an env that sleeps 5 ms a step; and the driver's cost a call."""

import time

from common import one_ray, trained
from tasks import Sleepy

import raylearn
from raylearn.runtime.ray.runtime import RayRuntime

SETTLE_SECONDS, MEASURED_SECONDS = 2, 15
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


if __name__ == "__main__":
    RayRuntime.call = counting(RayRuntime.call)
    with one_ray():
        for algorithm in ("dqn", "a3c"):
            rates = {}
            for workers in (1, 16):
                window = Window()
                settings = [
                    f"rollout.workers={workers}",
                    "rollout.envs_per_worker=4",
                    "evaluation.episodes=0",
                    "stop.steps=1e9",
                ]
                with trained({"algorithm": algorithm, "env": Sleepy}, *settings, callbacks=[window]):
                    rates[workers], calls_per_second, cpu_share = window.rates
            print(
                f"{algorithm}: {rates[1]:,.0f} steps/s with 1 worker, {rates[16]:,.0f} with 16: "
                f"{rates[16] / rates[1] / 16:.0%} of 16×. The driver makes {calls_per_second:.0f} calls/s at "
                f"{1000 * cpu_share / calls_per_second:.2f} ms of CPU each, "
                f"and would fill a core at {16 / cpu_share:.0f} workers."
            )
