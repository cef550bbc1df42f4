"""A simulator that steps many copies at once in NumPy: carts that should stop at the origin.

python -m raylearn.train --algo ppo --env examples/batched_simulator.py:Carts stop.steps=1e6
python -m raylearn.evaluate RUN --against examples/batched_simulator.py:brake
"""

import gymnasium
import numpy as np

STEPS = 40


class Carts(gymnasium.vector.VectorEnv):
    metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.DISABLED}  # noqa: RUF012
    single_observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    single_action_space = gymnasium.spaces.Discrete(3, start=-1)

    def __init__(self, num_envs=512):
        self.num_envs = num_envs
        self.states, self.steps = np.zeros((num_envs, 2)), np.zeros(num_envs, int)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        chosen = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        self.states[chosen], self.steps[chosen] = self.np_random.uniform(-1, 1, (chosen.sum(), 2)), 0
        return self.states, {}

    def step(self, pushes):
        self.states[:, 1] += 0.1 * pushes
        self.states[:, 0] += 0.2 * self.states[:, 1]
        self.steps += 1
        is_parked = (np.abs(self.states) < 0.1).all(1)
        return self.states, -np.abs(self.states[:, 0]) - 0.1, is_parked, self.steps >= STEPS, {"is_success": is_parked}


def brake(observation, info):
    position, speed = observation
    return -int(np.sign(position + speed))
