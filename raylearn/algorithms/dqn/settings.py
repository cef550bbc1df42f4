"""The `dqn` section."""

from typing import Annotated

from pydantic import Field

from raylearn.core.settings import FIXED, IN_REWARD_UNITS, REFILLS_REPLAY, Positive, PositiveCount, Settings, at_most


class DQNSettings(Settings):
    n_step: Annotated[PositiveCount, at_most(1000), REFILLS_REPLAY] = 3
    """Rewards summed before bootstrapping."""
    double: bool = True
    """The online network picks the next action, and the target network values it."""
    dueling: Annotated[bool, FIXED] = True
    """Learn Q as a state value plus advantages."""
    huber_delta: Annotated[Positive | None, IN_REWARD_UNITS] = None
    """The loss is quadratic up to this error, and linear beyond, which makes light of rare large returns. Null: no
    limit, so that values are means."""
    target_every: PositiveCount = 100
    """Updates between steps of the target network (1 if you set `target_tau`)."""
    target_tau: Annotated[Positive, Field(le=1)] = 1.0
    """How far the target moves towards the online network each time: 1 copies, less is Polyak averaging."""
