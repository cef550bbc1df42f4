"""One agent's place in a game."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from raylearn.envs.constructing import Env
from raylearn.envs.masks import flat_mask
from raylearn.envs.wrappers import has_mask
from raylearn.spaces.actions import ActionSpec
from raylearn.spaces.leaves import MASK_KEY
from raylearn.spaces.observations import ObservationSpec


class AgentView(gymnasium.Env[Any, Any]):
    """Repeats what it is told of one agent, so that the wrappers of a single env apply to that agent."""

    def __init__(self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.observation: Any = None
        self.info: dict[str, Any] = {}
        self.reward, self.truncated = 0.0, False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.observation, self.info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.observation, self.reward, False, self.truncated, self.info


class Seat:
    """Follows an agent through its lives. `wrap` is called at its first turn, when the view has something to show."""

    def __init__(self, name: str, view: AgentView, wrap: Callable[[str, AgentView], Env], env: object = None) -> None:
        self.name, self.view, self._wrap = name, view, wrap
        self.env = env
        """The game, for a rule that asks for it."""
        self._wrapped: Env | None = None
        self._actions: ActionSpec | None = None
        self.is_playing = False
        """Whether the agent has been asked for an action in its present life."""
        self.unpaid_reward = 0.0
        """What it got before its first action, which is credited to that action."""
        self.watched: list[float] | None = None
        """The numbers of the game's `Watch` since its last action."""
        self.generator: np.random.Generator
        """For a scripted agent's random choices. The game sets it."""
        self.action: Any = None
        self.seen: Any = None
        """Its latest observation as a policy reads it: with the mask, any history, and no text."""

    def show(self, observation: Any, reward: float, info: Any, truncated: bool = False) -> Any:
        view = self.view
        view.observation = observation
        view.reward = reward
        view.info = info or {}
        view.truncated = truncated
        if self._wrapped is None:
            self._wrapped = self._wrap(self.name, view)
        if self.is_playing:
            self.seen = self._wrapped.step(self.action)[0]
        else:
            self.seen = self._wrapped.reset()[0]
        return self.seen

    def leave(self) -> None:
        """The agent's life is over."""
        self.is_playing = False
        self.unpaid_reward = 0.0
        self.watched = None

    @property
    def actions(self) -> ActionSpec:
        """The layout of its actions, which does not depend on whether a model could read its observations."""
        if self._actions is None:
            mask_alone: spaces.Space[Any] = spaces.MultiBinary(1)
            if self._has_mask:  # it is known by its key
                mask_alone = spaces.Dict({MASK_KEY: spaces.MultiBinary(len(self._flags))})
            self._actions = ActionSpec(self.view.action_space, ObservationSpec(mask_alone), joint=False)
        return self._actions

    def legal_actions(self) -> np.ndarray | None:
        """As `ActionSpec.mask`, for a batch of the latest observation alone."""
        if not self._has_mask:
            return None
        return self.actions.mask({MASK_KEY: self._flags[None]})

    @property
    def _flags(self) -> np.ndarray:
        return flat_mask(self.seen[MASK_KEY], self.view.action_space)

    @property
    def _has_mask(self) -> bool:
        return self._wrapped is not None and has_mask(self._wrapped.observation_space)
