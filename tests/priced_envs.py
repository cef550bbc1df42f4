"""Envs whose best policy under a limit, a clock or a team's score is known."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from pettingzoo import ParallelEnv

from raylearn.envs import Simulation

STEPS = 10


class Offers(gymnasium.Env):
    """Each of ten offers pays between 0 and 1 if it is taken. Taking the best third of them scores 2.8, at a price of
    2/3 for each. `info` counts what was taken in several ways, in `unit`s."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, unit=1.0, pay=1.0):
        self.unit, self.pay = unit, pay

    def look(self):
        self.offer = self.np_random.random()
        return np.float32([self.offer])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = self.taken = 0
        return self.look(), {}

    def step(self, action):
        reward = self.pay * self.offer * action
        self.steps += 1
        self.taken += int(action)
        info = {
            "cost": self.unit * action,
            "taken": self.taken,
            "declined_share": 1 - self.taken / self.steps,
            "taken_offer": self.offer * action,
            "took_poor_offer": bool(action and self.offer < 0.5),
            "wear": 1.0,
        }
        return self.look(), reward, self.steps == STEPS, False, info


class SixValues(Offers):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, info["cost"], terminated, truncated, {}


gymnasium.register("SixValues-v0", SixValues, max_episode_steps=5)


class BatchedOffers(gymnasium.vector.VectorEnv):
    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012
    single_observation_space, single_action_space = Offers.observation_space, Offers.action_space

    def __init__(self, num_envs=32):
        self.num_envs = num_envs

    def look(self):
        self.offers = self.np_random.random(self.num_envs)
        return np.float32(self.offers[:, None])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.look(), {}

    def step(self, actions):
        rewards = self.offers * actions
        self.steps += 1
        ended = np.full(self.num_envs, self.steps % STEPS == 0)
        return self.look(), rewards, ended, np.zeros_like(ended), {"cost": actions.astype(float)}


class Workshop(Simulation):
    """Small jobs pay 1 for a minute, and large ones 5 for ten. In a shift of 200 minutes, small ones score 200."""

    observation_space, action_space = spaces.Box(0, np.inf, (3,)), spaces.Discrete(2)

    def __init__(self, minute=None):
        self.minute = minute

    def run(self, agent, seed):
        random, clock = np.random.default_rng(seed), 0
        while clock < 200:
            offers = random.permutation([(1, 1), (10, 5)])
            now = None if self.minute is None else clock * self.minute
            minutes, pay = offers[agent.act(np.float32([clock, *offers[:, 0]]), now=now)]
            clock += minutes
            agent.reward(pay * (clock <= 200))


class Shift(gymnasium.Env):
    """The same jobs, at an end that is only a truncation. Action 0 takes the small one."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, key="dt"):
        self.key = key

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0.0
        return 0, {}

    def step(self, action):
        minutes = (1, 10)[action] * self.np_random.uniform(0.9, 1.1)
        self.clock += minutes
        return 0, (1.0, 5.0)[action], False, self.clock >= 200, {self.key: minutes}


class Together(ParallelEnv):
    metadata = {}  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def look(self, agents):
        self.offers = {agent: self.random.random() for agent in agents}
        return {agent: np.float32([offer]) for agent, offer in self.offers.items()}

    def reset(self, seed=None, options=None):
        self.random, self.steps, self.agents = np.random.default_rng(seed), 0, list(self.possible_agents)
        return self.look(self.agents), {}

    def step(self, actions):
        self.steps += 1
        were, rewards = self.agents, self.pay(actions)
        self.agents = [agent for agent in were if self.steps < STEPS and self.lives_on(agent, actions)]
        ended = {agent: agent not in self.agents for agent in were}
        infos = {agent: {"cost": float(action)} for agent, action in actions.items()}
        return self.look(were), rewards, ended, dict.fromkeys(were, False), infos

    def lives_on(self, agent, actions):
        return True


class Street(Together):
    """A house gains 0.5 by using the peak, and costs each other one as much. As a team they score 10."""

    possible_agents = [f"house_{number}" for number in range(4)]  # noqa: RUF012

    def pay(self, actions):
        return {agent: 1 + action - 0.5 * sum(actions.values()) for agent, action in actions.items()}


class Buyers(Together):
    possible_agents = ["buyer_0", "buyer_1"]  # noqa: RUF012

    def pay(self, actions):
        return {agent: self.offers[agent] * action for agent, action in actions.items()}


class Sapper(Together):
    """The sapper may give its life at the first step, for which both get 10 at the end. Otherwise they score 1."""

    possible_agents = ["sapper", "runner"]  # noqa: RUF012

    def look(self, agents):
        return {agent: np.float32([agent == "sapper" and self.steps == 0]) for agent in agents}

    def lives_on(self, agent, actions):
        return agent != "sapper" or self.steps > 1 or actions[agent] == 0

    def pay(self, actions):
        is_open = "sapper" not in actions or not self.lives_on("sapper", actions)
        return dict.fromkeys(self.possible_agents, 10.0 * (self.steps == STEPS) if is_open else 0.1)


class Matrix(ParallelEnv):
    metadata, possible_agents = {}, ["row", "column"]

    def __init__(self, payoffs):
        self.payoffs = np.array(payoffs, float)

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(len(self.payoffs))

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        payoff, were, self.agents = self.payoffs[actions["row"], actions["column"]], self.agents, []
        rewards = {"row": payoff, "column": -payoff}
        return dict.fromkeys(were, 0), rewards, dict.fromkeys(were, True), dict.fromkeys(were, False), {}
