"""Players that do not learn. They act in the env's own process, one agent at a time."""

import copy
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.core.errors import ContractError, describe
from raylearn.envs.agents.seat import Seat
from raylearn.envs.wrappers import started_rule
from raylearn.exploration.distributions import from_outputs
from raylearn.settings import plugins
from raylearn.spaces.actions import ActionSpec
from raylearn.spaces.structure import HasSpaces


def random_actions(
    actions: ActionSpec, rows: int, mask: np.ndarray | None, generator: np.random.Generator
) -> nest.Nest:
    """Legal actions of `actions.model_space`, with reals in [-1, 1]."""
    outputs = generator.uniform(-1, 1, (rows, actions.logits + 2 * actions.reals)).astype(np.float32)
    return from_outputs(actions.model_space, outputs, mask, "numpy").mode()


class ScriptedPlayer(ABC):
    """Each agent of each copy of the env gets a shallow copy of its own."""

    def require_fit(self, agent: str, spaces: HasSpaces) -> None:  # noqa: B027
        """Raises InputError if it is known beforehand that it cannot play this agent."""

    @abstractmethod
    def begin(self, seat: Seat, generator: np.random.Generator) -> None:
        """The agent's life begins."""

    @abstractmethod
    def act(self, seat: Seat, generator: np.random.Generator) -> Any:
        """The action for what the seat has last been shown."""


class RandomPlayer(ScriptedPlayer):
    def begin(self, seat: Seat, generator: np.random.Generator) -> None:
        """It remembers nothing."""

    def act(self, seat: Seat, generator: np.random.Generator) -> Any:
        space, legal = seat.view.action_space, seat.legal_actions()
        if isinstance(space, spaces.Discrete):  # the usual case, which is several times quicker so
            choices = np.arange(space.n) if legal is None else legal[0].nonzero()[0]
            return int(space.start + choices[generator.integers(len(choices))])
        return nest.take(seat.actions.to_env(random_actions(seat.actions, 1, legal, generator)), 0)


class FunctionPlayer(ScriptedPlayer):
    """A rule of the user's, which sees the observation and the info just as the env gave them."""

    def __init__(self, reference: object) -> None:
        self._reference, self._name = reference, plugins.name_of(reference)
        self._rule: Any = None
        self._act: Any = None

    def begin(self, seat: Seat, generator: np.random.Generator) -> None:
        if self._rule is None:  # an object may remember things, which other agents must not share
            self._rule = copy.deepcopy(plugins.load(self._reference, "function"))
        self._act = started_rule(self._rule)

    def act(self, seat: Seat, generator: np.random.Generator) -> Any:
        """A rule that fails or cheats must not hand the policy a win."""
        try:
            given = self._act(seat.view.observation, seat.view.info)
        except (Exception, SystemExit) as error:
            raise ContractError(f"{self._name} failed as {seat.name}: {describe(error)}") from error
        try:
            action, _ = seat.actions.conform(given)
        except ValueError as error:
            raise ContractError(f"{self._name} gave {seat.name} an action that {error}") from None
        legal = seat.legal_actions()
        if legal is not None and not seat.actions.are_legal(seat.actions.from_env(action), legal).all():
            raise ContractError(f"{self._name} gave {seat.name} the action {given!r:.80}, which the mask forbids")
        action = nest.take(action, 0)
        return int(action) if isinstance(action, np.integer) else action
