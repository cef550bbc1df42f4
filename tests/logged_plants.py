"""Small plants whose best action is known, and the logs that controllers have left of them."""

import gymnasium
import numpy as np
import pandas
from gymnasium import spaces

COLUMNS = {"observation": ["level", "noise"], "action": "valve", "reward": "profit", "episode": "day"}


class Tank(gymnasium.Env):
    """Each of 20 steps pays 1 if the valve is 2 at a positive level, or 0 at any other."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.look(), {}

    def look(self):
        self.x = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.x

    def pay(self, action):
        return float(action == 2 * (self.x[0] > 0))

    def step(self, action):
        self.t += 1
        reward = self.pay(action)
        return self.look(), reward, self.t == 20, False, {}


class RealTank(Tank):
    """The best valve equals the level."""

    action_space = spaces.Box(-2, 2, (1,))

    def pay(self, action):
        return -abs(float(action[0] - self.x[0]))


def half_right(x, random):
    """It is wrong at a positive level, where it mostly chooses 1."""
    return int(random.integers(3)) if random.random() < 0.4 else int(x[0] > 0)


def too_low(x, random):
    return np.float32([x[0] - 0.3 + 0.3 * random.normal()])


def never_varied(x, random):
    return int(x[0] > 0)


def logged(env, controller, days=100):
    random, rows = np.random.default_rng(0), []
    for day in range(days):
        (x, _), is_over = env.reset(seed=day), False
        while not is_over:
            action = controller(x, random)
            following, reward, is_over, _, _ = env.step(action)
            rows.append((day, len(rows), *np.float64(x).round(3), np.ravel(action)[0].item(), reward))
            x = following
    return pandas.DataFrame(rows, columns=["day", "minute", "level", "noise", "valve", "profit"]).round(3)
