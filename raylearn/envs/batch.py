"""The one way in: a batch of slots that take actions and give observations. A slot is one agent in one env."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.envs.agents.roster import SOLO, Roster
from raylearn.envs.episodes import EpisodeResult, EpisodeSetup
from raylearn.spaces.observations import Observations


class Player(NamedTuple):
    """Who chooses a slot's actions."""

    policy: int = 0
    """The policy's place among those of the run."""
    opponent: int = 0
    """0 for the policy's newest weights, and else the number of a past version."""


class TimeStep(NamedTuple):
    """What came of the latest actions of some slots. Each array has a row for each of those slots."""

    slots: np.ndarray
    observations: Observations
    """What to act on next. Where an episode has ended, that is usually the next one's first observation."""
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    next_observations: Observations
    """What the action led to. Where an episode has ended, that is its final observation."""
    final_numbers: Callable[[int], dict[str, float]]
    """From a row whose episode has ended to the numbers in its last `info`."""
    lives: np.ndarray | None = None
    """The lives that are left in an Atari game."""
    valid: np.ndarray | None = None
    """False where a slot ignored its action and only began a new episode. None means that all rows are valid."""
    player: Player = Player()
    has_acted: np.ndarray | None = None
    """With several agents: False where the row only begins an agent's life."""
    must_act: np.ndarray | None = None
    """With several agents: False where the row only ends one. Its `observations` are then blank."""
    watched: np.ndarray | None = None
    """[row, name]: the numbers of the `Watch` that the envs were opened with, or NaN where one is missing."""
    team_rewards: np.ndarray | None = None
    """In training, if some team has several agents: the mean rewards of each row's team, which are learned from."""

    @property
    def begins_life(self) -> np.ndarray:
        """Flags the rows whose `observations` are the first of an episode."""
        begins = self.terminated | self.truncated
        for continues in (self.has_acted, self.valid):
            if continues is not None:
                begins |= ~continues
        return begins


class BatchEnv(ABC):
    """Each kind of env has an adapter to this. `open_envs` chooses it.

    A reset or a step gives a `TimeStep` for each player that has rows in it. With one agent that is always one."""

    slots: int
    copies: int
    """How many copies of the env there are. Without several agents, each is one slot."""
    step_calls = 0
    """The steps that the simulator has been asked for, over all its copies."""
    metadata: dict[str, Any]
    roster: Roster = SOLO
    is_asynchronous = False
    """Whether `receive` may return before all slots that were sent an action have answered."""
    defers_outcomes = False
    """Whether a slot's outcome may come later than the `receive` after its action."""
    shows_last_position = False
    """Whether a copy can still be rendered as it was at its episode's end."""
    steps_together = False
    """Whether all copies step at once and follow one seed, so that an episode depends on the others in its batch."""

    def __init__(self, copies: int) -> None:
        self.copies = copies
        self.slots = copies * len(self.roster.agents)
        self.cast: Callable[[], Sequence[Player]] = lambda: self.own_players
        """With several agents, it chooses each one's player for a game that begins."""

    @cached_property
    def own_players(self) -> list[Player]:
        """For each agent, the newest weights of its policy."""
        return [Player(number) for number in self.roster.policy_numbers]

    @property
    @abstractmethod
    def closed(self) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> list[TimeStep]:
        """Begins an episode in as many of the first copies as there are seeds."""

    @abstractmethod
    def send(self, actions: nest.Nest, slots: np.ndarray) -> None:
        """Takes the actions in the env's own types."""

    @abstractmethod
    def receive(self) -> list[TimeStep]:
        """Returns the slots that must act again, each with its reward since its last action."""

    def slot_seeds(self, seeds: Sequence[int]) -> Sequence[int]:
        """From a seed for each of the first copies to one for each of their slots."""
        return seeds

    def slot_name(self, slot: int) -> str:
        return f"env {slot}"

    @abstractmethod
    def latest_numbers(self, slots: np.ndarray) -> Sequence[dict[str, float]]:
        """The numbers in the `info` of each slot's latest step."""

    @abstractmethod
    def set_attribute(self, name: str, value: object) -> None: ...

    @abstractmethod
    def call_method(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None: ...

    @abstractmethod
    def rule_actions(self, slots: np.ndarray) -> Sequence[Any]:
        """What the rule that these envs were opened with would do in each slot."""

    def goal_rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """What an env with goals pays for each pair of these."""
        raise TypeError("only an env with one agent can have goals")

    @abstractmethod
    def render(self, slot: int) -> np.ndarray: ...

    @abstractmethod
    def begin_episodes(self, seeds: Mapping[int, int], setup: EpisodeSetup) -> list[TimeStep]:
        """In envs that were opened for evaluation, begins an episode in each copy that has a seed."""

    @abstractmethod
    def take_results(self, steps: list[TimeStep]) -> list[EpisodeResult]:
        """Call it with all that `begin_episodes` and `receive` return. Returns the episodes that this has ended."""

    @abstractmethod
    def cut(self, copies: Sequence[int]) -> list[EpisodeResult]:
        """Ends episodes where they are, as the step limit would."""

    @abstractmethod
    def abandon(self, copy: int, failure: str) -> EpisodeResult:
        """Ends an episode that cannot go on."""
