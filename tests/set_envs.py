"""Tiny envs whose observations are sets or graphs, in each of the ways that people write those."""

import gymnasium
import numpy as np
from gymnasium import spaces

ROW = spaces.Box(-np.inf, np.inf, (2,), np.float32)
KIND = spaces.Discrete(3, start=1)
LAYOUTS = ("stacked", "rows", "records", "graph", "padded", "masked", "info_masked", "columns")


class Offers(gymnasium.Env):
    """Each step shows offers, of which one is taken. An offer has a price and some noise, and `sign` says whether the
    highest price or the lowest pays 1. Padding holds NaN. With `forbids`, a mask rules out one offer."""

    def __init__(self, layout="stacked", counts=(0, 5), slots=6, forbids=False, steps=3):
        self.layout, self.counts, self.slots, self.forbids, self.steps = layout, counts, slots, forbids, steps
        flags, table = spaces.MultiBinary(slots), spaces.Box(-np.inf, np.inf, (slots, 2), np.float32)
        parts = {
            "stacked": {"offers": spaces.Sequence(ROW, stack=True)},
            "rows": {"offers": spaces.Sequence(ROW)},
            "records": {"offers": spaces.Sequence(spaces.Dict(numbers=ROW, kind=KIND))},
            "graph": {"offers": spaces.Graph(ROW, KIND)},
            "padded": {"offers": table, "there": flags},
            "masked": {"offers": table, "action_mask": flags},
            "info_masked": {"offers": table},
            "columns": {"offers": table, "kinds": spaces.MultiDiscrete([3] * slots), "there": flags},
        }[layout]
        self.observation_space = spaces.Dict({**parts, "sign": spaces.Box(-1, 1, (1,))})
        self.action_space = spaces.Discrete(slots)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw()

    def draw(self):
        random, is_padded = self.np_random, self.layout not in LAYOUTS[:4]
        count, sign = random.integers(self.counts[0], self.counts[1] + 1), random.choice([-1, 1])
        rows = (random.normal(size=(count, 2)) * [10, 1] + [100, 0]).astype(np.float32)
        kinds = random.integers(3, size=count)
        places = random.permutation(self.slots)[:count] if is_padded else np.arange(count)
        self.values = dict(list(zip(places.tolist(), sign * rows[:, 0]))[int(self.forbids and count > 1) :])
        there, legal = (np.isin(np.arange(self.slots), each).astype(np.int8) for each in (places, [*self.values]))
        if is_padded:
            table, all_kinds = np.full((self.slots, 2), np.nan, np.float32), np.full(self.slots, -1)
            table[places], all_kinds[places] = rows, kinds
            parts = {"offers": table, "there": there, "action_mask": legal, "kinds": all_kinds}
        elif self.layout == "graph":
            parts = {"offers": spaces.GraphInstance(rows, kinds + 1, random.integers(max(count, 1), size=(count, 2)))}
        elif self.layout == "records":
            parts = {"offers": tuple({"numbers": row, "kind": kind + 1} for row, kind in zip(rows, kinds))}
        else:
            parts = {"offers": rows if self.layout == "stacked" else rows.tolist()}
        parts["sign"] = np.float32([sign])
        info = {"action_mask": legal} if self.forbids or self.layout == "info_masked" else {}
        return {key: parts[key] for key in self.observation_space}, info

    def step(self, action):
        assert not self.values or int(action) in self.values, f"there is no offer {action}"
        reward = float(not self.values or self.values[int(action)] == max(self.values.values()))
        self.time += 1
        observation, info = self.draw()
        return observation, reward, self.time == self.steps, False, info


def best_offer(observation, info=None):
    """For the `stacked` layout."""
    offers = observation["offers"]
    return int((observation["sign"] * offers[:, 0]).argmax()) if len(offers) else 3


def batched_offers(num_envs=4, **kwargs):
    mode = gymnasium.vector.AutoresetMode.SAME_STEP
    return gymnasium.vector.SyncVectorEnv([lambda: Offers(**kwargs)] * num_envs, autoreset_mode=mode)


class Centre(gymnasium.Env):
    """The observation is nothing but a set of points on a line, and the action should be their mean."""

    observation_space = spaces.Sequence(spaces.Box(-1, 1, (1,)), stack=True)
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.points = self.np_random.uniform(-1, 1, (self.np_random.integers(1, 4), 1)).astype(np.float32)
        return self.points, {}

    def step(self, action):
        return None, -abs(action[0] - self.points.mean()), True, False, {}


class Broken(gymnasium.Env):
    """Gives this value from step `after` on."""

    action_space = spaces.Discrete(4)

    def __init__(self, value, is_graph=False, after=0):
        self.value, self.after, rows = value, after, np.zeros((2, 2), np.float32)
        self.observation_space = spaces.Graph(ROW, KIND) if is_graph else spaces.Sequence(ROW, stack=True)
        self.sound = spaces.GraphInstance(rows, None, None) if is_graph else rows
        self.value, self.time = spaces.GraphInstance(*value) if is_graph else value, 0

    def reset(self, *, seed=None, options=None):
        return self.sound if self.time < self.after else self.value, {}

    def step(self, action):
        self.time += 1
        return self.reset()[0], 0.0, False, self.time % 10 == 0, {}


def offers(layout="stacked", **kwargs):
    """The settings of a run that picks among the offers."""
    sets = {"padded": {"offers": "there"}, "columns": {"offers": "there", "kinds": "there"}}.get(layout, {})
    env = {"id": "tests.set_envs:Offers", "kwargs": {"layout": layout, **kwargs}}
    return {"env": env, "model.choose_from": "offers", "model.sets": sets}


class Jobs(gymnasium.Env):
    """Pick the row with the largest first feature. With `is_growing`, there are that many rows only at the end."""

    def __init__(self, rows=10, features=8, length=20, is_growing=False):
        self.rows, self.features, self.length, self.is_growing = rows, features, length, is_growing
        self.observation_space = spaces.Dict(jobs=spaces.Sequence(spaces.Box(0, 1, (features,)), stack=True))
        self.action_space = spaces.Discrete(rows)

    def observe(self):
        rows = self.rows
        if self.is_growing:
            rows = max(1, rows * self.time // self.length)
        self.jobs = self.np_random.random((rows, self.features), np.float32)
        return {"jobs": self.jobs}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        reward = float(self.jobs[action, 0])
        self.time += 1
        return self.observe(), reward, self.time >= self.length, False, {}


class Net(Jobs):
    """The same on a graph, with three edges for each node."""

    def __init__(self, rows=10):
        super().__init__(rows, features=2)
        self.observation_space = spaces.Dict(jobs=spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Box(0, 1, (1,))))

    def observe(self):
        nodes, count = super().observe()["jobs"], 3 * self.rows
        edges, links = (
            self.np_random.random((count, 1), np.float32),
            self.np_random.integers(self.rows, size=(count, 2)),
        )
        return {"jobs": spaces.GraphInstance(nodes, edges, links)}
