"""PettingZoo's two interfaces. They are known by their methods, so an env need not inherit from its classes."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from raylearn.core.errors import ContractError
from raylearn.envs.agents.game import Game, as_reward
from raylearn.envs.agents.roster import Roster
from raylearn.envs.agents.seat import AgentView
from raylearn.envs.constructing import Env
from raylearn.envs.watch import NO_WATCH, Watch

_CHECKED_STEPS = 500
_ALL = "__all__"  # a flag for every agent, as in RLlib


def is_turn_based(env: Any) -> bool:
    return callable(getattr(env, "last", None))


def make_game(
    env: Any, roster: Roster, wrap: Callable[[str, AgentView], Env], time_limit: int | None, watch: Watch = NO_WATCH
) -> Game:
    if roster.is_turn_based:
        return TurnBasedGame(env, roster, wrap, time_limit, watch)
    return ParallelGame(env, roster, wrap, time_limit, watch)


class ParallelGame(Game):
    """All agents in `env.agents` act at once. The dicts that `step` returns may leave agents out, or list dead ones.

    Only a flag or the game's end ends a life. An agent that is absent, or gets no observation, is merely busy."""

    def _begin(self, seed: int | None) -> bool:
        result = self.env.reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[0], Mapping):
            raise ContractError(f"reset should return (observations, infos) by agent, not {result!r:.80}")
        self._living: list[Any] = []
        return self._follow(result[0], {}, {}, {}, result[1] or {}, is_last=False)

    def _play(self, actions: dict[Any, Any], is_last: bool) -> bool:
        result = self.env.step(actions)
        if not isinstance(result, tuple) or len(result) != 5 or not all(isinstance(x, Mapping) for x in result[:4]):
            shape = "(observations, rewards, terminations, truncations, infos), each by agent"
            raise ContractError(f"step should return {shape}, not {result!r:.80}")
        observations, rewards, terminations, truncations, infos = result
        if self._follows_rewards:
            self._note_step(rewards)
        return self._follow(observations, rewards, terminations, truncations, infos or {}, is_last)

    def _follow(
        self,
        observations: Mapping[Any, Any],
        rewards: Mapping[Any, Any],
        terminations: Mapping[Any, Any],
        truncations: Mapping[Any, Any],
        infos: Mapping[Any, Any],
        is_last: bool,
    ) -> bool:
        present, living = set(self.env.agents), []
        all_terminated, all_truncated = bool(terminations.get(_ALL)), bool(truncations.get(_ALL))
        goes_on = any(not terminations.get(agent) and not truncations.get(agent) for agent in present)
        is_cut = not goes_on and any(truncations.values())
        for agent in dict.fromkeys([*self._living, *self.env.agents, *rewards]):
            if agent == _ALL:
                continue
            number, reward = self._number_of(agent), as_reward(rewards.get(agent, 0.0))
            truncated = bool(truncations.get(agent))
            terminated = bool(terminations.get(agent)) or (all_terminated and not truncated)
            is_there = agent in present or self._seats[number].is_playing
            if terminated or truncated or all_truncated or is_last or not goes_on or not is_there:
                truncated = not terminated and (truncated or all_truncated or is_cut or (is_last and goes_on))
                self._end(number, reward, infos.get(agent), truncated, observations.get(agent))
                continue
            living.append(agent)
            if agent in present and agent in observations:
                self._ask(number, observations[agent], reward, infos.get(agent))
            else:
                self._wait(number, reward, infos.get(agent))
        self._living = living
        return bool(living)


class TurnBasedGame(Game):
    """One agent acts at a time, and `last()` has all that it was paid since its previous turn."""

    _steps_checked = 0

    def _begin(self, seed: int | None) -> bool:
        self.env.reset(seed=seed)
        self._paid: dict[Any, float] = defaultdict(float)
        """The sums of `env.rewards` since each agent's last turn."""
        self._unsettled = set(self.env.agents)
        """The agents whose last rewards are still to be counted."""
        self._note_rewards()
        return self._next_turn()

    def _play(self, actions: dict[Any, Any], is_last: bool) -> bool:
        (action,) = actions.values()
        self.env.step(action)
        self._note_rewards()
        if is_last:
            self._end_all(self.env.agents, is_cut=True)
            return False
        return self._next_turn()

    def _next_turn(self) -> bool:
        """An agent whose life has ended has one more turn, in which it only leaves."""
        env = self.env
        while present := env.agents:  # each attribute is read once, since PettingZoo's wrappers make that slow
            if (agent := env.agent_selection) not in present:
                raise ContractError(f"agent_selection is {agent!r}, which is not in agents")
            _, reward, terminated, truncated, info = env.last(observe=False)
            number, reward = self._number_of(agent), self._checked(agent, as_reward(reward))
            if not (terminated or truncated):
                if len(present) < len(self._ids):
                    self._end_vanished(present)
                self._unsettled.add(agent)
                self._ask(number, env.observe(agent), reward, info)
                return True
            self._end_observed(agent, reward, info, truncated=not terminated)
            terminations, truncations = env.terminations, env.truncations
            if all(terminations[other] or truncations[other] for other in present):
                self._end_all([other for other in present if other != agent])
                return False
            env.step(None)
            if agent in env.agents and (env.terminations[agent] or env.truncations[agent]):
                raise ContractError(f"{agent} has ended, but step(None) does not remove it; call _was_dead_step there")
            self._note_rewards()
        self._end_all([])
        return False

    def _end_all(self, agents: list[Any], is_cut: bool = False) -> None:
        """Ends the lives of these agents without their last turns, and of any that have left without one."""
        env = self.env
        for agent in agents:
            truncated = not env.terminations.get(agent) and bool(is_cut or env.truncations.get(agent))
            reward = self._checked(agent, as_reward(env._cumulative_rewards[agent]))
            self._end_observed(agent, reward, env.infos.get(agent), truncated)
        self._end_vanished([])

    def _end_observed(self, agent: Any, reward: float, info: Any, truncated: bool) -> None:
        """Only a life that is truncated needs its last observation."""
        observation = None
        if truncated:
            observation = self.env.observe(agent)
        self._end(self._number_of(agent), reward, info, truncated, observation)

    def _end_vanished(self, present: list[Any]) -> None:
        env = self.env
        for number, agent in enumerate(self._ids):
            if agent not in present and agent in self._unsettled:
                reward = as_reward(env._cumulative_rewards.get(agent, env.rewards.get(agent, 0.0)))
                truncated = bool(env.truncations.get(agent)) and not env.terminations.get(agent)
                self._end(number, self._checked(agent, reward), env.infos.get(agent), truncated)

    def _end(self, number: int, reward: float, info: Any, truncated: bool, observation: Any = None) -> None:
        self._unsettled.discard(self._ids[number])
        super()._end(number, reward, info, truncated, observation)

    def _note_rewards(self) -> None:
        if self._follows_rewards:
            self._note_step(self.env.rewards)
        self._steps_checked += 1
        if self._steps_checked < _CHECKED_STEPS:
            for agent, reward in self.env.rewards.items():
                self._paid[agent] += as_reward(reward)

    def _checked(self, agent: Any, reward: float) -> float:
        """The env keeps two accounts of the rewards, and a slip in either is common. So they are compared at first."""
        paid = self._paid.pop(agent, 0.0)
        if self._steps_checked < _CHECKED_STEPS and not math.isclose(paid, reward, rel_tol=1e-4, abs_tol=1e-6):
            cure = "In step, set _cumulative_rewards[agent] = 0 for the agent that acts, call _clear_rewards() "
            cure += "before setting rewards, and _accumulate_rewards() after"
            cause = f"last() gives {agent} the reward {reward:g}, but env.rewards has paid it {paid:g} since its turn"
            if math.isfinite(paid):
                raise ContractError(f"{cause}. {cure}")
        return reward
