"""Learning from logs, checked against the simulators that wrote them: `logs.py [CASE ...]`.

Each simulator has a log of 100,000 steps from a fixed rule, and one from that rule with noise: 30% of random choices,
or Gaussian noise of a tenth of the actions' range. Hopper's rule is a policy that PPO has trained for 200,000 steps,
and icu-sepsis has its clinicians' likeliest choice or their own mix. The policy and the logging policy then play the
same fresh episodes. The cases that begin with `d3rlpy-` need D3RLPY_PYTHON, an interpreter that has d3rlpy.
"""

import csv
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium
import numpy as np
from common import ROOT, case_parser, run_missing, stored_runs, trained

import raylearn
from raylearn.core.logging import number
from raylearn.envs import make_env
from raylearn.evaluation.intervals import mean_interval
from raylearn.settings.plugins import load

RESULTS = ROOT / "benchmarks/results/logs.jsonl"
FOLDER = Path(tempfile.gettempdir()) / "raylearn-benchmark-logs"
OPTIMA, OUTSIDE = f"{ROOT}/benchmarks/optima.py", f"{ROOT}/benchmarks/outside"
STEPS, FIRST_EPISODE = 100_000, 10_000


def hopper_rule(env):
    if not (FOLDER / "hopper").exists():
        source = {"env": "Hopper-v5", "algorithm": "ppo", "stop.steps": 200_000, "runtime": "local"}
        raylearn.run(source | {"output": FOLDER / "hopper"})
    policy = raylearn.load_policy(FOLDER / "hopper")
    return lambda observation, info: policy.act(observation, sample=False)


def clinicians(env):
    return lambda state, info: int(env.unwrapped.expert_policy[state].argmax())


def named(reference):
    return lambda env: load(reference, "rule")


@dataclass(frozen=True)
class Case:
    env: str
    make_rule: Callable
    episodes: int
    env_settings: tuple = ()
    action_range: tuple | None = None
    is_noisy: bool = False


BUILDING = f"{ROOT}/examples/building.py"
CASES = {
    "stock": Case(f"{OPTIMA}:Stock", named(f"{OPTIMA}:stock_rule"), 100),
    "seats": Case(f"{OPTIMA}:Seats", named(f"{OPTIMA}:seats_rule"), 300),
    "building": Case(
        f"{BUILDING}:Building", named(f"{BUILDING}:rule"), 20, (("max_episode_steps", 1008),), (12, 1000, 20)
    ),
    "hopper": Case("Hopper-v5", hopper_rule, 30),
    "sepsis": Case("icu_sepsis:Sepsis/ICU-Sepsis-v2", clinicians, 4000),
}
CASES |= {f"{name}-noisy": replace(case, is_noisy=True) for name, case in CASES.items()}
CASES["pump"] = Case(f"{OUTSIDE}/pump.py:Patient", named(f"{OUTSIDE}/pump.py:rule"), 10)


def logging_policy(case, env, seed):
    rule, space, random = case.make_rule(env), env.action_space, np.random.default_rng(seed)

    def with_noise(observation, info):
        if case.make_rule is clinicians:
            return int(random.choice(space.n, p=env.unwrapped.expert_policy[observation]))
        if isinstance(space, gymnasium.spaces.Discrete):
            return int(random.integers(space.n)) if random.random() < 0.3 else rule(observation, info)
        noise = 0.1 * np.array(case.action_range or space.high - space.low) * random.normal(size=space.shape)
        return (rule(observation, info) + noise).clip(space.low, space.high).astype(space.dtype)

    return with_noise if case.is_noisy else rule


def play(env, act, seed):
    """Yields each step of an episode, and then its last observation."""
    (observation, info), is_over = env.reset(seed=seed), False
    while not is_over:
        action = act(observation, info)
        following, reward, terminated, truncated, info = env.step(action)
        yield np.ravel(observation).tolist(), np.ravel(action).tolist(), float(reward), bool(terminated)
        observation, is_over = following, terminated or truncated
    if not terminated:
        yield np.ravel(observation).tolist(), None, 0.0, False


def recorded(name, env):
    """Returns the `logs` section."""
    if name == "pump":
        columns = {"observation": ["cgm", "dcgm", "meal", "iob", "cob"], "action": ["insulin"], "episode": "day"}
        return {"source": f"{OUTSIDE}/pump.csv", "reward": "reward", **columns}
    path = FOLDER / f"{name}.csv"
    inputs, outputs = (
        [f"{letter}{place}" for place in range(int(np.prod(space.shape)))]
        for letter, space in (("x", env.observation_space), ("a", env.action_space))
    )
    if not path.exists():
        act, rows, episode = logging_policy(CASES[name], env, seed=0), [], 0
        while len(rows) < STEPS:
            for observation, action, reward, terminated in play(env, act, episode):
                rows.append([episode, *observation, *(action or [""] * len(outputs)), reward, terminated])
            episode += 1
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([["episode", *inputs, *outputs, "reward", "terminated"], *rows[:STEPS]])
    section = {"source": str(path), "observation": inputs, "action": outputs}
    if isinstance(env.observation_space, gymnasium.spaces.Discrete):
        section["categories"] = inputs
    return section | {name: name for name in ("reward", "episode", "terminated")}


def scores_of(env, act, episodes):
    played = [list(play(env, act, FIRST_EPISODE + episode)) for episode in range(episodes)]
    return np.array([sum(step[2] for step in own) for own in played]), sum(own[-1][3] for own in played)


def peer_policy(section, env, seed):
    import torch

    file = FOLDER / "d3rlpy.pt"
    sizes = [getattr(space, "n", 0) for space in (env.observation_space, env.action_space)]
    arguments = [json.dumps(section), *map(str, [*sizes, seed, file])]
    command = [os.environ["D3RLPY_PYTHON"], f"{OUTSIDE}/d3rlpy_logs.py", *arguments]
    seconds = float(subprocess.run(command, capture_output=True, text=True, check=True, cwd=FOLDER).stdout.split()[-1])
    network = torch.jit.load(file)

    def act(observation, info):
        inputs = np.arange(sizes[0]) == observation if sizes[0] else observation
        action = network(torch.tensor(np.float32(inputs))[None])[0].detach().numpy()
        return int(action) if sizes[1] else action.clip(env.action_space.low, env.action_space.high)

    return act, {"cpu_seconds": seconds}


def own_policy(section, seed):
    began_at = time.process_time()
    with trained({"logs": section, "seed": seed, "runtime": "local"}) as run:
        line = {key: run.summary[key] for key in ("reproduced", "is_clone", "estimated_lead_interval")}
        line["cpu_seconds"] = round(time.process_time() - began_at, 1)
        policy = raylearn.load_policy(run.path)
    return lambda observation, info: policy.act(observation), line


def train(full_name, seed):
    name = full_name.removeprefix("d3rlpy-")
    case = CASES[name]
    FOLDER.mkdir(exist_ok=True)
    env = make_env(case.env, mask_key=None, **dict(case.env_settings))
    section = recorded(name, env)
    act, line = own_policy(section, seed) if name == full_name else peer_policy(section, env, seed)
    scores, terminations = scores_of(env, act, case.episodes)
    kept = FOLDER / f"{name}-scores.npy"
    if not kept.exists():
        np.save(kept, scores_of(env, logging_policy(case, env, seed=1), case.episodes)[0])
    logged = np.load(kept)
    line |= {"score": scores.mean(), "terminations": terminations, "logging_score": logged.mean()}
    return {"case": full_name, "seed": seed, **line, "lead_interval": mean_interval((scores - logged).tolist())}


def print_table(names):
    print("| case | logging policy | each seed | leads claimed | CPU seconds |\n" + "| --- " * 5 + "|")
    for name in names:
        if runs := stored_runs(RESULTS, name):
            each = "; ".join(number(run["score"]) for run in runs)
            claims = sum((run.get("estimated_lead_interval") or [0])[0] > 0 for run in runs)
            seconds = statistics.median(run["cpu_seconds"] for run in runs)
            print(f"| {name} | {number(runs[0]['logging_score'])} | {each} | {claims} | {seconds:.0f} |")


if __name__ == "__main__":
    arguments = case_parser(__doc__, [*CASES, *(f"d3rlpy-{name}" for name in CASES)]).parse_args()
    run_missing(RESULTS, arguments, train)
    print_table(arguments.names)
