"""The `agents` section."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from raylearn.settings import plugins
from raylearn.settings.base import FIXED, REFILLS_REPLAY, RESETS_BEST, Fraction, PositiveCount, Settings, at_most
from raylearn.settings.needs import Needs
from raylearn.settings.plugins import Reference

RANDOM = "random"


def names_run(opponent: object) -> bool:
    """Whether an opponent is a run's folder, and neither random moves nor a function."""
    if not isinstance(opponent, str) or opponent == RANDOM:
        return False
    return ":" not in opponent or "://" in opponent or Path(opponent).expanduser().is_dir()


def located(opponent: Any) -> Any:
    """With a run's whole path, so that it is found from any directory."""
    if isinstance(opponent, os.PathLike):
        opponent = os.fspath(opponent)
    is_path = names_run(opponent) and opponent.strip() and "://" not in opponent and not plugins.in_job_copy()
    if is_path:
        return str(Path(opponent).expanduser().resolve())
    return opponent


def as_list(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(value)
    return [value]


Opponent = Annotated[Reference, BeforeValidator(located)]
"""A setting that is `random`, a function of observation and info, or a run."""
_Pattern = Annotated[str, BeforeValidator(str)]
_Patterns = Annotated[list[_Pattern], BeforeValidator(as_list), Field(min_length=1)]
_PolicyName = Annotated[str, Field(pattern=r"^[\w\p{N}]{1,40}$")]  # pydantic's \w lacks digits such as ₂


class AgentSettings(Settings):
    policies: Annotated[dict[_PolicyName, _Patterns], FIXED] = Field(default={})
    """`{name: [agents]}`, where `robot_*` stands for several agents. Those that are not named share a policy with
    all others that have the same spaces."""
    fixed: Annotated[dict[_Pattern, Opponent], REFILLS_REPLAY, RESETS_BEST] = Field(default={})
    """`{agents: player}` for agents that do not learn. The player is `random`, `file.py:function` or a run."""
    teams: Annotated[list[_Patterns] | None, RESETS_BEST] = None
    """The agents of each team. Null: agents whose rewards were always equal in the trial are a team."""
    opposed: bool | None = None
    """Whether one team's gain is another's loss. If not, each plays for itself. Null: true if you state `teams` or
    `self_play`, and else if the trial's rewards prove it."""
    tell_side: Annotated[bool | None, FIXED] = None
    """Give a policy that plays for several opposed teams its team as an input. Null: unless its observations tell."""
    self_play: bool | None = None
    """Whether some games are played against a pool of past versions. Null: if opposed teams learn."""
    hidden_information: bool | None = None
    """Whether the game has chance, secrets or simultaneous moves, so that a policy should mix its actions. Null: the
    trial finds out."""
    pool_share: Annotated[Fraction, Needs.SELF_PLAY] = 0.2
    """With self-play: the share of the games that are against the pool. The others are against the newest weights."""
    pool_size: Annotated[PositiveCount, at_most(1000), Needs.SELF_PLAY] = 16
    """The most past versions that are kept. The easiest makes room for a new one."""
    snapshot_steps: PositiveCount = 20_000
    """Env steps between additions to the pool. By default a fortieth of the run."""
    critic_state: Annotated[bool, FIXED] = False
    """Let the value network see the env's `state()` too, as in MAPPO. The policy acts without it."""

    @property
    def are_opposed(self) -> bool:
        return len(self.teams or ()) > 1 and self.opposed is not False
