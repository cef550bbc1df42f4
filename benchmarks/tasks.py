"""What both sides of a comparison share. It needs no raylearn, so the peers use it too."""

import json
import sys
import time

import gymnasium
import numpy as np


def cartpole():
    return gymnasium.make("CartPole-v1")


def pendulum():
    return gymnasium.make("Pendulum-v1")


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


def serve(measurements):
    """Run the one that the command line names, and print its figures as a line of JSON."""
    figures = measurements[sys.argv[1]]()
    print("\n" + json.dumps(figures if isinstance(figures, dict) else {"rate": figures}), flush=True)
