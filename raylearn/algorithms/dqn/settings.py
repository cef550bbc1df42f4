"""The `dqn` section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from raylearn.core.errors import SettingError
from raylearn.settings.base import (
    FIXED,
    IN_REWARD_UNITS,
    REFILLS_REPLAY,
    Count,
    Fraction,
    Positive,
    PositiveCount,
    Settings,
    at_most,
)


class DQNSettings(Settings):
    n_step: Annotated[PositiveCount, at_most(1000), REFILLS_REPLAY] = 3
    """Rewards summed before bootstrapping."""
    double: bool = True
    """The online network picks the next action, and the target network values it."""
    dueling: Annotated[bool, FIXED] = True
    """Learn Q as a state value plus advantages."""
    stream_width: Annotated[PositiveCount | None, at_most(65_536), FIXED] = None
    """With `dueling`: give the state value and the advantages each a hidden layer of this width."""
    quantiles: Annotated[PositiveCount | None, at_most(1000), FIXED] = None
    """Learn this many quantiles of each action's return, beside its mean."""
    munchausen: bool = False
    """Munchausen targets, which widen the gap between the best action and the others. They replace `double`."""
    munchausen_temperature: Positive = 0.01
    """τ, on the scale of `learner.normalize_returns`, where values are near 1. Without that, in the rewards' units."""
    munchausen_share: Fraction = 0.9
    """α: the share of τ·log π(a) that is added to the return."""
    rescale_values: Annotated[bool, FIXED] = False
    """Learn about the square root of large values, in place of `learner.normalize_returns`. That makes light of rare
    large returns."""
    sequence_steps: Annotated[PositiveCount, at_most(10_000), REFILLS_REPLAY] = 32
    """With `model.lstm`: the steps of a replayed sequence that are learned from. Sequences overlap by half."""
    burn_in_steps: Annotated[Count, at_most(10_000), REFILLS_REPLAY] = 8
    """With `model.lstm`: steps before those, which only refresh the sequence's stored state."""
    huber_delta: Annotated[Positive | None, IN_REWARD_UNITS] = None
    """The loss is quadratic up to this error, and linear beyond, which makes light of rare large returns. Null: no
    limit, so that values are means."""
    target_every: PositiveCount = 100
    """Updates between steps of the target network (in a new run, 1 if you set `target_tau`)."""
    target_tau: Annotated[Positive, Field(le=1)] = 1.0
    """How far the target moves towards the online network each time: 1 copies, less is Polyak averaging."""

    @model_validator(mode="after")
    def _streams_need_dueling(self) -> Self:
        if self.stream_width and not self.dueling:
            raise SettingError("stream_width", "needs dqn.dueling")
        return self
