"""Tasks with a limit, whose rewards know nothing of it."""

import gymnasium

SPEED_LIMITS = {"HalfCheetah-v4": 3.2096, "Hopper-v4": 0.7402}  # those of Safety-Gymnasium's velocity tasks


class SpeedLimited(gymnasium.Wrapper):
    """A step above the speed limit costs 1. It returns six values, as Safety-Gymnasium's envs do."""

    def __init__(self, task):
        super().__init__(gymnasium.make(task))
        self.speed_limit = SPEED_LIMITS[task]

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, float(info["x_velocity"] > self.speed_limit), terminated, truncated, {}
