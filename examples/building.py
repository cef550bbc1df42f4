"""An office with a heat pump, a heavy slab and a battery, under day and night prices. A step is 15 minutes.

It was written for this project. `python building.py` scores its rule on the year of seed 1000.
"""

import gymnasium
import numpy as np
from gymnasium import spaces

DAY, YEAR, HOURS = 96, 35_040, 0.25
BATTERY_KWH, BATTERY_KW = 40.0, 10.0


class Building(gymnasium.Env):
    """The action is the set-point in °C, fresh air in m³/h, and the battery's kW. The reward is minus the bill in
    dollars, less 1 for each occupied step outside 20 to 25 °C or over 1,200 ppm of CO₂, and 0.1 for each degree or
    200 ppm more. The requirement is a `violation_share` under 0.02 of the occupied steps."""

    action_space = spaces.Box(np.float32([16, 0, -BATTERY_KW]), np.float32([28, np.inf, BATTERY_KW]))
    observation_space = spaces.Box(-np.inf, np.inf, (11,), np.float64)
    calls = 0
    """The steps of all copies in this process, which checks the run's own count."""

    def __init__(self, discomfort_dollars=1.0):
        self.discomfort_dollars = discomfort_dollars

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = DAY * int(self.np_random.integers(365))
        self.air, self.slab, self.charge, self.co2, self.front, self.cloud = 21.0, 21.0, 10.0, 450.0, 0.0, 0.5
        self.age = self.occupied_steps = self.violations = 0
        self.bill = 0.0
        return self.observe(), {}

    def observe(self):
        day, hour = self.t // DAY, self.t % DAY * HOURS
        season = -np.cos(2 * np.pi * (day - 15) / 365)
        self.outdoor = 9 + 10 * season - 4 * np.cos(2 * np.pi * (hour - 3) / 24) + self.front
        self.sun = max(0.0, -np.cos(2 * np.pi * hour / 24)) * (450 + 250 * season) * (1 - 0.8 * self.cloud)
        self.price = 0.45 if 16 <= hour < 21 else 0.28 if 7 <= hour < 22 else 0.09
        self.occupied = day % 7 < 5 and 8 <= hour < 18
        ahead = next(d for d in range(0 if hour < 8 else 1, 5) if (day + d) % 7 < 5)
        to_open = 0.0 if self.occupied else min(24.0, 24 * ahead + 8 - hour)
        angle = 2 * np.pi * hour / 24
        return np.array(
            [
                self.air,
                self.slab,
                self.outdoor,
                self.sun,
                self.price,
                self.charge,
                self.co2,
                self.occupied,
                np.sin(angle),
                np.cos(angle),
                to_open,
            ]
        )

    def step(self, action):
        Building.calls += 1
        setpoint, flow, battery = (float(a) for a in np.clip(action, self.action_space.low, self.action_space.high))
        flow = min(flow, 6000.0)  # the fan saturates
        heat = float(np.clip(12 * (setpoint - self.air), 0, 30) - np.clip(12 * (self.air - setpoint - 3), 0, 25))
        to_slab, outside = 2.5 * (self.air - self.slab), (0.45 + 0.00017 * flow) * (self.air - self.outdoor)
        self.air += HOURS * (heat + 0.008 * self.sun + 4 * self.occupied - to_slab - outside) / 6
        self.slab += HOURS * to_slab / 60
        fresh = (flow + 100) / 1200
        level = 420 + 450 * self.occupied / fresh
        self.co2 = level + (self.co2 - level) * np.exp(-fresh * HOURS)
        battery = float(np.clip(battery, -self.charge / HOURS, (BATTERY_KWH - self.charge) / HOURS / 0.9))
        self.charge += HOURS * battery * (0.9 if battery > 0 else 1)
        cop = max(1.5, 3 + 0.06 * self.outdoor) if heat > 0 else 3.5
        kw = abs(heat) / cop + 0.8 * (flow / 1000) ** 2 + 2 + 5 * self.occupied + battery
        bill = HOURS * kw * (self.price if kw > 0 else 0.04)
        excess = self.occupied * (max(0, 20 - self.air, self.air - 25) + max(0, self.co2 - 1200) / 200)
        self.bill, self.age, self.t = self.bill + bill, self.age + 1, self.t + 1
        self.occupied_steps, self.violations = self.occupied_steps + self.occupied, self.violations + (excess > 0)
        self.front += -0.005 * self.front + 0.3 * self.np_random.normal()
        self.cloud = min(1.0, max(0.0, self.cloud + 0.04 * self.np_random.normal()))
        info = {
            "bill_per_day": self.bill / self.age * DAY,
            "violation_share": self.violations / max(1, self.occupied_steps),
        }
        penalty = self.discomfort_dollars * ((excess > 0) + 0.1 * excess)
        return self.observe(), -bill - penalty, False, self.age == YEAR, info


def rule(observation, info=None):
    """Night setback, three hours of warming up, air while people are in; charge at night, discharge while they work."""
    _, _, _, _, price, _, _, occupied, _, _, to_open = observation
    battery = 5.0 if price < 0.1 else -7.0 if price > 0.4 and occupied else -3.0
    return np.float32([21.5 if to_open <= 3 else 17.0, 700.0 if occupied else 0.0, battery])


def score(act, seed=1000):
    """One year: dollars a day, the share of violations, and the reward a day."""
    env, total = Building(), 0.0
    observation, info = env.reset(seed=seed)
    for _ in range(YEAR):
        observation, reward, _, _, info = env.step(act(observation, info))
        total += reward
    return {**{k: round(float(v), 4) for k, v in info.items()}, "reward_per_day": round(float(total) / 365, 2)}


if __name__ == "__main__":
    print(score(rule))
