"""Whether a change alters what is learned: `same_weights.py FILE [CASE ...]`.

Each case is a short deterministic run. A case that FILE lacks is recorded there, and any other is compared with it.
So run this once before a change that should alter nothing, and again after it.
"""

import argparse
import hashlib
import json
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml

sys.path.insert(0, str(Path(__file__).parent.parent))  # for the tests' envs

import raylearn
from raylearn.store.checkpoints import Checkpoints

COMMON = ["runtime=local", "deterministic=true", "stop.steps=2048", "rollout.workers=2", "model.hidden=[16]"]
COMMON += ["evaluation.every_steps=1024", "evaluation.confirm_steps=200", "evaluation.max_episode_steps=100"]
HISTORY = ["env.frame_stack=3", "env.previous_action=true", "env.previous_reward=true"]
TAUGHT = ["demonstrations.source=tests.applied_envs:sign_rule", "demonstrations.steps=200", "demonstrations.updates=20"]
NIM = ["env=tests.agent_envs:Nim", "env.kwargs={mask_in: info}", "agents.snapshot_steps=500"]


def batched(name, mode):
    return [f"env=tests.batched_envs:{name}", f"env.kwargs={{mode: {mode}}}"]


CASES = {
    "dqn": ["env=CartPole-v1", "algorithm=dqn"],
    "a3c": ["env=CartPole-v1", "algorithm=a3c"],
    "ppo": ["env=CartPole-v1", "algorithm=ppo"],
    "impala": ["env=CartPole-v1", "algorithm=impala"],
    "sac": ["env=Pendulum-v1", "algorithm=sac", "stop.steps=1200", "replay.warmup=1000"],
    "r2d2": ["env=CartPole-v1", "algorithm=dqn", "model.lstm=8"],
    "ppo-lstm": ["env=CartPole-v1", "algorithm=ppo", "model.lstm=8"],
    "dqn-pytorch": ["env=CartPole-v1", "algorithm=dqn", "model.compiled=false", "replay.samples_per_insert=2"],
    "ppo-pytorch": ["env=Pendulum-v1", "algorithm=ppo", "model.compiled=false"],
    "dqn-stack": ["env=CartPole-v1", "algorithm=dqn", "env.frame_stack=2"],
    "ppo-history": ["env=CartPole-v1", "algorithm=ppo", "env.max_episode_steps=15", *HISTORY],
    "ppo-hosted": ["env=CartPole-v1", "algorithm=ppo", "rollout.vector=subprocess", "rollout.workers=1", *HISTORY],
    "dqn-masked": ["env=tests.toy_envs:Masked", "algorithm=dqn", "env.previous_action=true"],
    "ppo-sets": ["env=tests.set_envs:Offers", "model.choose_from=offers", "stop.steps=1024"],
    "batch-next-step": [*batched("Uneven", "NextStep"), "algorithm=dqn", *HISTORY],
    "batch-same-step": [*batched("Masked", "SameStep"), "algorithm=ppo", *HISTORY],
    "batch-disabled": [*batched("Masked", "Disabled"), "algorithm=impala", "model.lstm=8"],
    "game-ppo": [*NIM, "algorithm=ppo"],
    "game-dqn": [*NIM, "algorithm=dqn", *HISTORY],
    "game-fixed": [*NIM, "algorithm=a3c", "agents.fixed={second: random}"],
    "game-rule": [*NIM, "algorithm=ppo", "evaluation.opponents=['tests.agent_envs:perfect_nim']"],
    "team-two-policies": ["env=tests.agent_envs:Signal", "algorithm=ppo"],
    "team-replay": ["env=tests.agent_envs:Signal", "algorithm=dqn"],
    "team-shifts": ["env=tests.agent_envs:Shifts", "algorithm=ppo", "model.lstm=8", "env.previous_reward=true"],
    "dqn-taught": ["env=CartPole-v1", "algorithm=dqn", *TAUGHT],
    "ppo-taught": ["env=CartPole-v1", "algorithm=ppo", *TAUGHT],
}


def arrays_in(state):
    if isinstance(state, np.ndarray):
        yield state
    elif isinstance(state, dict):
        for key in sorted(state):
            yield from arrays_in(state[key])
    elif isinstance(state, list):
        for each in state:
            yield from arrays_in(each)


def outcome_of(overrides):
    """A digest of the learners' arrays, the best checkpoint's score, and the resolved settings."""
    with tempfile.TemporaryDirectory() as folder:
        config = raylearn.load_config({"output": f"{folder}/run"}, *COMMON, *overrides)
        result = raylearn.run(config)
        saved = Checkpoints(result.path).latest()
        settings = yaml.safe_load((result.path / "config.yaml").read_text())
    del settings["output"]
    digest = hashlib.sha256()
    for array in arrays_in(saved["learners"]):
        digest.update(array.tobytes())
    return {"weights": digest.hexdigest()[:16], "score": result.summary.get("best_score"), "settings": settings}


def differences(before, now, key=""):
    if isinstance(before, dict) and isinstance(now, dict):
        for name in sorted(before.keys() | now.keys()):
            yield from differences(before.get(name), now.get(name), f"{key}{name} ")
    elif before != now:
        yield f"{key}was {before}, is {now}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    recorded = json.loads(arguments.file.read_text()) if arguments.file.exists() else {}
    has_changed = False
    for name in arguments.cases:
        outcome = json.loads(json.dumps(outcome_of(CASES[name])))
        if name not in recorded:
            recorded[name] = outcome
            arguments.file.write_text(json.dumps(recorded))
            print(f"{name}: recorded", flush=True)
            continue
        found = list(differences(recorded[name], outcome))
        has_changed |= bool(found)
        print(f"{name}: {'; '.join(found) or 'same'}", flush=True)
    sys.exit(has_changed)
