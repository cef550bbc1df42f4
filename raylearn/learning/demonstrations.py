"""Steps that a teacher has played."""

from typing import Annotated, NamedTuple

from pydantic import Field

from raylearn.core.errors import InputError, SettingError
from raylearn.models.spec import ModelSpec
from raylearn.records.experience import Experience
from raylearn.replay.storage import require_memory
from raylearn.settings.base import Count, Fraction, Positive, PositiveCount, Settings, at_most
from raylearn.settings.plugins import Reference

SOURCE_KEY = "demonstrations.source"
STEP_OVERHEAD_BYTES = 2500  # of the small arrays that hold one step
_COPIES = 6  # of each observation, while they are gathered, joined and sent
FUNCTION_STEPS = 10_000
LOGGED = "(logs)"
"""The source of the demonstrations that the `logs` section names."""


class DemonstrationSettings(Settings):
    source: Reference | None = None
    """`module:function` or `file.py:function` from `(observation, info)` to an action, or the id or folder of a local
    Minari dataset."""
    steps: Annotated[PositiveCount | None, at_most(10**8)] = None
    """Steps that the function plays (10,000, or on a costly env a tenth of the budget if that is less), or at most so
    many of the dataset. They do not count as the run's."""
    asked_share: Annotated[Fraction, Field(lt=1)] = 0.6
    """The share of a function's steps in which the imitation plays, and the function is only asked what it would do."""
    updates: Annotated[Count, at_most(10**8)] = 3000
    """Of imitation, before the run plays itself."""
    share: Annotated[Fraction, Field(lt=1)] = 0.25
    """With replay: the share of each minibatch that is taken from them."""
    margin: Positive = 0.003
    """With Q-values: by how much the teacher's action should lead, on the scale of `learner.normalize_returns`, where
    values are near 1. Without that, in the rewards' units."""
    fade_steps: Annotated[PositiveCount, at_most(10**12)] = 100_000
    """With Q-values and with XQC: the pull towards the teacher's actions falls to 0 over this many steps, so that the
    agent can pass its teacher. The built-ins take the run's budget, and DQN at least 50,000."""
    hold_steps: Annotated[Count, at_most(10**12)] = 2000
    """With SAC: until this step the policy stays as it has imitated, and only the critics learn."""

    @property
    def has_dataset(self) -> bool:
        return isinstance(self.source, str) and ":" not in self.source

    @property
    def rule_steps(self) -> int:
        return self.steps or FUNCTION_STEPS

    @property
    def has_rule(self) -> bool:
        return self.source is not None and not self.has_dataset


class Demonstrations(NamedTuple):
    steps: Experience
    """All in one slot, with the rewards that are learned from. The last step ends an episode."""
    settings: DemonstrationSettings
    calls: int = 0
    """The simulator's steps that recording them took, together with those of the run's other policies."""


def require_room(model: ModelSpec, steps: int, overhead_bytes: int) -> None:
    try:
        require_memory(steps, _COPIES * model.observations.bytes_each + overhead_bytes)
    except InputError:
        raise SettingError("demonstrations.steps", f"{steps:,} steps need more memory than this machine has") from None
