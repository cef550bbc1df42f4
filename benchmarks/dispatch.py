"""Dispatching: 5 to 40 jobs wait for two machines. Whenever one is free, pick its next job.

It was written for this project. Mean dollars over seeds 0 to 199 (`python dispatch.py`), with 5 to 20 jobs and with 40:
the greedy rule -981 and -6,845; the ATCS rule -675 and -3,564; random choices -3,069 and -27,193.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SLOTS, FAMILIES, MACHINES, SETUP_MINUTES = 40, 3, 2, 25.0
FEATURES = 4 + FAMILIES  # minutes, minutes until due, dollars a minute late, setup minutes, family (one-hot)


class Dispatch(gym.Env):
    """layout: `sequence` and `graph` are the natural spaces; `padded` lists the waiting jobs from slot 0 on;
    `shuffled` gives them random slots; `shortlist` shows only the 8 that the greedy rule likes best, in order."""

    def __init__(self, jobs=(5, 20), layout="padded"):
        self.jobs, self.layout = jobs, layout
        self.slots = 8 if layout == "shortlist" else SLOTS
        job = spaces.Box(-np.inf, np.inf, (FEATURES,), np.float64)
        shop = spaces.Box(0, np.inf, (3,), np.float64)
        if layout == "sequence":
            self.observation_space = spaces.Dict(jobs=spaces.Sequence(job, stack=True), shop=shop)
        elif layout == "graph":
            self.observation_space = spaces.Dict(jobs=spaces.Graph(job, None), shop=shop)
        else:
            self.observation_space = spaces.Dict(
                jobs=spaces.Box(-np.inf, np.inf, (self.slots, FEATURES), np.float64),
                shop=shop,
                action_mask=spaces.MultiBinary(self.slots),
            )
        self.action_space = spaces.Discrete(self.slots)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        n = int(rng.integers(self.jobs[0], self.jobs[1] + 1))
        self.minutes = rng.uniform(5, 60, n)
        self.due = self.minutes + rng.uniform(0, 0.9, n) * self.minutes.sum() / MACHINES
        self.dollars = rng.choice([1.0, 2.0, 5.0], n)
        self.family = rng.integers(FAMILIES, size=n)
        self.place = rng.permutation(SLOTS)[:n]
        self.waiting = np.ones(n, bool)
        self.free_at, self.tooled = np.zeros(MACHINES), rng.integers(FAMILIES, size=MACHINES)
        self.late = 0
        return self.observe(), {}

    def accrued(self):
        """What the waiting jobs already owe."""
        return (self.dollars * np.maximum(0, self.free_at.min() - self.due))[self.waiting].sum()

    def observe(self):
        m = self.free_at.argmin()
        ids = np.flatnonzero(self.waiting)
        setup = SETUP_MINUTES * (self.family[ids] != self.tooled[m])
        rows = np.column_stack(
            [
                self.minutes[ids],
                self.due[ids] - self.free_at[m],
                self.dollars[ids],
                setup,
                np.eye(FAMILIES)[self.family[ids]],
            ]
        )
        shop = np.array([len(ids), self.minutes[ids].sum(), self.free_at.max() - self.free_at[m]])
        if self.layout == "shortlist":
            keep = np.argsort(-rows[:, 2] / (rows[:, 0] + rows[:, 3]))[: self.slots]
            ids, rows = ids[keep], rows[keep]
        where = self.place[ids] if self.layout == "shuffled" else np.arange(len(ids))
        self.job_in = dict(zip(where.tolist(), ids.tolist()))
        if self.layout == "sequence":
            return {"jobs": rows, "shop": shop}
        if self.layout == "graph":
            return {"jobs": spaces.GraphInstance(rows, None, None), "shop": shop}
        jobs, mask = np.zeros((self.slots, FEATURES)), np.zeros(self.slots, np.int8)
        jobs[where], mask[where] = rows, 1
        return {"jobs": jobs, "shop": shop, "action_mask": mask}

    def action_masks(self):  # for sb3-contrib
        return np.isin(np.arange(self.slots), list(self.job_in))

    def step(self, action):
        j, m, before = self.job_in[int(action)], self.free_at.argmin(), self.accrued()
        self.free_at[m] += self.minutes[j] + SETUP_MINUTES * (self.family[j] != self.tooled[m])
        self.tooled[m], self.waiting[j] = self.family[j], False
        lateness = max(0.0, self.free_at[m] - self.due[j])
        self.late += lateness > 0
        cost = self.dollars[j] * lateness + self.accrued() - before
        return self.observe(), -cost, not self.waiting.any(), False, {"late_share": self.late / len(self.waiting)}


def greedy(observation, info=None):
    """Most dollars for each minute of machine time, setup included."""
    minutes, _, dollars, setup = observation["jobs"][:, :4].T
    return int(np.where(observation["action_mask"], dollars / (minutes + setup + 1e-9), -1).argmax())


def atcs(observation, info=None):
    """Apparent tardiness cost with setups (Lee, Bhaskaran and Pinedo): the textbook's rule."""
    minutes, due, dollars, setup = observation["jobs"][:, :4].T
    index = (
        np.log((dollars + 1e-9) / (minutes + 1e-9))
        - np.maximum(0, due - minutes) / (2.5 * 32)
        - setup / (0.7 * SETUP_MINUTES)
    )
    return int(np.where(observation["action_mask"], index, -np.inf).argmax())


def score(act, episodes=200, **kwargs):
    env, total = Dispatch(**kwargs), 0.0
    for seed in range(episodes):
        (observation, info), done = env.reset(seed=seed), False
        while not done:
            observation, reward, done, _, info = env.step(act(observation, info))
            total += reward
    return total / episodes


if __name__ == "__main__":
    generator = np.random.default_rng(0)

    def at_random(observation, info):
        return generator.choice(np.flatnonzero(observation["action_mask"]))

    for jobs in (5, 20), (40, 40):
        print(jobs, {rule.__name__: round(score(rule, jobs=jobs)) for rule in (greedy, atcs, at_random)})
