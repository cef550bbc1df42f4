"""RLlib's PPO on one of mpe2's tasks: `rllib_agents.py TASK SEED SECONDS`.

It runs in the peers' environment, and prints the mean score of an agent over fresh games once the time is up.
"""

import importlib
import json
import sys
import time

import numpy as np
import psutil
import ray
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env

STARTED_AT = psutil.Process().create_time()
GAMES = 200
ROUNDS = {"train_batch_size_per_learner": 2000, "minibatch_size": 500, "num_epochs": 6, "lr": 2e-3}


def policy_of(agent, *_, **__):
    return agent.rpartition("_")[0]


@torch.no_grad()
def scored(algorithm, env):
    def act(agent, observation):
        outputs = algorithm.get_module(policy_of(agent)).forward_inference({"obs": torch.tensor(observation)[None]})
        return int(outputs["action_dist_inputs"].argmax())

    total = 0.0
    for seed in range(GAMES):
        observations, _ = env.reset(seed=seed)
        while env.agents:
            observations, rewards, *_ = env.step({agent: act(agent, seen) for agent, seen in observations.items()})
            total += np.mean([*rewards.values()])
    return total / GAMES


def main(task, seed, seconds):
    make_env = importlib.import_module(f"mpe2.{task}").parallel_env
    ray.init(address="local", num_cpus=4, include_dashboard=False, log_to_driver=False)
    register_env(task, lambda _: ParallelPettingZooEnv(make_env()))
    config = (
        PPOConfig()
        .environment(task)
        .env_runners(num_env_runners=2, num_envs_per_env_runner=8)
        .multi_agent(policies={*map(policy_of, make_env().possible_agents)}, policy_mapping_fn=policy_of)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False))
        .training(gamma=0.95, lambda_=0.8, entropy_coeff=0.01, vf_clip_param=1e4, clip_param=0.2, **ROUNDS)
        .debugging(seed=int(seed))
    )
    algorithm, steps = config.build_algo(), 0
    while time.time() - STARTED_AT < float(seconds):
        steps = algorithm.train()["num_env_steps_sampled_lifetime"]
    line = {"seconds": round(time.time() - STARTED_AT, 1), "steps": int(steps), "score": scored(algorithm, make_env())}
    print(json.dumps(line))


if __name__ == "__main__":
    main(*sys.argv[1:])
