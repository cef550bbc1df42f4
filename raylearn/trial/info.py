"""All that is known about a run's env."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from raylearn.envs.factory import EnvFactory
from raylearn.logs.log import Log
from raylearn.spaces.observations import SetSizes
from raylearn.trial.action_ranges import ActionRanges
from raylearn.trial.agents.teams import Teams
from raylearn.trial.limits import LimitFindings
from raylearn.trial.timing import Timing

_TELLING_STEPS = 500
_YEAR_STEPS = 50_000


@dataclass(frozen=True)
class Measurements:
    """What random play has shown."""

    step_seconds: float
    moving_share: float = 0.0
    """The share of the images' pixels that changed within a few steps."""
    set_sizes: SetSizes = field(default_factory=SetSizes)
    """The most that an observation's sets held."""
    has_ended: bool = False
    """Whether an episode came to its end."""
    episode_steps: int = 0
    """The mean length of those that did, and else how far one got."""

    @property
    def endless_steps(self) -> int | None:
        """An episode that has outlasted a long trial is planned for as if it had a year of ten-minute steps."""
        if self.has_ended or self.episode_steps < _TELLING_STEPS:
            return None
        return max(_YEAR_STEPS, self.episode_steps)


@dataclass(frozen=True, kw_only=True)
class EnvInfo:
    env: EnvFactory
    """It knows the env's layout, and who plays each agent."""
    evaluation_env: EnvFactory
    """The same object, unless `evaluation.env` is set."""
    ranges: Sequence[ActionRanges]
    """For each policy."""
    teams: Teams | None = None
    """None for an env with one agent."""
    measured: Measurements | None = None
    """None until the env has been played."""
    limits: LimitFindings = field(default_factory=LimitFindings)
    timing: Timing = field(default_factory=Timing)
    trial_calls: int = 0
    """The simulator's steps that random play has taken."""
    search_calls: int = 0
    """Those that the search of the actions' ranges has taken."""
    log: Log | None = None
    """What the run learns from if it has no env, and else its demonstrations."""
