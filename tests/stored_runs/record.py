"""Stores tiny runs, with what their policies do: `python -m tests.stored_runs.record FOLDER NAME ...`.

Run it from the root of a checkout of the release whose format is to be kept. A stored run is never made again.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import raylearn
from raylearn.core import nest
from raylearn.policy.description import has_agents, learned_from_logs, policies_of
from raylearn.store.checkpoints import Checkpoints
from tests.agent_envs import agents
from tests.logged_plants import COLUMNS, Tank
from tests.set_envs import offers

STEPS, RESUMED_STEPS = 480, 960
SMALL = {"runtime": "local", "deterministic": True, "model.hidden": [8], "evaluation.episodes": 2}
REPLAYED = {"algorithm": "dqn", "replay.capacity": 200, "replay.warmup": 100, "rollout.block_steps": 160}
ON_POLICY = {"algorithm": "a3c", "rollout.workers": 1}
CASES = {
    "nested-masks": {**REPLAYED, "env": "tests.toy_envs:NestedMasked"},
    "stacked-frames": {
        **REPLAYED,
        "env": {"id": "tests.toy_envs:CounterPixels", "frame_stack": 3, "reward_scale": 1e-6},
        "model.conv": [[2, 3, 2]],
    },
    "lstm-continuous": {**ON_POLICY, "env": "Pendulum-v1", "model.lstm": 4, "model.normalize_observations": True},
    "mixed-actions": {**ON_POLICY, "env": {"id": "tests.toy_envs:Matching", "kwargs": {"kind": "mixed"}}},
    "own-encoder": {**ON_POLICY, "env": "CartPole-v1", "model.encoder": "examples.own_encoder:FourierFeatures"},
    "rnd": {**REPLAYED, "env": "CartPole-v1", "exploration": {"type": "rnd", "width": 4}, "dqn.dueling": False},
    "ppo": {
        **ON_POLICY,
        "algorithm": "ppo",
        "env": "Pendulum-v1",
        "ppo.rollout_steps": 10,
        "rollout.envs_per_worker": 8,
    },
    "a3c": {**ON_POLICY, "env": "CartPole-v1"},
    "sac": {**REPLAYED, "algorithm": "sac", "env": "Pendulum-v1"},
    "r2d2": {
        **REPLAYED,
        "env": {"id": "tests.toy_envs:Episodic", "previous_action": True},
        "model.lstm": 4,
        "dqn": {"sequence_steps": 4, "burn_in_steps": 2, "quantiles": 2},
        "replay.capacity": 400,
        "exploration": "noisy_nets",
    },
    "impala-mask-method": {**ON_POLICY, "algorithm": "impala", "env": "tests.untidy_envs:MaskMethod"},
    "ppo-sampling": {**ON_POLICY, "algorithm": "ppo", "env": "CartPole-v1", "evaluation.sample": True},
    "dqn-mask-key": {
        **REPLAYED,
        "env": {"id": "tests.case_envs:Slots", "kwargs": {"key": "legal"}, "mask_key": "legal"},
        "dqn.huber_delta": 2,
    },
    "dqn-pictures": {**REPLAYED, "env": "tests.case_envs:Dim", "model.conv": [[2, 8, 8]]},
    "sac-xqc": {
        **REPLAYED,
        "algorithm": "sac",
        "env": {"id": "tests.case_envs:Servo", "action_range": [-2, 2]},
        "sac.variant": "xqc",
        "replay.samples_per_insert": 8,
    },
    "dqn-graph": {**REPLAYED, **offers("graph", forbids=True), "model.row_width": 4, "model.message_rounds": 2},
    "ppo-attention": {
        **ON_POLICY,
        **offers("padded"),
        "algorithm": "ppo",
        "model.row_width": 4,
        "model.set_encoder": "attention",
    },
    "dqn-league": {
        **REPLAYED,
        "env": agents("Nim", mask_in="info"),
        "agents": {"policies": {"opener": "first"}, "snapshot_steps": 150},
        "evaluation.confirm_steps": 20,
    },
    "ppo-critic-state": {**ON_POLICY, "algorithm": "ppo", "env": agents("Lottery"), "agents.critic_state": True},
    "ppo-sides": {**ON_POLICY, "algorithm": "ppo", "env": agents("Pennies"), "agents.tell_side": True},
    "dqn-limits": {
        **REPLAYED,
        "env": "tests.case_envs:Speeding",
        "evaluation.require": {"speeding": {"at_most": 2, "over": "last"}},
    },
    "ppo-critic-only": {**ON_POLICY, "algorithm": "ppo", "env": "tests.foreign_envs:Privileged"},
    "ppo-ordered": {**ON_POLICY, "algorithm": "ppo", "env": "tests.foreign_envs:Trend", "model.row_width": 4},
    "dqn-combinations": {
        **REPLAYED,
        "env": {"id": "tests.choice_envs:JobAndMachine", "kwargs": {"mask": "table"}},
        "model": {"choose_from": ["jobs", "machines"], "row_width": 4},
    },
    "ppo-bids": {
        **ON_POLICY,
        "algorithm": "ppo",
        "env": "tests.choice_envs:RowAndBid",
        "model": {"choose_from": {"offer": "offers"}, "row_width": 4},
    },
    "logs": {"logs": {"source": "tests/stored_runs/v6/tank.csv", **COLUMNS}, "evaluation.episodes": 0},
    "dqn-arguments": {**REPLAYED, "env": {"id": "tests.untidy_envs:Keeping", "kwargs": {"value": (1, np.ones(99))}}},
}


def behaviour(run, checkpoint, sample=None):
    """For a dozen steps of the policy's own play: its value, then the numbers in its action."""
    stored = Checkpoints(Path(run)).load(checkpoint)
    if has_agents(stored):
        return agents_behaviour(run, checkpoint)
    policy = raylearn.load_policy(run, checkpoint)
    steps, is_over = [], True
    has_values = not stored["policies"][0]["model"]["settings"].get("critic_only")
    with Tank() if learned_from_logs(stored) else policy.make_env() as env:
        for step in range(12):
            if is_over:
                observation, info = env.reset(seed=step)
                policy.reset()
            value = policy.value(observation, info) if has_values else 0.0
            action = policy.act(observation, info, sample=sample)
            steps.append([value, *(float(x) for _, leaf in nest.leaves(action) for x in np.ravel(leaf))])
            observation, _, terminated, truncated, info = env.step(action)
            is_over = terminated or truncated
    return steps


def agents_behaviour(run, checkpoint):
    """Each policy's probabilities for each observation of a Discrete space."""
    stored = policies_of(Checkpoints(Path(run)).load(checkpoint))
    names = [name for own in stored for name in own["sides"] or [own["policy"]]]
    policies = [raylearn.load_policy(run, checkpoint, agent=name) for name in names]
    env = policies[0].make_env()
    observations = range(env.observation_space(env.possible_agents[0]).n)
    return [
        policy.probabilities(each, {"action_mask": [1, 1]}).tolist() for policy in policies for each in observations
    ]


def resumed(run, scratch):
    """A copy of the run, trained on."""
    copy = shutil.copytree(run, Path(scratch) / "resumed")
    return raylearn.run({"output": copy, "stop": {"steps": RESUMED_STEPS}}, resume=True)


def record(folder, name):
    run = Path(raylearn.run({**SMALL, **CASES[name], "stop.steps": STEPS, "output": folder / name}).path)
    for hidden in run.glob(".*"):
        hidden.unlink()
    config = run / "config.yaml"
    config.write_text(config.read_text().replace(str(run), name).replace(f"{Path.cwd()}/", ""))
    expected = {checkpoint: behaviour(run, checkpoint) for checkpoint in ("best", "latest")}
    with tempfile.TemporaryDirectory() as scratch:
        result = resumed(run, scratch)
        expected |= {"resumed_updates": result.summary["updates"]}
    (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    for case in sys.argv[2:]:
        record(Path(sys.argv[1]), case)
