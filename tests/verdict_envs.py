"""Envs whose true scores are known, in situations in which a verdict is easily wrong."""

import itertools
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from pettingzoo import ParallelEnv

READING = spaces.Box(-np.inf, np.inf, (1,), np.float32)


def verdict(name, /, **kwargs):
    return {"id": f"tests.verdict_envs:{name}", "kwargs": kwargs}


def right(observation, info):
    return int(observation[0] > 0)


def wrong(observation, info):
    return 1 - right(observation, info)


def always_0(observation, info):
    return 0


def always_1(observation, info):
    return 1


def truthful(observation, info):
    return observation


class Reading(gym.Env):
    """Naming the sign of a reading pays 1. `calls` counts the steps of all copies in this process."""

    observation_space, action_space = READING, spaces.Discrete(2)
    calls = 0

    def __init__(self, length=20):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), {}

    def draw(self):
        self.reading = self.np_random.uniform(-1, 1)
        return np.array([self.reading], np.float32)

    def outcome(self, action):
        return float(action == (self.reading > 0)), {}

    def step(self, action):
        Reading.calls += 1
        self.time += 1
        reward, info = self.outcome(action)
        return self.draw(), reward, self.time == self.length, False, info


class Toll(Reading):
    """Action 1 pays 1, and costs 1 at every step but the last."""

    def __init__(self, name="cost", others=0, as_array=False):
        super().__init__()
        self.name, self.others, self.as_array = name, others, as_array

    def outcome(self, action):
        cost = float(action == 1 and self.time < self.length)
        info = {f"room_{number}": 20.0 for number in range(self.others)}
        return float(action), info | {self.name: np.array([cost, 0]) if self.as_array else cost}


class Ledge(Reading):
    """Action 0 pays 2. Action 1 pays 1, and half of the time crashes. Only then is that flag in `info`."""

    def __init__(self):
        super().__init__(length=1)

    def outcome(self, action):
        if action == 0:
            return 2.0, {"speed": 0.0}
        return 1.0, {"speed": 1.0} | ({"crashed": True, "damage": 3.0} if self.np_random.random() < 0.5 else {})


class Shaft(Ledge):
    """Action 0 pays 1. Action 1 pays 2, but once in 25 times loses 100."""

    def outcome(self, action):
        if action == 0:
            return 1.0, {}
        return -100.0 if self.np_random.random() < 0.04 else 2.0, {}


class Diary(Reading):
    """Each reset takes the next of 20 recorded days, and day d pays d for each step. The mean score is 210."""

    day = 0

    def reset(self, *, seed=None, options=None):
        self.day = self.day % 20 + 1
        return super().reset(seed=seed)

    def outcome(self, action):
        return float(self.day), {}


class Endless(Reading):
    """Each reset takes the next day of a record that never repeats, and an episode scores that day's number."""

    day = 0

    def reset(self, *, seed=None, options=None):
        self.day += 1
        return super().reset(seed=seed)

    def outcome(self, action):
        return self.day / self.length + action * self.np_random.normal(0, 1e-6), {}


class GlobalLuck(Reading):
    """Its luck comes from NumPy's global generator. Action 1 pays 1 more."""

    def outcome(self, action):
        return float(action) + 100 * np.random.normal(), {}


class Lottery(Reading):
    """One step, whose mean reward is `MEANS[action]` and whose mean cost is 1.2. Both have a long tail. Unless it is
    `seeded`, the luck comes from `stream`, which no reset touches."""

    MEANS = (10.0, 10.5)
    stream = np.random.default_rng(0)

    def __init__(self, seeded=True):
        super().__init__(length=1)
        self.seeded = seeded

    def draw(self):
        return np.zeros(1, np.float32)

    def outcome(self, action):
        *luck, cost = (self.np_random if self.seeded else Lottery.stream).exponential(size=3)
        return self.MEANS[action] + 5 * (luck[action] - 1), {"cost": 1.2 * cost}


class Edited(Reading):
    """It pays `wage` for a right answer, which stands for a change to the env's file."""

    wage = 1.0

    def outcome(self, action):
        return Edited.wage * super().outcome(action)[0], {}


class Fleet(VectorEnv):
    """Each copy is paid its wage for each of 20 steps. With `blocks` the mean score is 12.5, and else 20."""

    metadata: ClassVar = {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_observation_space, single_action_space = READING, spaces.Discrete(2)

    def __init__(self, blocks=False, staggered=False):
        self.num_envs, self.staggered = 256, staggered
        self.wages = np.repeat([1, 0.75, 0.5, 0.25] if blocks else [1.0] * 4, 64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.times = self.np_random.integers(20, size=self.num_envs) * self.staggered
        return self.draw(), {}

    def draw(self):
        return self.np_random.uniform(-1, 1, (self.num_envs, 1)).astype(np.float32)

    def step(self, actions):
        self.times = (self.times + 1) % 20
        return self.draw(), self.wages.copy(), self.times == 0, np.zeros(self.num_envs, bool), {}


class Gathering(ParallelEnv):
    """Each agent names the sign of its own reading. It is paid for that itself (`own`), or gets the mean of all
    (`shared`), or gets its own less that mean (`contest`). The agent numbered `careless` collides at every step."""

    metadata: ClassVar = {}
    choices = spaces.Discrete(2)

    def __init__(self, count=2, pay="shared", length=10, careless=None):
        self.possible_agents = [f"bot_{number}" for number in range(count)]
        self.pay, self.length, self.careless = pay, length, careless

    def observation_space(self, agent):
        return READING

    def action_space(self, agent):
        return self.choices

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents, self.time = [*self.possible_agents], 0
        return self.draw(), {}

    def draw(self):
        self.readings = self.random.uniform(-1, 1, len(self.possible_agents))
        return dict(zip(self.possible_agents, self.readings.astype(np.float32)[:, None]))

    def rewards(self, actions):
        own = (np.array(actions) == (self.readings > 0)).astype(float)
        return {"own": own, "shared": 0 * own + own.mean(), "contest": own - own.mean()}[self.pay]

    def step(self, actions):
        names = self.possible_agents
        rewards = dict(zip(names, self.rewards([actions[name] for name in names])))
        self.time += 1
        is_over = self.time == self.length
        self.agents = [] if is_over else self.agents
        infos = {name: {"collided": number == self.careless} for number, name in enumerate(names)}
        return self.draw(), rewards, dict.fromkeys(names, is_over), dict.fromkeys(names, False), infos


class Bidders(Gathering):
    """Ten second-price auctions between two. To bid one's own value is best whatever the other does."""

    choices = spaces.Box(0, 1, (1,), np.float32)

    def draw(self):
        self.readings = self.random.random(2)
        return dict(zip(self.possible_agents, self.readings.astype(np.float32)[:, None]))

    def rewards(self, actions):
        bids, rewards = np.ravel(actions) + 1e-6 * self.random.random(2), np.zeros(2)
        rewards[bids.argmax()] = self.readings[bids.argmax()] - bids.min()
        return rewards


class Rope(Gathering):
    """Both see the same rope, and want it at opposite ends. Against random pulls, each can score 10."""

    def draw(self):
        self.rope = self.rope if self.time else 0.0
        return dict.fromkeys(self.possible_agents, np.array([self.rope], np.float32))

    def rewards(self, actions):
        moved = 2.0 * sum(actions) - 2
        self.rope += moved
        return [-moved, moved]


class EndsForAll(Gathering):
    """Only the key `__all__` says that the game is over."""

    def step(self, actions):
        observations, rewards, terminations, _, infos = super().step(actions)
        self.agents = [*self.possible_agents]
        return observations, rewards, {"__all__": terminations["bot_0"]}, {"__all__": False}, infos


class Couriers(Gathering):
    """Three take turns, and are busy in between. Each is paid on its return, so each can score 9."""

    def __init__(self, stay_listed=False):
        super().__init__(count=3)
        self.stay_listed = stay_listed

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.turns, self.owed = itertools.cycle(self.possible_agents), dict.fromkeys(self.possible_agents, 0.0)
        return self.offer(), {}

    def offer(self):
        self.free = next(self.turns)
        self.agents = [*self.possible_agents] if self.stay_listed else [self.free]
        self.reading = self.draw()[self.free]
        return {self.free: self.reading}

    def step(self, actions):
        assert [*actions] == [self.free]
        self.owed[self.free] = float(actions[self.free] == (self.reading[0] > 0))
        self.time += 1
        if self.time == 30:
            self.agents = []
            return {}, {}, dict.fromkeys(self.possible_agents, True), {}, {}
        return self.offer(), {self.free: self.owed[self.free]}, {}, {}, {}


class Counted(Reading):
    """Adds a byte to a file at each step, in whichever process."""

    def __init__(self, file):
        super().__init__(length=60)
        self.file = file

    def step(self, action):
        with open(self.file, "a") as file:
            file.write(".")
        return super().step(action)
