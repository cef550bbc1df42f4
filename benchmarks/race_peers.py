"""One run of a peer in the race: `race_peers.py TRACK RECIPE SEED SECONDS`. Runs in the peers' environment.

A recipe named `zoo` has the settings of rl_zoo3 2.9.2 for that env. The policies stay in memory, and are scored once
the time is up, so the peer pays for neither saving nor evaluation. At each mark it may finish the update that it is in.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial

import gymnasium
import numpy as np
import psutil
import torch
from grids import breakout
from gymnasium.wrappers import DtypeObservation, FlattenObservation
from inventory import Inventory
from race_course import EPISODE_SEEDS, MARKS, MOST_EPISODE_STEPS, TRACKS
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

STARTED_AT = psutil.Process().create_time()
NO_STEP_LIMIT = 10**9


@dataclass(frozen=True)
class Recipe:
    package: str
    algorithm: str
    make: Callable
    envs: int = 1
    normalizes: bool = False
    settings: dict = field(default_factory=dict)
    falling: dict = field(default_factory=dict)
    """Settings that fall from these values to 0 as the time runs out."""
    make_held_out: Callable | None = None


class MaskableInventory(Inventory):
    def action_masks(self):
        return self.info()["action_mask"]


def flat_floats(env):
    """The peers' buffer has the space's dtype, and would truncate what VecNormalize makes of integers."""
    return DtypeObservation(FlattenObservation(env), np.float32)


def door_key():
    """The picture alone: RL Zoo's wrapper adds 2,688 inputs for a mission that never changes, which is slower."""
    from minigrid.wrappers import ImgObsWrapper

    return flat_floats(ImgObsWrapper(gymnasium.make(TRACKS["DoorKey"].env)))


def flat_breakout():
    return flat_floats(breakout())


def registered(track):
    return partial(gymnasium.make, TRACKS[track].env)


def sbx_ppo(make, envs, normalizes=True, falling=None, **settings):
    return Recipe("sbx", "PPO", make, envs, normalizes, settings, falling or {})


def tuned_for_speed(make, **settings):
    """RL Zoo tunes for a million steps, however long they take. These are about raylearn's own defaults."""
    sizes = {"n_steps": 128, "batch_size": 128, "n_epochs": 10, "policy_kwargs": {"log_std_init": -0.5}}
    return sbx_ppo(make, 16, falling={"learning_rate": 1e-3}, **{**sizes, **settings})


def repeat_previous_ppo():
    """RL Zoo has none. The LSTM of its CartPole without velocities, with fewer epochs and a higher rate."""
    network = {"ortho_init": False, "activation_fn": torch.nn.ReLU, "lstm_hidden_size": 64, "net_arch": [64]}
    settings = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 4}
    settings |= {"policy_kwargs": network}
    falling = {"learning_rate": 3e-3}
    return Recipe("sb3_contrib", "RecurrentPPO", registered("RepeatPrevious"), 16, False, settings, falling)


def inventory_ppo():
    """Only sb3-contrib reads masks."""
    settings = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "ent_coef": 0.01}
    held_out = partial(MaskableInventory, history=1)
    return Recipe(
        "sb3_contrib", "MaskablePPO", MaskableInventory, 16, True, settings, {"learning_rate": 2e-3}, held_out
    )


RECIPES = {
    ("LunarLander", "sbx-ppo-zoo"): lambda: sbx_ppo(
        registered("LunarLander"), 16, False, n_steps=1024, gae_lambda=0.98, gamma=0.999, n_epochs=4, ent_coef=0.01
    ),
    ("Pendulum", "sbx-sac-zoo"): lambda: Recipe("sbx", "SAC", registered("Pendulum"), settings={"learning_rate": 1e-3}),
    ("Hopper", "sbx-ppo"): lambda: tuned_for_speed(registered("Hopper")),
    ("HalfCheetah", "sbx-ppo"): lambda: tuned_for_speed(registered("HalfCheetah")),
    ("Breakout", "sbx-ppo"): lambda: tuned_for_speed(flat_breakout, n_epochs=4, ent_coef=0.01),
    ("DoorKey", "sbx-ppo-zoo"): lambda: sbx_ppo(door_key, 8, n_steps=128, learning_rate=2.5e-4),
    ("RepeatPrevious", "contrib-recurrent-ppo"): repeat_previous_ppo,
    ("Inventory", "contrib-maskable-ppo"): inventory_ppo,
}


class Racer:
    def __init__(self, recipe, seed, seconds):
        self.recipe, self.seconds, self.kept = recipe, seconds, []
        self.vector = DummyVecEnv([recipe.make] * recipe.envs)
        if recipe.normalizes:
            self.vector = VecNormalize(self.vector, gamma=recipe.settings.get("gamma", 0.99))
        settings = recipe.settings | {name: self.falling_from(start) for name, start in recipe.falling.items()}
        kind = getattr(importlib.import_module(recipe.package), recipe.algorithm)
        policy = "MlpLstmPolicy" if recipe.algorithm == "RecurrentPPO" else "MlpPolicy"
        self.model = kind(policy, self.vector, seed=seed, **settings)
        self.jax_state = "actor_state" if recipe.package == "sbx" else None

    def time_share(self):
        return (time.time() - STARTED_AT) / self.seconds

    def falling_from(self, start):
        return lambda _: start * max(0.0, 1 - self.time_share())

    def goes_on(self, *_):
        while len(self.kept) < len(MARKS) and self.time_share() >= MARKS[len(self.kept)]:
            self.kept.append(self.snapshot() if self.model._n_updates else None)
        return len(self.kept) < len(MARKS)

    def snapshot(self):
        policy = self.model.policy
        weights = getattr(policy, self.jax_state) if self.jax_state else deepcopy(policy.state_dict())
        return weights, deepcopy(self.vector.obs_rms) if self.recipe.normalizes else None

    def restore(self, weights, statistics):
        if self.jax_state:
            setattr(self.model.policy, self.jax_state, weights)
        else:
            self.model.policy.load_state_dict(weights)
        if self.recipe.normalizes:
            self.vector.obs_rms = statistics

    def score(self, snapshot):
        """The greedy policy's mean over the race's episodes."""
        self.restore(*snapshot)
        envs = [(self.recipe.make_held_out or self.recipe.make)() for _ in EPISODE_SEEDS]
        observations = np.array([env.reset(seed=seed)[0] for env, seed in zip(envs, EPISODE_SEEDS)])
        playing, total, state = set(range(len(envs))), 0.0, None
        for _ in range(MOST_EPISODE_STEPS):
            seen = self.vector.normalize_obs(observations) if self.recipe.normalizes else observations
            is_masked = self.recipe.algorithm == "MaskablePPO"
            masks = {"action_masks": np.array([env.action_masks() for env in envs])} if is_masked else {}
            actions, state = self.model.predict(seen, state, deterministic=True, **masks)
            for index in list(playing):
                observations[index], reward, terminated, truncated, _ = envs[index].step(actions[index])
                total += float(reward)
                if terminated or truncated:
                    playing.remove(index)
            if not playing:
                break
        return total / len(envs)


if __name__ == "__main__":
    track, name, seed, seconds = sys.argv[1:]
    torch.set_num_threads(1)  # these networks are too small to gain from more; JAX takes every core
    racer = Racer(RECIPES[track, name](), int(seed), float(seconds))
    racer.model.learn(NO_STEP_LIMIT, racer.goes_on)
    scores = [snapshot and racer.score(snapshot) for snapshot in racer.kept]
    print("\n" + json.dumps({"steps": racer.model.num_timesteps, "scores": scores}))
