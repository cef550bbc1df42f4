"""Small envs, each untidy in one way that real ones are."""

import atexit
import multiprocessing
import os
import shutil
import tempfile
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv


class Side(gym.Env):
    """Say on which side of 0 a reading is. 20 steps; best 20, chance 10."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2)
    length = 20

    def look(self):
        self.x = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.x.copy()

    def pay(self, action):
        return float(action == (self.x[0] > 0))

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.look(), self.info()

    def step(self, action):
        reward = self.pay(action)
        self.t += 1
        return self.look(), reward, self.t == self.length, False, self.info()


class NoEcho(Side):
    """A range finder that reports `sentinel` when no echo comes back, once in 1/`rate` readings. Best about 20."""

    def __init__(self, sentinel=9999.0, rate=0.002):
        self.sentinel, self.rate = sentinel, rate

    def look(self):
        seen = super().look()
        if self.np_random.random() < self.rate:
            seen[0] = self.sentinel
        return seen


class Blowup(Side):
    """The simulator misbehaves once: one copy gives one huge reward, at its step `at`. Best 20."""

    def __init__(self, env_index=0, size=-1e6, at=50):
        self.size, self.at, self.life = size, at if env_index == 0 else -1, 0

    def pay(self, action):
        self.life += 1
        return self.size if self.life == self.at else super().pay(action)


class Servo(Side):
    """Copy a reading times `gain`. The declared bounds need not be the useful range. Best 20, doing nothing 10."""

    def __init__(self, low=-100.0, high=100.0, gain=1.0, offset=0.0):
        self.action_space = spaces.Box(float(low), float(high), (1,), np.float32)
        self.gain, self.offset = gain, offset

    def pay(self, action):
        return max(0.0, 1 - abs((float(action[0]) - self.offset) / self.gain - float(self.x[0])))


class Aliased(gym.Env):
    """Three cells that look alike; in the middle one left and right are swapped. No greedy policy ever arrives (-100);
    going right 59% of the time scores about -11.7."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = self.t = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.cell = max(0, self.cell + (2 * int(action) - 1) * (-1 if self.cell == 1 else 1))
        self.t += 1
        return np.ones(1, np.float32), -1.0, self.cell == 3, self.t == 100, {}


class Ledger(gym.Env):
    """Ten days; the whole result is paid on the last, which is flagged `truncated`. Best 10, chance 5."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, truncates=True):
        self.truncates = truncates

    def look(self):
        self.x = self.np_random.uniform(-1, 1)
        return np.array([self.x, self.t, self.total], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = self.total = 0
        return self.look(), {}

    def step(self, action):
        self.total += int(action == (self.x > 0))
        self.t += 1
        over = self.t == 10
        return self.look(), float(self.total * over), over and not self.truncates, over and self.truncates, {}


class Slots(Side):
    """Of six slots three are free, and the mask says which. `where` and `key` place the mask, `form` encodes it.
    A taken slot costs 1 and a free one pays 1: best 20, chance 0."""

    action_space = spaces.Discrete(6)

    def __init__(self, where="info", key="action_mask", form="flags"):
        self.where, self.key, self.form = where, key, form
        if where == "observation":
            self.observation_space = spaces.Dict({"obs": Side.observation_space, key: spaces.MultiBinary(6)})

    def encoded(self):
        if self.form == "additive":
            return np.where(self.free, 0, -np.inf).astype(np.float32)
        return np.flatnonzero(self.free) if self.form == "indices" else self.free.astype(np.int8)

    def look(self):
        self.free = self.np_random.permutation(6) < 3
        seen = super().look()
        return {"obs": seen, self.key: self.encoded()} if self.where == "observation" else seen

    def info(self):
        return {self.key: self.encoded()} if self.where == "info" else {}

    def pay(self, action):
        return 1.0 if self.free[action] else -1.0


class GameOver(Side):
    """The observation after the end means nothing, and nobody acts on it. Best 20."""

    def __init__(self, last="nan"):
        self.last = last

    def look(self):
        if self.t < self.length:
            return super().look()
        return None if self.last == "none" else np.full(2, float(self.last), np.float32)


class Walker(gym.Env):
    """Five cells; walking off the right end finishes, and the last observation is the cell 5. Best -5."""

    observation_space = spaces.Discrete(5)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return 0, {}

    def step(self, action):
        self.cell = max(0, self.cell + 2 * int(action) - 1)
        return self.cell, -1.0, self.cell == 5, False, {}


class Dim(Side):
    """A bright square on the left or right of a 24×24 picture, whose pixels do not use the declared range. Best 20."""

    def __init__(self, declared=255.0, bright=1.0):
        self.observation_space, self.bright = spaces.Box(0, float(declared), (24, 24, 1), np.float32), bright

    def look(self):
        super().look()
        picture = np.zeros((24, 24, 1), np.float32)
        row, column = int(10 + 9 * self.x[1]), 16 if self.x[0] > 0 else 4
        picture[row : row + 4, column : column + 4] = self.bright
        return picture


class Scenario(Side):
    """It has its own generator with a fixed seed, and ignores the one of reset. Best 20."""

    def __init__(self):
        self.own = np.random.default_rng(0)

    def look(self):
        self.x = self.own.uniform(-1, 1, 2).astype(np.float32)
        return self.x.copy()


class Rerun(Scenario):
    """Every episode is the same."""

    def reset(self, *, seed=None, options=None):
        self.own = np.random.default_rng(0)
        return super().reset(seed=seed)


def unclipped_rule(observation, info):
    """A P controller for Servo with bounds of ±1; it leaves the clipping to the env."""
    return np.array([1.02 * observation[0]], np.float32)


last_angle = 0.0


def pd_rule(observation, info):
    """Balances CartPole from the pole's angle and its change since the last call. Scores about 495."""
    global last_angle
    change, last_angle = observation[2] - last_angle, observation[2]
    return int(observation[2] + 25 * change > 0)


class Sign(gym.Env):
    """Ten steps; each pays `prize` for naming the sign shown. Best 10 x prize, chance 5 x prize."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, prize=1.0, flip=False, size=1.0, **ignored):
        self.prize, self.flip, self.size = prize, flip, size

    def draw(self):
        self.side = int(self.np_random.integers(2))
        return np.float32([self.size * (2 * self.side - 1)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.draw(), {}

    def step(self, action):
        self.t += 1
        reward = self.prize * float((action == self.side) != self.flip)
        return self.draw(), reward, self.t >= 10, False, {}


class Spike(gym.Wrapper):
    """CartPole (or Pendulum). ONE step of the whole run, the `at`-th of training env 0, has a wrong
    observation (feature 2) or reward. Every other step, and all evaluation, is clean."""

    def __init__(self, at=1000, observation=None, reward=None, pendulum=False, env_index=-1):
        env = PendulumEnv() if pendulum else CartPoleEnv()
        super().__init__(gym.wrappers.TimeLimit(env, 200 if pendulum else 500))
        self.left = at if env_index == 0 else -1
        self.wrong_observation, self.wrong_reward = observation, reward

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.left -= 1
        if self.left == 0:
            if self.wrong_observation is not None:
                observation = observation.copy()
                observation[2] = self.wrong_observation
            if self.wrong_reward is not None:
                reward = self.wrong_reward
        return observation, reward, *rest


class ScaledPole(gym.Wrapper):
    """CartPole whose reward is `prize` a step and whose observations are times `size`. `flip` swaps the actions."""

    def __init__(self, prize=1.0, size=1.0, flip=False):
        super().__init__(gym.wrappers.TimeLimit(CartPoleEnv(), 500))
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
        self.prize, self.size, self.flip = prize, size, flip

    def reset(self, **keywords):
        observation, info = self.env.reset(**keywords)
        return observation * np.float32(self.size), info

    def step(self, action):
        observation, reward, *rest = self.env.step(int(action) ^ self.flip)
        return observation * np.float32(self.size), reward * self.prize, *rest


class RareNaN(Sign):
    """One step in `every`, by the env's own seeded generator, shows a NaN."""

    def __init__(self, every=20_000, in_reward=False):
        super().__init__()
        self.every, self.in_reward = every, in_reward

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.np_random.random() < 1 / self.every:
            return (observation, np.nan, *rest) if self.in_reward else (observation * np.nan, reward, *rest)
        return observation, reward, *rest


class Chdir(Sign):
    """A simulator that works in a scratch folder. With `tidy` it removes that when the process ends."""

    def __init__(self, tidy=False):
        super().__init__()
        folder = tempfile.mkdtemp(prefix="sim-")
        os.chdir(folder)
        if tidy:
            atexit.register(shutil.rmtree, folder, ignore_errors=True)


class Restarter(Sign):
    """Restarts its forked simulator for each episode: terminate, join, start."""

    helper = None

    def reset(self, **keywords):
        self.close()
        self.helper = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,), daemon=True)
        self.helper.start()
        return super().reset(**keywords)

    def close(self):
        if self.helper:
            self.helper.terminate()
            self.helper.join()


class Moody(Sign):
    """After 300 steps of one copy: raise, nan, exit, hang; or ok."""

    def __init__(self, mood="ok"):
        super().__init__()
        self.mood, self.count = mood, 0

    def step(self, action):
        self.count += 1
        observation, reward, *rest = super().step(action)
        if self.count > 300:
            if self.mood == "raise":
                raise RuntimeError("the simulator broke")
            if self.mood == "exit":
                os._exit(3)
            if self.mood == "hang":
                time.sleep(10**6)
            reward = np.nan if self.mood == "nan" else reward
        return observation, reward, *rest


class Slow(Sign):
    def step(self, action):
        time.sleep(0.001)
        return super().step(action)


class Year(gym.Env):
    """A year of quarter hours, always from January. Heating (0) pays in its first half, and cooling (1) in the second.
    The best score is its length."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=35_040):
        self.length = length

    def look(self):
        self.warm = self.t >= self.length // 2
        return np.array([(26 if self.warm else 5) + self.np_random.normal(), self.t % 96], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.look(), {}

    def step(self, action):
        reward = float(action == self.warm)
        self.t += 1
        return self.look(), reward, False, self.t == self.length, {"day": self.t // 96}


class Cue(gym.Env):
    """Repeat the first step's cue on the fourth and last. Best 1, chance 1/3."""

    observation_space = spaces.Box(0, 1, (4,), np.float32)
    action_space = spaces.Discrete(3)

    def look(self):
        return np.append(np.eye(3)[self.cue] * (self.t == 0), self.t == 3).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, self.np_random.integers(3)
        return self.look(), {}

    def step(self, action):
        reward = float(self.t == 3 and action == self.cue)
        self.t += 1
        return self.look(), reward, self.t == 4, False, {}


class CountedServo(Servo):
    """Counts the steps of all its copies in this process."""

    calls = 0

    def __init__(self, length=20, **kwargs):
        super().__init__(**kwargs)
        self.length = length

    def pay(self, action):
        CountedServo.calls += 1
        return super().pay(action)


class Speeding(Side):
    """Going fast (1) pays 1, and `speeding` is the share of an episode's steps at which it did."""

    length = 5

    def pay(self, action):
        self.fast_steps += action
        return float(action)

    def info(self):
        self.fast_steps = self.fast_steps if self.t else 0
        return {"speeding": self.fast_steps / self.length}


def copying_rule(observation, info):
    return observation[:1]


def careful_rule(observation, info):
    return 0
