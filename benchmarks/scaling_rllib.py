"""RLlib on the slow lander: `scaling_rllib.py ALGORITHM ENVS SEED FILE`. Runs in the peers' environment.

PPO has raylearn's sizes. The clock stands still while a policy is scored.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import ray
import torch
from race_course import EPISODE_SEEDS, HERE, LANDER_GOAL, LANDER_MARK_STEPS, LANDER_STEP_SECONDS
from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune import register_env
from tasks import slow_lander

MOST_STEPS = 500_000
ENVS_PER_RUNNER = 8
"""Each in a process of its own. A runner for each of 64 envs needs more than 24 GB of memory."""


def ppo():
    config = PPOConfig().training(train_batch_size_per_learner=2048, minibatch_size=128, num_epochs=10, lr=1e-3)
    config.training(gamma=0.99, lambda_=0.95, clip_param=0.2, entropy_coeff=0.01, use_kl_loss=False)
    return config.training(vf_clip_param=1e6).rl_module(model_config={"fcnet_hiddens": [64, 64]})


def score(module):
    """The greedy policy's mean over the race's episodes."""
    envs = [slow_lander(0) for _ in EPISODE_SEEDS]
    observations = np.array([env.reset(seed=seed)[0] for env, seed in zip(envs, EPISODE_SEEDS)])
    playing, total = set(range(len(envs))), 0.0
    while playing:
        outputs = module.forward_inference({"obs": torch.from_numpy(observations)})
        actions = outputs["action_dist_inputs"].argmax(1).tolist()
        for index in list(playing):
            observations[index], reward, terminated, truncated, _ = envs[index].step(actions[index])
            total += float(reward)
            if terminated or truncated:
                playing.remove(index)
    return total / len(envs)


def time_to_goal(config):
    started = time.monotonic()
    algorithm = config.build_algo()
    startup_seconds = round(time.monotonic() - started, 1)
    seconds, steps, scored_steps, scores = 0.0, 0, 0, []
    while steps < MOST_STEPS:
        started = time.monotonic()
        steps = int(algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"])
        seconds += time.monotonic() - started
        if steps - scored_steps >= LANDER_MARK_STEPS:
            scored_steps = steps
            scores.append(score(algorithm.get_module()))
            print(f"{seconds:.0f} s, {steps} steps, score {scores[-1]:.0f}", flush=True)
            if scores[-1] >= LANDER_GOAL:
                return {"seconds": round(seconds, 1), "steps": steps, "startup_seconds": startup_seconds}
    return {"seconds": None, "best": round(max(scores)), "seconds_tried": round(seconds, 1)}


if __name__ == "__main__":
    name, envs, seed, file = sys.argv[1:]
    ray.init("local", include_dashboard=False, runtime_env={"env_vars": {"PYTHONPATH": str(HERE)}})
    register_env("slow_lander", lambda _: slow_lander(LANDER_STEP_SECONDS))
    config = {"ppo": ppo}[name]().environment("slow_lander").debugging(seed=int(seed))
    config.env_runners(num_env_runners=int(envs) // ENVS_PER_RUNNER, num_cpus_per_env_runner=0)
    config.env_runners(num_envs_per_env_runner=ENVS_PER_RUNNER, gym_env_vectorize_mode="async")
    Path(file).write_text(json.dumps(time_to_goal(config)))
    ray.shutdown()
