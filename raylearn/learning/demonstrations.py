"""Steps that a teacher has played."""

from typing import Annotated, NamedTuple

from pydantic import Field

from raylearn.core.experience import Experience
from raylearn.core.plugins import Reference
from raylearn.core.settings import Count, Fraction, Positive, PositiveCount, Settings, at_most


class DemonstrationSettings(Settings):
    source: Reference | None = None
    """`module:function` or `file.py:function` from `(observation, info)` to an action, or the id or folder of a local
    Minari dataset."""
    steps: Annotated[PositiveCount | None, at_most(10**8)] = None
    """Steps that the function plays (10,000), or at most so many of the dataset. They do not count as the run's."""
    updates: Annotated[Count, at_most(10**8)] = 3000
    """Of imitation, before the run plays itself."""
    share: Annotated[Fraction, Field(lt=1)] = 0.25
    """With replay: the share of each minibatch that is taken from them."""
    margin: Positive = 0.003
    """With Q-values: by how much the teacher's action should lead, on the scale of `learner.normalize_returns`, where
    values are near 1. Without that, in the rewards' units."""
    fade_steps: Annotated[PositiveCount, at_most(10**12)] = 100_000
    """With Q-values: the margin's loss falls to 0 over this many steps, so that the agent can pass its teacher. The
    built-ins take the run's budget, and at least 50,000."""


class Demonstrations(NamedTuple):
    steps: Experience
    """All in one slot, with the rewards that are learned from. The last step ends an episode."""
    settings: DemonstrationSettings
