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
        self.temperature = self.np_random.uniform(-3, 3)
        return [self.temperature], {}

    def step(self, action):
        self.temperature += 0.5 * action + self.np_random.normal(0, 0.2)
        return [self.temperature], float(abs(self.temperature) < 1), False, False, {}


if __name__ == "__main__":
    result = raylearn.run({"env": {"id": Thermostat, "max_episode_steps": 50}, "stop": {"steps": 30_000}})
    policy = raylearn.load_policy(result.path)
    print("when cold:", policy.act([-2.0]), "when hot:", policy.act([2.0]))
