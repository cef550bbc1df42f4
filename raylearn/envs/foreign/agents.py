"""Envs with several agents, as PettingZoo's parallel ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raylearn.core.errors import ContractError, SettingError
from raylearn.envs.legacy import accepts, as_gymnasium

ByAgent = dict[Any, Any]
ParallelStep = tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]


class _Translation:
    """Whatever it does not translate, such as `state` or `render`, is the env's own."""

    possible_agents: list[Any]

    def __init__(self, env: Any) -> None:
        self.env = env
        self.agents: list[Any] = []
        self.unwrapped = getattr(env, "unwrapped", env)

    def __getattr__(self, name: str) -> Any:
        if name in ("env", "last") or name.startswith("_"):  # an env with `last` would pass for a turn-based one
            raise AttributeError(name)
        return getattr(self.env, name)


class RLlibAgents(_Translation):
    """RLlib's `MultiAgentEnv`. Those agents act that have been given an observation, and the others are busy."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        named = [getattr(env, name, None) for name in ("possible_agents", "agents", "observation_spaces")]
        agents = next(filter(None, named), None) or sorted(getattr(env, "_agent_ids", None) or (), key=str)
        if not agents:
            raise SettingError("env.id", f"gave a {type(env).__name__}, which does not list its possible_agents")
        self.possible_agents = list(agents)

    def observation_space(self, agent: object) -> Any:
        return self._space("observation", agent)

    def action_space(self, agent: object) -> Any:
        return self._space("action", agent)

    def _space(self, role: str, agent: object) -> Any:
        if by_agent := getattr(self.env, f"{role}_spaces", None):
            return by_agent[agent]
        space = getattr(self.env, f"{role}_space", None)
        if space is None:
            return getattr(self.env, f"get_{role}_space")(agent)
        is_by_agent = isinstance(space, Mapping) and agent in space.keys()  # noqa: SIM118 (a space's `in` is for values)
        return space[agent] if is_by_agent else space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        self.agents = list(self.possible_agents)
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: ByAgent) -> ParallelStep:
        result: ParallelStep = self.env.step(actions)
        if len(result) == 5:  # the adapter has the message for any other
            _, _, terminations, truncations, _ = result
            self.agents = [agent for agent in self.agents if not (terminations.get(agent) or truncations.get(agent))]
        return result


def lists_agents(env: Any) -> bool:
    """Whether it has a space for each agent: in lists, or in tuples that are as long as its `n_agents`."""
    spaces = [getattr(env, name, None) for name in ("observation_space", "action_space")]
    if all(isinstance(space, list | tuple) for space in spaces):
        return True
    count = getattr(getattr(env, "unwrapped", env), "n_agents", None)
    return all(
        type(space).__name__ == "Tuple" and isinstance(space, Sequence) and len(space) == count for space in spaces
    )


class ListedAgents(_Translation):
    """All agents act at once, and their observations, actions and rewards are sequences. One reward or flag stands for
    all agents, and so does the info."""

    def __init__(self, env: Any, time_limit: int | None) -> None:
        super().__init__(env)
        self.possible_agents = [f"agent_{number}" for number in range(len(env.action_space))]
        self._observation_spaces = self._by_agent(list(map(as_gymnasium, env.observation_space)), "observation spaces")
        self._action_spaces = self._by_agent(list(map(as_gymnasium, env.action_space)), "action spaces")
        self._time_limit = time_limit
        self._steps = 0
        self._latest_actions: ByAgent = {}

    def observation_space(self, agent: str) -> Any:
        return self._observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self._action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        self.agents = list(self.possible_agents)
        self._steps = 0
        if accepts(self.env.reset, "seed"):
            result = self.env.reset(seed=seed)
        else:
            if seed is not None and callable(getattr(self.env, "seed", None)):
                self.env.seed(seed)
            result = self.env.reset()
        has_info = len(result) == 2 and isinstance(result[0], list | tuple | np.ndarray) and isinstance(result[1], dict)
        observations, info = result if has_info else (result, {})
        return self._by_agent(observations, "observations"), self._for_all(info, "infos")

    def step(self, actions: ByAgent) -> ParallelStep:
        """The env wants an action of each agent, so one whose life has ended repeats its last."""
        self._latest_actions |= actions
        self._steps += 1
        observations, rewards, *flags, info = self.env.step([self._latest_actions[own] for own in self.possible_agents])
        terminations = self._for_all(flags[0], "terminations")
        truncations = self._for_all(flags[1] if flags[1:] else False, "truncations")
        if self._steps == self._time_limit:
            truncations = self._for_all(True, "truncations")
        living = self.agents
        self.agents = [agent for agent in living if not (terminations[agent] or truncations[agent])]
        rewards = {agent: reward for agent, reward in self._for_all(rewards, "rewards").items() if agent in living}
        observations = self._by_agent(observations, "observations")
        return observations, rewards, terminations, truncations, self._for_all(info, "infos")

    def _for_all(self, values: Any, name: str) -> ByAgent:
        if isinstance(values, list | tuple) or np.ndim(values):
            return self._by_agent(values, name)
        return dict.fromkeys(self.possible_agents, values)

    def _by_agent(self, values: Sequence[Any], name: str) -> ByAgent:
        if len(values) != len(self.possible_agents):
            raise ContractError(f"it has {len(self.possible_agents)} action spaces, but gave {len(values)} {name}")
        return dict(zip(self.possible_agents, values))
