"""Envs as they are written for other libraries. Those libraries are stood in for by classes of the same names."""

import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from tests.case_envs import Side

READING = spaces.Box(-np.inf, np.inf, (1,), np.float32)


class Gates(VectorEnv):
    """Each copy says on which side of 0 its reading is, for 20 steps. Best 20, chance 10."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012
    single_observation_space, single_action_space = READING, spaces.Discrete(2)

    def __init__(self, num_envs=16):
        self.num_envs = num_envs

    def look(self):
        self.x = self.np_random.uniform(-1, 1, (self.num_envs, 1)).astype(np.float32)
        return self.x

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = np.zeros(self.num_envs, int)
        return self.look(), {}

    def step(self, actions):
        rewards = (actions == (self.x[:, 0] > 0)).astype(float)
        self.t = (self.t + 1) % 20
        return self.look(), rewards, self.t == 0, np.zeros(self.num_envs, bool), {}


class TorchGates(Gates):
    def reset(self, *, seed=None, options=None):
        import torch

        return torch.tensor(super().reset(seed=seed)[0]), {}

    def step(self, actions):
        import torch

        observations, rewards, *flags = map(torch.tensor, super().step(actions.numpy())[:4])
        return observations, rewards, *flags, {"log": {"mean": rewards.mean()}, "gap": 1 - rewards}


class NoLastLook(Gates):
    def step(self, actions):
        observations, rewards, ended, never, infos = super().step(actions)
        return observations, rewards, never, ended, infos


class BatchedPlainEnv(gym.Env):
    metadata, num_envs = Gates.metadata, 16
    single_observation_space, single_action_space = READING, spaces.Discrete(2)

    def __init__(self):
        self.gates = Gates()
        self.step = self.gates.step

    def reset(self, *, seed=None, options=None):
        return self.gates.reset(seed=seed)


class VecEnv:
    """It cuts its episodes off, and its action 2 is illegal."""

    num_envs, observation_space, action_space = 8, Side.observation_space, spaces.Discrete(3)

    def __init__(self):
        self.envs, self.seeds = [Side() for _ in range(8)], [None] * 8

    def seed(self, seed):
        self.seeds = range(seed, seed + 8)

    def has_attr(self, name):
        return name == "action_masks"

    def env_method(self, name):
        return [np.array([True, True, False])] * 8

    def reset(self):
        return np.stack([env.reset(seed=seed)[0] for env, seed in zip(self.envs, self.seeds)])

    def step(self, actions):
        assert max(actions) < 2
        observations, rewards, dones, _, infos = map(list, zip(*map(Side.step, self.envs, actions)))
        for row in np.flatnonzero(dones):
            infos[row] = {"terminal_observation": observations[row], "TimeLimit.truncated": True}
            observations[row], _ = self.envs[row].reset()
        return np.stack(observations), np.array(rewards), np.array(dones), infos

    def close(self):
        pass


class MultiAgentEnv(gym.Env):
    """Two agents take turns at repeating a cue, 20 times each. Best 20."""

    possible_agents = ("left", "right")
    observation_spaces = action_spaces = dict.fromkeys(possible_agents, spaces.Discrete(2))

    def look(self):
        self.cues = {self.possible_agents[self.t % 2]: int(self.np_random.integers(2))}
        return self.cues

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.look(), {}

    def step(self, actions):
        assert actions.keys() == self.cues.keys()
        self.t += 1
        rewards = {agent: float(actions[agent] == self.cues[agent]) for agent in actions}
        return self.look(), rewards, {"__all__": self.t == 40}, {"__all__": False}, {}


class InTuples(gym.Env):
    """It never ends by itself, and is registered with a limit of 20 steps. Best 20."""

    n_agents = 2
    observation_space = action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cues = tuple(self.np_random.integers(2, size=2))
        return self.cues, {}

    def step(self, actions):
        rewards = [float(action == cue) for action, cue in zip(actions, self.cues)]
        return InTuples.reset(self)[0], rewards, False, False, {}


class InLists:
    """The same in the oldest interface, with a flag for each agent."""

    observation_space = action_space = [spaces.Discrete(2)] * 2

    def __init__(self):
        self.game = InTuples()

    def seed(self, seed):
        self.game.reset(seed=seed)

    def reset(self):
        self.t = 0
        return list(self.game.reset()[0])

    def step(self, actions):
        self.t += 1
        return *self.game.step(actions)[:2], [self.t == 20] * 2, {}

    def close(self):
        pass


gym.register("InTuples-v0", InTuples, max_episode_steps=20)
gym.register("PlainGates-v0", BatchedPlainEnv)


class Privileged(Side):
    """`critic` holds the true reading, and `policy` a noisy one. From that the best is 13.7."""

    observation_space = spaces.Dict({"policy": READING, "critic": READING})

    def look(self):
        true = super().look()[:1]
        return {"policy": true + np.float32(self.np_random.normal()), "critic": true}


class Trend(Side):
    """Say whether the last of 3 to 8 prices is above the first. Best 20, chance 10."""

    observation_space = spaces.Sequence(READING, stack=True)

    def look(self):
        self.prices = self.np_random.random((self.np_random.integers(3, 9), 1), np.float32)
        return self.prices

    def pay(self, action):
        return float(action == (self.prices[-1, 0] > self.prices[0, 0]))


GUEST = """
import os, gym, numpy as np
assert os.getpid() != {pid}, "this is only for the other interpreter"

class Plant(gym.Env):
    observation_space = gym.spaces.Dict(level=gym.spaces.Box(-1, 1, (1,)))
    action_space = gym.spaces.Discrete(3)
    bonus = 0

    def __init__(self, dies_at=None):
        self.dies_at, self.steps = dies_at, 0

    def action_masks(self):
        return np.array([1, 1, 0])

    def reset(self):
        self.t, self.x = 0, np.random.uniform(-1, 1, 1)
        return dict(level=self.x)

    def step(self, action):
        assert action < 2
        self.steps += 1
        if self.steps == self.dies_at:
            os._exit(7)
        reward, t = (action == (self.x[0] > 0)) + self.bonus, self.t + 1
        observation, self.t = self.reset(), t
        return observation, np.float32(reward), t == 20, dict(itself=self, t=np.int8(t))

def rule(observation, info, env):
    return int(env.x[0] > 0)
"""


def guest_file(folder):
    (folder / "plant.py").write_text(GUEST.format(pid=os.getpid()))
    return folder / "plant.py"


class Rents(Gates):
    """Each episode pays its own rent, 0 or 1, at each of 5 steps. Its time limit gives no last observation."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rents = np.float32(self.look() > 0)
        return self.rents, {}

    def step(self, actions):
        rewards, self.t = self.rents[:, 0], (self.t + 1) % 5
        if not self.t.any():
            self.rents = np.float32(self.look() > 0)
        return self.rents, rewards, np.zeros(self.num_envs, bool), self.t == 0, {}
