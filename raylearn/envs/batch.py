"""The one way in: a batch of slots that take actions and give observations. A slot is one agent in one env."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from raylearn.core import nest
from raylearn.envs.agents.roster import SOLO, Roster
from raylearn.envs.episodes import NOT_FINITE, EpisodeEnd, EpisodeResult, EpisodeSetup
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


class BatchEnv(ABC):
    """Each kind of env has an adapter to this. `open_envs` chooses it."""

    slots: int
    copies: int
    """How many copies of the env there are. Without several agents, each is one slot."""
    has_agents = False
    roster: Roster = SOLO
    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    is_asynchronous = False
    """Whether `receive` may return before all slots that were sent an action have answered."""
    shares_seed = False
    """Whether all slots follow one seed, so that an episode depends on the others in its batch."""

    def __init__(self, envs: gymnasium.vector.VectorEnv[Any, Any, Any]) -> None:
        self.step_calls = 0
        """The steps that the simulator has been asked for, over all its copies."""
        self._vector_env, self.metadata = envs, envs.metadata
        self.slots = self.copies = envs.num_envs
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space
        self.cast: Callable[[], Sequence[Player]] = lambda: self.own_players
        """With several agents, it chooses each one's player for a game that begins."""
        self._setup = EpisodeSetup({})

    @cached_property
    def own_players(self) -> list[Player]:
        """For each agent, the newest weights of its policy."""
        return [Player(number) for number in self.roster.policy_numbers]

    @property
    def closed(self) -> bool:
        return self._vector_env.closed

    def close(self) -> None:
        self._vector_env.close()

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> TimeStep:
        """Begins an episode in as many of the first slots as there are seeds."""

    @abstractmethod
    def send(self, actions: nest.Nest, slots: np.ndarray) -> None:
        """Takes the actions in the env's own types."""

    @abstractmethod
    def receive(self) -> TimeStep:
        """Returns the slots that must act again, each with its reward since its last action."""

    def others(self) -> Sequence[TimeStep]:
        """`reset` and `receive` return the first player's slots. These are the other players' of the same step."""
        return ()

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
        """What the rule or the dataset that these envs were opened with would do in each slot."""

    @abstractmethod
    def render(self, slot: int) -> np.ndarray: ...

    def begin_episodes(self, seeds: Mapping[int, int], setup: EpisodeSetup) -> TimeStep:
        """In envs that were opened for evaluation, begins an episode in each copy that has a seed."""
        self._setup, self._scores, self._lengths = setup, np.zeros(self.copies), np.full(self.copies, -1)
        return self._reset_for_episodes(seeds)

    def take_results(self, step: TimeStep) -> list[EpisodeResult]:
        """Call it with every step from the first on. Returns the episodes that this one has ended."""
        slots, is_finite = step.slots, np.isfinite(step.rewards)
        self._lengths[slots] += 1 if step.valid is None else step.valid
        self._scores[slots] += np.where(is_finite, step.rewards, 0)
        has_ended = step.terminated | step.truncated
        rows = np.flatnonzero(has_ended | ~is_finite | (self._lengths[slots] == self._setup.max_steps)).tolist()
        results = []
        for row, end in zip(rows, self._episode_ends(step, rows) if rows else ()):
            copy = int(slots[row])
            score, length, is_capped = float(self._scores[copy]), int(self._lengths[copy]), not has_ended[row]
            results.append(EpisodeResult(copy, [score], length, is_capped, end if is_finite[row] else NOT_FINITE))
            self._scores[copy], self._lengths[copy] = 0, 0
        return results

    def abandon(self, copy: int, failure: str) -> EpisodeResult:
        """Ends an episode that cannot go on."""
        scores = [float(self._scores[copy])] * len(self.roster.agents)
        return EpisodeResult(copy, scores, max(0, int(self._lengths[copy])), False, EpisodeEnd(failure, {}, {}))

    @abstractmethod
    def _reset_for_episodes(self, seeds: Mapping[int, int]) -> TimeStep:
        """A copy that fails in its reset is shown as terminated."""

    @abstractmethod
    def _episode_ends(self, step: TimeStep, rows: Sequence[int]) -> Sequence[EpisodeEnd]: ...
