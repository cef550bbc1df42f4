"""What an env shows of itself when it is made and reset. It is all that is needed to open copies of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces

from raylearn.core import nest
from raylearn.envs.episodes import SOLE_AGENT
from raylearn.envs.goals import has_goals
from raylearn.envs.kinds import EnvKind
from raylearn.envs.masks import MaskPlace


@dataclass(frozen=True, kw_only=True)
class View:
    """The env as one agent's policy sees it."""

    observation_space: spaces.Space[Any]
    """With the mask and the history, and without text."""
    action_space: spaces.Space[Any]
    mask: MaskPlace
    text_leaves: list[nest.Path]
    """The leaves of text, which are left out of the observations."""
    clipped_space: spaces.Space[Any] | None = None
    """The action space whose bounds a `ClipAction` wrapper hides, if there is one."""
    state_size: int = 0
    """The entries of the env's `state()`, if a critic is to read it."""


@dataclass(frozen=True, kw_only=True)
class EnvLayout:
    kind: EnvKind
    views: Mapping[str, View]
    """For each agent, in the env's order."""
    time_limit: int | None
    start_seconds: float
    """How long it took to be made and reset."""
    attributes: frozenset[str]
    """The names that the env and its wrappers have after a reset."""
    whole_number_schedules: frozenset[str]
    """The attributes of `env.schedules` that are integers, and whose schedules are therefore rounded."""
    wrapper_names: frozenset[str] = frozenset()
    replaced_normalizers: tuple[type, ...] = ()
    """The classes of the normalizing wrappers that are taken out."""
    kept_normalizers: tuple[type, ...] = ()
    fixed_copies: int | None = None
    """How many copies step together, in an env that cannot be asked for another number."""
    own_copies: int | None = None
    """How many copies step together unless the env is asked for another number. None for one copy at a time."""
    is_turn_based: bool = False
    is_simulation: bool = False

    @property
    def steps_together(self) -> bool:
        """Whether one step of the env is a step of many copies."""
        return self.own_copies is not None

    @property
    def has_goals(self) -> bool:
        return SOLE_AGENT in self.views and has_goals(self.views[SOLE_AGENT].observation_space, self.attributes)

    @property
    def has_agents(self) -> bool:
        return self.kind is EnvKind.GAME
