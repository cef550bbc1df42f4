"""RLlib on the slow lander: `scaling_rllib.py ALGORITHM ENVS SEED FILE`. Runs in the peers' environment.

Each algorithm has about raylearn's sizes. The clock stands still while a policy is scored.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import ray
import torch
from race_course import EPISODE_SEEDS, HERE, LANDER_GOAL, LANDER_MARK_STEPS, LANDER_STEP_SECONDS
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune import register_env
from tasks import slow_lander

MOST_SECONDS = {"ppo": 600, "dqn": 150, "appo": 150}
ENVS_PER_RUNNER = 8
"""Each in a process of its own. A runner for each of 64 envs needs more than 24 GB of memory."""


def ppo():
    config = PPOConfig().training(train_batch_size_per_learner=2048, minibatch_size=128, num_epochs=10, lr=1e-3)
    config.training(gamma=0.99, lambda_=0.95, clip_param=0.2, entropy_coeff=0.01, use_kl_loss=False)
    return config.training(vf_clip_param=1e6).rl_module(model_config={"fcnet_hiddens": [64, 64]})


def dqn():
    """RL Zoo's rates for LunarLander, with 3-step returns and 16 samples for each step."""
    config = DQNConfig().training(train_batch_size_per_learner=256, training_intensity=16, lr=1e-3, gamma=0.995)
    config.training(n_step=3, target_network_update_freq=250, num_steps_sampled_before_learning_starts=1000)
    config.training(epsilon=[[0, 1.0], [20_000, 0.05]])
    config.training(replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": 500_000})
    config.env_runners(rollout_fragment_length=8)
    return config.rl_module(model_config={"fcnet_hiddens": [64, 64], "fcnet_activation": "relu"})


def appo():
    config = APPOConfig().training(train_batch_size_per_learner=512, lr=1e-3, gamma=0.997, entropy_coeff=0.01)
    config.env_runners(rollout_fragment_length=32).reporting(min_time_s_per_iteration=3)
    return config.rl_module(model_config={"fcnet_hiddens": [64, 64], "vf_share_layers": False})


def greedy_actions(module, observations):
    batch = {"obs": torch.from_numpy(observations)}
    if hasattr(module, "compute_q_values"):
        return module.compute_q_values(batch)["qf_preds"].argmax(1).tolist()
    return module.forward_inference(batch)["action_dist_inputs"].argmax(1).tolist()


def score(module):
    """The greedy policy's mean over the race's episodes."""
    envs = [slow_lander(0) for _ in EPISODE_SEEDS]
    observations = np.array([env.reset(seed=seed)[0] for env, seed in zip(envs, EPISODE_SEEDS)])
    playing, total = set(range(len(envs))), 0.0
    while playing:
        actions = greedy_actions(module, observations)
        for index in list(playing):
            observations[index], reward, terminated, truncated, _ = envs[index].step(actions[index])
            total += float(reward)
            if terminated or truncated:
                playing.remove(index)
    return total / len(envs)


def time_to_goal(config, most_seconds):
    started = time.monotonic()
    algorithm = config.build_algo()
    startup_seconds = round(time.monotonic() - started, 1)
    seconds, steps, scored_steps, scores = 0.0, 0, 0, []
    while seconds < most_seconds:
        started = time.monotonic()
        steps = int(algorithm.train().get("env_runners", {}).get("num_env_steps_sampled_lifetime", steps))
        seconds += time.monotonic() - started
        if steps - scored_steps >= LANDER_MARK_STEPS:
            scored_steps = steps
            module = algorithm.get_module()  # APPO sends its weights only to the remote runners
            module.set_state(algorithm.learner_group.get_weights()["default_policy"])
            scores.append(score(module))
            print(f"{seconds:.0f} s, {steps} steps, score {scores[-1]:.0f}", flush=True)
            if scores[-1] >= LANDER_GOAL:
                return {"seconds": round(seconds, 1), "steps": steps, "startup_seconds": startup_seconds}
    return {"seconds": None, "steps": steps, "best": round(max(scores)), "seconds_tried": round(seconds, 1)}


if __name__ == "__main__":
    name, envs, seed, file = sys.argv[1:]
    ray.init("local", include_dashboard=False, runtime_env={"env_vars": {"PYTHONPATH": str(HERE)}})
    register_env("slow_lander", lambda _: slow_lander(LANDER_STEP_SECONDS))
    config = {"ppo": ppo, "dqn": dqn, "appo": appo}[name]().environment("slow_lander").debugging(seed=int(seed))
    config.env_runners(num_env_runners=int(envs) // ENVS_PER_RUNNER, num_cpus_per_env_runner=0)
    config.env_runners(num_envs_per_env_runner=ENVS_PER_RUNNER, gym_env_vectorize_mode="async")
    Path(file).write_text(json.dumps(time_to_goal(config, MOST_SECONDS[name])))
    ray.shutdown()
