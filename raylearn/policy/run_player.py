"""An earlier run as a player in a game."""

from typing import Any

import numpy as np

from raylearn.core.errors import ContractError, InputError
from raylearn.envs.agents.scripted import ScriptedPlayer
from raylearn.envs.agents.seat import Seat
from raylearn.policy.description import on_side_of, policies_of
from raylearn.policy.policy import Policy
from raylearn.records.messages import State
from raylearn.spaces.structure import HasSpaces, space_from_json, space_layout
from raylearn.store.run_folder import RunFolder


class RunPlayer(ScriptedPlayer):
    """Holds the run's best checkpoint, so that it travels to nodes that cannot read the run. It plays as a loaded
    policy does, with its own preprocessing."""

    def __init__(self, location: str) -> None:
        folder = RunFolder.existing(location)
        self._name = folder.public_location
        self._policy: Policy | None = None
        self._policies = [_without_training(own) for own in policies_of(folder.checkpoints.load("best"))]

    def require_fit(self, agent: str, spaces: HasSpaces) -> None:
        self._checkpoint_for(agent, spaces.action_space)

    def begin(self, seat: Seat, generator: np.random.Generator) -> None:
        self._policy = self._policy or Policy(None, self._checkpoint_for(seat.name, seat.view.action_space))
        self._policy.reset(seed=int(generator.integers(2**62)))

    def act(self, seat: Seat, generator: np.random.Generator) -> Any:
        assert self._policy is not None
        try:
            return self._policy.act(seat.view.observation, seat.view.info, reward=seat.view.reward)
        except InputError as error:
            raise ContractError(f"{self._name} cannot play {seat.name}: {error}") from None

    def _checkpoint_for(self, agent: str, action_space: Any) -> State:
        """The agent's own policy, or else the only one with its actions."""
        wanted = space_layout(action_space, "action")
        fitting = [
            own
            for own in self._policies
            if space_layout(space_from_json(own["model"]["action_space"]), "action") == wanted
        ]
        chosen = [own for own in fitting if agent in own["agents"]] or fitting
        if len(chosen) != 1:
            raise InputError(f"{self._name} has no policy for {agent}, whose action space is {action_space}")
        if chosen[0]["sides"] and agent not in chosen[0]["sides"]:
            raise InputError(f"{self._name} has no agent called {agent}, so its policy does not know that one's side")
        return on_side_of(chosen[0], agent)


def _without_training(checkpoint: State) -> State:
    """A run without evaluation gives its latest, which also holds its config and all that a resume needs."""
    return {key: value for key, value in checkpoint.items() if key not in ("config", "flow", "workers")}
