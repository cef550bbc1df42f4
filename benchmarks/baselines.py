"""raylearn against known optima, limits and other people's baselines: `baselines.py [CASE ...]`.

Each run has `runtime=local`, and no setting but its rule, its limits and a budget. The best checkpoint and its rival
then play the same fresh episodes. A run's line goes to results/baselines.jsonl as it ends, and one that is there is
skipped. outside/README.md says what to install. The cases that begin with `sb3-` need Stable-Baselines3 too.
"""

import json
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, replace

from common import ROOT, case_parser, run_missing, stored_runs, trained

from raylearn.core.logging import number
from raylearn.evaluation.limits import Sighting, episode_number, over_of
from raylearn.policy.scoring import score_run

RESULTS = ROOT / "benchmarks/results/baselines.jsonl"
OPTIMA, OUTSIDE, EXAMPLES = (f"{ROOT}/{path}" for path in ("benchmarks/optima.py", "benchmarks/outside", "examples"))
FIRST_EPISODE = 10_000


@dataclass(frozen=True)
class Case:
    env: str
    steps: int | None
    episodes: int
    settings: tuple[str, ...] = ()
    rule: str | None = None
    """It teaches, and is a rival."""
    rivals: tuple[str, ...] = ()
    scored_on: tuple[str, ...] = ()

    def but(self, *settings):
        return replace(self, settings=(*self.settings, *settings))


def limit(text):
    return f"evaluation.require={{{text}}}"


def speed_limited(task):
    settings = ("algorithm=ppo", f"env.kwargs.task={task}", limit("cost: {at_most: 25}"))
    return Case(f"{ROOT}/benchmarks/limited.py:SpeedLimited", 1_000_000, 20, settings)


FILL = Case(
    f"{OPTIMA}:Stock", 500_000, 1000, ("env.kwargs.penalty=0", limit("fill_rate: {at_least: 0.95, over: last}"))
)
BALL = Case("bullet_safety_gym:SafetyBallCircle-v0", 300_000, 50)
BATTERY = Case(
    env=f"{OUTSIDE}/battery.py:Battery",
    steps=150_000,
    episodes=12,
    settings=("evaluation.env.kwargs.split=validation",),
    rule=f"{OUTSIDE}/battery.py:Rule",
    scored_on=("env.kwargs.split=test",),
)
CALL_RULE = f"{EXAMPLES}/call_centre.py:rule"
CASES = {
    "stock": Case(f"{OPTIMA}:Stock", 500_000, 1000, rivals=(f"{OPTIMA}:stock_optimum",)),
    "seats": Case(f"{OPTIMA}:Seats", 500_000, 2000, rivals=(f"{OPTIMA}:seats_optimum",)),
    "crisscross": Case(f"{OPTIMA}:CrissCross", 500_000, 300, rivals=(f"{OPTIMA}:criss_cross_optimum",)),
    "fill-ppo": FILL.but("algorithm=ppo"),
    "fill-dqn": FILL.but("algorithm=dqn"),
    "reactor": Case(
        f"{OUTSIDE}/reactor.py:Reactor", 75_000, 200, (limit("violations: {at_most: 0, over: last, share: 0.95}"),)
    ),
    "cheetah": speed_limited("HalfCheetah-v4"),
    "hopper": speed_limited("Hopper-v4"),
    "ball": BALL.but(limit("cost: {at_most: 10}")),
    "building": Case(
        env=f"{EXAMPLES}/building.py:Building",
        steps=300_000,
        episodes=2,
        settings=("env.kwargs.discomfort_dollars=0", limit("violation_share: {at_most: 0.02, over: last}")),
        rule=f"{EXAMPLES}/building.py:rule",
    ),
    "callcentre": Case(f"{EXAMPLES}/call_centre.py:CallCentre", 500_000, 200, rivals=(CALL_RULE,)),
    "callcentre-raw": Case(f"{OUTSIDE}/rivals.py:RawCallCentre", 500_000, 200, rivals=(CALL_RULE,)),
    "battery": BATTERY,
    "battery-mpc": replace(BATTERY, rule=f"{OUTSIDE}/battery.py:MPC", rivals=(BATTERY.rule,)),
    "foraging": Case(f"{OUTSIDE}/forage.py:Foraging", 500_000, 300, rule=f"{OUTSIDE}/forage.py:rule"),
    "panda": Case("panda_gym:PandaReach-v3", 4000, 50),
    "parking": Case("highway_env:parking-v0", 20_000, 50),
    "job-shop": Case(
        env=f"{EXAMPLES}/job_shop.py:JobShop",
        steps=500_000,
        episodes=300,
        settings=("model.choose_from=[jobs,machines]",),
        rule=f"{EXAMPLES}/job_shop.py:rule",
        scored_on=("env.kwargs={jobs: 20, machines: 10, least_share: 1}",),
    ),
    "connect4": Case(
        env=f"{EXAMPLES}/connect4.py:Connect4",
        steps=None,
        episodes=400,
        settings=("stop.seconds=600",),
        rule=f"{EXAMPLES}/connect4.py:rule",
        rivals=(f"{OUTSIDE}/rivals.py:search",),
    ),
}
CASES |= {f"{name}-ppo": CASES[name].but("algorithm=ppo") for name in ("stock", "seats", "crisscross")}
CASES["crisscross-dqn"] = CASES["crisscross"].but("algorithm=dqn")
CASES |= {f"ball-at-{price}": BALL.but(limit(f"cost: {{at_most: 10, price: {price}}}")) for price in (1, 3, 10)}
CASES |= {f"{name}-tenth": replace(CASES[name], steps=CASES[name].steps // 10) for name in ("battery", "foraging")}
CASES["callcentre-tenth"] = replace(CASES["callcentre"], steps=50_000, rule=CALL_RULE, rivals=())
for name, rule in (("stock", "stock_rule"), ("seats", "seats_rule"), ("crisscross", "criss_cross_rule")):
    CASES[f"{name}-tenth"] = replace(CASES[name], steps=50_000, episodes=200, rule=f"{OPTIMA}:{rule}", rivals=())


def limited_numbers(scores):
    """The mean of each number that has a limit, and the share of the episodes that kept the limit."""
    numbers = {}
    for name, own in scores.standard.limits.items():
        seen = scores.standard.sightings.get(name, Sighting())
        tallies = [tallies[name] for episode in scores.episodes for tallies in episode.tallies.values()]
        each = [episode_number(tally, over_of(name, own, seen), seen.is_flag) for tally in tallies]
        low, high = own.bounds
        numbers[name] = [statistics.fmean(each), statistics.fmean(low <= value <= high for value in each)]
    return numbers


def train(name, seed):
    case = CASES[name.removeprefix("sb3-")]
    if name.startswith("sb3-"):
        command = [sys.executable, f"{OUTSIDE}/sb3_goals.py", case.env, str(case.steps), str(seed)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return {"case": name, "seed": seed, **json.loads(next(x for x in printed.splitlines() if x.startswith("{")))}
    source = {"env": case.env, "stop.steps": case.steps, "seed": seed, "runtime": "local"}
    rivals = case.rivals
    if case.rule:
        source["demonstrations"] = case.rule
        rivals = (case.rule, *rivals)
    began_at = time.process_time()
    with trained(source, *case.settings) as run:
        line = {"case": name, "seed": seed, "cpu_seconds": round(time.process_time() - began_at)}
        line |= {
            key: run.summary[key] for key in ("steps", "simulator_calls", "limits", "prices") if key in run.summary
        }
        scores = score_run(
            str(run.path), episode_count=case.episodes, seed=FIRST_EPISODE, rivals=rivals, overrides=case.scored_on
        )
    line |= {"score": scores.mean, "numbers": limited_numbers(scores), "rivals": {}}
    for rival, lead in scores.leads.items():
        line["rivals"][rival.rpartition(":")[2]] = {"score": lead.other.mean, "lead_interval": lead.interval}
    for opponent, by_side in scores.opponents.items():
        line["rivals"][opponent.rpartition(":")[2]] = {"score": statistics.fmean(g.mean for g in by_side.values())}
    return line


def print_table(names):
    print("| case | score | each seed | rivals | limits | CPU seconds |\n" + "| --- " * 6 + "|")
    for name in names:
        if runs := stored_runs(RESULTS, name):
            score, seconds = (statistics.median(run[key] for run in runs) for key in ("score", "cpu_seconds"))
            each = "; ".join(number(run["score"]) for run in runs)
            rivals = ", ".join(f"{rival} {number(own['score'])}" for rival, own in runs[0].get("rivals", {}).items())
            limits = "; ".join(f"{run['limits']} {[*run['numbers'].values()]}" for run in runs if "limits" in run)
            print(f"| {name} | {number(score)} | {each} | {rivals} | {limits} | {seconds:.0f} |")


if __name__ == "__main__":
    arguments = case_parser(__doc__, [*CASES, "sb3-panda", "sb3-parking"]).parse_args()
    run_missing(RESULTS, arguments, train)
    print_table(arguments.names)
