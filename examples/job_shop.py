"""A flexible job shop, in which an action is a job and a machine for its next operation. The score is minus the time
at which the last job is done.

    python -m raylearn.train --env examples/job_shop.py:JobShop 'model.choose_from=[jobs,machines]' output=runs/job-shop
    python -m raylearn.evaluate runs/job-shop --against examples/job_shop.py:rule 'env.kwargs={jobs: 20, machines: 10}'

It was written for this project. Run this file to score the dispatching rules, of which `rule` is the best.
"""

import itertools

import gymnasium
import numpy as np
from gymnasium import spaces

KINDS = 3
OPERATIONS = 5
READY, WORK_LEFT, OPERATIONS_LEFT, LEAD, NEXT_WORK = 0, 1, 2, 3, slice(4, 4 + KINDS)
FREE, SLOWNESS = 0, slice(1, 1 + KINDS)


class JobShop(gymnasium.Env):
    """A job is a chain of operations, each with a kind and an amount of work. A machine is quick at some kinds, slow at
    others, and cannot do the rest. An operation starts when both its job and its machine are free."""

    def __init__(self, jobs=10, machines=5, least_share=0.6):
        """A day has between `least_share` and all of these jobs and machines."""
        self.least_share = least_share
        self.action_space = spaces.MultiDiscrete([jobs, machines])
        rows = {"jobs": 4 + KINDS, "machines": 2 + KINDS}
        self.observation_space = spaces.Dict(
            {name: spaces.Sequence(spaces.Box(-np.inf, np.inf, (width,)), stack=True) for name, width in rows.items()}
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random, most = self.np_random, self.action_space.nvec
        jobs, machines = random.integers(np.round(self.least_share * most), most + 1)
        kinds = np.eye(KINDS)[random.integers(KINDS, size=(jobs, OPERATIONS))]
        self.work = kinds * random.uniform(1, 10, (jobs, OPERATIONS, 1))
        can_do = random.random((machines, KINDS)) < 0.5
        can_do[np.arange(machines), np.arange(machines) % KINDS] = True
        self.slowness = can_do * random.uniform(1, 2, (machines, KINDS))
        self.done, self.ready, self.free = np.zeros(jobs, int), np.zeros(jobs), np.zeros(machines)
        return self.observe()

    def observe(self):
        self.open = np.flatnonzero(self.done < OPERATIONS)
        done, ready = self.done[self.open], self.ready[self.open]
        self.next_work = self.work[self.open, done]
        left = self.work[self.open].sum(1)
        mask = np.zeros(self.action_space.nvec, bool)
        mask[: len(self.open), : len(self.free)] = self.next_work @ self.slowness.T > 0
        now = self.free.mean()
        finish = ready + left.sum(1)
        lead = finish - finish.max(initial=0)
        jobs = np.column_stack([ready - now, left.sum(1), OPERATIONS - done, lead, self.next_work])
        can_do = self.slowness > 0
        load = can_do @ (left.sum(0) / can_do.sum(0))
        machines = np.column_stack([self.free - now, self.slowness, load])
        return {"jobs": np.float32(jobs), "machines": np.float32(machines)}, {"action_mask": mask}

    def step(self, action):
        row, machine = action
        job, makespan = self.open[row], self.free.max()
        end = max(self.ready[job], self.free[machine]) + self.next_work[row] @ self.slowness[machine]
        self.ready[job] = self.free[machine] = end
        self.work[job, self.done[job]] = 0
        self.done[job] += 1
        observation, info = self.observe()
        return observation, makespan - self.free.max(), not len(self.open), False, info


def dispatch(observation, job_order, machine_order, starts_soonest):
    """The first job in one order, and for it the first machine in another. `starts_soonest` admits only the jobs that
    can start before any operation could end, as Giffler and Thompson's algorithm does."""
    jobs, machines = observation["jobs"], observation["machines"]
    time = jobs[:, NEXT_WORK] @ machines[:, SLOWNESS].T
    start = np.where(time > 0, np.maximum(jobs[:, READY, None], machines[:, FREE]), np.inf)
    end = start + time
    job_costs = {
        "first ready": jobs[:, READY],
        "shortest operation": jobs[:, NEXT_WORK].sum(1),
        "most work left": -jobs[:, WORK_LEFT],
        "least work left": jobs[:, WORK_LEFT],
        "most operations left": -jobs[:, OPERATIONS_LEFT],
        "earliest end": end.min(1),
    }[job_order]
    if starts_soonest:
        job_costs = np.where(start.min(1) < end.min(), job_costs, np.inf)
    job = job_costs.argmin()
    machine_costs = {"earliest end": end, "earliest start": start, "quickest": np.where(time > 0, time, np.inf)}
    return job, machine_costs[machine_order][job].argmin()


def rule(observation, info=None):
    return dispatch(observation, "most work left", "earliest end", starts_soonest=True)


def mean_makespan(shop, *choices):
    makespans = []
    for seed in range(100):
        observation, _ = shop.reset(seed=seed)
        while len(observation["jobs"]):
            observation, *_ = shop.step(dispatch(observation, *choices))
        makespans.append(shop.free.max())
    return np.mean(makespans)


if __name__ == "__main__":
    job_orders = ["first ready", "shortest operation", "most work left", "least work left", "most operations left"]
    rules = itertools.product([*job_orders, "earliest end"], ["earliest end", "earliest start", "quickest"], [0, 1])
    for makespan, choices in sorted((mean_makespan(JobShop(20, 10, 1), *choices), choices) for choices in rules):
        print(f"{makespan:.1f}", *choices, sep=", ")
