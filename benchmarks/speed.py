"""Throughput beside the peers: `speed.py --peers PYTHON [WORKLOAD ...]`. Prints a Markdown table.

Each round measures the peer and then raylearn, one at a time. A peer's candidates (libraries, thread
counts) are all tried in every round, and the fastest counts. Start-up is excluded on both sides.
"""

import argparse
import statistics
import subprocess
import sys
from contextlib import closing
from functools import partial

import numpy as np
from common import ROOT, trained
from tasks import Frames, Sleepy, cartpole, rate, replay_items

from raylearn.core.machine import usable_cores
from raylearn.envs import VectorEnv
from raylearn.exploration import Exploration
from raylearn.replay import PrioritizedReplay


def training(env, *overrides):
    with trained({"env": env, "evaluation": {"episodes": 0}}, *overrides) as result:
        summary = result.summary
    if "samples_per_insert" in summary:
        print(f"achieved samples per insert: {summary['samples_per_insert']:.3f}", file=sys.stderr)
    return summary["steps"] / summary["train_seconds"]


def replay():
    buffer, errors = PrioritizedReplay(2**20), np.random.default_rng(0).random(512)
    buffer.add(replay_items(2**20))
    return rate(lambda: buffer.update_priorities(buffer.sample(512).ids, errors), 512)


def vector(make):
    with closing(VectorEnv([make] * 8, "shared_memory")) as envs:
        envs.reset(seed=0)
        return rate(partial(envs.step, np.arange(8) % 2), 8)


class InlineLadder(Exploration):
    """The ε ladder in bare NumPy, with no framework switch and no log-probabilities."""

    def setup(self):
        self.generator = np.random.default_rng(self.seed)
        self.epsilons = 0.4 ** (1 + 7 * np.arange(16) / 15)

    def get_exploration_action(self, *, action_distribution, timestep, explore=True):
        draws = self.generator.random((2, 16))
        return np.where(draws[0] < self.epsilons, draws[1] < 0.5, action_distribution.logits.argmax(1)), draws[0]


def peer(python, name, threads):
    command = [python, ROOT / "benchmarks/peers.py", name, str(threads)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()[-1])


def workloads(python):
    """By name: the candidates for the baseline, and raylearn's variants."""

    def threaded(name):
        return {f"{name}, threads: {n}": partial(peer, python, name, n) for n in sorted({1, usable_cores()})}

    def single(*names):
        return {name: partial(peer, python, name, 1) for name in names}

    dqn = partial(training, "CartPole-v1", "rollout.workers=1", "rollout.envs_per_worker=16")
    a3c = partial(training, "CartPole-v1", "algorithm=a3c", "rollout.envs_per_worker=8", "a3c.rollout_steps=5")
    pong = partial(training, "PongNoFrameskip-v4")
    dqn_pong = [
        "rollout.workers=1",
        "rollout.envs_per_worker=8",
        "dqn.double=false",
        "replay.capacity=20000",
        "replay.warmup=32",
    ]
    a3c_pong = ["algorithm=a3c", "rollout.envs_per_worker=16", "a3c.rollout_steps=5", "stop.steps=12000"]
    uneven = {"id": Sleepy, "kwargs": {"seconds": 0.002, "sigma": 1.2}}
    uneven_dqn = [
        "rollout.workers=1",
        "rollout.envs_per_worker=8",
        "rollout.vector=shared_memory",
        "rollout.processes=8",
        "stop.seconds=6",
    ]
    brief = ["runtime=local", "stop.steps=3e4"]
    return {
        "dqn-small": (
            threaded("sb3-dqn-small"),
            {
                "compiled": partial(dqn, "stop.steps=2e5"),
                "PyTorch path": partial(dqn, "stop.steps=4e4", "model.compiled=false"),
            },
        ),
        "a3c-small": (
            threaded("sb3-a2c-small"),
            {
                "memory": partial(a3c, "stop.steps=3e5", "a3c.sharing=memory"),
                "learner": partial(a3c, "stop.steps=6e4"),
                "learner, four rollouts a call": partial(a3c, "stop.steps=1.5e5", "rollout.block_steps=160"),
            },
        ),
        "dqn-pixels": (threaded("sb3-dqn-pixels"), {"": partial(pong, *dqn_pong, "stop.steps=2400")}),
        "a3c-pixels": (threaded("sb3-a2c-pixels"), {"memory": partial(pong, *a3c_pong, "a3c.sharing=memory")}),
        "replay": (single("tianshou-replay"), {"": replay}),
        "vector-light": (
            single("gymnasium-light", "gymnasium-shared-light", "tianshou-light"),
            {"": partial(vector, cartpole)},
        ),
        "vector-frames": (single("gymnasium-shared-frames", "tianshou-frames"), {"": partial(vector, Frames)}),
        "uneven-envs": (
            {"synchronous": partial(training, uneven, *uneven_dqn)},
            {"asynchronous": partial(training, uneven, *uneven_dqn, "rollout.ready_envs=2")},
        ),
        "indirection": (  # on one core, where all of the strategy's cost counts
            {"ladder in bare NumPy": partial(dqn, *brief, "exploration.type=__main__:InlineLadder")},
            {"": partial(dqn, *brief)},
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(workloads("")))
    parser.add_argument("--peers", required=True, help="the Python of an environment with peers.txt installed")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    table = workloads(arguments.peers)
    print("| workload | raylearn | baseline | | ratio (range) |\n| --- | --- | --- | --- | --- |")
    for name in arguments.names or table:
        candidates, variants = table[name]
        theirs, winners, ours = [], [], {label: [] for label in variants}
        for _ in range(arguments.rounds):
            tried = {label: measure() for label, measure in candidates.items()}
            winners.append(max(tried, key=tried.get))
            theirs.append(tried[winners[-1]])
            for label, measure in variants.items():
                ours[label].append(measure())
        best = statistics.mode(winners)
        for label, rates in ours.items():
            ratios = np.divide(rates, theirs)
            medians = f"{statistics.median(rates):,.0f} | {statistics.median(theirs):,.0f}"
            spread = f"{np.median(ratios):.2f}× ({ratios.min():.2f} to {ratios.max():.2f})"
            print(f"| {', '.join(filter(None, [name, label]))} | {medians} | {best} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
