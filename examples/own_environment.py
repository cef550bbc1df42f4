"""Train on an environment of your own, then play it.

python examples/own_environment.py
"""

import gymnasium
import numpy as np

import raylearn


class Thermostat(gymnasium.Env):
    """Cool, idle or heat (-1, 0, 1) to hold a drifting temperature near 0. A step within 1 degree pays 1."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature, self.steps = self.np_random.uniform(-3, 3), 0
        return [self.temperature], {}

    def step(self, action):
        self.temperature += 0.5 * action + self.np_random.normal(0, 0.2)
        self.steps += 1
        return [self.temperature], float(abs(self.temperature) < 1), False, self.steps == 50, {}


def rule(observation, info):
    """The usual thermostat, which waits until it is too warm or too cold."""
    (temperature,) = observation
    return -1 if temperature > 1 else 1 if temperature < -1 else 0


if __name__ == "__main__":
    result = raylearn.run({"env": Thermostat, "stop": {"steps": 30_000}})
    policy = raylearn.load_policy(result.path)
    print("when cold:", policy.act([-2.0]), "when hot:", policy.act([2.0]))
