"""Small envs with several agents, whose right answers are known."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from raylearn.exploration import EpsilonGreedy


def agents(name, /, **kwargs):
    return {"id": f"tests.agent_envs:{name}", "kwargs": kwargs}


class Turns(AECEnv):
    """The bookkeeping of a turn-based env. A subclass's `move` returns the rewards, and may end lives."""

    metadata: ClassVar = {"render_fps": 2}
    possible_agents: ClassVar = ["first", "second"]

    def reset(self, seed=None, options=None):
        self.random = np.random.default_rng(seed) if seed is not None or not hasattr(self, "random") else self.random
        self.agents, self.agent_selection, self.moves = self.possible_agents[:], self.possible_agents[0], 0
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}
        self.begin()

    def begin(self):
        pass

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[mover], self.moves = 0, self.moves + 1
        self.agent_selection = self.agents[(self.agents.index(mover) + 1) % len(self.agents)]
        self.rewards = dict.fromkeys(self.agents, 0) | self.move(mover, action)
        self._accumulate_rewards()

    def end(self):
        self.terminations = dict.fromkeys(self.agents, True)


class Nim(Turns):
    """Take one or two stones; whoever takes the last one wins. A multiple of three is lost for the one to move."""

    def __init__(self, stones=7, mask_in="observation", render_mode=None):
        self.stones, self.mask_in = stones, mask_in

    def observation_space(self, agent):
        left = spaces.Discrete(self.stones + 1)
        return left if self.mask_in == "info" else spaces.Dict(left=left, action_mask=spaces.MultiBinary(2))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def begin(self):
        self.left = self.stones
        self.tell()

    def mask(self, agent):
        return np.int8([self.left >= 1, self.left >= 2]) * (agent == self.agent_selection)

    def tell(self):
        if self.mask_in == "info":  # and only on an agent's turn
            self.infos = {agent: {} for agent in self.agents}
            self.infos[self.agent_selection] = {"action_mask": self.mask(self.agent_selection)}

    def observe(self, agent):
        return self.left if self.mask_in == "info" else {"left": self.left, "action_mask": self.mask(agent)}

    def move(self, mover, action):
        assert action < self.left
        self.left -= action + 1
        self.tell()
        if self.left:
            return {}
        self.end()
        return {agent: 1 if agent == mover else -1 for agent in self.agents}

    def render(self):
        return np.full((8, 8, 3), 30 * self.left, np.uint8)


def perfect_nim(observation, info):
    left = observation["left"] if isinstance(observation, dict) else observation
    return max(0, left % 3 - 1)


def always_two(observation, info):
    return 1


class Gifts(Turns):
    """Over four moves, each pays the mover its number and the other ten times that. The observation counts them."""

    def __init__(self, ending="terminated", slip=None):
        self.ending, self.slip = ending, slip

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.float32([self.moves, self.possible_agents.index(agent)])

    def step(self, action):
        mover, before = self.agent_selection, dict(self._cumulative_rewards)
        super().step(action)
        if self.slip == "never_cleared" and mover in self.agents:
            self._cumulative_rewards[mover] += before[mover]
        if self.slip == "all_vanish" and self.moves == 4:
            self.agents = []

    def move(self, mover, action):
        if self.moves == 4 and self.ending == "terminated":
            self.end()
        elif self.moves == 4 and self.ending == "truncated":
            self.truncations = dict.fromkeys(self.agents, True)
        return {agent: self.moves * (1 if agent == mover else 10) for agent in self.agents}


class Together(ParallelEnv):
    """The bookkeeping of a parallel env of a few steps. A subclass gives `seen` and `paid`."""

    metadata: ClassVar = {}
    steps = 1

    def reset(self, seed=None, options=None):
        self.random = np.random.default_rng(seed) if seed is not None or not hasattr(self, "random") else self.random
        self.agents, self.time, self.cue = self.possible_agents[:], 0, int(self.random.integers(2))
        self.actions = dict.fromkeys(self.agents, 0)
        return {agent: self.seen(agent) for agent in self.agents}, {}

    def step(self, actions):
        self.time, self.actions = self.time + 1, actions
        everyone, is_over = self.agents, self.time == self.steps
        self.agents = [] if is_over else everyone
        infos = {agent: {"cue": self.cue} for agent in everyone}
        observations = {agent: self.seen(agent) for agent in everyone}
        return observations, self.paid(actions), dict.fromkeys(everyone, is_over), dict.fromkeys(everyone, False), infos

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)


class Pennies(Together):
    """`even` wins 3 on two heads and 1 on two tails, and else loses 2. Both should show heads 3 times in 8."""

    possible_agents: ClassVar = ["even", "odd"]

    def seen(self, agent):
        return int(agent == "odd")

    def paid(self, actions):
        won = [[3, -2], [-2, 1]][actions["even"]][actions["odd"]]
        return {"even": won, "odd": -won}


class Signal(Together):
    """The scout sees a cue, and the driver only the scout's last action. Both earn 1 if the driver names the cue."""

    possible_agents: ClassVar = ["scout", "driver"]
    steps = 2

    def observation_space(self, agent):
        return spaces.Discrete(2) if agent == "scout" else spaces.Box(0, 2, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2 if agent == "scout" else 3)

    def seen(self, agent):
        return self.cue if agent == "scout" else np.float32([self.time, self.actions["scout"]])

    def paid(self, actions):
        return dict.fromkeys(self.possible_agents, float(self.time == 2 and actions["driver"] == self.cue))


class Copying(Together):
    """Each robot should repeat the cue, which it sees only at first if it is `forgetful`. They share their reward."""

    def __init__(self, robots=2, continuous=False, forgetful=False):
        self.possible_agents = [f"robot_{number}" for number in range(robots)]
        self.continuous, self.forgetful, self.steps, self.bonus = continuous, forgetful, 1 + forgetful, 0.0

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Box(-1, 2, (1,)) if self.continuous else spaces.Discrete(2)

    def seen(self, agent):
        return np.float32([0 if self.time else 2 * self.cue - 1])

    def paid(self, actions):
        hits = np.mean([1 - abs(np.ravel(action)[0] - self.cue) for action in actions.values()])
        return dict.fromkeys(self.possible_agents, hits * (self.time == self.steps) + self.bonus)


def copy_the_cue(observation, info):
    return int(observation[0] > 0)


class Lottery(Together):
    """Everyone is paid a number that only `state()` shows."""

    possible_agents: ClassVar = ["left", "right"]

    def seen(self, agent):
        return 0

    def state(self):
        return np.float64([1000 + self.cue])

    def paid(self, actions):
        return dict.fromkeys(self.possible_agents, 10.0 * self.cue + 0.1 * sum(actions.values()))


class Shifts(ParallelEnv):
    """Six steps, which are the observation and the reward. `early` works in steps 1 and 2, and again in 5 and 6.
    `late` joins for 3 to 6, and is then truncated without an observation. `never` ends before it has acted."""

    metadata: ClassVar = {}
    possible_agents: ClassVar = ["early", "late", "never"]
    AT_WORK: ClassVar = [["early"], ["early"], ["late"], ["late"], ["early", "late"], ["early", "late"], []]

    def __init__(self, pads=False, late_space=False):
        self.pads, self.late_space, self.reused = pads, late_space, np.zeros(1, np.float32)

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3 if self.late_space and agent == "late" else 2)

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.reused[0] = 0, self.AT_WORK[0], 0
        return dict.fromkeys(self.agents, self.reused), {}

    def step(self, actions):
        assert sorted(actions) == self.agents
        self.time += 1
        self.agents, self.reused[0] = self.AT_WORK[self.time], self.time
        gone = [agent for agent in (self.possible_agents if self.pads else actions) if agent not in self.agents]
        terminations = {agent: not (agent == "late" and self.time == 6) for agent in gone}
        observations = dict.fromkeys(self.agents, self.reused) | {agent: [0] for agent in gone if terminations[agent]}
        rewards = dict.fromkeys(actions, self.time) | ({"never": 100} if self.time == 1 else {})
        return observations, rewards, terminations, {"late": self.time == 6}, {}


class Spite(EpsilonGreedy):
    """Has the learner learn to lose."""

    def process_rollout(self, rollout, timestep):
        return replace(rollout, rewards=-rollout.rewards)


class Sides(Copying):
    """Each red robot wins what each blue one loses."""

    def __init__(self, each=2):
        super().__init__()
        self.possible_agents = [f"{side}_{number}" for side in ("red", "blue") for number in range(each)]

    def paid(self, actions):
        return {agent: (2 * self.cue - 1) * (1 if "red" in agent else -1) for agent in self.possible_agents}


class WinOrNothing(Nim):
    def move(self, mover, action):
        return {agent: max(0, reward) for agent, reward in super().move(mover, action).items()}


class Stillborn:
    def __init__(self):
        raise RuntimeError("no book of openings")

    def __call__(self, observation, info):
        return 0
