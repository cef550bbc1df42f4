"""Batched simulators whose values are known."""

import copy

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import raylearn

MODES = ["NextStep", "SameStep", "Disabled"]


class Uneven(gymnasium.vector.VectorEnv):
    """Each step pays 1, and each copy has a time limit of its own. In odd copies an episode terminates instead. The
    observation is the copy, its episode's number and its step, in one array that is reused."""

    single_observation_space = spaces.Box(0, np.inf, (3,))
    single_action_space = spaces.Discrete(2)
    pay = 1.0

    def __init__(self, mode, num_envs=4, declared=None):
        self.mode, self.num_envs = AutoresetMode(mode), num_envs
        self.metadata = {"autoreset_mode": declared or self.mode}
        self.limits, self.is_odd = 2 + np.arange(num_envs) % 5, np.arange(num_envs) % 2 == 1
        self.states, self.waiting = np.zeros((num_envs, 3), np.float32), np.zeros(num_envs, bool)
        self.states[:, 0] = np.arange(num_envs)

    def observe(self):
        return self.states

    def infos(self):
        return {"time": self.states[:, 2], "nested": {"is_odd": self.is_odd}}

    def rewards(self, actions):
        return np.full(self.num_envs, self.pay)

    def restart(self, chosen):
        self.states[chosen, 1] += 1
        self.states[chosen, 2] = 0

    def reset(self, *, seed=None, options=None):
        self.restart((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        self.waiting[:] = False
        return self.observe(), self.infos()

    def step(self, actions):
        rewards = np.where(self.waiting, 0, self.rewards(actions))
        self.states[:, 2] += 1
        self.restart(self.waiting)
        ended = self.states[:, 2] >= self.limits
        self.waiting, final = ended & (self.mode is AutoresetMode.NEXT_STEP), {}
        if self.mode is AutoresetMode.SAME_STEP and ended.any():
            final = copy.deepcopy({"final_obs": self.observe(), "final_info": self.infos()})
            self.restart(ended)
        return self.observe(), rewards, ended & self.is_odd, ended & ~self.is_odd, self.infos() | final


class KnownValues(Uneven):
    """An even copy is worth 1 / (1 − γ), since only a time limit ends it. An odd one is worth 1, as it lasts a step."""

    single_observation_space = spaces.Discrete(2)

    def __init__(self, mode, num_envs=8):
        super().__init__(mode, num_envs)
        self.limits[self.is_odd] = 1

    def observe(self):
        return self.is_odd.astype(int)


class Masked(Uneven):
    """The one legal action is the parity of the step, and any other fails."""

    def __init__(self, mode, num_envs=4, where="action_mask"):
        super().__init__(mode, num_envs)
        self.where = where
        if where == "method":
            self.action_masks = self.legal

    def legal(self):
        return self.states[:, 2:] % 2 == np.arange(2)

    def infos(self):
        return {} if self.where == "method" else {self.where: self.legal()}

    def rewards(self, actions):
        assert (self.waiting | (actions == self.states[:, 2] % 2)).all()
        return super().rewards(actions)


def parity(observation, info):
    return int(np.argmax(info["action_mask"]))


class Broken(Uneven):
    def __init__(self, fault, mode="SameStep", num_envs=4):
        super().__init__(mode, 4 if fault == "size" else num_envs)
        self.fault, self.calls = fault, 0
        self.metadata = {} if fault == "undeclared" else self.metadata

    def reset(self, *, seed=None, options=None):
        return super().reset(options=None if self.fault == "resets all" else options)

    def step(self, actions):
        observations, rewards, terminated, truncated, infos = super().step(actions)
        self.calls += 1
        if self.fault == "raises" and self.calls == 30:
            raise RuntimeError("the pump broke")
        if self.fault == "nan at the end":
            observations = np.where(terminated[:, None], np.nan, observations)
        infos = {"late mask": {"action_mask": np.ones((4, 2))}}.get(self.fault, infos)
        observations = observations[:2] if self.fault == "rows" else observations
        return observations, rewards.sum() if self.fault == "one reward" else rewards, terminated, truncated, infos


def of_single_envs(name, mode, num_envs=3):
    makers = [lambda: gymnasium.make(name) if "-" in name else raylearn.envs.make_env(name)] * num_envs
    return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)


class Elapsed(gymnasium.vector.VectorWrapper):
    """Pays the number of steps since the whole batch was reset."""

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return super().reset(seed=seed, options=options)

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        self.steps += 1
        return observations, self.steps * rewards, *rest


class Untidy(Uneven):
    """It has noisy sensors, changes its actions in place, has a list of lives, and draws one picture of all copies."""

    def observe(self):
        return self.states + np.array([0, self.np_random.random(), 0], np.float32)

    def infos(self):
        return {"lives": [3] * self.num_envs}

    def rewards(self, actions):
        actions *= 0
        return super().rewards(actions)

    def render(self):
        return np.zeros((12, 16, 3), np.uint8)


def scribbling(observation, info):
    observation -= 50
    return 1


class Walk(gymnasium.Env):
    """Its mask cannot be had after the end."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def action_masks(self):
        return [[1, 0], [0, 1], [1, 0]][self.time]

    def step(self, action):
        self.time += 1
        return np.full(1, self.time, np.float32), float(action), self.time == 3, False, {}


def normalized_elsewhere():
    return gymnasium.vector.AsyncVectorEnv([lambda: gymnasium.wrappers.NormalizeObservation(Walk())], context="fork")
