"""An earlier run as a scripted agent in a game."""

from typing import Any

from raylearn.core.errors import ContractError, InputError
from raylearn.envs.agents.seat import Seat
from raylearn.envs.rules import Rule
from raylearn.policy.description import on_side_of, policies_of, policy_of
from raylearn.policy.policy import Policy
from raylearn.records.messages import State
from raylearn.spaces.structure import space_from_json, space_layout
from raylearn.store.run_folder import RunFolder


class RunScript:
    """Holds the run's best checkpoint, so that it travels to nodes that cannot read the run."""

    def __init__(self, location: str) -> None:
        folder = RunFolder.existing(location)
        self._name = folder.public_location
        self._policies = policies_of(folder.checkpoints.load("best"))

    def __call__(self, seat: Seat) -> Rule:
        """The agent's own policy plays, or else the only one with its actions."""
        agent = seat.name
        action_space = seat.view.action_space
        wanted = space_layout(action_space, "action")
        candidates = [
            policy
            for policy in self._policies
            if space_layout(space_from_json(policy["model"]["action_space"]), "action") == wanted
        ]
        if own := [policy for policy in candidates if agent in policy["agents"]]:
            candidates = own
        if len(candidates) != 1:
            raise InputError(f"{self._name} has no policy for {agent}, whose action space is {action_space}")
        (chosen,) = candidates
        if chosen["sides"] and agent not in chosen["sides"]:
            raise InputError(f"{self._name} has no agent called {agent}, so its policy does not know that one's side")
        return _PolicyRule(self._name, on_side_of(chosen, agent), seat)


class StoredPolicy:
    """A checkpoint of one agent as a user's rule, which may play in spaces that only resemble its own."""

    def __init__(self, checkpoint: State, samples: bool | None = None) -> None:
        self._state = policy_of(checkpoint, None, "")
        self._samples = samples
        self._policy: Policy | None = None

    def __getstate__(self) -> State:
        return {**vars(self), "_policy": None}

    def __call__(self, observation: Any, info: dict[str, Any]) -> Any:
        if self._policy is None:
            self._policy = Policy(None, self._state)
        return self._policy.act(observation, info, sample=self._samples)


class _PolicyRule(Rule):
    """It plays as a loaded policy does, with its own preprocessing."""

    def __init__(self, name: str, checkpoint: State, seat: Seat) -> None:
        self._name = name
        self._checkpoint = checkpoint
        self._seat = seat
        self._policy: Policy | None = None

    def restart(self) -> None:
        if self._policy is None:
            self._policy = Policy(None, self._checkpoint)
        self._policy.reset(seed=int(self._seat.generator.integers(2**62)))

    def action(self, observation: Any, info: dict[str, Any]) -> Any:
        assert self._policy is not None
        try:
            return self._policy.act(observation, info, reward=self._seat.view.reward)
        except InputError as error:
            raise ContractError(f"{self._name} cannot play {self._seat.name}: {error}") from None
