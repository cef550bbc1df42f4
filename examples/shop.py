"""A shop that orders one product, and the rule that it follows today. See docs/guides/rule-of-thumb.md."""

import gymnasium
import numpy as np

DAYS = 56
PALLET, ROOM, MOST_PALLETS = 40, 700, 7
WEEK = np.array([0.6, 0.7, 0.8, 1.0, 1.5, 1.8, 0.6])
HOLDING_DOLLARS, LOST_SALE_DOLLARS, DELIVERY_DOLLARS = 0.5, 8.0, 60.0


class Shop(gymnasium.Env):
    """An order is on the shelf two days later. `history` picks the years of demand that episodes are cut from."""

    observation_space = gymnasium.spaces.Dict(
        stock=gymnasium.spaces.Box(0, ROOM, (1,)),
        coming=gymnasium.spaces.Box(0, ROOM, (2,)),
        weekday=gymnasium.spaces.Discrete(7),
    )
    action_space = gymnasium.spaces.Discrete(MOST_PALLETS + 1)

    def __init__(self, history=0, demand_scale=1.0):
        self.demands = np.random.default_rng(history).gamma(16, 100 / 16, 1400) * np.resize(WEEK, 1400)
        self.demand_scale = demand_scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(len(self.demands) - DAYS))
        self.last_day = self.day + DAYS
        self.stock, self.coming, self.wanted, self.sold = 200, [80, 80], 0, 0
        return self.observe(), self.info()

    def step(self, pallets):
        demand = round(self.demands[self.day] * self.demand_scale)
        sold = min(demand, self.stock)
        left = self.stock - sold
        cost = HOLDING_DOLLARS * left + LOST_SALE_DOLLARS * (demand - sold) + DELIVERY_DOLLARS * (pallets > 0)
        self.stock, self.coming = left + self.coming[0], [self.coming[1], PALLET * int(pallets)]
        self.day, self.wanted, self.sold = self.day + 1, self.wanted + demand, self.sold + sold
        return self.observe(), -cost, False, self.day == self.last_day, self.info()

    def observe(self):
        return {"stock": [self.stock], "coming": self.coming, "weekday": self.day % 7}

    def info(self):
        fits = PALLET * np.arange(MOST_PALLETS + 1) <= ROOM - self.stock - sum(self.coming)
        fill_rate = self.sold / max(1, self.wanted)
        return {"action_mask": fits, "fill_rate": fill_rate, "is_success": fill_rate >= 0.95}


def rule(observation, info):
    """Order up to 460 units, on the shelf or on their way."""
    missing = 460 - observation["stock"][0] - sum(observation["coming"])
    return min(max(0, round(missing / PALLET)), np.flatnonzero(info["action_mask"]).max())
