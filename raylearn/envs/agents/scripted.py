"""The rules of agents that do not learn."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import ContractError, describe
from raylearn.envs.agents.seat import AgentView, Seat
from raylearn.envs.random_actions import random_actions
from raylearn.envs.rules import ActionChecker, Rule, UserRule
from raylearn.settings import plugins
from raylearn.spaces.structure import HasSpaces

Script = Callable[[Seat], Rule]
"""Makes the rule that plays in a seat. It raises InputError if it cannot play that agent."""


def require_fit(script: Script, agent: str, own_spaces: HasSpaces) -> None:
    """Raises InputError if the script cannot play this agent."""
    script(Seat(agent, AgentView(own_spaces.observation_space, own_spaces.action_space), wrap=lambda _, view: view))


class RandomMoves(Rule):
    def __init__(self, seat: Seat) -> None:
        self._seat = seat

    def restart(self) -> None:
        """It remembers nothing."""

    def action(self, observation: Any, info: dict[str, Any]) -> Any:
        seat = self._seat
        space = seat.view.action_space
        legal = seat.legal_actions()
        if not isinstance(space, spaces.Discrete):
            return nest.take(seat.actions.to_env(random_actions(seat.actions, 1, legal, seat.generator)), 0)
        # This is the usual case, which is several times quicker so.
        if legal is None:
            choices = np.arange(space.n)
        else:
            choices = legal[0].nonzero()[0]
        return int(space.start + choices[seat.generator.integers(len(choices))])


class SeatedRule(UserRule):
    """A rule of the user's as an agent. If it fails or cheats, the game is refused, and is no win for the policy."""

    def __init__(self, reference: object, seat: Seat) -> None:
        # An object may remember things, which other agents must not share.
        super().__init__(copy.deepcopy(plugins.load(reference, "function")), seat.env, seat.name)
        self._name = plugins.name_of(reference)
        self._seat = seat
        self._checker: ActionChecker | None = None

    def action(self, observation: Any, info: dict[str, Any]) -> Any:
        seat = self._seat
        # Only a seat that has had a turn knows whether it has a mask.
        self._checker = self._checker or ActionChecker(seat.actions, self._name, seat.name)
        try:
            given = super().action(observation, info)
        except (Exception, SystemExit) as error:
            raise ContractError(f"{self._name} failed as {seat.name}: {describe(error)}") from error
        action = nest.take(self._checker.checked([given], seat.legal_actions()).for_env, 0)
        if isinstance(action, np.integer):
            return int(action)
        return action
