"""Stable-Baselines3's SAC with hindsight replay, with RL Zoo's settings: `sb3_goals.py ENV STEPS SEED`."""

import json
import sys
import time

import gymnasium
import numpy as np
import torch
from stable_baselines3 import SAC, HerReplayBuffer

RECIPES = {
    "PandaReach": {"learning_rate": 1e-3, "policy_kwargs": {"net_arch": [64, 64], "n_critics": 1}},
    "parking": {"learning_rate": 1e-3, "policy_kwargs": {"net_arch": [256, 256, 256]}},
}
FIRST_EPISODE, EPISODES = 10_000, 50

if __name__ == "__main__":
    name, steps, seed = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    torch.set_num_threads(1)
    env = gymnasium.make(name)
    recipe = next(recipe for task, recipe in RECIPES.items() if task in name)
    replay = {"replay_buffer_class": HerReplayBuffer, "replay_buffer_kwargs": {"n_sampled_goal": 4}}
    began_at = time.process_time()
    model = SAC("MultiInputPolicy", env, gamma=0.95, learning_starts=1000, seed=seed, **replay, **recipe).learn(steps)
    seconds, scores = time.process_time() - began_at, np.zeros(EPISODES)
    for episode in range(EPISODES):
        (observation, _), is_over = env.reset(seed=FIRST_EPISODE + episode), False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(model.predict(observation, deterministic=True)[0])
            scores[episode] += reward
            is_over = terminated or truncated
    print(json.dumps({"score": scores.mean(), "cpu_seconds": round(seconds)}))
