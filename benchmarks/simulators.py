"""A batched simulator and one that calls the agent, with PPO: `simulators.py [MEASUREMENT ...]`."""

import json
import statistics
import sys
import time
from contextlib import closing

import towers
from common import ROOT, trained

import raylearn
from raylearn.config.planning import Planner
from raylearn.config.survey import EnvSurvey
from raylearn.core import plugins
from raylearn.core.calls import Payload
from raylearn.core.interfaces import Clock
from raylearn.core.machine import limited_threads
from raylearn.policy.scoring import score_run

SEEDS = range(3)
TOWERS = {"algorithm": "ppo", "env": f"{ROOT}/benchmarks/towers.py:TowersVector"}
CENTRE_FILE = f"{ROOT}/examples/call_centre.py"


def towers_learning():
    """On Ray, as a user runs it."""
    rule = towers.score(towers.rule)
    for seed in SEEDS:
        with trained(TOWERS, f"seed={seed}") as result:
            policy = raylearn.load_policy(result.path)
            score = towers.score(lambda states, policy=policy: policy.act_batch(states).actions)
            rows = map(json.loads, (result.path / "metrics.jsonl").read_text().splitlines())
            passed_at = next((row["train_seconds"] for row in rows if row.get("evaluation_score", rule) > rule), None)
        summary = result.summary
        print(f"seed {seed}: {score:.1f} (the rule {rule:.1f}) after {summary['steps']:,} steps", end=" ")
        print(
            f"in {summary['train_seconds']:.1f} s; the first evaluation above the rule came at {passed_at} s",
            flush=True,
        )


def towers_collecting():
    """All that a worker does for a block: acting, stepping, statistics and cutting trajectories."""
    plan = Planner(EnvSurvey(raylearn.load_config(TOWERS, "deterministic=true"))).resolve(cores=2).plan
    weights, steps = Payload(plan.make_learner(0).weights().weights.content), plan.make_parts().steps_at_once(plan)
    rates = []
    with closing(plan.make_worker(0, 0)) as worker, limited_threads(1):
        for _ in range(51):
            began_at = time.process_time()
            rates.append(worker.work([weights], steps, Clock(0)).report.steps / (time.process_time() - began_at))
    print(f"a worker collects {statistics.median(rates):,.0f} steps a CPU second")


def centre_learning(*overrides):
    rule = f"{CENTRE_FILE}:rule"
    for seed in SEEDS:
        with trained(
            {"algorithm": "ppo", "env": f"{CENTRE_FILE}:CallCentre"}, f"seed={seed}", "runtime=local", *overrides
        ) as result:
            for first, count in ((0, 50), (5000, 300)):
                scores = score_run(str(result.path), episode_count=count, seed=first, rivals=[rule])
                lead = "{:,.0f} to {:,.0f}".format(*scores.lead_interval(rule))
                rival = scores.rivals[rule].mean
                print(f"seed {seed}, {count} shifts: {scores.mean:,.0f}, the rule {rival:,.0f}, lead {lead}")
        print(f"  {result.summary['steps']:,} decisions in {result.summary['train_seconds']:.0f} s", flush=True)


def centre_small_steps():
    centre_learning("ppo.epochs=4", "learner.lr=5e-4")


def centre_adapter():
    """The rule plays some shifts directly, and its choices are played again through `reset` and `step`: of a Simulation
    that passes the state on as it is, and of the example's, which also computes its observation."""
    centre = plugins.import_module(CENTRE_FILE)

    class Bare(centre.CallCentre):
        def run(self, agent, seed):
            centre.simulate(lambda state, cost: agent.reward(cost) or agent.act(state), seed)

    envs, decisions = {"bare": Bare(), "example": centre.CallCentre()}, 0
    seconds = dict.fromkeys(["simulator", *envs], 0.0)
    for seed in range(200):
        teams, began_at = [], time.process_time()
        centre.simulate(lambda state, cost, teams=teams: teams.append(centre.rule(None, state)) or teams[-1], seed)
        seconds["simulator"] += time.process_time() - began_at
        decisions += len(teams)
        for name, env in envs.items():
            began_at = time.process_time()
            env.reset(seed=seed)
            for team in teams:
                env.step(team)
            seconds[name] += time.process_time() - began_at
    print("µs a decision:", {name: round(1e6 * total / decisions, 1) for name, total in seconds.items()})


MEASUREMENTS = {
    each.__name__: each
    for each in (towers_learning, towers_collecting, centre_learning, centre_small_steps, centre_adapter)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or MEASUREMENTS:
        MEASUREMENTS[name]()
