"""What both sides of a comparison share. It needs no raylearn, so the peers use it too."""

import json
import sys
import time

import gymnasium
import numpy as np


def cartpole():
    return gymnasium.make("CartPole-v1")


def hopper():
    return gymnasium.make("Hopper-v5")


def pendulum():
    return gymnasium.make("Pendulum-v1")


def nested_cartpole():
    """The same four numbers, in a Dict of two."""
    env = cartpole()
    half = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    space = gymnasium.spaces.Dict(cart=half, pole=half)
    return gymnasium.wrappers.TransformObservation(env, lambda state: {"cart": state[:2], "pole": state[2:]}, space)


class Frames(gymnasium.Env):
    """Returns an Atari-sized frame at no cost."""

    observation_space = gymnasium.spaces.Box(0, 255, (210, 160, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.frame = np.zeros(self.observation_space.shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.frame, {}

    def step(self, action):
        self.steps += 1
        self.frame[0, 0, 0] = self.steps
        return self.frame, 1.0, self.steps == 200, False, {}


class Uneven(gymnasium.Wrapper):
    """CartPole with a log-normal pause in each step, of median 2 ms."""

    def __init__(self):
        super().__init__(cartpole())

    def step(self, action):
        time.sleep(0.002 * self.np_random.lognormal(0, 1.2))
        return super().step(action)


class Waiting(gymnasium.Env):
    """Sleeps at each step, and does nothing else."""

    observation_space = gymnasium.spaces.Box(-1, 1, (4,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)
    observation = np.zeros(4, np.float32)

    def __init__(self, step_seconds):
        self.step_seconds = step_seconds

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observation, {}

    def step(self, action):
        time.sleep(self.step_seconds)
        self.steps += 1
        return self.observation, 1.0, self.steps == 200, False, {}


def rate(action, items_each, seconds=3.0):
    """Items a second over repeated calls, after a few to warm up."""
    for _ in range(20):
        action()
    started, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        action()
        calls += 1
    return calls * items_each / elapsed


def replay_items(count):
    random = np.random.default_rng(0)
    observations = random.normal(size=(2, count, 4)).astype(np.float32)
    rewards, flags = np.ones(count, np.float32), np.zeros(count, bool)
    return {
        "obs": observations[0],
        "obs_next": observations[1],
        "act": np.zeros(count, int),
        "rew": rewards,
        "terminated": flags,
        "truncated": flags,
    }


def serve(measurements):
    """Run the one that the command line names, and print its figures as a line of JSON."""
    figures = measurements[sys.argv[1]]()
    print("\n" + json.dumps(figures if isinstance(figures, dict) else {"rate": figures}), flush=True)
