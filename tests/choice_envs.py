"""Envs whose actions have several parts."""

import numpy as np
from gymnasium import spaces

from tests.case_envs import Side

ROW = spaces.Box(-np.inf, np.inf, (1,), np.float32)


class JobAndMachine(Side):
    """Pick the largest of the jobs and the fastest of the machines, of those that the mask allows. Best 20."""

    def __init__(self, jobs=5, machines=4, mask=None, padded=False):
        self.sizes, self.mask, self.padded = (jobs, machines), mask, padded
        self.action_space = spaces.MultiDiscrete(self.sizes)
        parts = {name: spaces.Sequence(ROW, stack=True) for name in ("jobs", "machines")}
        if padded:
            parts = {name: spaces.Box(0, 1, (size, 1)) for name, size in zip(parts, self.sizes)}
        if mask == "observed table":
            parts["action_mask"] = spaces.MultiBinary(self.sizes)
        if mask == "observed tuple":
            parts["action_mask"] = spaces.Tuple(map(spaces.MultiBinary, self.sizes))
        self.observation_space = spaces.Dict(parts)

    def look(self):
        counts = [size if self.padded else self.np_random.integers(2, size + 1) for size in self.sizes]
        self.rows = [self.np_random.random((count, 1), np.float32) for count in counts]
        groups = [np.int8(np.arange(size) < count) for size, count in zip(self.sizes, counts)]
        if self.mask and "tuple" in self.mask:
            groups[0][self.rows[0].argmax()] = 0
        self.legal = np.outer(*groups)
        if self.mask and "table" in self.mask:
            self.legal[self.rows[0].argmax(), self.rows[1].argmax()] = 0
        self.given_mask = self.legal if self.mask and "table" in self.mask else tuple(groups)
        seen = dict(zip(("jobs", "machines"), self.rows))
        if self.mask and "observed" in self.mask:
            seen["action_mask"] = self.given_mask
        return seen

    def info(self):
        return {"action_mask": self.given_mask} if self.mask in ("table", "tuple") else {}

    def pay(self, action):
        assert self.legal[tuple(action)]
        return sum(0.5 * (choice == rows.argmax()) for choice, rows in zip(action, self.rows))


class Pairs(Side):
    """The mask allows one pair with job 0 and one with another. The reading's sign says which pays. Best 20."""

    action_space = spaces.MultiDiscrete([3, 4])

    def info(self):
        self.allowed = np.zeros((3, 4), bool)
        self.allowed[[0, self.np_random.integers(1, 3)], self.np_random.choice(4, 2)] = True
        return {"action_mask": self.allowed}

    def pay(self, action):
        assert self.allowed[tuple(action)]
        return super().pay(action[0] > 0)


class RowAndBid(Side):
    """Pick an offer of good quality, and bid within 0.2 of its own price. Best 20."""

    def __init__(self, offers=5, highest_bid=1):
        self.action_space = spaces.Dict(offer=spaces.Discrete(offers), bid=spaces.Box(0, highest_bid, (1,)))
        self.observation_space = spaces.Dict(offers=spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True))

    def look(self):
        self.offers = self.np_random.random((self.np_random.integers(2, self.action_space["offer"].n + 1), 2), "f")
        self.offers[:, 0] = self.np_random.permutation(len(self.offers)) % 3 != 1
        return {"offers": self.offers}

    def pay(self, action):
        quality, price = self.offers[action["offer"]]
        return float(quality * (abs(action["bid"][0] - price) < 0.2))


class RowAndLevel(RowAndBid):
    """The same, with one of two levels for a bid."""

    def __init__(self, offers=5):
        super().__init__(offers)
        self.action_space = spaces.Dict(offer=spaces.Discrete(offers), level=spaces.Discrete(2, start=1))

    def pay(self, action):
        quality, price = self.offers[action["offer"]]
        return float(quality * (action["level"] == 1 + (price > 0.5)))
