"""What both sides of a comparison share. It needs no raylearn, so the peers use it too."""

import json
import sys
import time

import gymnasium


def cartpole():
    return gymnasium.make("CartPole-v1")


def pendulum():
    return gymnasium.make("Pendulum-v1")


def slow_lander(step_seconds=0.02):
    """LunarLander as a simulator whose steps take time, but no core."""
    return Sleeping(gymnasium.make("LunarLander-v3"), step_seconds)


class Sleeping(gymnasium.Wrapper):
    def __init__(self, env, step_seconds):
        super().__init__(env)
        self.step_seconds = step_seconds

    def step(self, action):
        if self.step_seconds:
            time.sleep(self.step_seconds)
        return self.env.step(action)


def serve(measurements):
    """Run the one that the command line names, and print its figures as a line of JSON."""
    figures = measurements[sys.argv[1]]()
    print("\n" + json.dumps(figures if isinstance(figures, dict) else {"rate": figures}), flush=True)
