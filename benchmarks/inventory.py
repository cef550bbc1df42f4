"""Ordering three products in pallets, in raw units and dollars, with lead times, lost sales and a closed day."""

from dataclasses import dataclass
from functools import cache

import gymnasium
import numpy as np

DAYS = 91
CHOICES = 5
ORDER_DOLLARS = 150.0


@dataclass(frozen=True)
class Product:
    lead_days: int
    pallet: int
    room: int
    holding_dollars: float
    lost_sale_dollars: float


PRODUCTS = (Product(2, 90, 1500, 1.0, 20.0), Product(3, 45, 900, 2.0, 45.0), Product(4, 150, 2800, 0.5, 10.0))


@cache
def demand_history(seed):
    """[day, product], with a weekly and a yearly rhythm."""
    generator, day = np.random.default_rng(seed), np.arange(1500)[:, None]
    week = np.array([0.8, 0.85, 0.9, 1, 1.3, 1.4, 0.75])[day % 7]
    year = 1 + 0.25 * np.sin(2 * np.pi * day / 364 + np.array([0, 2, 4]))
    mean = np.array([120, 60, 200]) * week * year
    return generator.poisson(mean * generator.gamma(12, 1 / 12, mean.shape))


class Shelf:
    def __init__(self, product, recent_demand):
        self.product, self.recent_demand = product, recent_demand
        self.stock = round(recent_demand * (product.lead_days + 1))
        self.coming = [0, 0, 0, 0]

    def most_pallets(self):
        return max(0, (self.product.room - self.stock - sum(self.coming)) // self.product.pallet)

    def pass_day(self, pallets, demand):
        """Returns the day's cost."""
        product = self.product
        self.stock += self.coming.pop(0)
        self.coming.append(0)
        self.coming[product.lead_days - 1] += pallets * product.pallet
        sold = min(demand, self.stock)
        self.stock -= sold
        self.recent_demand += (demand - self.recent_demand) / 7
        holding, lost = self.stock * product.holding_dollars, (demand - sold) * product.lost_sale_dollars
        return holding + lost + ORDER_DOLLARS * (pallets > 0)


class Inventory(gymnasium.Env):
    """`history=0` is for training, and `history=1` is held out."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (19,), np.float32)
    action_space = gymnasium.spaces.MultiDiscrete([CHOICES] * 3)

    def __init__(self, history=0):
        self.demand = demand_history(history)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(7, len(self.demand) - DAYS))
        self.last_day = self.day + DAYS
        self.shelves = list(map(Shelf, PRODUCTS, self.demand[self.day - 7 : self.day].mean(0).tolist()))
        return self.observe(), self.info()

    def step(self, action):
        orders = np.asarray(action).tolist()
        if any(pallets > limit for pallets, limit in zip(orders, self.limits)):
            raise ValueError(f"illegal order {orders}")
        cost = sum(map(Shelf.pass_day, self.shelves, orders, self.demand[self.day].tolist()))
        self.day += 1
        return self.observe(), -cost, False, self.day == self.last_day, self.info()

    def observe(self):
        stocks = [shelf.stock for shelf in self.shelves]
        coming = [amount for shelf in self.shelves for amount in shelf.coming]
        recent = [shelf.recent_demand for shelf in self.shelves]
        return np.array([*stocks, *coming, *recent, self.day % 7], np.float32)

    def info(self):
        is_closed = self.day % 7 == 6
        self.limits = [0 if is_closed else shelf.most_pallets() for shelf in self.shelves]
        return {"action_mask": np.array([pallets <= limit for limit in self.limits for pallets in range(CHOICES)])}


def order_up_to(observation, info):
    """A rule: keep enough for the lead time and two and a half days more."""
    stocks, coming, recent = observation[:3], observation[3:15].reshape(3, 4), observation[15:18]
    limits, orders = info["action_mask"].reshape(3, CHOICES).sum(1) - 1, []
    for index, product in enumerate(PRODUCTS):
        missing = recent[index] * (product.lead_days + 2.5) - stocks[index] - coming[index].sum()
        orders.append(min(max(0, round(missing / product.pallet)), limits[index]))
    return orders


def score_rule(first_seed, episodes):
    env, total = Inventory(history=1), 0.0
    for seed in range(first_seed, first_seed + episodes):
        observation, info = env.reset(seed=seed)
        for _ in range(DAYS):
            observation, reward, _, _, info = env.step(order_up_to(observation, info))
            total += reward
    return total / episodes
