"""Envs as people write them. Unless one says otherwise, the best score is 1 and chance is 0.5."""

import argparse
import os
import random
import socket
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.toy_envs import Bandit


class Consuming(Bandit):
    """Takes its level out of the dict that it is given, and pays that."""

    def __init__(self, config):
        self.level = config.pop("level", 0)

    def outcome(self, action):
        return float(self.level), True, False


class Borrowing(Bandit):
    """Keeps its state in the list that it is given."""

    def __init__(self, state):
        self.state = state

    def begin(self):
        super().begin()
        self.state[0] = self.answer

    def outcome(self, action):
        return float(action == self.state[0]), True, False


_ONLY = Bandit()


def singleton():
    return _ONLY


def wrapped_singleton():
    return gymnasium.wrappers.TimeLimit(_ONLY, 5)


class MaskMethod(Bandit):
    """The illegal action would pay most. It has no mask once the episode is over."""

    action_space = spaces.Discrete(3)

    def action_masks(self):
        return [[True, True, False]][self.t]

    def outcome(self, action):
        return 5.0 if action == 2 else float(action == self.answer), True, False


class Offset(Bandit):
    """Reads 99 or 101, and pays 7."""

    def observe(self):
        return super().observe() + 100

    def outcome(self, action):
        return 7.0 * (action == self.answer), True, False


def normalized(clips=False):
    env = gymnasium.wrappers.NormalizeReward(gymnasium.wrappers.NormalizeObservation(Offset()))
    if clips:
        env = gymnasium.wrappers.TransformObservation(env, lambda x: x.clip(-10, 10), env.observation_space)
    return gymnasium.wrappers.TimeLimit(env, 5)


class Keeping(Bandit):
    def __init__(self, value):
        self.value = value


class Staged(Bandit):
    """The second stage wants the other answer, and pays half."""

    def __init__(self, stage=1):
        self.stage = stage

    def outcome(self, action):
        return float(action == self.answer) if self.stage == 1 else 0.5 * (action != self.answer), True, False


class Acting(Bandit):
    """Toy checks that each action is in this space."""

    def __init__(self, space):
        self.action_space = space

    def outcome(self, action):
        return 0.0, True, False


class Unseeded(Bandit):
    """Draws on the global generators, in its constructor too."""

    def __init__(self):
        self.bias = random.random()

    def begin(self):
        self.answer = np.random.randint(2)

    def observe(self):
        return super().observe() + self.bias * random.random()


class Exiting(Bandit):
    def __init__(self, after):
        self.after = after

    def outcome(self, action):
        if self.episode >= self.after:
            raise SystemExit
        return super().outcome(action)


class Parsing(Bandit):
    def __init__(self):
        argparse.ArgumentParser().parse_args(["--unknown"])


class ForRLlib(Bandit):
    def __init__(self, env_config):
        Path(env_config["folder"], f"{env_config.worker_index}-{env_config.vector_index}").touch()


class Exclusive(Bandit):
    """Each copy needs an address of its own."""

    def __init__(self, name, env_index):
        self.server = socket.socket(socket.AF_UNIX)
        self.server.bind(f"\0{name}-{env_index}")

    def close(self):
        self.server.close()


class OnePerProcess(Bandit):
    is_running = False

    def __init__(self):
        assert not OnePerProcess.is_running, "this process has one"
        OnePerProcess.is_running = True

    def close(self):
        OnePerProcess.is_running = False


class Breaking(Bandit):
    """Breaks Gymnasium's interface in one way, from this episode on."""

    def __init__(self, how, after=0):
        self.how, self.after = how, after
        if how in ("cast", "overflow"):
            self.observation_space = spaces.Box(-10, 10, (1,), np.int8)

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        if self.how == "growing":
            self.action_space = spaces.Discrete(2 + self.episode)
        if self.how == "bare":
            return np.float32([1, 2])
        return observation, info

    def step(self, action):
        observation, reward, terminated, truncated, info = result = super().step(action)
        if self.episode < self.after:
            return result
        return {
            "four": (observation, reward, terminated, info),
            "nothing": None,
            "no_reward": (observation, None, terminated, truncated, info),
            "rewards": (observation, [1, 2], terminated, truncated, info),
            "swapped": (observation, reward, terminated, {"a": 1}, truncated),
            "cast": (0.7 * observation, reward, False, truncated, info),
            "overflow": (np.int64([300]), reward, False, truncated, info),
        }[self.how]


class NoSeed(Bandit):
    def reset(self):
        return super().reset()


class Mission(spaces.Space):
    """As MiniGrid's."""

    def __init__(self):
        super().__init__(dtype=str)


class Talking(Bandit):
    observation_space = spaces.Dict(mission=Mission(), rest=spaces.Tuple([spaces.Text(9), Bandit.observation_space]))

    def observe(self):
        return {"mission": "go", "rest": ("now", super().observe())}


class MultiAgentEnv(Bandit):
    """It has the name of RLlib's base class."""


class Sluggish(Bandit):
    """Slow in any process but the one that is spared."""

    def __init__(self, step_seconds, reset_seconds, spared):
        self.step_seconds, self.reset_seconds = (0, 0) if os.getpid() == spared else (step_seconds, reset_seconds)

    def begin(self):
        time.sleep(self.reset_seconds * (self.episode == 0))
        super().begin()

    def outcome(self, action):
        time.sleep(self.step_seconds)
        return super().outcome(action)


gymnasium.register("NoSeed-v0", NoSeed)
gymnasium.register("Breaking-v0", Breaking, max_episode_steps=5)
gymnasium.register("Exclusive-v0", Exclusive)


class KeyedMask(gymnasium.Env):
    """Each action has one legal choice, and the mask's keys are in another order than the action space's."""

    action_space = spaces.Dict([("attack", spaces.Discrete(2)), ("move", spaces.Discrete(3))])

    def __init__(self, in_info):
        self.in_info, numbers = in_info, spaces.Box(-1, 1, (1,))
        masks = spaces.Dict([("move", spaces.MultiBinary(3)), ("attack", spaces.MultiBinary(2))])
        self.observation_space = numbers if in_info else spaces.Dict(x=numbers, action_mask=masks)

    def reset(self, *, seed=None, options=None):
        x, mask = np.zeros(1, np.float32), {"move": np.int8([1, 0, 0]), "attack": np.int8([0, 1])}
        return (x, {"action_mask": mask}) if self.in_info else ({"x": x, "action_mask": mask}, {})

    def step(self, action):
        observation, info = self.reset()
        return observation, float(action == {"attack": 1, "move": 0}), True, False, info


class Priced(Bandit):
    def __init__(self, prices):
        self.prices = prices

    def outcome(self, action):
        return sum(self.prices.values()), True, False
